"""Runs whose output is a field on a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, listing
from lightemu.inputs.arrays import plain
from lightemu.inputs.columns import UNLABELLED, Table, as_frame, name_runs, select_columns
from lightemu.inputs.coordinates import Coordinates, Named
from lightemu.inputs.failure_codes import DECLARED, NETCDF_FILL, coded_values
from lightemu.inputs.kinds import finite_numbers, is_constant
from lightemu.inputs.labelled_arrays import RUN, row_labels
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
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
    def position(self) -> Named:
        indices = np.unravel_index(self.cells, self.shape)
        return {name: axis[index] for (name, axis), index in zip(self.axes.items(), indices, strict=True)}

    @cached_property
    def corners(self) -> Named:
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

    def label(self, values: np.ndarray, runs: pd.Index) -> "xr.DataArray":
        """Runs by cells as maps."""
        import xarray as xr

        maps = np.full((len(values), int(np.prod(self.shape))), np.nan)
        maps[:, self.cells] = values
        coords = {RUN: runs.to_numpy(), **self.axes}
        return xr.DataArray(maps.reshape(-1, *self.shape), coords, list(coords), self.name)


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


def read_numbers(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Columns that must hold finite numbers."""
    values = finite_numbers(select_columns(frame, names), log=[False] * len(names))
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))


@dataclass(frozen=True, eq=False)
class FieldRuns(Stored, tag="field-runs"):
    runs: Runs  # its outputs are the cells
    grid: Grid
    coordinates: Coordinates
    placement: dict[str, np.ndarray]  # for each run, the inputs that the coordinates use

    def __len__(self) -> int:
        return len(self.runs)

    def take(self, rows: np.ndarray) -> "FieldRuns":
        placement = {name: values[rows] for name, values in self.placement.items()}
        return replace(self, runs=self.runs.take(rows), placement=placement)

    @property
    def fixed_placement(self) -> dict[str, float]:
        return {name: values[0] for name, values in self.placement.items() if name not in self.runs.space}

    @property
    def inputs(self) -> pd.DataFrame:
        """In the user's units."""
        return self.runs.space.decode(self.runs.x).assign(**self.placement).set_axis(list(self.runs.labels))

    @property
    def shaping(self) -> np.ndarray:
        """Which inputs of `runs` shape the field, rather than move it."""
        return np.array([name not in self.placement for name in self.runs.space])

    def reached(self) -> Iterator[tuple[np.ndarray, Named]]:
        """For each run, which cells the field can reach, and the coordinates of those."""
        for row in range(len(self)):
            run = {name: values[row] for name, values in self.placement.items()}
            places, inside = locate(self.coordinates, self.grid.position, run, self.grid.cells.shape)
            yield inside, {name: values[inside] for name, values in places.items()}


def locate(
    coordinates: Coordinates, position: Named, run: Named, shape: tuple[int, ...]
) -> tuple[Named, np.ndarray]:
    """The coordinates of grid positions, and which of them the field can reach."""
    places = {
        name: np.broadcast_to(part, shape) for name, part in coordinates.from_grid(position, run).items()
    }
    inside = np.broadcast_to(coordinates.reaches(places), shape)
    for name, values in places.items():
        if not (np.isfinite(values) | ~inside).all():
            raise InputError(f"{type(coordinates).__name__} gives a missing or infinite {name!r}. Mend it.")
    return places, inside


def prepare_field(inputs: Table, field: Field, coordinates: Coordinates, space: Space | None) -> FieldRuns:
    grid, table = read_field(field)
    frame = as_frame(inputs, "x", None if space is None else list(space))
    y = table.to_numpy()
    succeeded = (np.isfinite(y) & ~coded_values(y, table.attrs)).all(axis=1)
    placement: dict[str, np.ndarray] = {}
    if len(frame) == len(table) and succeeded.any():  # Otherwise `prepare_runs` says what is wrong.
        placement = read_numbers(frame[succeeded], coordinates.inputs)
    # A release or a wind that never changed can still be changed in prediction, so it is not "ignored".
    fixed = [name for name, values in placement.items() if is_constant(values)]
    varying = space and {name: kind for name, kind in space.items() if name not in fixed}
    runs = prepare_runs(
        frame.drop(columns=fixed, errors="ignore"), table, Space(varying) if varying else None, is_field=True
    )
    runs = replace(runs, columns=tuple(frame.columns if space is None else space))
    if (negative := (runs.y < 0).any(axis=1)).any():
        raise InputError(
            f"The field is negative in {name_runs(runs.take(negative).labels)}. Set rounding errors and fill "
            "values to zero or NaN. For a field of either sign, use PrincipalComponentGP."
        )
    return FieldRuns(runs, grid, coordinates, placement)
