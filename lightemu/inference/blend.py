"""A weighted average of predictive laws, with a spread that held-out errors have set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.inference.law import Law
from lightemu.inference.marginals import StudentT


@dataclass(frozen=True, eq=False)
class Blend(Law):
    """Y = ∑ weightsᵢ·E[membersᵢ] + factors·∑ √sharesᵢ·(spreadsᵢ − E[spreadsᵢ]), as a t with `df`.

    The spreads are independent of each other. They are the members themselves until outputs are combined.
    """

    members: tuple[Law, ...]
    weights: np.ndarray
    spreads: tuple[Law, ...]
    shares: np.ndarray
    factors: np.ndarray  # one for each output
    df: float

    @property
    def width(self) -> int:
        return max(law.width for law in self.members) + 4 * len(self.factors)

    def marginals(self, x: np.ndarray) -> StudentT:
        mean, variance = np.zeros((2, len(x), len(self.factors)))
        first: Any = None
        for member, weight, spread, share in zip(
            self.members, self.weights, self.spreads, self.shares, strict=True
        ):
            own = member.marginals(x)
            # Measured from the first member, so that a constant comes back exactly.
            first = own.mean if first is None else first
            mean += weight * (own.mean - first)
            if share:
                variance += share * (own if spread is member else spread.marginals(x)).sd ** 2
        return StudentT(first + mean, self.factors * np.sqrt(variance * (1 - 2 / self.df)), self.df)

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        result = np.zeros((draws, len(x), len(self.factors)))
        for spread, share in zip(self.spreads, self.shares, strict=True):
            if share:
                drawn = spread.sample(x, draws, rng)
                drawn -= spread.mean(x)
                drawn *= np.sqrt(share)
                result += drawn
        # A common scale with mean square 1 gives the heavier tails and leaves the covariance as it is.
        result *= self.factors * np.sqrt((self.df - 2) / rng.chisquare(self.df, (draws, 1, 1)))
        result += self.mean(x)
        return result

    def combine(self, weights: np.ndarray) -> "Blend":
        return replace(
            self,
            members=tuple(law.combine(weights) for law in self.members),
            spreads=tuple(law.combine(self.factors[:, None] * weights) for law in self.spreads),
            factors=np.ones(weights.shape[1]),
        )
