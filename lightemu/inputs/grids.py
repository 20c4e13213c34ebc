"""Outputs with a shape: the cells of a grid, read from arrays and given back as DataArrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.arrays import plain
from lightemu.inputs.columns import UNLABELLED, Table, as_frame, select_columns
from lightemu.inputs.failure_codes import DECLARED, NETCDF_FILL
from lightemu.inputs.labelled_arrays import RUN, row_labels
from lightemu.storage.stored import Stored

if TYPE_CHECKING:
    import xarray as xr

type Field = Any  # a DataArray or an array: runs by the grid's dimensions

UNDERFLOW = 1e-100  # the far tail of a plume can be too small to compute with


@dataclass(frozen=True, eq=False)
class Grid(Stored, tag="grid"):
    name: str  # of the quantity on it
    axes: dict[str, np.ndarray]
    cells: np.ndarray  # the flat positions that hold values; the others are masked

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @cached_property
    def position(self) -> dict[str, np.ndarray]:
        indices = np.unravel_index(self.cells, self.shape)
        return {name: axis[index] for (name, axis), index in zip(self.axes.items(), indices, strict=True)}

    @cached_property
    def corners(self) -> dict[str, np.ndarray]:
        """The cells that lie furthest along each diagonal."""
        diagonals = np.array(list(product((-1, 1), repeat=len(self.axes))))
        cells = (diagonals @ np.array(list(self.position.values()))).argmax(axis=1)
        return {name: values[cells] for name, values in self.position.items()}

    @property
    def spacing(self) -> float:
        steps = np.concatenate([np.abs(np.diff(axis)) for axis in self.axes.values()])
        return float(np.median(steps))

    def __str__(self) -> str:
        return f"{' by '.join(map(str, self.shape))} cells"

    def laid_out(self, values: np.ndarray) -> np.ndarray:
        """With the last axis, of cells, shaped as the grid. Masked cells are NaN."""
        maps = np.full((*values.shape[:-1], int(np.prod(self.shape))), np.nan)
        maps[..., self.cells] = values
        return maps.reshape(*values.shape[:-1], *self.shape)

    def label(self, values: np.ndarray, runs: pd.Index) -> "xr.DataArray":
        """Values of runs by cells as a DataArray of runs by the grid, with NaN in masked cells."""
        import xarray as xr

        coords = {RUN: runs.to_numpy(), **self.axes}
        return xr.DataArray(self.laid_out(values), coords, list(coords), self.name)


def read_field(field: Field, like: Grid | None = None) -> tuple[Grid, pd.DataFrame]:
    """The grid, and a table of runs by cells. With `like`, the field must lie on that grid, in any order."""
    import xarray as xr

    if isinstance(field, xr.Dataset):
        if len(field.data_vars) != 1:
            raise InputError(f"The dataset holds {listing(field.data_vars)}. Pick one field from it.")
        (field,) = field.data_vars.values()
    labelled = isinstance(field, xr.DataArray)
    if labelled and like is not None and set(like.axes) < set(field.dims):
        field = field.transpose(..., *like.axes)
    elif labelled and RUN in field.dims:
        field = field.transpose(RUN, ...)
    try:
        values = np.asarray(plain(field), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The field is not an array of numbers, runs by the grid: {error}") from error
    if values.ndim < 2 or not len(values) or values[0].size < 2:
        raise InputError(f"The field has shape {values.shape}. Give runs by a grid of two or more cells.")
    axes = _labelled_axes(field) if labelled else _numbered_axes(values.shape[1:])
    if like is not None:
        values = _on_grid(values, axes, like, labelled)
    values = values.reshape(len(values), -1)
    if (unwritten := values == NETCDF_FILL).any():
        values = np.where(unwritten, np.nan, values)
    if like is None:
        # A run that wrote one number everywhere, such as a failure code, may have covered the mask too.
        uniform = (values == values[:, :1]).all(axis=1)
        missing = np.isnan(values)
        telling = ~uniform & ~missing.all(axis=1)
        cells = np.flatnonzero(~(missing[telling] if telling.any() else missing).all(axis=0))
        if not len(cells):
            raise InputError("Every value of the field is missing. Check the file it came from.")
        like = Grid(str(field.name) if labelled and field.name is not None else "value", axes, cells)
    values = values[:, like.cells]
    values[np.abs(values) < UNDERFLOW] = 0
    index = row_labels(field, field.dims[0]) if labelled else None
    table = pd.DataFrame(values, index, [f"cell {cell}" for cell in like.cells], copy=False)
    table.attrs[UNLABELLED] = index is None
    if labelled and DECLARED in field.attrs:
        table.attrs[DECLARED] = field.attrs[DECLARED]
    return like, table


def _labelled_axes(field: "xr.DataArray") -> dict[str, np.ndarray]:
    axes = {str(name): field[name].to_numpy() for name in field.dims[1:]}
    for name, axis in axes.items():
        if axis.dtype.kind not in "iuf" or not np.isfinite(axis).all() or len(set(axis)) < len(axis):
            raise InputError(f"The grid's coordinate {name!r} must be distinct numbers. Convert it.")
    return {name: axis.astype(float) for name, axis in axes.items()}


def _numbered_axes(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {f"axis{number + 1}": np.arange(float(size)) for number, size in enumerate(shape)}


def _on_grid(values: np.ndarray, axes: dict[str, np.ndarray], grid: Grid, labelled: bool) -> np.ndarray:
    """The values with each axis in the grid's order, as when one file runs north to south."""
    if values.shape[1:] != grid.shape:
        raise InputError(
            f"The field's grid has shape {values.shape[1:]}, but the emulator's has {grid.shape}."
        )
    if not labelled:
        return values
    for dimension, ((name, own), other) in enumerate(
        zip(grid.axes.items(), axes.values(), strict=True), start=1
    ):
        order = other.argsort()[own.argsort().argsort()]
        if not np.allclose(own, other[order], rtol=0, atol=0.01 * grid.spacing):
            raise InputError(f"The field's coordinate {name!r} is not the emulator's. Regrid the field.")
        if (np.diff(order) != 1).any():
            values = values.take(order, axis=dimension)
    return values


def read_outputs(values: Table, outputs: Sequence[str], grid: Grid | None) -> pd.DataFrame:
    """New values of known outputs, in their order: from a table or, if they have a grid, from maps."""
    if grid is None:
        return select_columns(as_frame(values, "y", outputs), outputs)
    return read_field(values, like=grid)[1]
