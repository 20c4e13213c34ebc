"""Linear functionals that are products over the inputs, applied to regressors and to sums of products.

Effects and the coefficients of an orthonormal expansion are both of this kind.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from lightemu.inputs.basis import Basis, Column
from lightemu.kernels.kernel import Summand
from lightemu.numerics.blocks import blocks
from lightemu.numerics.compiled import compiled

SMALLEST_MEAN = 1e-100  # of a correlation, so that it can divide
CACHED_VALUES = 50_000  # few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Axis:
    """Weighted sums over values of one input. Row 0 is the expectation; the rest send constants to zero."""

    nodes: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Functionals:
    axes: tuple[Axis, ...]
    index: np.ndarray  # products by functionals by inputs: each axis's row. A functional adds up its products
    _columns: dict[tuple[Column, bytes], np.ndarray] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.index.shape[1]

    @cached_property
    def orders(self) -> np.ndarray:
        """How many inputs each product does not average over."""
        return np.count_nonzero(self.index, axis=2)

    @property
    def of_one(self) -> np.ndarray:
        """At the function that is 1 everywhere."""
        return (self.orders == 0).sum(axis=0)

    @cached_property
    def _places(self) -> np.ndarray:
        """`index`, counted through the rows of all the axes, with 0 for any expectation."""
        starts = np.cumsum([0, *(len(axis.rows) for axis in self.axes[:-1])])
        return np.ascontiguousarray(np.where(self.index > 0, self.index + starts, 0), dtype=np.int32)

    def of_columns(self, basis: Basis, columns: tuple[Column, ...]) -> np.ndarray:
        """Each functional applied to each regressor: functionals by regressors."""
        keys = [(column, basis.key) for column in columns]
        for key in keys:
            if key not in self._columns:
                self._columns[key] = self._of_column(basis, key[0])
        return np.array([self._columns[key] for key in keys]).T

    def _of_column(self, basis: Basis, column: Column) -> np.ndarray:
        positions = sorted({position for position, _ in column})
        values = (np.count_nonzero(self.index[:, :, positions], axis=2) == self.orders).astype(float)
        for position in positions:
            axis = self.axes[position]
            values *= (axis.rows @ basis.along(column, position, axis.nodes))[self.index[:, :, position]]
        return values.sum(axis=0)

    def of_correlations(self, summands: list[Summand], runs: np.ndarray) -> Iterator[np.ndarray]:
        """T′ under a kernel with these summands: functionals by runs, a block of rows at a time."""
        prepared = []
        for summand in summands:
            tables = [
                axis.rows @ summand.along(at, axis.nodes, runs[:, at]) for at, axis in enumerate(self.axes)
            ]
            # A functional averages over most inputs, so start from the mean and swap a few factors.
            means = np.maximum([table[0] for table in tables], SMALLEST_MEAN)
            ratios = np.vstack([table / mean for table, mean in zip(tables, means, strict=True)])
            prepared.append((summand.weight * means.prod(axis=0), ratios))
        for block in blocks(len(self), len(runs), CACHED_VALUES):
            values = np.zeros((block.stop - block.start, len(runs)))
            for overall, ratios in prepared:
                _add_products(overall, ratios, self._places, block.start, np.empty(len(runs)), values)
            yield values

    def prior(self, summands: list[Summand]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A₀ under that kernel, as a function of two arrays of functionals' numbers, which broadcast."""
        tables = [
            [
                axis.rows @ summand.along(at, axis.nodes, axis.nodes) @ axis.rows.T
                for at, axis in enumerate(self.axes)
            ]
            for summand in summands
        ]

        def between(some: np.ndarray, others: np.ndarray) -> np.ndarray:
            total = np.zeros(np.broadcast_shapes(some.shape, others.shape))
            for left, right in product(self.index, repeat=2):
                places = [
                    left[some, at] * len(axis.rows) + right[others, at] for at, axis in enumerate(self.axes)
                ]
                for summand, own in zip(summands, tables, strict=True):
                    total += math.prod(map(np.take, own, places), start=summand.weight)
            return total

        return between


@compiled
def _add_products(
    overall: np.ndarray, ratios: np.ndarray, places: np.ndarray, first: int, work: np.ndarray, out: np.ndarray
) -> None:
    """For the functionals from `first` on, each product is `overall` times the ratios at its places."""
    for row in range(len(out)):
        for part in range(len(places)):
            for run in range(len(work)):
                work[run] = overall[run]
            for position in range(places.shape[2]):
                place = places[part, first + row, position]
                if place > 0:
                    for run in range(len(work)):
                        work[run] *= ratios[place, run]
            for run in range(len(work)):
                out[row, run] += work[run]
