"""The posterior of one output's regression under any likelihood, with independent normal priors.

θ is the coefficients, followed by the log of the likelihood's parameter if one is learnt.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lightemu.inference.mcmc import laplace
from lightemu.likelihoods.family import CACHED_VALUES
from lightemu.likelihoods.likelihood import Likelihood
from lightemu.numerics.blocks import blocks

type Array = np.ndarray

INTERCEPTS = np.linspace(-40, 40, 161)  # Newton's method starts from the best of these
SUMMARY_VALUES = 256  # quantiles of the output, which judge them


@dataclass(frozen=True, eq=False)
class Regression:
    likelihood: Likelihood
    design: Array  # its first column is the intercept's
    y: Array
    known: float  # the likelihood's parameter, unless it is learnt
    prior_mean: Array
    prior_sd: Array

    def _arguments(self, theta: Array) -> tuple[Array, Any]:
        """The linear predictor η and the likelihood's own parameter, at θ."""
        parameter = np.exp(theta[..., -1:]) if self.likelihood.parameter else self.known
        return theta[..., : self.design.shape[1]] @ self.design.T, parameter

    @np.errstate(all="ignore")  # A trial step may overflow, and is then refused.
    def log_densities(self, thetas: Array) -> Array:
        likelihoods = [
            self.likelihood.log_density(self.y, *self._arguments(thetas[batch])).sum(axis=1)
            for batch in blocks(len(thetas), len(self.y), CACHED_VALUES)
        ]
        return (
            np.concatenate(likelihoods) - (((thetas - self.prior_mean) / self.prior_sd) ** 2).sum(axis=1) / 2
        )

    def log_density(self, theta: Array) -> tuple[float, Array]:
        """The log posterior density at θ, and its gradient."""
        return self.expand(theta, with_hessian=False)[:2]

    @np.errstate(all="ignore")
    def expand(self, theta: Array, with_hessian: bool = True) -> tuple[float, Array, Array]:
        """The log density, its gradient, and minus its Hessian, made positive definite."""
        design, beta = self.design, slice(self.design.shape[1])
        found = self.likelihood.derivatives(self.y, *self._arguments(theta))
        gradient, precision = (self.prior_mean - theta) / self.prior_sd**2, np.diag(self.prior_sd**-2)
        gradient[beta] += found.eta @ design
        if self.likelihood.parameter:
            gradient[-1] += np.sum(found.log)
            precision[-1, -1] -= np.sum(found.log_log)
            precision[-1, beta] = precision[beta, -1] = -found.eta_log @ design
        if with_hessian:
            precision[beta, beta] -= design.T * found.eta_eta @ design
            concave = not self.likelihood.parameter and (found.eta_eta <= 0).all()
            if not concave and np.isfinite(precision).all():
                values, vectors = np.linalg.eigh(precision)
                precision = vectors * np.abs(values) @ vectors.T
        return float(self.log_densities(theta[None])[0]), gradient, precision

    @np.errstate(all="ignore")
    def mode(self) -> laplace.Mode:
        start, count = self.prior_mean.copy(), min(len(self.y), SUMMARY_VALUES)
        summary = np.quantile(self.y, np.linspace(0, 1, count), method="nearest")
        each = self.likelihood.log_density(summary, INTERCEPTS[:, None], self._arguments(start)[1])
        heights = len(self.y) * each.mean(axis=1) - (INTERCEPTS / self.prior_sd[0]) ** 2 / 2
        start[0] = INTERCEPTS[np.nanargmax(heights)]
        return laplace.newton_mode(self.expand, start)

    def sampler(
        self, mode: Array, root: Array, draws: int, skewed: bool, rng: np.random.Generator
    ) -> laplace.LaplaceSampler:
        """For so many draws. `skewed` says that the posterior is known to be so."""
        proposal = laplace.Proposal(self, laplace.Mode(mode, root, self.log_density(mode)[0]))
        few = len(self.y) < laplace.FEWEST_PER_PARAMETER * len(mode)
        cheap = self.design.size <= laplace.CHEAP_VALUES
        return laplace.LaplaceSampler.planned(proposal, rng, draws, skewed or few, cheap)
