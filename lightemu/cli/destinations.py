"""Files that a command is asked to write."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import lightemu as le
from lightemu.errors import InputError, naming
from lightemu.storage.destinations import as_path, writable_path

if TYPE_CHECKING:
    import pandas as pd

    from lightemu.analysis.validation.result import Validation

STANDARD_OUTPUT = "-"


def check_destination(path: str | None, option: str, sources: list[str | None]) -> None:
    if path == STANDARD_OUTPUT and option != "--output":
        raise InputError(f"{option} writes a file, not standard output. Give a file name.")
    if path is None or path == STANDARD_OUTPUT:
        return
    with naming(option):
        target = writable_path(path)
    files = [as_path(source) for source in sources if source and source != "-"]
    if target.is_file() and any(map(target.samefile, files)):
        raise InputError(f"{option} would overwrite {path}, which this command reads. Choose another name.")


def write_csv(table: pd.DataFrame, path: str = STANDARD_OUTPUT) -> None:
    from lightemu.inputs.tables import write_table

    write_table(table, sys.stdout if path == STANDARD_OUTPUT else path)


def write_report(fit: le.Fit, validation: Validation, path: str | Path, args: argparse.Namespace) -> None:
    from lightemu.reporting.report import write_validated

    write_validated(fit, validation, path, args.seed, args.typed)
    print(f"\nWrote the report to {path}")
