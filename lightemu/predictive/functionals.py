"""Linear functionals that are products over the inputs, applied to regressors and to product kernels.

Effects and the coefficients of an orthonormal expansion are both of this kind.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightemu.inputs.basis import Basis, Column
from lightemu.numerics.blocks import blocks
from lightemu.numerics.compiled import compiled_in_place
from lightemu.predictive.conditional import Process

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
    index: np.ndarray  # summands by functionals by inputs: the row of each axis
    _columns: dict[tuple[Column, bytes], np.ndarray] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.index.shape[1]

    @cached_property
    def orders(self) -> np.ndarray:
        """How many inputs each summand does not average over."""
        return np.count_nonzero(self.index, axis=2)

    @cached_property
    def _places(self) -> np.ndarray:
        """`index`, counted through the rows of all the axes, with 0 for any expectation."""
        starts = np.cumsum([0, *(len(axis.rows) for axis in self.axes[:-1])])
        return np.ascontiguousarray(np.where(self.index > 0, self.index + starts, 0), dtype=np.int32)

    def of_columns(self, basis: Basis, columns: tuple[Column, ...]) -> np.ndarray:
        """Functionals by regressors."""
        keys = [(column, basis.origins.tobytes()) for column in columns]
        for key in keys:
            if key not in self._columns:
                self._columns[key] = self._of_column(basis, key[0])
        return np.array([self._columns[key] for key in keys]).T

    def _of_column(self, basis: Basis, column: Column) -> np.ndarray:
        positions = sorted({position for position, _ in column})
        values = (np.count_nonzero(self.index[:, :, positions], axis=2) == self.orders).astype(float)
        for position in positions:
            axis = self.axes[position]
            factors = [basis.factor_values(at, code, axis.nodes) for at, code in column if at == position]
            values *= (axis.rows @ np.prod(factors, axis=0))[self.index[:, :, position]]
        return values.sum(axis=0)

    def of_correlations(self, process: Process) -> Iterator[np.ndarray]:
        """T′: functionals by runs, a block of rows at a time."""
        runs = process.kernel.form.encoded(process.points)
        tables = [
            axis.rows @ process.kernel.along(position, axis.nodes, runs[:, position])
            for position, axis in enumerate(self.axes)
        ]
        # Most inputs are averaged over in any one functional, so start from the mean and swap a few factors.
        means = np.maximum([table[0] for table in tables], SMALLEST_MEAN)
        ratios = np.vstack([table / mean for table, mean in zip(tables, means, strict=True)])
        overall = means.prod(axis=0)
        for block in blocks(len(self), len(runs), CACHED_VALUES):
            values = np.zeros((block.stop - block.start, len(runs)))
            _add_products(overall, ratios, self._places, block.start, np.empty(len(runs)), values)
            yield values

    def prior_tables(self, process: Process) -> list[np.ndarray]:
        """For each input, the prior covariance between the rows of its axis."""
        return [
            axis.rows @ process.kernel.along(position, axis.nodes, axis.nodes) @ axis.rows.T
            for position, axis in enumerate(self.axes)
        ]

    def prior(self, tables: list[np.ndarray], some: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A₀ between the functionals numbered `some` and `others`, which broadcast together."""
        total = np.zeros(np.broadcast_shapes(some.shape, others.shape))
        for left in self.index:
            for right in self.index:
                product = np.ones_like(total)
                for position, table in enumerate(tables):
                    product *= table.take(left[some, position] * len(table) + right[others, position])
                total += product
        return total


@compiled_in_place
def _add_products(
    overall: np.ndarray, ratios: np.ndarray, places: np.ndarray, first: int, work: np.ndarray, out: np.ndarray
) -> None:
    """For the functionals from `first` on, each summand is `overall` times the ratios at its places."""
    for row in range(len(out)):
        for summand in range(len(places)):
            for run in range(len(work)):
                work[run] = overall[run]
            for position in range(places.shape[2]):
                place = places[summand, first + row, position]
                if place > 0:
                    for run in range(len(work)):
                        work[run] *= ratios[place, run]
            for run in range(len(work)):
                out[row, run] += work[run]
