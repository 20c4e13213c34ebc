"""Outputs that are modelled on another scale and predicted on their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.distributions.transforms import Transform, TransformedMarginals
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Change, Predictive
from lightemu.predictive.simulated import SimulatedSum


@dataclass(frozen=True, eq=False)
class Transformed(Predictive):
    latent: Predictive
    transform: Transform

    @property
    def width(self) -> int:
        return 2 * self.latent.width

    @property
    def children(self) -> tuple[Predictive]:
        return (self.latent,)

    def map(self, change: Change) -> "Transformed":
        return replace(self, latent=change(self.latent))

    def overstated(self) -> "Transformed":
        """Its mean depends on its variance."""
        return self

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Marginals | None:
        latent = self.latent.leave_out(x, self.transform.forward(y), groups)
        return latent and TransformedMarginals(latent, self.transform)

    def point_blocks(self, count: int) -> Iterator[slice]:
        return self.latent.point_blocks(count)

    def marginals(self, x: np.ndarray) -> TransformedMarginals:
        return TransformedMarginals(self.latent.marginals(x), self.transform)

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        """The correlations are the latent ones, which is right to first order in the latent sd."""
        latent = self.latent.moments(x, outputs)
        mean, sd = self.transform.moments(latent.mean, np.sqrt(latent.variance))
        return replace(latent, mean=mean).with_variance(sd**2)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        drawn = self.latent.sample(x, draws, rng, places)
        for one in drawn:
            one[:] = self.transform.inverse(one)
        return drawn

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """To first order in the transform, since draws on the user's scale can be too wild to average."""
        latent = self.latent.mean(x)
        step = 1e-4 * (np.ptp(latent, axis=0) + 1e-8)
        slopes = (self.transform.inverse(latent + step) - self.transform.inverse(latent)) / step
        # One slope for each point and one for each output stand in for a slope for every pair.
        by_output = np.mean(slopes**2, axis=0) * weights
        by_point = np.sqrt(slopes**2 @ weights / (by_output.sum() or 1))
        return self.latent.covariance(x, by_output, rng) * np.outer(by_point, by_point)

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """On the transformed scale."""
        return self.latent.coefficients()
