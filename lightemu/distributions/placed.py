"""Distributions of single cells, laid out as points by locations, and mixed over scenarios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals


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
class EqualMixture(Marginals):
    """One of `parts`, each as likely as the others."""

    parts: Sequence[Marginals]

    @cached_property
    def mean(self) -> np.ndarray:
        return np.mean([part.mean for part in self.parts], axis=0)

    @property
    def sd(self) -> np.ndarray:
        mean = self.mean
        return np.sqrt(np.mean([part.sd**2 + (part.mean - mean) ** 2 for part in self.parts], axis=0))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.mean([part.cdf(y) for part in self.parts], axis=0)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        return special.logsumexp([part.logpdf(y) for part in self.parts], axis=0) - np.log(len(self.parts))

    def _bracket(self, probability: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """It starts from the lowest of the parts' quantiles, which is often a point mass at zero."""
        ends = np.array([part.quantile(probability) for part in self.parts])
        return ends.min(axis=0), ends.min(axis=0), ends.max(axis=0)
