"""The tables of runs that `fit` reads, and the space of their inputs."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

import lightemu as le
from lightemu.cli.columns import listed, select
from lightemu.errors import InputError, naming, warn

if TYPE_CHECKING:
    import pandas as pd


def read_runs(path: str, args: argparse.Namespace) -> pd.DataFrame:
    runs = le.read_table(path, args.encoding, args.sheet)
    if runs.empty:
        raise InputError(f"{path} has column names but no runs.")
    return runs


def named_runs(runs: pd.DataFrame, path: str, args: argparse.Namespace) -> pd.DataFrame:
    """Labelled by their ids, if the table has any, even where the options leave that column out."""
    from lightemu.inputs.columns import find_column
    from lightemu.inputs.run_ids import by_run_id, own_run_ids

    # Test runs need not have the id.
    if args.id and (path == args.table or find_column(runs, args.id) is not None):
        with naming(path):
            labelled = by_run_id(runs, args.id)
        return runs.set_axis(labelled.index) if args.id in listed(args.inputs, [args.id]) else labelled
    ids = own_run_ids(runs, list(listed([*args.inputs, *args.outputs], list(runs.columns))))
    return runs if ids is None else runs.set_axis(ids)


def with_results(inputs: pd.DataFrame, args: argparse.Namespace) -> tuple[pd.DataFrame, list[str]]:
    """The runs of both tables, and the columns that came from the second."""
    from lightemu.inputs.columns import find_column
    from lightemu.inputs.run_ids import disagreement, find_run_id, pair_rows

    results = le.read_table(args.results, args.encoding, args.sheet)
    units = results.attrs.get("units", {}) | inputs.attrs.get("units", {})
    check_units(results, args.results, units, args.table)
    if column := args.id or find_run_id(inputs, results):
        inputs, results = _joined_by_id(inputs, results, column, args)
        if fault := disagreement(inputs, results):
            warn(f"{fault}. Those of {args.table} are used.")
    else:
        with naming(f"{args.table} and {args.results}"):
            results = pair_rows(inputs, results)
            if fault := disagreement(inputs, results):
                raise InputError(f"{fault}, so their rows do not pair up. Give both a run id, named 'run'.")
    # Simulators often echo their inputs beside their outputs.
    results = results[[name for name in results.columns if find_column(inputs, name) is None]]
    if results.empty:
        raise InputError(f"{args.results} has no runs, or no column that {args.table} lacks. Check the file.")
    runs = inputs.join(results)
    runs.attrs["units"] = units
    return runs, list(results.columns)


def _joined_by_id(
    inputs: pd.DataFrame, results: pd.DataFrame, column: str, args: argparse.Namespace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables, labelled by run id and in the same order."""
    from lightemu.inputs.columns import fold, name_runs
    from lightemu.inputs.recognition import RUN_ID_NAME
    from lightemu.inputs.run_ids import by_run_id, has_fractions, join_runs

    with naming(args.table):
        labelled = by_run_id(inputs, column)
    with naming(args.results):
        results = by_run_id(results, column)
    if results.empty:
        return labelled, results
    if not (args.id or RUN_ID_NAME.fullmatch(fold(column))):
        is_echoed_input = has_fractions(inputs[column]) or column in listed(args.inputs, [column])
        if is_echoed_input:
            labelled = inputs.set_axis(labelled.index)
        elif inputs[column].dtype.kind in "iuf":
            warn(f"The tables are joined on {column!r}. If it is an input too, name it in --inputs.")
    with naming(f"{args.table} and {args.results}"):
        joined = join_runs(labelled, results)
    if len(missing := labelled.index[~labelled.index.astype(str).isin(results.index.astype(str))]):
        warn(f"{args.results} has no row for {name_runs(missing, 30)}.")
    return labelled, joined


def check_units(table: pd.DataFrame, path: str, units: dict[str, str], source: str) -> None:
    from lightemu.inputs.tables.units import require_same_units

    with naming(path):
        require_same_units(table.attrs.get("units", {}), units, source)


def read_space(inputs: pd.DataFrame, args: argparse.Namespace) -> le.Space:
    space = _declared_space(inputs, args)
    log = select(args.log_scale, list(space), "--log-scale", "input")
    return space.rescaled(log, select(args.linear_scale, list(space), "--linear-scale", "input"))


def _declared_space(inputs: pd.DataFrame, args: argparse.Namespace) -> le.Space:
    from lightemu.inputs.columns import select_columns

    if args.space:
        space = le.read_space(args.space)
        with naming(f"{args.table} lacks an input of {args.space}"):
            select_columns(inputs, list(space))
        return space
    categorical = select(args.categorical, list(inputs.columns), "--categorical", "input")
    log = select(args.log, list(inputs.columns), "--log", "input")
    named = [name for name in listed(args.inputs, list(inputs.columns)) if name in inputs]
    with naming(args.table):
        return le.Space.from_data(inputs, categorical=categorical, log=log, keep=named)


def successful(
    runs: pd.DataFrame, outputs: list[str], args: argparse.Namespace, inputs: list[str] | None = None
) -> pd.DataFrame:
    """Failed runs must not widen the space, and their inputs may be missing. The fit reports them.

    A run that lacks only some outputs stays if it has all the `inputs`.
    """
    from lightemu.inputs.columns import as_matrix
    from lightemu.inputs.preparation import has_failed, has_inputs

    keepable = inputs is not None and has_inputs(runs[inputs])
    failed = has_failed(as_matrix(runs[outputs]), (args.lower, args.upper), keepable)
    return runs if failed.all() else runs[~failed]


def check_test_runs(
    test: pd.DataFrame, space: le.Space, outputs: list[str], args: argparse.Namespace
) -> None:
    from lightemu.inputs.columns import select_columns

    # The fit ignores constant inputs, so the test runs need not repeat them.
    needed = {name: space[name] for name, count in zip(space, space.level_counts, strict=True) if count != 1}
    le.Space(needed or space).encode(successful(select_columns(test, [*needed, *outputs]), outputs, args))
