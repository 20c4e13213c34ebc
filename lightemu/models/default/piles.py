"""Outputs that pile up at a limit, which the default emulator treats as censored there."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightemu.inputs.runs import Runs
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.models.process.outputs import Combinations

FEWEST_PILED, SMALLEST_SHARE = 3, 0.05
TIMES_AS_COMMON = 3  # as a typical value: counts and rounded outputs repeat everywhere
MOST_PILED_OUTPUTS = 32  # each needs a kernel of its own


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


def filled_in(runs: Runs, limits: np.ndarray, rng: np.random.Generator) -> Runs:
    """With each censored value replaced by what a censored process expects to lie beyond the limit."""
    piled = np.flatnonzero(np.isfinite(limits).any(axis=0))
    names = tuple(runs.outputs[output] for output in piled)
    lower, upper = (
        {name: end for name, end in zip(names, ends, strict=True) if np.isfinite(end)}
        for ends in limits[:, piled]
    )
    censored = GaussianProcess(lower=lower or None, upper=upper or None)
    y, own = runs.y.copy(), replace(runs, y=runs.y[:, piled], outputs=names)
    fit: Any = censored.fit_runs(own, rng)
    # The fit drops runs that repeat another in these outputs, and all at one point share its latent value.
    latent = fit.predictive.latent.mean(runs.x)
    latent[own.originals] = fit.latent_outputs
    beyond = np.where(own.y <= limits[0, piled], np.minimum(latent, own.y), np.maximum(latent, own.y))
    y[:, piled] = np.where((own.y <= limits[0, piled]) | (own.y >= limits[1, piled]), beyond, own.y)
    return replace(runs, y=y)
