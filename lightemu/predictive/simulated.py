"""Weighted sums of outputs by simulation, for distributions whose sums have no closed form."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals
from lightemu.numerics.blocks import blocks
from lightemu.predictive.predictive import Predictive

DRAWS = 4000
MOST_DRAWN_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class Empirical(Marginals):
    draws: np.ndarray  # sorted along the first axis, then points by outputs
    exact_mean: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.exact_mean

    @property
    def sd(self) -> np.ndarray:
        return self.draws.std(axis=0, ddof=1)

    def quantile(self, probability: float) -> np.ndarray:
        return self.draws[min(int(probability * len(self.draws)), len(self.draws) - 1)]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(y), np.nan, (self.draws <= y).mean(axis=0))

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        """A Gaussian kernel estimate, with Silverman's bandwidth."""
        count, quartiles = len(self.draws), (self.quantile(0.75) - self.quantile(0.25)) / 1.34
        width = np.maximum(0.9 * np.where(quartiles > 0, quartiles, self.sd) * count**-0.2, 1e-150)
        with np.errstate(over="ignore"):
            heights = special.logsumexp(-(((self.draws - y) / width) ** 2) / 2, axis=0)
        return heights - np.log(count * width * np.sqrt(2 * np.pi))

    def crps(self, y: np.ndarray) -> np.ndarray:
        count = len(self.draws)
        ranks = (2 * np.arange(count) + 1 - count) / count**2
        return np.abs(self.draws - y).mean(axis=0) - np.tensordot(ranks, self.draws, axes=1)


@dataclass(frozen=True, eq=False)
class SimulatedSum(Predictive):
    """The mean is exact. The rest comes from DRAWS joint draws under a fixed seed."""

    parts: Predictive
    weights: np.ndarray

    @property
    def width(self) -> int:
        return DRAWS * self.weights.shape[1]

    def marginals(self, x: np.ndarray) -> Empirical:
        draws = np.sort(
            np.concatenate(
                [
                    self.sample(x, batch.stop - batch.start, np.random.default_rng(batch.start))
                    for batch in blocks(DRAWS, len(x) * len(self.weights), MOST_DRAWN_VALUES)
                ]
            ),
            axis=0,
        )
        return Empirical(draws, self.parts.marginals(x).mean @ self.weights)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        return self.parts.sample(x, draws, rng, places) @ self.weights

    def without_noise(self) -> "SimulatedSum":
        return replace(self, parts=self.parts.without_noise())

    def combine(self, weights: np.ndarray) -> "SimulatedSum":
        return replace(self, weights=self.weights @ weights)
