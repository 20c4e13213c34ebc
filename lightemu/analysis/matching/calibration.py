"""Calibration: the posterior of a simulator's inputs, given observations of its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.calibration_result import Calibration
from lightemu.analysis.matching.input_posterior import InputPosterior
from lightemu.analysis.matching.input_priors import InputPrior, read_prior
from lightemu.analysis.matching.observations import read_observations
from lightemu.errors import InputError, listing, require_count, warn
from lightemu.inference.mcmc.driver import run_until_converged
from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import Particles, fit_proposal
from lightemu.inputs.containers import as_record
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit
from lightemu.numerics.parallel import run_tasks

MOVES_PER_DRAW = 8
LONGEST = 16  # how many times longer than planned a poor chain may run

type _Chain = tuple[Particles, MixtureProposal, int]  # with the seed of its next stretch


def calibrate(
    fit: Fit,
    observed: Any,
    sd: Any,
    *,
    discrepancy: Any = 0.0,
    fixed: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
    emulator_variance: bool = True,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
) -> Calibration:
    """The posterior of a simulator's inputs, given observations of its outputs.

    Chains that have not converged run longer. If that is not enough, it warns.

    Parameters
    ----------
    fit : Fit
    observed, sd, discrepancy
        As for `history_match`.
    fixed : dict, optional
        Values of the inputs that are known.
    priors : dict, optional
        By input, a distribution such as `pm.Normal.dist(5, 1)` or `scipy.stats.norm(5, 1)`, or chances by
        level. Any other input is uniform over its range or levels.
    emulator_variance : bool
        Whether the emulator's own uncertainty adds to the errors.
    draws, chains : int
    seed : int or Generator

    Returns
    -------
    Calibration
    """
    observations, rng = read_observations(fit, observed, sd, discrepancy), as_generator(seed)
    observations.require_some_variance(emulator_variance)
    require_count("draws", draws)
    require_count("chains", chains)
    target = InputPosterior(fit, observations, *_read_inputs(fit, fixed, priors), emulator_variance)
    result = _sample(target, draws, chains, rng)
    for doubt in result.doubts:
        warn(doubt)
    return result


def _sample(target: InputPosterior, draws: int, chains: int, rng: np.random.Generator) -> Calibration:
    """A chain's draws are rows of the encoded inputs, each followed by its log likelihood."""

    def pooled(populations: Sequence[Particles]) -> list[_Chain]:
        # A mode that one chain has lost is offered to it again by the others.
        proposal = fit_proposal(np.vstack([each.positions for each in populations]), rng, chains)
        return [(each, proposal, int(rng.integers(2**63))) for each in populations]

    def advance(chain: _Chain, thinning: int) -> tuple[np.ndarray, _Chain]:
        start, proposal, seed = chain
        moved = target.explore(start, proposal, draws, MOVES_PER_DRAW * thinning, np.random.default_rng(seed))
        rows = np.column_stack([target.encoded(moved.positions), moved.values[:, 1]])
        return rows[:draws], (moved, proposal, seed + 1)

    def result(rows: Sequence[np.ndarray], thinning: int = 1) -> Calibration:
        stacked = np.stack(rows)
        return Calibration(target, stacked[..., :-1], stacked[..., -1], MOVES_PER_DRAW * thinning)

    seeds = [(seed,) for seed in rng.integers(2**63, size=chains).tolist()]
    rows, _, thinning = run_until_converged(
        pooled(run_tasks(target.approach, seeds, "Finding the posterior")),
        advance,
        merge=None,  # Early draws weigh the modes wrongly, and would hold the chains back.
        diagnose=lambda rows: result(rows).convergence,
        pool=lambda states: pooled([particles for particles, _, _ in states]),
        longest=LONGEST,
    )
    return result(rows, thinning)


def _read_inputs(fit: Fit, fixed: Any, priors: Any) -> tuple[dict[str, Any], dict[str, InputPrior]]:
    """The fixed values, and a prior for each of the other inputs."""
    fixed, priors = ({} if given is None else given for given in (fixed, priors))
    fixed = as_record(fixed, fit.runs.columns)
    for option, given in (("fixed", fixed), ("priors", priors)):
        if not isinstance(given, Mapping | pd.Series):
            raise InputError(f"{option} must be a dict by input name.")
        known = [*fit.space, *(fit.runs.constants if option == "fixed" else ())]
        if unknown := [name for name in dict(given) if name not in known]:
            raise InputError(
                f"{option} names {listing(unknown)}, but the inputs that vary are {listing(fit.space, 20)}."
            )
    if both := [name for name in dict(fixed) if name in priors]:
        raise InputError(f"Input {listing(both)} is both fixed and given a prior. Choose one.")
    free = {
        name: read_prior(name, kind, priors.get(name))
        for name, kind in fit.space.items()
        if name not in fixed
    }
    if not free:
        raise InputError("Every input is fixed, so there is nothing to calibrate. Leave one free.")
    return {name: fixed[name] for name in fit.space if name in fixed}, free
