"""A Tobit emulator's PyMC model, and its three samplers. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg

from lightemu.inference.censored.declaration import declare_censored
from lightemu.inference.censored.steps import CensoredLaplaceStep, ChibStep
from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.sampling import require_room, run_chains
from lightemu.inference.pointwise import log_likelihood_by_run
from lightemu.models.tobit.problem import Mode, TobitProblem

MOST_LIKELIHOOD_VALUES = 10_000_000
WARM_UP = {"gibbs": 500, "nuts": 300}


def declare(problem: TobitProblem, estimates: np.ndarray, priors: list[PriorRows] | None = None) -> pm.Model:
    runs, basis = problem.runs, problem.basis
    return declare_censored(
        runs.x,
        basis.design,
        problem.units,
        runs.y,
        problem.limits.latent,
        priors or [regression.prior for regression in problem.regressions],
        (basis.to_user_units @ estimates[:, :-1].T, estimates[:, -1]),
        terms=basis.names,
        outputs=runs.outputs,
        runs=runs.labels,
    )


def sample(
    problem: TobitProblem,
    model: pm.Model,
    sampler: str,
    mode: Mode,
    draws: int,
    chains: int,
    rng: np.random.Generator,
) -> Any:
    require_room(draws * chains, mode.estimates.size)
    step, tune = _step(problem, model, sampler, mode, draws * chains, rng)
    # Chains start apart, so that R-hat has something to detect.
    starts = [
        {"B": problem.basis.to_user_units @ start[:, :-1].T, "sigma": start[:, -1]}
        for start in mode.scattered(chains, rng)
    ]
    return add_log_likelihood(run_chains(model, step, draws, chains, rng, tune, starts), problem, model)


def add_log_likelihood(trace: Any, problem: TobitProblem, model: pm.Model) -> Any:
    """Unless it would be too large."""
    sizes = trace["posterior"].sizes
    if sizes["draw"] * sizes["chain"] * len(problem.runs) <= MOST_LIKELIHOOD_VALUES and "run" in model.coords:
        design = problem.basis.design(problem.runs.x) @ np.linalg.inv(problem.basis.to_user_units)
        side = np.column_stack([data.side for data in problem.data])
        slopes = problem.limits.log_slope(problem.limits.inverse(problem.runs.y))
        jacobian = np.where(side == 0, slopes, 0).sum(axis=1)
        trace["log_likelihood"] = log_likelihood_by_run(trace, design, side) + jacobian
    return trace


def _step(
    problem: TobitProblem, model: pm.Model, sampler: str, mode: Mode, draws: int, rng: np.random.Generator
) -> tuple[Any, int]:
    """The step, and the length of its warm-up."""
    variables = [model["B"], model["sigma"]]
    if sampler == "gibbs":
        return ChibStep.of(variables, problem.regressions, problem.units, model), WARM_UP["gibbs"]
    if sampler == "nuts":
        # NUTS silently mixes up variables that it is given in another order than the model's.
        step = pm.NUTS(
            model.free_RVs,
            scaling=_covariance(problem.basis.to_user_units, mode),
            is_cov=True,
            target_accept=0.95,
            model=model,
        )
        return step, WARM_UP["nuts"]
    laplace = CensoredLaplaceStep(
        variables, problem.samplers(rng, draws, mode.estimates), problem.units, model=model
    )
    return laplace, laplace.warm_up


def _covariance(to_user: np.ndarray, mode: Mode) -> np.ndarray:
    """Of log sigma and then B, in the model's order. In the user's units NUTS needs a dense metric."""
    root = linalg.block_diag(
        *(
            np.vstack([root[-1] / sigma, to_user @ root[:-1]])
            for root, sigma in zip(mode.roots, mode.estimates[:, -1], strict=True)
        )
    )
    root = root[np.arange(len(root)).reshape(mode.estimates.shape).T.ravel()]
    return root @ root.T
