"""What each command does."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import lightemu as le
from lightemu.cli.columns import inputs_and_outputs, select
from lightemu.cli.models import chosen_model
from lightemu.errors import InputError, naming

if TYPE_CHECKING:
    import pandas as pd


def run_demo(args: argparse.Namespace) -> None:
    from lightemu.simulators import relief

    X = le.latin_hypercube(relief.space, 64, seed=args.seed)
    X_test = relief.random_inputs(200, seed=args.seed + 1)
    print(
        "The simulator is a stand-in with invented constants: deaths on days 2 to 6 of a relief mission.\n"
        f"The emulator learns from {len(X)} space-filling runs and is tested on {len(X_test)} others.\n"
    )
    fit = le.fit(X, relief(X), space=relief.space, seed=args.seed)
    print(fit, le.validate(fit, X_test, relief(X_test)), sep="\n\n")
    print("\nFor your own runs, see: lightemu fit --help")


def run_fit(args: argparse.Namespace) -> None:
    fit_model = chosen_model(args)
    _check_destination(args.save, "--save", sources=[args.table, args.test])
    runs = _read_runs(args.table, args.encoding)
    inputs, outputs = inputs_and_outputs(list(runs.columns), args)
    categorical = select(args.categorical, inputs, "--categorical", "input")
    log = select(args.log, inputs, "--log", "input")
    with naming(args.table):
        space = le.Space.from_data(_successful(runs, outputs)[inputs], categorical=categorical, log=log)
    test = _read_runs(args.test, args.encoding) if args.test else None
    if test is not None:
        with naming(args.test):
            _check_test_runs(test, space, outputs)

    with naming(args.table):
        fit = fit_model(runs[list(space)], runs[outputs], space=space, seed=args.seed)
        fit = fit.sample(seed=args.seed) if args.full_bayes else fit
    if args.save:  # First, so that a long fit is not lost to a failure further down.
        fit.save(args.save)
    print(fit, end="\n\n", flush=True)
    with naming(args.test or args.table):
        print(le.cross_validate(fit, args.folds, args.seed) if test is None else le.validate(fit, test, test))
    if args.save:
        print(f"\nSaved to {args.save}")


def run_predict(args: argparse.Namespace) -> None:
    from lightemu.inputs.tables import read_table, write_table

    _check_destination(args.output, "--output", sources=[args.emulator, args.table])
    fit = le.load(args.emulator)
    points = read_table(args.table, args.encoding)
    with naming(args.table):
        prediction = fit.predict(points)
    table = prediction.to_frame(args.level)
    if args.output:
        with open(args.output, "w", encoding="utf-8", newline="") as stream:
            write_table(table, stream)
    else:
        write_table(table, sys.stdout)


def _read_runs(path: str, encoding: str) -> pd.DataFrame:
    runs = le.read_table(path, encoding)
    if runs.empty:
        raise InputError(f"{path} has column names but no runs.")
    return runs


def _successful(runs: pd.DataFrame, outputs: list[str]) -> pd.DataFrame:
    """Failed runs must not widen the space, and their inputs may be missing. The fit reports them."""
    import numpy as np

    from lightemu.inputs.columns import as_matrix

    succeeded = np.isfinite(as_matrix(runs[outputs])).all(axis=1)
    return runs[succeeded] if succeeded.any() else runs


def _check_test_runs(test: pd.DataFrame, space: le.Space, outputs: list[str]) -> None:
    from lightemu.inputs.columns import select_columns

    # The fit ignores constant inputs, so the test runs need not repeat them.
    needed = {name: space[name] for name, count in zip(space, space.level_counts, strict=True) if count != 1}
    le.Space(needed or space).encode(_successful(select_columns(test, [*needed, *outputs]), outputs))


def _check_destination(path: str | None, option: str, sources: list[str | None]) -> None:
    if path is None:
        return
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{option}: {target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"{option}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{option}: you do not have permission to write {path}.")
    if target.exists() and any(source and target.samefile(source) for source in sources):
        raise InputError(f"{option} would overwrite {path}, which this command reads. Choose another name.")
