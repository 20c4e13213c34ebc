"""Mixtures of Student's t, value by value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.distributions.quantiles import Tail
from lightemu.distributions.t_tails import TTails


@dataclass(frozen=True, eq=False)
class TMixture(Marginals):
    """Arrays are points by outputs by components."""

    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray  # broadcasts against the others
    weights: np.ndarray

    @classmethod
    def of(cls, components: Sequence[StudentT], weights: np.ndarray) -> "TMixture":
        dfs = np.broadcast_arrays(*(np.asarray(each.df, dtype=float) for each in components))
        parts = [each.location for each in components], [each.scale for each in components], dfs
        location, scale, df = (np.ascontiguousarray(np.moveaxis(np.array(part), 0, -1)) for part in parts)
        return cls(location, scale, df, weights)

    @cached_property
    def mean(self) -> np.ndarray:
        # Measured from one component, so that a constant comes back exactly.
        return self.location[..., 0] + (self.location - self.location[..., :1]) @ self.weights

    @cached_property
    def variance_between(self) -> np.ndarray:
        """The part of the variance that comes from the components' disagreement."""
        return (self.location - self.mean[..., None]) ** 2 @ self.weights

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt((self.scale**2 * (self.df / (self.df - 2))) @ self.weights + self.variance_between)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.location.shape[:-1]

    @cached_property
    def _tails(self) -> TTails:
        return TTails(self.location, self.scale, self.df, self.weights)

    def tail(self, y: np.ndarray, side: int, rows: np.ndarray, with_density: bool = False) -> Tail:
        return self._tails(y, side, rows)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.tail_probability(y, -1)

    def _standard_quantile(self, probability: float) -> float:
        df = self.df.mean()
        return special.stdtrit(df, probability) * np.sqrt(1 - 2 / df)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        densities = StudentT(self.location, self.scale, self.df).logpdf(y[..., None])
        return special.logsumexp(densities + np.log(self.weights), axis=-1)
