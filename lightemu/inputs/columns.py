"""From whatever the user passes to named columns of numbers."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.arrays import plain
from lightemu.inputs.containers import tabulate

type Table = Any  # whatever `containers.tabulate` reads

UNLABELLED = "lightemu_unlabelled"  # marks a frame whose row labels we made up
_ROLES = {"x": "inputs", "y": "outputs"}
CORRECT_THE_CELL = "Correct the cell."


def as_frame(
    table: Table, prefix: str, names: Sequence[str] | None = None, runs: int | None = None
) -> pd.DataFrame:
    """A DataFrame with text column names.

    Unnamed columns take `names` in order, or else `prefix` and a number from 1.
    The number of `runs`, if it is known, tells which way round a labelled array lies.
    """
    try:
        frame, labelled = tabulate(table, names, runs)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {_ROLES[prefix]} are not a table with one row per run: {error}") from error
    if not labelled:
        frame.attrs[UNLABELLED] = True
    labels = frame.columns.tolist()
    # A DataFrame's numbered columns are names after all if the inputs go by those numbers.
    if isinstance(table, pd.DataFrame) and set(map(str, labels)) == set(names or ()):
        named = column_names(list(map(str, labels)), prefix, names)
    else:
        named = column_names(labels, prefix, names)
    return frame if named == labels else frame.set_axis(named, axis=1)


def column_names(labels: list[Any], prefix: str, names: Sequence[str] | None) -> list[str]:
    """The labels as text. Columns labelled 0, 1, ... count as unnamed."""
    if labels == list(range(len(labels))):
        if names is not None and len(names) != len(labels):
            raise InputError(
                f"The {_ROLES[prefix]} have {len(labels)} unnamed columns, but {len(names)} are needed: "
                f"{listing(names)}. Pass a DataFrame to match them by name."
            )
        return [f"{prefix}{label + 1}" for label in range(len(labels))] if names is None else list(names)
    named = list(map(str, labels))
    if len(set(named)) < len(named):
        doubled = [name for name, count in Counter(named).items() if count > 1]
        raise InputError(
            f"The {_ROLES[prefix]} have more than one column named {listing(doubled)}. Rename them."
        )
    return named


def require_paired(index: pd.Index, outputs: pd.DataFrame) -> None:
    """Rows are paired by position, so labels that contradict that are an error or a warning."""
    if outputs.attrs.get(UNLABELLED) or index.equals(outputs.index):
        return
    advice = "Use Y.loc[X.index] to pair them by label, or Y.set_axis(X.index) to pair them by position."
    if set(index) == set(outputs.index):
        raise InputError(f"The inputs and the outputs label the same runs in different orders. {advice}")
    labels = set(outputs.index)
    moved = [own for own, other in zip(index, outputs.index, strict=True) if own != other and own in labels]
    if moved:
        warn(f"Rows are paired by position, but the outputs have {name_runs(moved)} in other rows. {advice}")


def find_column(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """The column of that name, or the only one that differs from it in letter case and spaces."""
    if name in frame.columns:
        return frame[name]
    alike = [column for column in frame.columns if fold(column) == fold(name)]
    return frame[alike[0]] if len(alike) == 1 else None


def select_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns, in that order and under those names."""
    labels = frame.columns.tolist()
    if labels == list(names):
        return frame
    if set(names) <= set(labels):
        return frame[list(names)]
    # A column that is wanted under its own name cannot stand in for another.
    spare = frame.drop(columns=[name for name in names if name in frame.columns])
    found = {name: find_column(frame if name in frame.columns else spare, name) for name in names}
    missing = [name for name, column in found.items() if column is None]
    if missing:
        raise InputError(
            f"The table has no column {listing(missing)}. Its columns are {listing(frame.columns, 20)}."
        )
    selected = pd.DataFrame(found, index=frame.index)
    selected.attrs = frame.attrs
    return selected


def fold(text: str) -> str:
    # An accented letter may be saved as one character or as two, and looks the same either way.
    return unicodedata.normalize("NFKC", text).strip().casefold()


def require_single_values(column: pd.Series) -> None:
    """Refuse cells that hold lists, arrays or complex numbers."""
    if column.dtype != object or pd.api.types.infer_dtype(column) in ("string", "floating", "boolean"):
        return
    wrong = [not pd.api.types.is_scalar(cell) or pd.api.types.is_complex(cell) for cell in column]
    if any(wrong):
        raise InputError(
            f"Column {column.name!r} has a {type(column[wrong].iloc[0]).__name__} in "
            f"{name_runs(column.index[wrong])}. Give one real number or one word in each cell."
        )


def as_array(subject: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(plain(given), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} must be numbers: {error}") from None


def as_numbers(column: pd.Series, advice: str = CORRECT_THE_CELL) -> np.ndarray:
    """Floats, with NaN for empty cells. A word among them is an error that names its cell."""
    if column.dtype.kind in "mMc":
        raise InputError(f"Column {column.name!r} holds {column.dtype} values. Convert it to real numbers.")
    if column.dtype.kind not in "biuf":
        require_single_values(column)
        cells = column.astype(object)
        column = pd.to_numeric(cells, errors="coerce")
        words = cells[column.isna().to_numpy() & cells.notna().to_numpy()]
        words = words[[fold(str(word)) not in ("", "nan", "na") for word in words]]
        if len(words):
            raise InputError(
                f"Column {column.name!r} should hold numbers, but has {listing(words.unique())} "
                f"in {name_runs(words.index)}. {advice}"
            )
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_matrix(frame: pd.DataFrame, advice: str = CORRECT_THE_CELL) -> np.ndarray:
    """`as_numbers` for every column: rows by columns."""
    if all(dtype.kind in "biuf" for dtype in set(frame.dtypes.tolist())):
        return frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
    return np.column_stack([as_numbers(column, advice) for _, column in frame.items()])


def name_runs(labels: Sequence[object] | pd.Index | np.ndarray, most: int = 10) -> str:
    return f"run{'s' if len(labels) > 1 else ''} {listing(labels, most)}"
