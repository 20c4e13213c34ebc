"""Inputs and outputs in two tables, joined by a run id or else row for row."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.columns import UNLABELLED, find_column, fold, name_runs, require_paired, select_columns
from lightemu.inputs.kinds import spelling
from lightemu.inputs.recognition import COUNTER_NAME, RUN_ID_NAME, bookkeeping_role

LABEL_NAME = re.compile(r"((run|case|sim|job|experiment|scenario)[ _.-]?)?(name|label)|scenario")
ECHO_TOLERANCE = 0.01  # as a share of an input's range, since a simulator may print it rounded


def find_run_id(first: pd.DataFrame, second: pd.DataFrame) -> str | None:
    """The shared column that is named like a run id, or else the only one if it can tell the runs apart."""
    shared = {name: echo for name in first.columns if (echo := find_column(second, name)) is not None}
    if named := [name for name in shared if RUN_ID_NAME.fullmatch(fold(name))]:
        return max(named, key=lambda name: first[name].is_unique)
    if len(shared) != 1:
        return None
    ((name, echo),) = shared.items()
    is_rounded_echo = has_fractions(first[name]) and not echo.isin(first[name]).all()
    return name if first[name].is_unique and not is_rounded_echo else None


def own_run_ids(table: pd.DataFrame, taken: Collection[str] = ()) -> pd.Index | None:
    """The column that names the runs, if there is one that is not `taken` for an input or an output."""
    for pattern in (RUN_ID_NAME, COUNTER_NAME, LABEL_NAME):
        for name in table.columns:
            if name in taken or not pattern.fullmatch(fold(name)):
                continue
            ids = table[name]
            if (
                ids.notna().all()
                and bookkeeping_role(ids, table) in ("a run id", "a run counter")
                and ids.is_unique
            ):
                return pd.Index(ids.to_numpy(int if ids.dtype.kind == "f" else None))
    return None


def labelled_by_id(
    inputs: pd.DataFrame, outputs: pd.DataFrame, taken: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both with the inputs' column of run ids as row labels, where those were only numbers without a name."""
    is_numbered = inputs.index.dtype.kind in "iu" and inputs.index.name is None
    if not is_numbered or len(inputs) != len(outputs) or (ids := own_run_ids(inputs, taken)) is None:
        return inputs, outputs
    if not (inputs.attrs.get(UNLABELLED) or outputs.index.equals(ids)):
        require_paired(inputs.index, outputs)
    return inputs.set_axis(ids), outputs.set_axis(ids)


def has_fractions(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())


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
    spelt = next(name for name in (column, *table.columns) if name in table and fold(name) == fold(column))
    return table.drop(columns=spelt).set_axis(pd.Index(ids.to_numpy()))


def join_runs(inputs: pd.DataFrame, outputs: pd.DataFrame) -> pd.DataFrame:
    """The outputs in the inputs' order, by run id. A run without any gets NaN, and so counts as failed."""
    labels = inputs.index
    if labels.dtype != outputs.index.dtype:  # One stray word turns a whole column of ids into text.
        labels, outputs = labels.map(str), outputs.rename(index=str)
    if len(unknown := outputs.index.difference(labels)):
        raise InputError(
            f"There are outputs but no inputs for {name_runs(unknown, 30)}. "
            "Add their inputs, or check that the files belong together."
        )
    return outputs.reindex(labels).set_axis(inputs.index)


def pair_rows(inputs: pd.DataFrame, outputs: pd.DataFrame) -> pd.DataFrame:
    """The outputs without any run id of their own, if they can be paired with the inputs row for row."""
    advice = "Give both tables a column named 'run', or name the id with --id."
    if len(inputs) != len(outputs):
        raise InputError(
            f"The tables share no column of run ids, so they are paired row for row, but they have "
            f"{len(inputs)} and {len(outputs)} rows. A failed run needs a row too, such as NaN. {advice}"
        )
    own, others = _run_ids(outputs), _run_ids(inputs)
    for name in own:
        ids = outputs[name]
        in_order = any(map(ids.equals, (inputs[other] for other in others))) or (
            ids.is_monotonic_increasing and all(inputs[other].is_monotonic_increasing for other in others)
        )
        if ids.dtype.kind in "iuf" and not in_order:
            raise InputError(
                f"The tables share no column of run ids, and {name!r} shows that their rows may be in "
                f"different orders. {advice}"
            )
    return outputs.drop(columns=own)


def _run_ids(table: pd.DataFrame) -> list[str]:
    named = [name for name in table.columns if RUN_ID_NAME.fullmatch(fold(name))]
    return [name for name in named if table[name].is_unique and not has_fractions(table[name])]


def disagreement(inputs: pd.DataFrame, outputs: pd.DataFrame) -> str | None:
    """Where the inputs that a simulator has echoed beside its outputs are not the ones that it was given."""
    for name, given in inputs.items():
        if (echo := find_column(outputs, name)) is None:
            continue
        if given.dtype.kind in "iuf" and echo.dtype.kind in "iuf":
            same = np.isclose(echo, given, atol=ECHO_TOLERANCE * (given.max() - given.min()))
        else:
            same = np.array(
                [spelling(one) == spelling(other) for one, other in zip(given, echo, strict=True)]
            )
        differs = ~same & given.notna().to_numpy() & echo.notna().to_numpy()
        if differs.any():
            return f"Both tables have {name!r}, with different values in {name_runs(inputs.index[differs])}"
    return None
