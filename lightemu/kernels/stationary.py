"""Product kernels over a space of continuous and categorical inputs.

A continuous input has one parameter r, an inverse squared range on its [0, 1] scale:
the Gaussian kernel is exp(−r·d²), and a Matérn kernel of smoothness ν has u = √(2ν·r)·|d|.
A warped input has a second parameter a, and its distances are stretched by exp(a·(x − ½)).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inputs.space import Space
from lightemu.kernels import pairs
from lightemu.kernels.levels import LevelCorrelation
from lightemu.kernels.warping import warp

# Coordinates whose differences are the kernel's distances, and their derivatives in any warps.
type Placement = tuple[np.ndarray, np.ndarray | None]

# Each family's code in the compiled loops, and the 2ν that multiplies r.
FAMILIES = {
    "matern52": (pairs.MATERN52, 5.0),
    "matern32": (pairs.MATERN32, 3.0),
    "gaussian": (pairs.GAUSSIAN, 1.0),
    "power-exponential": (pairs.POWER, 1.0),
}


@dataclass(frozen=True, eq=False)
class Points:
    """Encoded points in the layout that the compiled loops read: inputs by points."""

    coordinates: np.ndarray
    codes: np.ndarray

    def __len__(self) -> int:
        return self.coordinates.shape[1]


@dataclass(frozen=True, eq=False)
class KernelForm:
    """A kernel before its parameters are known. They are ordered as the inputs are."""

    space: Space
    family: str
    power: float  # of the distance in the power-exponential family; 2 in the others
    factors: Mapping[str, LevelCorrelation]  # in the order of the space
    warp: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name + label for name in self.space for label in self._labels(name))

    @cached_property
    def warped(self) -> tuple[str, ...]:
        return self.space.continuous if self.warp else ()

    @cached_property
    def owners(self) -> np.ndarray:
        """For each parameter, the position of its input."""
        return np.repeat(np.arange(len(self.space)), [len(self._labels(name)) for name in self.space])

    @cached_property
    def is_factor(self) -> np.ndarray:
        return self.space.level_counts > 0

    @cached_property
    def continuous_parameters(self) -> np.ndarray:
        return np.flatnonzero(~self.is_factor[self.owners])

    @cached_property
    def factor_parameters(self) -> list[tuple[LevelCorrelation, np.ndarray]]:
        positions = zip(self.factors.values(), np.flatnonzero(self.is_factor), strict=True)
        return [(factor, np.flatnonzero(self.owners == position)) for factor, position in positions]

    def _labels(self, name: str) -> tuple[str, ...]:
        return self.factors[name].labels if name in self.factors else ("",)

    def points(self, x: np.ndarray) -> Points:
        return Points(
            np.ascontiguousarray(x.T[~self.is_factor]),
            np.ascontiguousarray(x.T[self.is_factor], dtype=np.uint32),
        )

    def encoded(self, points: Points) -> np.ndarray:
        """The inverse of `points`."""
        x = np.empty((len(points), len(self.space)))
        x[:, ~self.is_factor], x[:, self.is_factor] = points.coordinates.T, points.codes.T
        return x


class Kernel:
    """A kernel at given values of r, and of a for each warped input."""

    def __init__(self, form: KernelForm, r: np.ndarray, warps: np.ndarray | None = None) -> None:
        self.form, self.r = form, r
        self._last: tuple[Points, Placement] | None = None
        self.warps = warps if form.warped else None
        self._family, smoothness = FAMILIES[form.family]
        self._stretch = ((smoothness * r[form.continuous_parameters]) ** (1 / form.power))[:, None]
        tables = [factor.exponents(r[parameters]) for factor, parameters in form.factor_parameters]
        size = max(map(len, tables), default=0)
        self._tables = np.zeros((len(tables), size, size))
        for padded, table in zip(self._tables, tables, strict=True):
            padded[: len(table), : len(table)] = table

    def between(self, points: Points, others: Points) -> np.ndarray:
        """Correlations, points by others."""
        placed, placed_others = self._placed(points)[0], self._place(others.coordinates)[0]
        return self._fill(placed, points.codes, placed_others, others.codes, upper_only=False)

    def along(self, position: int, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """One input's factor of the product, between two lists of its encoded values."""
        is_factor = self.form.is_factor
        axis = int((is_factor[:position] == is_factor[position]).sum())
        if is_factor[position]:
            return np.exp(-self._tables[axis][np.ix_(values.astype(int), others.astype(int))])
        left, right = (self._place(x[None], slice(axis, axis + 1))[0] for x in (values, others))
        no_codes = np.empty((0, 1), dtype=np.uint32)
        return self._fill(left, no_codes, right, no_codes, upper_only=False)

    def among(self, points: Points, diagonal: float) -> np.ndarray:
        """A, column-major with `diagonal` added; only its lower triangle is filled."""
        placed = self._placed(points)[0]
        matrix = self._fill(placed, points.codes, placed, points.codes, upper_only=True)
        matrix.flat[:: len(points) + 1] += diagonal
        return matrix.T

    def gradient(self, points: Points, weights: np.ndarray) -> np.ndarray:
        """The gradient in log r, then in a, of ∑ weights[i, j]·A[i, j] over i > j. Column-major weights."""
        placed, motions = self._placed(points)
        pulls, by_entry = np.zeros(placed.shape), np.zeros(self._tables.shape)
        family, power, scratch = self._family, self.form.power, np.empty((2, len(points)))
        pairs.add_slopes(
            family, power, placed, points.codes, self._tables, weights.T, pulls, by_entry, scratch
        )
        gradient = np.empty(len(self.r) + len(self.form.warped))
        gradient[self.form.continuous_parameters] = np.vecdot(pulls, placed) / power
        if motions is not None:
            gradient[len(self.r) :] = np.vecdot(pulls, motions)
        for (factor, parameters), entries in zip(self.form.factor_parameters, by_entry, strict=True):
            slopes = factor.slopes(self.r[parameters])
            levels = slopes.shape[1]
            gradient[parameters] = slopes.reshape(len(slopes), -1) @ entries[:levels, :levels].ravel()
        return gradient

    def _placed(self, points: Points) -> Placement:
        """Remembered, since the same runs come again and again."""
        last = self._last
        if last is None or last[0] is not points:
            last = self._last = points, self._place(points.coordinates)
        return last[1]

    def _place(self, x: np.ndarray, axes: slice = slice(None)) -> Placement:
        stretch = self._stretch[axes]
        if self.warps is None:
            return x * stretch, None
        curve, motion = warp(np.ascontiguousarray(x), self.warps[axes])
        return curve * stretch, motion * stretch

    def _fill(
        self,
        placed: np.ndarray,
        codes: np.ndarray,
        others: np.ndarray,
        other_codes: np.ndarray,
        upper_only: bool,
    ) -> np.ndarray:
        out, scratch = np.empty((placed.shape[1], others.shape[1])), np.empty(others.shape[1])
        family, power = self._family, self.form.power
        pairs.correlate(
            family, power, placed, codes, others, other_codes, self._tables, upper_only, out, scratch
        )
        return out
