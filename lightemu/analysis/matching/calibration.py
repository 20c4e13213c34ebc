"""Calibration: the posterior of a simulator's inputs, given observations of its outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.matching.calibration_result import Calibration
from lightemu.analysis.matching.input_posterior import InputPosterior
from lightemu.analysis.matching.input_priors import InputPrior, read_prior
from lightemu.analysis.matching.observations import read_observations
from lightemu.analysis.matching.walkers import fit_proposal
from lightemu.errors import InputError, listing, require_count, warn
from lightemu.inference.mcmc.convergence import FEWEST_DRAWS
from lightemu.inputs.containers import as_record
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit
from lightemu.numerics.parallel import run_tasks

THINNINGS = (8, 16, 32, 64, 128)  # moves between draws, tried in turn until the chains converge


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
    """The posterior of the inputs. `observed`, `sd` and `discrepancy` are as for `history_match`.

    An input is uniform over its range or levels, unless it is `fixed` at a value or is in `priors`:
    a distribution such as `pm.Normal.dist(5, 1)` or `scipy.stats.norm(5, 1)`, or chances by level.
    Chains that have not converged run longer. If that is not enough, it warns.
    """
    observations, rng = read_observations(fit, observed, sd, discrepancy), as_generator(seed)
    observations.require_some_variance(emulator_variance)
    require_count("draws", draws)
    require_count("chains", chains)
    target = InputPosterior(fit, observations, *_read_inputs(fit, fixed, priors), emulator_variance)

    def seeds() -> list[int]:
        return rng.integers(2**63, size=chains).tolist()

    clouds = run_tasks(target.approach, [(seed,) for seed in seeds()], "Finding the posterior")
    for thinning in THINNINGS:
        # A peak that one chain has lost is offered to it again by the others.
        proposal = fit_proposal(np.vstack([cloud.positions for cloud in clouds]), rng, chains)
        tasks = [
            (cloud, proposal, draws, thinning, seed) for cloud, seed in zip(clouds, seeds(), strict=True)
        ]
        clouds = run_tasks(target.explore, tasks, "Sampling")
        x = np.stack([target.encoded(cloud.positions[:draws]) for cloud in clouds])
        result = Calibration(target, x, np.stack([cloud.values[:draws, 1] for cloud in clouds]), thinning)
        if draws < FEWEST_DRAWS or result.convergence.ok:
            break
    for doubt in result.doubts:
        warn(doubt)
    return result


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
