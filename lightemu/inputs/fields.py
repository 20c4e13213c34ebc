"""Runs whose output is a field, which some of the inputs may only move about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from lightemu.errors import InputError
from lightemu.inputs.columns import Table, as_frame, find_column, name_runs, select_columns
from lightemu.inputs.coordinates import Coordinates, Named
from lightemu.inputs.failure_codes import coded_values
from lightemu.inputs.grids import Field, Grid, read_field
from lightemu.inputs.kinds import finite_numbers, is_constant
from lightemu.inputs.preparation import prepare_runs, warn_of_wild
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.spacing import Spacing
from lightemu.inputs.wild_values import find_wild


def read_numbers(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Columns that must hold finite numbers."""
    values = finite_numbers(select_columns(frame, names), log=[False] * len(names))
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldRuns(Runs, tag="field-runs"):
    """Its points hold the encoded inputs that shape the field, then those that move it, as given."""

    grid: Grid = field()
    coordinates: Coordinates
    placement: dict[str, np.ndarray]  # for each run, the inputs that the coordinates use

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            super().take(rows), placement={name: values[rows] for name, values in self.placement.items()}
        )

    @cached_property
    def points(self) -> np.ndarray:
        return np.column_stack([self.x[:, self.shaping], *self.placement.values()])

    @cached_property
    def wild(self) -> np.ndarray:
        """A field that moves is judged by its total, since a cell means something else in each run."""
        if not self.placement:
            return super().wild
        totals = self.y.sum(axis=1, keepdims=True)
        # A total can be tiny for good reason: the field may leave the grid, or slip between its cells.
        wild = find_wild(self.x, self.space.level_counts > 0, totals) & (totals > np.median(totals))
        return np.broadcast_to(wild, self.y.shape)

    def points_at(self, x: np.ndarray) -> np.ndarray:
        """From ordinary points, where every input that varies is encoded."""
        inputs = self.space.decode(x).assign(**self.fixed_placement)
        return np.column_stack([x[:, self.shaping], inputs[list(self.placement)].to_numpy(float)])

    def split(self, points: np.ndarray) -> tuple[np.ndarray, Named]:
        """The inputs that shape the field, and a column for each that moves it."""
        shaping, *moving = np.hsplit(points, self.shaping.sum() + np.arange(len(self.placement)))
        return shaping, dict(zip(self.placement, moving, strict=True))

    def _is_far(self, x: np.ndarray) -> np.ndarray:
        """In the inputs that shape the field."""
        return (
            self._shaping_spacing.is_far(x[:, self.shaping]) if self.shaping.any() else np.zeros(len(x), bool)
        )

    @cached_property
    def _shaping_spacing(self) -> Spacing:
        x = self.space.evened(self.x)
        return Spacing(np.unique(x[:, self.shaping], axis=0), self.space.level_counts[self.shaping])

    def encode(self, table: Table) -> tuple[np.ndarray, pd.Series]:
        frame = as_frame(table, "x", self.columns)
        absent = {
            name: value for name, value in self.fixed_placement.items() if find_column(frame, name) is None
        }
        placement = read_numbers(frame.assign(**absent), list(self.placement))
        # A new release point or wind only moves the field, so it is not in itself an extrapolation.
        x, outside = super().encode(
            frame.assign(**{name: values[0] for name, values in self.placement.items()})
        )
        return np.column_stack([x[:, self.shaping], *placement.values()]), outside

    def as_table(self) -> Runs:
        """With every input encoded, and the cells as plain outputs."""
        return Runs(**{each.name: getattr(self, each.name) for each in fields(Runs) if each.name != "grid"})

    @property
    def fixed_placement(self) -> dict[str, float]:
        return {name: values[0] for name, values in self.placement.items() if name not in self.space}

    @property
    def shaping(self) -> np.ndarray:
        """Which inputs shape the field, rather than move it."""
        return np.array([name not in self.placement for name in self.space])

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


def prepare_field(inputs: Table, maps: Field, coordinates: Coordinates, space: Space | None) -> FieldRuns:
    grid, table = read_field(maps)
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
    parts: dict[str, Any] = runs.stored() | {"grid": grid}
    runs = FieldRuns(**parts, coordinates=coordinates, placement=placement)
    warn_of_wild(runs)
    return runs
