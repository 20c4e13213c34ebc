"""Posterior draws of a Gaussian process's kernel, through `pm.sample` on its declared model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from lightemu.inference.mcmc.hmc import LogDensity
from lightemu.inference.mcmc.sampling import run_chains
from lightemu.inference.process.ascent import ascend
from lightemu.inference.process.evidence import KernelEvidence, theta_draws, warp_part
from lightemu.inference.process.mode import curvature, first_curvature, off_plateaus
from lightemu.inference.process.step import KernelStep
from lightemu.kernels.user_prior import LogPrior
from lightemu.numerics.linalg import threads_for

WARM_UP = 200
FEWEST_GUIDED_RUNS = 50  # with fewer, gradients are cheap and the posterior is often too rough for a guide
LARGEST_LOG = 60.0  # far outside any posterior, and short of overflow


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """The density of the values that PyMC samples, with the Jacobian that the mode leaves out."""

    evidence: KernelEvidence
    log_prior: LogPrior

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        return self._from(self.evidence.value_and_gradient, free)

    def value(self, free: np.ndarray) -> float:
        return self._from(lambda theta: (self.evidence.value(theta), np.zeros(len(theta))), free)[0]

    def _from(self, evidence: LogDensity, free: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.abs(free).max() < LARGEST_LOG:
            return -np.inf, np.zeros_like(free)
        theta, slope, log_jacobian, jacobian_gradient = self.log_prior.constrain(free)
        prior, prior_gradient = self.log_prior(theta)
        value, gradient = evidence(theta)
        return value + prior + log_jacobian, (gradient + prior_gradient) * slope + jacobian_gradient

    def peak(self, start: np.ndarray) -> np.ndarray:
        bounds = np.outer([-LARGEST_LOG, LARGEST_LOG], np.ones(len(start)))
        return ascend(self, start, first_curvature(self.evidence), bounds, tolerance=0.01).position


def sample_kernel(
    model: pm.Model,
    evidence: KernelEvidence,
    log_prior: LogPrior,
    mode: np.ndarray,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Any, np.ndarray]:
    """The trace, and its θ as chains by draws by parameters."""
    density, count = LogPosterior(evidence, log_prior), len(evidence.form.names)
    with threads_for(len(evidence.x)):
        centre = density.peak(log_prior.unconstrain(log_prior.keep_inside(off_plateaus(evidence, mode))))
        covariance = np.linalg.inv(curvature(lambda free: density(free)[1], centre, floor=0.3))
        # Starting apart is what lets R-hat see chains that fail to meet.
        spread = rng.multivariate_normal(centre, covariance, chains, method="cholesky")
        thetas = [
            log_prior.constrain(free if np.isfinite(density(free)[0]) else centre)[0] for free in spread
        ]
    warps = warp_part(evidence)
    parts: dict[str, Any] = {"r": np.s_[:count], "warp": warps, "nugget": -1}
    parts = {name: part for name, part in parts.items() if name in model}
    starts = [
        {name: theta[part] if name == "warp" else np.exp(theta[part]) for name, part in parts.items()}
        for theta in thetas
    ]
    value = density.value if len(evidence.x) >= FEWEST_GUIDED_RUNS else None
    step = KernelStep([model[name] for name in parts], density, covariance, model=model, log_value=value)
    trace = run_chains(model, step, draws, chains, rng, WARM_UP, starts, matrix_size=len(evidence.x))
    return trace, theta_draws(trace)
