"""Inputs and outputs in two tables, joined by a run id."""

import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.columns import find_column, fold, name_runs, select_columns
from lightemu.inputs.recognition import RUN_ID_NAME


def find_run_id(first: pd.DataFrame, second: pd.DataFrame) -> str:
    """The one column that both tables have or, among several, the one named like a run id."""
    shared = [name for name in first.columns if find_column(second, name) is not None]
    likely = shared if len(shared) == 1 else [name for name in shared if RUN_ID_NAME.fullmatch(fold(name))]
    if len(likely) != 1:
        raise InputError(
            f"The tables share {f'the columns {listing(shared)}' if shared else 'no column'}, so the run id "
            "is unclear. Give both a column named 'run', or name the column with --id."
        )
    return likely[0]


def by_run_id(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """The other columns, with the run ids as row labels."""
    ids = select_columns(table, [column])[column]
    if ids.isna().any():
        raise InputError(f"{column!r} is empty in row {listing(table.index[ids.isna()])}. Fill in the id.")
    if ids.dtype.kind == "f" and (ids % 1 == 0).all():
        ids = ids.astype(int)
    if not ids.is_unique:
        doubled = ids[ids.duplicated()].unique()
        raise InputError(f"There is more than one row for {name_runs(doubled, 30)}. Keep one for each.")
    spelling = next(name for name in (column, *table.columns) if name in table and fold(name) == fold(column))
    return table.drop(columns=spelling).set_axis(pd.Index(ids.to_numpy()))


def join_runs(inputs: pd.DataFrame, outputs: pd.DataFrame) -> pd.DataFrame:
    """Two tables labelled by run id, as one. A run without outputs gets NaN, and so counts as failed."""
    if inputs.index.dtype != outputs.index.dtype:  # One stray word turns a whole column of ids into text.
        inputs, outputs = inputs.rename(index=str), outputs.rename(index=str)
    if len(unknown := outputs.index.difference(inputs.index)):
        raise InputError(
            f"There are outputs but no inputs for {name_runs(unknown, 30)}. "
            "Add their inputs, or check that the files belong together."
        )
    return inputs.join(outputs)
