"""A weighted average of predictive laws, with a spread that held-out errors have set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Predictive, weighted_mean

# Held-out runs say little about points beyond them, where errors outgrow the members' own variances.
# There the sd is multiplied by 1 + WIDENING·(distance outside the runs, in ranges).
WIDENING = 6.0


@dataclass(frozen=True, eq=False)
class BlendedT(StudentT):
    variance_between: np.ndarray  # the part that comes from the components of mixtures among the members


@dataclass(frozen=True, eq=False)
class Blend(Predictive):
    """Y = ∑ weightsᵢ·E[membersᵢ] + factors·∑ √sharesᵢ·(spreadsᵢ − E[spreadsᵢ]), as a t with `df`.

    The spreads are independent of each other. They are the members themselves until outputs are combined.
    """

    members: tuple[Predictive, ...]
    weights: np.ndarray
    spreads: tuple[Predictive, ...]
    shares: np.ndarray
    factors: np.ndarray  # one for each output
    df: float
    box: np.ndarray  # the least and the greatest value of each encoded input in the runs

    @property
    def width(self) -> int:
        return max(law.width for law in self.members) + 4 * len(self.factors)

    @property
    def sd_is_dear(self) -> bool:
        return any(law.sd_is_dear for law in self.members)

    def point_blocks(self, count: int) -> Iterator[slice]:
        return max(self.members, key=lambda law: law.width).point_blocks(count)

    def _widths(self, x: np.ndarray) -> np.ndarray:
        lower, upper = self.box
        outside = np.linalg.norm(
            (x - np.clip(x, lower, upper)) / np.where(upper > lower, upper - lower, 1), axis=1
        )
        return np.outer(1 + WIDENING * outside, self.factors)

    def marginals(self, x: np.ndarray) -> StudentT:
        means, (variance, between) = [], np.zeros((2, len(x), len(self.factors)))
        for member, spread, share in zip(self.members, self.spreads, self.shares, strict=True):
            if share:
                own = spread.marginals(x)
                variance += share * own.sd**2
                between += share * getattr(own, "variance_between", 0.0)
            means.append(own.mean if share and spread is member else member.mean(x))
        widths = self._widths(x)
        scale = widths * np.sqrt(variance * (1 - 2 / self.df))
        return BlendedT(weighted_mean(iter(means), self.weights), scale, self.df, widths**2 * between)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return weighted_mean((member.mean(x) for member in self.members), self.weights)

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        found = {law: law.moments(x, outputs) for law in dict.fromkeys((*self.members, *self.spreads))}
        mean = weighted_mean((found[law].mean for law in self.members), self.weights)
        total = Moments.of_sum(mean, [found[law] for law in self.spreads], self.shares)
        return replace(total, df=self.df).with_variance(total.variance * self._widths(x)[:, outputs] ** 2)

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        result = np.zeros((draws, len(x), len(self.factors)))
        for spread, share in zip(self.spreads, self.shares, strict=True):
            if share:
                drawn = spread.sample(x, draws, rng)
                drawn -= spread.mean(x)
                drawn *= np.sqrt(share)
                result += drawn
        # A common scale with mean square 1 gives the heavier tails and leaves the covariance as it is.
        result *= self._widths(x)
        result *= np.sqrt((self.df - 2) / rng.chisquare(self.df, (draws, 1, 1)))
        result += self.mean(x)
        return result

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = np.zeros((len(x), len(x)))
        for spread, share in zip(self.spreads, self.shares, strict=True):
            if share:
                total += spread.covariance(x, share * weights * self.factors**2, rng)
        widening = self._widths(x)[:, 0] / self.factors[0]
        return total * np.outer(widening, widening)

    def combine(self, weights: np.ndarray) -> "Blend":
        return replace(
            self,
            members=tuple(law.combine(weights) for law in self.members),
            spreads=tuple(law.combine(self.factors[:, None] * weights) for law in self.spreads),
            factors=np.ones(weights.shape[1]),
        )
