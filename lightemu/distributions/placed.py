"""Laws of single cells, laid out as points by locations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lightemu.distributions.marginals import Marginals

BISECTIONS = 40  # of a float's bits, which leaves a relative error below 1e-8


@dataclass(frozen=True, eq=False)
class Placed(Marginals):
    """`cells` has one row for each entry that is `inside`. Every other entry is exactly zero."""

    cells: Marginals
    inside: np.ndarray

    def _spread(self, values: np.ndarray, elsewhere: np.ndarray | float = 0.0) -> np.ndarray:
        result = np.full(self.inside.shape, elsewhere, dtype=float)
        result[self.inside] = values[:, 0]
        return result

    def _at(
        self, measure: Callable[[np.ndarray], np.ndarray], y: np.ndarray, elsewhere: np.ndarray
    ) -> np.ndarray:
        return self._spread(measure(np.broadcast_to(y, self.inside.shape)[self.inside][:, None]), elsewhere)

    @property
    def mean(self) -> np.ndarray:
        return self._spread(self.cells.mean)

    @property
    def sd(self) -> np.ndarray:
        return self._spread(self.cells.sd)

    def quantile(self, probability: float) -> np.ndarray:
        return self._spread(self.cells.quantile(probability))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._at(self.cells.cdf, y, y >= 0)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._at(self.cells.logpdf, y, np.where(y == 0, 0.0, -np.inf))

    def crps(self, y: np.ndarray) -> np.ndarray:
        return self._at(self.cells.crps, y, np.abs(y))


@dataclass(frozen=True, eq=False)
class EqualMixture:
    """One of `parts`, each as likely as the others. None of them takes a negative value."""

    parts: Sequence[Marginals]

    @property
    def mean(self) -> np.ndarray:
        return np.mean([part.mean for part in self.parts], axis=0)

    @property
    def sd(self) -> np.ndarray:
        mean = self.mean
        return np.sqrt(np.mean([part.sd**2 + (part.mean - mean) ** 2 for part in self.parts], axis=0))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.mean([part.cdf(y) for part in self.parts], axis=0)

    def quantile(self, probability: float) -> np.ndarray:
        ends = np.abs([part.quantile(probability) for part in self.parts])
        lowest, highest = ends.min(axis=0), ends.max(axis=0)
        if (lowest == highest).all():
            return lowest
        # Floats of one sign are ordered as their bits are, so this halves the range on a log scale.
        low, high = lowest.view(np.int64), highest.view(np.int64)
        for _ in range(BISECTIONS):
            middle = low + (high - low) // 2
            enough = self.cdf(middle.view(float)) >= probability
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.where(self.cdf(lowest) >= probability, lowest, high.view(float))
