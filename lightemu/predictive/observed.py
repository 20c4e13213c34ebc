"""A latent predictive distribution, seen through a likelihood's transform and limits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import Marginals
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.likelihood import Likelihood
from lightemu.numerics.blocks import blocks
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points, stretched, variances
from lightemu.predictive.predictive import Change, Predictive
from lightemu.predictive.simulated import SimulatedSum


@dataclass(frozen=True, eq=False)
class Observed(Predictive):
    latent: Predictive  # on the modelled scale, with its noise
    likelihood: Gaussian

    @property
    def width(self) -> int:
        return 2 * self.latent.width

    @property
    def children(self) -> tuple[Predictive]:
        return (self.latent,)

    def map(self, change: Change) -> "Observed":
        return replace(self, latent=change(self.latent))

    def overstated(self) -> "Observed":
        """This distribution unchanged, since overstating its variance would move its mean."""
        return self

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Marginals | None:
        latent = self.latent.leave_out(x, self.likelihood.to_latent(y), groups)
        return latent and self.likelihood.observed(latent)

    def point_blocks(self, count: int) -> Iterator[slice]:
        return self.latent.point_blocks(count)

    def marginals(self, x: np.ndarray) -> Marginals:
        return self.likelihood.observed(self.latent.marginals(x))

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        """The correlations are the latent ones, which is right to first order in the latent sd."""
        latent = self.latent.moments(x, outputs)
        if self.likelihood.censors:
            own = super().moments(x, outputs)
            return replace(latent, mean=own.mean).with_variance(own.variance) if latent.patterns else own
        mean, sd = self.likelihood.scale.moments(latent.mean, np.sqrt(latent.variance))
        return replace(latent, mean=mean).with_variance(sd**2)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        drawn = self.latent.sample(x, draws, rng, places)
        for batch in blocks(draws, drawn[0].size):
            drawn[batch] = self.likelihood.from_latent(drawn[batch])
        return drawn

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return map(self.likelihood.from_latent, self.latent.functions(x, draws, rng))

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """To first order in the transform, since draws on the user's scale can be too wild to average."""
        if self.likelihood.censors:
            return super().covariance(x, weights, rng)
        latent, inverse = self.latent.mean(x), self.likelihood.scale.inverse
        step = 1e-4 * (np.ptp(latent, axis=0) + 1e-8)
        gradients = (inverse(latent + step) - inverse(latent)) / step
        # One gradient for each point and one for each output stand in for one for every pair.
        by_output = np.mean(gradients**2, axis=0) * weights
        by_point = np.sqrt(gradients**2 @ weights / (by_output.sum() or 1))
        return self.latent.covariance(x, by_output, rng) * np.outer(by_point, by_point)

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """With the latent correlations, as in `moments`."""
        latent, own = self.latent.joint_covariance(x, outputs), self.moments(all_points(x), outputs).variance
        before = variances(latent).reshape(own.shape)
        return stretched(latent, np.sqrt(own / np.where(before > 0, before, np.inf)))

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """The terms' names and their coefficients' distributions, on the modelled scale."""
        return self.latent.coefficients()


def observe(latent: Predictive, likelihood: Likelihood) -> Predictive:
    """Only a transform or limits set the outputs apart from the values that are modelled."""
    if isinstance(likelihood, Gaussian) and (likelihood.transform or likelihood.censors):
        return Observed(latent, likelihood)
    return latent
