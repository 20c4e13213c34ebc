"""Product kernels over a space of continuous and categorical inputs.

A continuous input has one parameter r, an inverse squared range on its [0, 1] scale:
the Gaussian kernel is exp(−r·d²), and a Matérn kernel of smoothness ν has u = √(2ν·r)·|d|.
A warped input has a second parameter a, and its distances are stretched by exp(a·(x − ½)).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inference.process import pairs
from lightemu.inference.process.levels import LevelCorrelation
from lightemu.inference.process.warping import warp, warp_motion
from lightemu.inputs.space import Space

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
        return self._correlate(points, others, upper_only=False)

    def along(self, position: int, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """One input's factor of the product, between two lists of its encoded values."""
        is_factor = self.form.is_factor
        axis = int((is_factor[:position] == is_factor[position]).sum())
        if is_factor[position]:
            return np.exp(-self._tables[axis][np.ix_(values.astype(int), others.astype(int))])
        left, right = (
            (x if self.warps is None else warp(x, self.warps[axis]))[None] * self._stretch[axis]
            for x in (values, others)
        )
        out, codes = np.empty((len(values), len(others))), np.empty((0, 1), dtype=np.uint32)
        pairs.correlate(
            self._family, self.form.power, left, codes, right, codes, self._tables[:0], False, out
        )
        return out

    def among(self, points: Points, diagonal: float) -> np.ndarray:
        """A, column-major with `diagonal` added; only its lower triangle is filled."""
        matrix = self._correlate(points, points, upper_only=True)
        matrix.flat[:: len(points) + 1] += diagonal
        return matrix.T

    def gradient(self, points: Points, weights: np.ndarray) -> np.ndarray:
        """The gradient in log r, then in a, of ∑ weights[i, j]·A[i, j] over i > j. Column-major weights."""
        placed = self._place(points)
        motions = placed / self.form.power
        if self.warps is not None:
            motions = np.vstack(
                [motions, warp_motion(points.coordinates, self.warps[:, None]) * self._stretch]
            )
        by_input, by_entry = pairs.weighted_slopes(
            self._family, self.form.power, placed, motions, points.codes, self._tables, weights.T
        )
        gradient = np.concatenate([np.empty(len(self.r)), by_input[len(placed) :]])
        gradient[self.form.continuous_parameters] = by_input[: len(placed)]
        for (factor, parameters), entries in zip(self.form.factor_parameters, by_entry, strict=True):
            slopes = factor.slopes(self.r[parameters])
            levels = slopes.shape[1]
            gradient[parameters] = slopes.reshape(len(slopes), -1) @ entries[:levels, :levels].ravel()
        return gradient

    def _place(self, points: Points) -> np.ndarray:
        if self.warps is None:
            return points.coordinates * self._stretch
        return warp(points.coordinates, self.warps[:, None]) * self._stretch

    def _correlate(self, points: Points, others: Points, upper_only: bool) -> np.ndarray:
        out = np.empty((len(points), len(others)))
        placed = self._place(points)
        pairs.correlate(
            self._family,
            self.form.power,
            placed,
            points.codes,
            placed if others is points else self._place(others),
            others.codes,
            self._tables,
            upper_only,
            out,
        )
        return out
