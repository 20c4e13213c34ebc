"""Designs on the command line, and the tables of inputs and outputs that come back from running them."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

import lightemu as le
from lightemu.errors import InputError, naming, warn

if TYPE_CHECKING:
    import pandas as pd

RUN_ID = "run"


def run_design(args: argparse.Namespace) -> None:
    from lightemu.inputs.columns import fold
    from lightemu.inputs.tables import write_table

    space = le.read_space(args.space)
    if RUN_ID in map(fold, space):
        raise InputError(f"{args.space}: {RUN_ID!r} is the name of the column of run ids. Rename that input.")
    first = 1
    if args.extend:
        earlier = le.read_table(args.extend, args.encoding, args.sheet)
        with naming(args.extend):
            design = le.extend_design(space, earlier, args.runs, args.seed, args.criterion)
        numbered = RUN_ID in earlier and earlier[RUN_ID].dtype.kind == "i" and len(earlier)
        first += earlier[RUN_ID].max() if numbered else len(earlier)
    else:
        design = le.latin_hypercube(space, args.runs, args.seed, args.criterion)
    design.insert(0, RUN_ID, range(first, first + len(design)))
    write_table(design, sys.stdout)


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
