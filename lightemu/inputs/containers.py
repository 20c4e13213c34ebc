"""Each kind of container that may hold a table, as a DataFrame that keeps its names, nulls and masks."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.arrays import plain, plain_frame
from lightemu.inputs.labelled_arrays import from_xarray


def tabulate(
    table: Any, names: Sequence[str] | None = None, runs: int | None = None
) -> tuple[pd.DataFrame, bool]:
    """The table, and whether its row labels are the user's own. Unnamed columns are numbered from 0.

    The `names` that are expected tell one row from one column.
    """
    frame, labelled = _read(table, names or (), runs)
    return plain_frame(frame), labelled


def has_names(given: Any) -> bool:
    """Whether this kind of container can name its values."""
    return _library(given) in ("pandas", "polars", "pyarrow", "xarray") or _fields(given) is not None


def as_record(given: Any, names: Sequence[str] = ()) -> dict[Any, Any] | None:
    """The values of one row by name. None if they have no names, or if there are several rows."""
    if isinstance(given, Mapping | pd.Series) and _library(given) != "xarray":
        return dict(given.items())
    if not has_names(given[0] if isinstance(given, list) and len(given) == 1 else given):
        return None
    try:
        frame = tabulate(given, names)[0]
    except InputError:
        return None
    is_named = frame.columns.tolist() != list(range(frame.shape[1]))
    return frame.to_dict("records")[0] if is_named and len(frame) == 1 else None


def _library(given: Any) -> str:
    """Told by name, so that none of them has to be installed or imported."""
    if isinstance(given, pd.DataFrame | pd.Series):
        return "pandas"
    return type(given).__module__.partition(".")[0]


def _fields(given: Any) -> dict[Any, Any] | None:
    """The parts of a mapping, a namedtuple or a structured array."""
    if isinstance(given, Mapping) and _library(given) != "xarray":
        return dict(given)
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        return dict(zip(given._fields, given, strict=True))
    if isinstance(given, np.ndarray | np.void) and given.dtype.names:
        return {name: given[name] for name in given.dtype.names}
    return None


def _read(table: Any, names: Sequence[str], runs: int | None) -> tuple[pd.DataFrame, bool]:
    if isinstance(table, pd.DataFrame):
        return table, True
    if isinstance(table, pd.Series):
        frame = plain_frame(table.to_frame())
        is_one_row = any(name in frame.index for name in names)
        return frame.T.infer_objects() if is_one_row else frame, True
    if _library(table) == "xarray":
        if getattr(table, "ndim", 0) == 1 and table.name is None and not table.coords:
            return _from_array(table.to_numpy(), names), False
        return from_xarray(table, names, runs)
    if _library(table) in ("polars", "pyarrow"):
        converted = _from_columnar(table)
        if converted.ndim == 1 and converted.name is None:
            return _from_array(converted.to_numpy(), names), False
        # Arrow restores the index of a table that came from pandas.
        return pd.DataFrame(converted), not isinstance(converted.index, pd.RangeIndex)
    if (columns := _fields(table)) is not None:
        return _from_columns(columns), any(isinstance(column, pd.Series) for column in columns.values())
    if isinstance(table, list | tuple) and table and all(map(has_names, table)):
        rows = [_fields(row) or as_record(row, names) or _row_of_array(row) for row in table]
        frame = pd.DataFrame([{name: _cell(value) for name, value in row.items()} for row in rows])
        # `DataFrame.itertuples` puts the row's label first.
        is_indexed = getattr(table[0], "_fields", ())[:1] == ("Index",)
        return frame.set_index("Index").rename_axis(None) if is_indexed else frame, is_indexed
    return _from_array([table] if isinstance(table, Real) else table, names), False


def _row_of_array(row: Any) -> dict[Any, Any]:
    """A row that is a vector, named if it has a coordinate of text."""
    values = np.ravel(row).tolist()
    named = (labels for labels in getattr(row, "indexes", {}).values() if labels.inferred_type == "string")
    return dict(zip(next(named, range(len(values))), values, strict=True))


def _cell(value: Any) -> Any:
    value = plain(value)
    return value[()] if isinstance(value, np.ndarray) else value


def _from_columns(given: dict[Any, Any]) -> pd.DataFrame:
    columns = {name: _column(column) for name, column in given.items()}
    is_one_row = all(np.ndim(column) == 0 for column in columns.values())
    return pd.DataFrame([columns] if is_one_row else columns)


def _column(given: Any) -> Any:
    if isinstance(given, pd.Series):
        return plain_frame(given.to_frame()).iloc[:, 0]
    if _library(given) in ("polars", "pyarrow"):
        return _from_columnar(given).array
    return _cell(given.to_numpy() if _library(given) == "xarray" else given)


def _from_columnar(table: Any) -> Any:
    """A DataFrame or a Series. polars would need pyarrow to convert itself."""
    if _library(table) == "pyarrow":
        return table.to_pandas()
    import polars as pl

    if not isinstance(table, pl.Series):
        return pd.DataFrame({column.name: _from_columnar(column) for column in table.lazy().collect()})
    values: Any
    if isinstance(table.dtype, pl.Enum):
        values = pd.Categorical(table.to_list(), table.dtype.categories.to_list())
    elif isinstance(table.dtype, pl.Categorical):
        values = pd.Categorical(table.to_list())
    else:
        values = table.to_list() if table.dtype.is_nested() else table.to_numpy()
    return pd.Series(values, name=table.name or None)


def _from_array(table: Any, names: Sequence[str]) -> pd.DataFrame:
    # A list may mix numbers and text, which numpy would turn into text throughout.
    array = plain(np.asarray(plain(table), dtype=object if isinstance(table, list | tuple) else None))
    if array.ndim == 1 and len(names) > 1 and len(array) in (0, len(names)):
        array = array.reshape(-1, len(names))
    return pd.DataFrame(array, copy=False).infer_objects()
