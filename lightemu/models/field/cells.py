"""A field as a table with one row for each run and cell, which is what the Tobit emulator is fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import name_runs
from lightemu.inputs.coordinates import Named
from lightemu.inputs.fields import FieldRuns
from lightemu.inputs.kinds import Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.storage.stored import Stored

PATCHES_ALONG = 24
MOST_PATCHES = 4096


@dataclass(frozen=True, eq=False)
class CellLayout(Stored, tag="cell-layout"):
    """The table's inputs: those that shape the field, then the coordinates."""

    shaping: Any  # the first of those, as a mapping that may be empty
    axes: dict[str, Continuous]
    offset: float  # added to a distance on a log scale, since a cell may lie on the release
    patches_along: int  # each coordinate, in a coarse grid over them

    @cached_property
    def space(self) -> Space:
        return Space({**self.shaping, **self.axes})

    def _added(self, kind: Continuous) -> float:
        return self.offset if kind.log else 0.0

    def rows(self, x: np.ndarray, places: Named) -> np.ndarray:
        """`x` holds the encoded shaping inputs, for each place or for all of them."""
        axes = [kind.to_unit(places[name] + self._added(kind)) for name, kind in self.axes.items()]
        return np.column_stack([np.broadcast_to(x, (len(axes[0]), len(self.shaping))), *axes])

    def ranges(self, distances: tuple[str, ...]) -> dict[str, tuple[float, float]]:
        """From zero to the furthest that any run reached, for each of the distances."""
        axes = {name: kind for name, kind in self.axes.items() if name in distances}
        return {name: (0, kind.upper - self._added(kind)) for name, kind in axes.items()}

    def with_log_distances(self, names: tuple[str, ...]) -> "CellLayout":
        logged = {
            name: Continuous(kind.lower + self.offset, kind.upper + self.offset, log=True)
            for name, kind in self.axes.items()
            if name in names
        }
        return replace(self, axes=self.axes | logged)

    @property
    def patch_shape(self) -> tuple[int, ...]:
        return (self.patches_along,) * len(self.axes)

    def patches(self, rows: np.ndarray) -> np.ndarray:
        """Which patch of a coarse grid over the coordinates each row lies in."""
        indices = (rows[:, len(self.shaping) :] * self.patch_shape).astype(int)
        return np.ravel_multi_index(tuple(indices.T), self.patch_shape, mode="clip")

    def by_run(self, data: FieldRuns) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for row, (inside, places) in enumerate(data.reached()):
            yield self.rows(data.x[row, data.shaping], places), data.y[row, inside]

    def rarity(self, data: FieldRuns) -> np.ndarray:
        """For each patch, a weight that is large if it holds few cells."""
        size = int(np.prod(self.patch_shape))
        counts = sum(np.bincount(self.patches(rows), minlength=size) for rows, _ in self.by_run(data))
        return 1 / np.sqrt(counts + 1)

    def cell_counts(self, data: FieldRuns, per_run: int | None) -> list[int]:
        """How many rows of the table each run has."""
        return [min(inside.sum(), per_run or inside.size) for inside, _ in data.reached()]

    def table(
        self, data: FieldRuns, per_run: int | None, rng: np.random.Generator, favour: np.ndarray | None = None
    ) -> Runs:
        """The cells that the field can reach: all, or `per_run` from each run, with `favour` by patch."""
        counts = self.cell_counts(data, per_run)
        x, y = np.empty((sum(counts), len(self.space))), np.empty((sum(counts), 1))
        for (rows, values), count, stop in zip(self.by_run(data), counts, np.cumsum(counts), strict=True):
            if count < len(rows):
                # The first to arrive in a race are a weighted sample without replacement.
                arrival = rng.exponential(size=len(rows)) / (
                    1 if favour is None else favour[self.patches(rows)]
                )
                chosen = np.argpartition(arrival, count)[:count]
                rows, values = rows[chosen], values[chosen]
            x[stop - count : stop], y[stop - count : stop, 0] = rows, values
        labels = cast(Any, range(len(x)))  # A tuple of millions of numbers would outweigh `x`.
        return Runs(self.space, x, y, (data.grid.name,), labels, tuple(self.space), {}, x[:0], ())


def lay_out(data: FieldRuns) -> CellLayout:
    """Read the coordinates' ranges off the runs, and check the runs against where the field is to be zero."""
    extremes: dict[str, list[float]] = {}
    lost = np.zeros(len(data))
    for row, (inside, places) in enumerate(data.reached()):
        lost[row] = data.y[row, ~inside].sum()
        for name, values in places.items() if inside.any() else ():
            extremes.setdefault(name, []).extend([values.min(), values.max()])
    total = data.y.sum()
    remedy = "Check the wind's convention (where it blows from, radians or compass), or give upwind='model'."
    if total == 0:
        raise InputError("The field is zero everywhere in every run. Add runs in which it is not.")
    if lost.any():
        message = (
            f"{100 * lost.sum() / total:.3g}% of the field's total lies where its coordinates take it to be "
            f"zero (upwind, for a plume), in {name_runs(data.take(lost > 0).labels, 5)}"
        )
        if lost.sum() > total / 2:
            raise InputError(f"{message}. {remedy}")
        warn(f"{message}, and zero will be predicted there. {remedy}")
    ranges = {name: (min(values), max(values)) for name, values in extremes.items()}
    ranges |= data.coordinates.bounds
    axes = {name: Continuous(*ends) for name, ends in ranges.items() if ends[0] < ends[1]}
    shaping = {name: kind for name, kind in data.space.items() if name not in data.placement}
    if clashes := [name for name in axes if name in shaping]:
        raise InputError(f"{listing(clashes)} names both an input and a coordinate. Rename one of them.")
    if not axes:
        raise InputError("The coordinates are the same in every cell. Give ones that vary over the grid.")
    return CellLayout(
        shaping, axes, data.grid.spacing, min(PATCHES_ALONG, round(MOST_PATCHES ** (1 / len(axes))))
    )
