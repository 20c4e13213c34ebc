"""A checked table of simulator runs: all that an emulator sees of the user's data."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from lightemu.inputs.columns import (
    Table,
    as_frame,
    as_numbers,
    find_column,
)
from lightemu.inputs.grids import Grid
from lightemu.inputs.kinds import Categorical, Level, extremes, is_constant
from lightemu.inputs.space import Space
from lightemu.inputs.spacing import Spacing
from lightemu.inputs.terms import Term, Terms, resolve_terms
from lightemu.inputs.ties import Tie, find_ties
from lightemu.inputs.wild_values import find_wild
from lightemu.storage.stored import Stored

SAME_POINT = 1e-9  # as a share of each input's range
ON_THE_EDGE = 1e-6  # likewise; wide enough for a bound that was kept in single precision
SAME_OUTPUT = 1e-7  # as a share of each output's standard deviation
OUTPUT_RANGES = (1e-120, 1e120)  # beyond these, sums of squares overflow or vanish


@dataclass(frozen=True, eq=False)
class Runs(Stored, tag="runs"):
    """The runs that succeeded, encoded, with a record of what was left out.

    `y` is NaN where a run lacks an output. An emulator's `fit_runs` is given complete runs alone.
    """

    space: Space  # the inputs that vary, with the levels that occur
    x: np.ndarray  # runs by inputs, encoded
    y: np.ndarray  # runs by outputs, in the user's units
    outputs: tuple[str, ...]
    labels: tuple[Level, ...]
    columns: tuple[str, ...]  # every input column as it was given, to read unnamed arrays by
    constants: dict[str, Level]  # inputs that never vary
    failed_x: np.ndarray  # failed runs by inputs, encoded; NaN where no successful run has the level
    failed_labels: tuple[Level, ...]
    units: dict[str, str] = field(default_factory=dict)  # of the inputs and outputs that have one
    grid: Grid | None = None  # if the outputs are its cells
    one_quantity: bool = False  # whether the outputs came as one array's cells, and so share a unit

    def __post_init__(self) -> None:
        for array in (self.x, self.y, self.failed_x):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.x)

    @property
    def points(self) -> np.ndarray:
        """The runs' inputs, as `encode` gives new ones."""
        return self.x

    @cached_property
    def present(self) -> np.ndarray:
        """Runs by outputs: which values are there."""
        return ~np.isnan(self.y)

    @cached_property
    def is_complete(self) -> bool:
        return not np.isnan(self.y).any()

    @property
    def stand_ins(self) -> np.ndarray:
        """A value that each output takes, for where a missing one would upset a calculation."""
        return self.y[0] if self.is_complete else self.y[self.present.argmax(axis=0), range(self.y.shape[1])]

    @cached_property
    def varying(self) -> np.ndarray:
        """Which outputs are not constant, nor all but constant like the far cells of a field."""
        ends = extremes(self.y if self.is_complete else np.where(self.present, self.y, self.stand_ins))
        return ~(is_constant(ends) | is_vanishing(ends))

    @property
    def fitted_outputs(self) -> np.ndarray:
        """Positions of those that vary. If none does, one stands in, so that the runs are still checked."""
        return np.flatnonzero(self.varying) if self.varying.any() else np.array([0])

    @cached_property
    def centre(self) -> np.ndarray:
        mean = np.mean if self.is_complete else np.nanmean
        return np.where(self.varying, mean(self.y, axis=0), self.stand_ins)

    @cached_property
    def centred(self) -> np.ndarray:
        """The outputs about their means; exactly zero for a constant one."""
        return (self.y - self.centre) * self.varying

    @cached_property
    def spread(self) -> np.ndarray:
        """The standard deviation of each output; 1 for a constant one, so that it can divide."""
        sd = np.std if self.is_complete else np.nanstd
        return np.where(self.varying, sd(self.centred, axis=0), 1.0)

    @cached_property
    def wild(self) -> np.ndarray:
        """Runs by outputs: the values that disagree wildly with what the other runs imply."""
        return find_wild(self.x, self.space.level_counts > 0, self.y)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each run, the first run at the same point."""
        return first_at_same_point(self.x)

    @cached_property
    def spacing(self) -> Spacing:
        return Spacing(self.space.evened(self.x[np.unique(self.groups)]), self.space.level_counts)

    def spread_over_runs(self, by_point: np.ndarray) -> np.ndarray:
        """From a label for each distinct point, as `spacing` gives, the first run with each run's label."""
        labels = by_point[np.unique(self.groups, return_inverse=True)[1]]
        _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
        return firsts[places]

    @cached_property
    def near_copies(self) -> np.ndarray:
        """For each run, the first of those that are so near it that they must be held out with it."""
        return self.spread_over_runs(self.spacing.near_copies)

    @property
    def point_count(self) -> int:
        """How many distinct points were run."""
        return len(np.unique(self.groups))

    @cached_property
    def value_counts(self) -> tuple[int, ...]:
        """How many distinct values each input takes."""
        return tuple((1 + (np.diff(np.sort(self.x, axis=0), axis=0) > SAME_POINT).sum(axis=0)).tolist())

    @cached_property
    def ties(self) -> tuple[Tie, ...]:
        """The groups of inputs that move together."""
        return find_ties(self.space, self.x)

    def resolve(self, terms: Terms) -> tuple[Term, ...]:
        """The terms that a request stands for on these runs."""
        return resolve_terms(terms, self.space, self.constants, self.value_counts)

    def take(self, rows: np.ndarray) -> Self:
        rows = np.arange(len(self))[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], labels=tuple(self.labels[row] for row in rows))

    def select(self, outputs: np.ndarray) -> Self:
        """With only the outputs at those positions."""
        return replace(self, y=self.y[:, outputs], outputs=tuple(self.outputs[at] for at in outputs))

    def without_copies(self) -> "Runs":
        return self if self.originals.all() else self.take(self.originals)

    @cached_property
    def originals(self) -> np.ndarray:
        """Which runs are not copies of an earlier one. If any replicates differ, ties are chance."""
        keep = self.groups == np.arange(len(self))
        for row in np.flatnonzero(~keep):
            earlier = self.y[keep & (self.groups == self.groups[row])]
            if (np.abs(earlier - self.y[row]) > SAME_OUTPUT * self.spread).any():
                return np.ones_like(keep)
            keep[row] = (np.isnan(earlier) > np.isnan(self.y[row])).any(axis=1).all()
        return keep

    def with_constants(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the inputs that never varied, which the simulator still needs, and in the given order."""
        columns = self.constants | dict(table.items())
        return pd.DataFrame({name: columns[name] for name in (*self.columns, *columns) if name in columns})

    def _is_far(self, x: np.ndarray) -> np.ndarray:
        return self.spacing.is_far(x)

    def encode(self, table: Table) -> tuple[np.ndarray, pd.Series]:
        """New points, encoded, and for each whether it is outside the range of the runs or far from all."""
        frame = as_frame(table, "x", self.columns)
        x = self.space.encode(frame)
        lower, upper = extremes(self.x)
        outside = ((x < lower - ON_THE_EDGE) | (x > upper + ON_THE_EDGE)).any(axis=1) | self._is_far(
            self.space.evened(x)
        )
        for name, value in self.constants.items():
            column = find_column(frame, name)
            if column is not None and not isinstance(value, float):
                Categorical([value]).encode(column)
            elif column is not None:
                outside |= ~np.isclose(
                    as_numbers(column), value, rtol=float(np.finfo(np.float32).eps), atol=0
                )
        extrapolated = pd.Series(outside, index=frame.index, name="extrapolated")
        extrapolated.attrs = frame.attrs
        return x, extrapolated


def is_vanishing(y: np.ndarray) -> np.ndarray:
    return ~is_constant(y) & (np.ptp(y, axis=0) < OUTPUT_RANGES[0])


def first_at_same_point(x: np.ndarray) -> np.ndarray:
    """For each encoded point, the first row that coincides with it."""
    # Coinciding points are neighbours along any direction, and an irregular one keeps others apart.
    direction = np.random.default_rng(0).uniform(1, 2, x.shape[1])
    order = np.argsort(x @ direction, kind="stable")
    starts = np.r_[True, (np.abs(np.diff(x[order], axis=0)) > SAME_POINT).any(axis=1)]
    first = np.empty(len(x), dtype=int)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    return first
