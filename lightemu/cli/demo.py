"""The command that emulates a built-in simulator."""

from __future__ import annotations

import argparse
import os
import tempfile
from itertools import count
from pathlib import Path

import lightemu as le
from lightemu.cli.destinations import check_destination, write_report

DEMO_REPORT = "lightemu-demo{}.html"


def run_demo(args: argparse.Namespace) -> None:
    from lightemu.simulators import relief

    check_destination(args.report, "--report", sources=[])
    X = le.latin_hypercube(relief.space, 64, seed=args.seed)
    X_test = relief.random_inputs(200, seed=args.seed + 1)
    print(
        "The simulator is a stand-in with invented constants: deaths on days 2 to 6 of a relief mission.\n"
        f"The emulator learns from {len(X)} space-filling runs and is tested on {len(X_test)} others.\n"
    )
    fit = le.fit(X, relief(X), space=relief.space, seed=args.seed)
    validation = le.validate(fit, X_test, relief(X_test))
    print(fit, validation, sep="\n\n", flush=True)
    write_report(fit, validation, args.report or _unused_demo_path(), args)
    print("For your own runs, see: lightemu fit --help")


def _unused_demo_path() -> Path:
    """Nobody asked for this file, so it replaces none, and a read-only folder is no error."""
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="lightemu-"))
    paths = (folder / DEMO_REPORT.format(f"-{number}" if number > 1 else "") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path)).absolute()
