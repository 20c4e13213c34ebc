"""xarray's objects as pandas's: which dimension counts the runs, and which coordinate names the columns."""

import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.arrays import plain, plain_index

if TYPE_CHECKING:
    import xarray as xr

RUN = "run"
RUN_DIMENSIONS = (RUN, "member", "sample", "case", "simulation", "realization", "point", "row", "index")
ONE_QUANTITY = "lightemu_one_quantity"  # marks a frame whose columns are the cells of a map or a series
# Along these, or xarray's own dim_1, an array may hold different quantities side by side.
QUANTITY_DIMENSION = re.compile(
    r"(output|out|var|variable|quantit(y|ie)|qoi|feature|target|response|col|column)s?|dim_\d+"
)


def row_labels(labelled: "xr.DataArray | xr.Dataset", dimension: Hashable) -> pd.Index | None:
    return plain_index(labelled.indexes[dimension]) if dimension in labelled.indexes else None


def from_xarray(labelled: Any, names: Sequence[str], runs: int | None) -> tuple[pd.DataFrame, bool]:
    """The table, and whether a coordinate labels its rows."""
    if hasattr(labelled, "data_vars"):
        arrays = list(labelled.data_vars.values())
        if len(arrays) != 1 or arrays[0].ndim != 2:
            return _from_dataset(labelled, names)
        (labelled,) = arrays
    if labelled.ndim > 2:
        raise InputError(f"the array has the dimensions {listing(labelled.dims)}, but a table has two.")
    found = {dimension: _names_along(labelled, dimension, names) for dimension in labelled.dims}
    if labelled.ndim < 2:
        own = next(iter(found.values()), None)
        if own is not None and set(own) & set(names):
            return pd.DataFrame([_values(labelled).tolist()], columns=own), False
        return _from_dataset(labelled.to_dataset(name=0 if labelled.name is None else labelled.name), ())

    def suits_columns(dimension: Hashable) -> tuple[bool, ...]:
        own, size = found[dimension], labelled.sizes[dimension]
        return (
            bool(set(own or ()) & set(names)),
            any(found.values()) and size != runs,
            str(dimension).lower().removesuffix("s") not in RUN_DIMENSIONS,
            own is not None,
        )

    rows, columns = sorted(labelled.dims, key=suits_columns)
    index = row_labels(labelled, rows)
    frame = pd.DataFrame(_values(labelled.transpose(rows, columns)), index, found[columns]).infer_objects()
    frame.attrs = dict(labelled.attrs)
    if found[columns] is None and not QUANTITY_DIMENSION.fullmatch(str(columns).lower()):
        frame.attrs[ONE_QUANTITY] = True
    return frame, index is not None


def _from_dataset(dataset: "xr.Dataset", names: Sequence[str]) -> tuple[pd.DataFrame, bool]:
    """A column for each variable, and for each coordinate that is asked for."""
    columns = dict(dataset.data_vars) | {name: dataset[name] for name in dataset.coords if name in names}
    if names:  # A file may hold maps or axes beside the columns that are needed.
        needed = {dimension for name in names if name in columns for dimension in columns[name].dims}
        columns = {name: each for name, each in columns.items() if not needed or set(each.dims) <= needed}
    dimensions = list(dict.fromkeys(dimension for each in columns.values() for dimension in each.dims))
    if len(dimensions) > 1:
        raise InputError(f"the dataset has the dimensions {listing(dimensions)}. Keep only that of the runs.")
    index = row_labels(dataset, dimensions[0]) if dimensions else None
    frame = pd.DataFrame(
        {name: _values(each)[()] for name, each in columns.items()}, index if dimensions else [0]
    )
    frame.attrs = {key: value for each in (*columns.values(), dataset) for key, value in each.attrs.items()}
    frame.attrs["units"] = {name: each.attrs.get("units") for name, each in columns.items()}
    return frame, index is not None


def _names_along(array: "xr.DataArray", dimension: Hashable, names: Sequence[str]) -> list[str] | None:
    """The coordinate that holds some of `names`, or else one that holds text."""
    # The dimension's own coordinate comes first.
    along = sorted(
        (each for each in array.coords.values() if each.dims == (dimension,)),
        key=lambda each: each.name != dimension,
    )
    labels = [_values(each).tolist() for each in along]
    wanted = [each for each in labels if set(map(str, each)) & set(names)]
    text = [each for each in labels if all(isinstance(label, str) for label in each)]
    return next((list(map(str, each)) for each in wanted + text), None)


def _values(array: "xr.DataArray") -> Any:
    values = plain(array.to_numpy())
    return values.astype(str) if values.dtype.kind == "S" else values  # as older netCDF files hold text
