"""The tables of runs that `fit` reads, and the space of their inputs."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import lightemu as le
from lightemu.cli.columns import select
from lightemu.errors import InputError, naming, warn

if TYPE_CHECKING:
    import pandas as pd


def read_runs(path: str, args: argparse.Namespace) -> pd.DataFrame:
    runs = le.read_table(path, args.encoding, args.sheet)
    if runs.empty:
        raise InputError(f"{path} has column names but no runs.")
    return runs


def with_results(inputs: pd.DataFrame, args: argparse.Namespace) -> tuple[pd.DataFrame, list[str]]:
    """The runs of both tables, labelled by run id, and the columns that came from the second."""
    from lightemu.inputs.columns import find_column, name_runs
    from lightemu.inputs.run_ids import by_run_id, find_run_id, join_runs

    both = f"{args.table} and {args.results}"
    results = le.read_table(args.results, args.encoding, args.sheet)
    with naming(both):
        column = args.id or find_run_id(inputs, results)
    with naming(args.table):
        inputs = by_run_id(inputs, column)
    with naming(args.results):
        results = by_run_id(results, column)
    # Simulators often echo their inputs beside their outputs.
    results = results[[name for name in results.columns if find_column(inputs, name) is None]]
    if results.empty:
        raise InputError(f"{args.results} has no runs, or no column that {args.table} lacks. Check the file.")
    with naming(both):
        runs = join_runs(inputs, results)
    if len(missing := runs.index[~runs.index.astype(str).isin(results.index.astype(str))]):
        warn(f"{args.results} has no row for {name_runs(missing, 30)}.")
    return runs, list(results.columns)


def read_space(inputs: pd.DataFrame, args: argparse.Namespace) -> le.Space:
    from lightemu.inputs.columns import select_columns

    if args.space:
        space = le.read_space(args.space)
        with naming(f"{args.table} lacks an input of {args.space}"):
            select_columns(inputs, list(space))
        return space
    categorical = select(args.categorical, list(inputs.columns), "--categorical", "input")
    log = select(args.log, list(inputs.columns), "--log", "input")
    with naming(args.table):
        return le.Space.from_data(inputs, categorical=categorical, log=log)


def successful(runs: pd.DataFrame, outputs: list[str]) -> pd.DataFrame:
    """Failed runs must not widen the space, and their inputs may be missing. The fit reports them."""
    from lightemu.inputs.columns import as_matrix
    from lightemu.inputs.preparation import has_failed

    failed = has_failed(as_matrix(runs[outputs]))
    return runs if failed.all() else runs[~failed]


def check_test_runs(test: pd.DataFrame, space: le.Space, outputs: list[str]) -> None:
    from lightemu.inputs.columns import select_columns

    # The fit ignores constant inputs, so the test runs need not repeat them.
    needed = {name: space[name] for name, count in zip(space, space.level_counts, strict=True) if count != 1}
    le.Space(needed or space).encode(successful(select_columns(test, [*needed, *outputs]), outputs))
