"""Outputs that pile up at a limit, which the default emulator treats as censored there."""

from dataclasses import replace

import numpy as np

from lightemu.inference.process.output_scale import Scales
from lightemu.inputs.kinds import extremes
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.combinations import Combinations
from lightemu.models.default.members import FIRST, Members

FEWEST_PILED, SMALLEST_SHARE = 3, 0.05
TIMES_AS_COMMON = 3  # as a typical value: counts and rounded outputs repeat everywhere
MOST_PILED_OUTPUTS = 8  # each needs members of its own
POSITIONS = np.array([3.0, 4.5, 6.0, 7.5])  # of the scales to try, from mild to strong
LEAST_GAIN = 3.0  # in log evidence


def notice_limits(runs: Runs) -> np.ndarray | None:
    """The lower limits, then the upper, infinite where an output has none. None if no output has."""
    limits = np.outer([-np.inf, np.inf], np.ones(len(runs.outputs)))
    fewest = max(FEWEST_PILED, SMALLEST_SHARE * len(runs))
    # Ties along a face of a grid, such as where one input is zero, need not reach in between its values.
    graded = runs.x[:, np.equal(runs.space.level_counts, 0) & np.greater(runs.value_counts, 2)]
    is_inner = ((graded > graded.min(axis=0)) & (graded < graded.max(axis=0))).all(axis=1)
    for end, extreme in enumerate([runs.y.min(axis=0), runs.y.max(axis=0)]):
        for output in np.flatnonzero(runs.varying & ((runs.y == extreme).sum(axis=0) >= fewest)):
            values, counts = np.unique(runs.y[:, output], return_counts=True)
            points = len(np.unique(runs.groups[is_inner & (runs.y[:, output] == extreme[output])]))
            is_common = len(values) > 3 and counts[-end] >= TIMES_AS_COMMON * np.median(counts[1:-1])
            if is_common and points >= FEWEST_PILED:
                limits[end, output] = extreme[output]
    # Cutting one output off would break a total that it is part of.
    if not 0 < np.isfinite(limits).any(axis=0).sum() <= MOST_PILED_OUTPUTS or Combinations(runs).exist:
        return None
    return limits


def censored_members(
    runs: Runs, limits: np.ndarray, scale: ShiftedLog | None, rng: np.random.Generator
) -> Members:
    """For one output."""
    modelled = Gaussian(scale).modelled(runs)
    lower, upper = (
        float(end) if np.isfinite(limit) else None
        for end, limit in zip(extremes(modelled.y)[:, 0], limits[:, 0], strict=True)
    )
    return Members(modelled, rng, lower=lower, upper=upper)


def scale_from_limit(
    runs: Runs, limits: np.ndarray, pilot: np.ndarray, rng: np.random.Generator
) -> ShiftedLog | None:
    """An output may leave its limit slowly. A latent process crosses it at a slope, as a logarithm does.

    The scale is straight from the median on, since large values need no shrinking for that.
    """
    if np.isfinite(limits).all():
        return None

    def log_density(scale: ShiftedLog | None) -> float:
        members = censored_members(runs, limits, scale, rng).on(pilot, {})
        members.fit([FIRST])
        jacobian = Gaussian(scale).log_jacobian(members.runs.y)[members.sides == 0]
        return members.modes[FIRST][0].log_density + jacobian.sum()

    best, highest = None, log_density(None) + LEAST_GAIN
    is_lower, knee = np.isfinite(limits[0, 0]), np.median(runs.y[(runs.y > limits[0]) & (runs.y < limits[1])])
    for scale in map(Scales(runs.y), POSITIONS if is_lower else -POSITIONS):
        scale = replace(scale, ends=(scale.ends[0], knee) if is_lower else (knee, scale.ends[1]))
        if not (found := log_density(scale)) > highest:
            break
        best, highest = scale, found
    return best
