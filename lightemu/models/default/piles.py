"""Outputs that pile up at a limit, which the default emulator treats as censored there."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightemu.inference.process.output_scale import Scales
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.models.process.outputs import Combinations

FEWEST_PILED, SMALLEST_SHARE = 3, 0.05
TIMES_AS_COMMON = 3  # as a typical value: counts and rounded outputs repeat everywhere
MOST_PILED_OUTPUTS = 32  # each needs a kernel of its own
POSITIONS = np.array([1.5, 3.0, 4.5])  # of the scales to try, from mild to strong
LEAST_GAIN = 3.0  # in log evidence


def notice_limits(runs: Runs) -> np.ndarray | None:
    """The lower limits, then the upper, infinite where an output has none. None if no output has."""
    limits = np.outer([-np.inf, np.inf], np.ones(len(runs.outputs)))
    fewest = max(FEWEST_PILED, SMALLEST_SHARE * len(runs))
    for end, extreme in enumerate([runs.y.min(axis=0), runs.y.max(axis=0)]):
        for output in np.flatnonzero(runs.varying & ((runs.y == extreme).sum(axis=0) >= fewest)):
            values, counts = np.unique(runs.y[:, output], return_counts=True)
            points = len(np.unique(runs.groups[runs.y[:, output] == extreme[output]]))
            is_common = len(values) > 3 and counts[-end] >= TIMES_AS_COMMON * np.median(counts[1:-1])
            if is_common and points >= FEWEST_PILED:
                limits[end, output] = extreme[output]
    # Cutting one output off would break a total that it is part of.
    if not 0 < np.isfinite(limits).any(axis=0).sum() <= MOST_PILED_OUTPUTS or Combinations(runs).exist:
        return None
    return limits


def filled_in(
    runs: Runs, limits: np.ndarray, pilot: np.ndarray, rng: np.random.Generator
) -> tuple[Runs, ShiftedLog | None]:
    """With each censored value replaced by what a censored process expects to lie beyond the limit.

    They are on the scale that is also returned, if one suits them.
    """
    scale = _scale_from_limit(runs, limits, pilot, rng)
    likelihood = Gaussian(scale, (limits[0], limits[1]))
    modelled, piled = likelihood.modelled(runs), np.flatnonzero(np.isfinite(limits).any(axis=0))
    own = replace(modelled, y=modelled.y[:, piled], outputs=tuple(runs.outputs[output] for output in piled))
    fit = _censored(own, np.array(likelihood.latent_ends)[:, piled], rng)
    # The fit drops runs that repeat another in these outputs, which share its latent values.
    filled = pd.DataFrame(fit.latent_outputs, fit.runs.labels)
    y = modelled.y.copy()
    y[:, piled] = filled.loc[list(own.labels if len(filled) == len(own) else np.take(own.labels, own.groups))]
    return replace(runs, y=y), scale


def _censored(runs: Runs, limits: np.ndarray, rng: np.random.Generator) -> Any:
    lower, upper = (
        {name: end for name, end in zip(runs.outputs, ends, strict=True) if np.isfinite(end)} or None
        for ends in limits
    )
    return GaussianProcess(lower=lower, upper=upper).fit_runs(runs, rng)


def _scale_from_limit(
    runs: Runs, limits: np.ndarray, pilot: np.ndarray, rng: np.random.Generator
) -> ShiftedLog | None:
    """An output may leave its limit slowly. A latent process crosses it at a slope, as the logarithm does."""
    if np.isfinite(limits).sum() > 1 or len(runs.outputs) > 1:
        return None
    part, towards = runs.take(pilot), 1 if np.isfinite(limits[0, 0]) else -1

    def log_evidence(scale: ShiftedLog | None) -> float:
        likelihood = Gaussian(scale, (limits[0], limits[1]))
        fit = _censored(likelihood.modelled(part), np.array(likelihood.latent_ends), rng)
        return fit.log_evidence + likelihood.log_jacobian(fit.runs.y).sum()

    best, highest = None, log_evidence(None) + LEAST_GAIN
    for scale in map(Scales(runs.y), towards * POSITIONS):
        if not (found := log_evidence(scale)) > highest:
            break
        best, highest = scale, found
    return best
