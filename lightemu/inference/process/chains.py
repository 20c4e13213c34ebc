"""Posterior draws of a Gaussian process's kernel, through `pm.sample` on its declared model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lightemu.inference.mcmc.hmc import State, Tuner, transition
from lightemu.inference.mcmc.sampling import run_chains
from lightemu.inference.process.bfgs import maximize
from lightemu.inference.process.declaration import declare_collapsed
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.mode import curvature, first_curvature
from lightemu.inference.process.step import KernelStep
from lightemu.numerics.linalg import threads_for

WARM_UP = 200
MOST_JUMPING = 9  # parameters; among more, a proposal from the warm-up is too poor in the tails
SHORT_WARM_UP, SHORT_DRAWS = 16, 24
LOG_RANGE = (-600.0, 60.0)  # far outside any posterior, and short of underflow and overflow


def _is_in_range(free: np.ndarray) -> bool:
    return bool(LOG_RANGE[0] < free.min() and free.max() < LOG_RANGE[1])


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """The density of the values that PyMC samples, with the Jacobian that the mode leaves out."""

    evidence: Evidence

    def __call__(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        if not _is_in_range(free):
            return -np.inf, np.zeros_like(free)
        theta, derivative, log_jacobian, jacobian_gradient = self.evidence.parameters.constrain(free)
        prior, prior_gradient = self.evidence.parameters.log_prior(theta)
        value, gradient = self.evidence.value_and_gradient(theta)
        return value + prior + log_jacobian, (gradient + prior_gradient) * derivative + jacobian_gradient

    def value(self, free: np.ndarray) -> float:
        """At under half the cost of the gradient."""
        if not _is_in_range(free):
            return -np.inf
        theta, _, log_jacobian, _ = self.evidence.parameters.constrain(free)
        return self.evidence.value(theta) + self.evidence.parameters.log_prior(theta)[0] + log_jacobian

    def mode(self, start: np.ndarray) -> np.ndarray:
        bounds = np.outer(LOG_RANGE, np.ones(len(start)))
        return maximize(self, start, first_curvature(self.evidence), bounds, tolerance=0.01).position

    def laplace(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mode that is near θ, and the covariance of a normal around it."""
        parameters = self.evidence.parameters
        centre = self.mode(parameters.unconstrain(parameters.off_plateaus(theta)))
        return centre, np.linalg.inv(curvature(lambda free: self(free)[1], centre, floor=0.3))


def short_chain(evidence: Evidence, mode: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few draws of θ that nothing checks: enough to see how a sampled fit predicts held-out runs."""
    density, drawn = LogPosterior(evidence), []
    with threads_for(len(evidence.points)):
        centre, covariance = density.laplace(mode)
        state = State(centre, *density(centre))
        tuner = Tuner(np.linalg.cholesky(covariance), 0.4, SHORT_WARM_UP)
        for number in range(SHORT_WARM_UP + SHORT_DRAWS):
            move = transition(state, density, tuner, rng)
            state = move.state
            if number < SHORT_WARM_UP:
                tuner.learn(move)
            else:
                drawn.append(evidence.parameters.constrain(state.position)[0])
    return np.array(drawn)


def starting_points(
    density: LogPosterior, mode: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[dict[str, np.ndarray]]]:
    """A guess at the posterior covariance, and where each chain starts."""
    evidence, parameters = density.evidence, density.evidence.parameters
    with threads_for(len(evidence.points)):
        centre, covariance = density.laplace(mode)
        # Starting apart is what lets R-hat see chains that fail to meet.
        spread = rng.multivariate_normal(centre, covariance, chains, method="cholesky")
        usable = [free if np.isfinite(density(free)[0]) else centre for free in spread]
    return covariance, [parameters.variables(parameters.constrain(free)[0]) for free in usable]


def sample_kernel(
    evidence: Evidence, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator
) -> Any:
    """A trace of the kernel's parameters and any nugget."""
    density, model = LogPosterior(evidence), declare_collapsed(evidence)
    covariance, starts = starting_points(density, mode, chains, rng)
    value = density.value if len(covariance) <= MOST_JUMPING else None
    step = KernelStep(model.free_RVs, density, covariance, model=model, log_value=value)
    return run_chains(model, step, draws, chains, rng, WARM_UP, starts, len(evidence.points), KernelStep.pool)
