"""Whether one output is better modelled on a logarithmic scale."""

from dataclasses import replace

import numpy as np

from lightemu.inference.process.bfgs import Mode
from lightemu.inference.process.output_scale import NEAREST_ORIGIN, Scales, scaled_mode
from lightemu.inference.stacking import NEGLIGIBLE
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.process.model import ProcessModel

LEAST_GAIN = 0.3  # in log density for each run: intervals about a quarter narrower
LEVELS = (np.arange(10) + 0.5) / 10


def learn_scale(model: ProcessModel, mode: Mode, pilot: np.ndarray) -> tuple[ShiftedLog, Mode] | None:
    """A scale and the kernel's mode on it, if both the likelihood and the errors on the `pilot` runs gain.

    Sobol indices are no longer exact on such a scale, so it must gain clearly.
    """
    runs, scales = model.runs, Scales(model.runs.y)
    part = replace(model, runs=runs.take(pilot))
    if len(runs.outputs) > 1 or not part.has_residuals:
        return None
    plain = part.search(mode) if len(pilot) < len(runs) else mode
    error = _left_out_error(part, plain.position, None)
    if error < NEGLIGIBLE * runs.spread[0]:
        return None
    found = scaled_mode(part.learning, part.runs.y, scales, plain)
    # At the bound, the gain comes from values that are all but tied, and there is no true mode.
    if abs(found.position[-1]) >= NEAREST_ORIGIN:
        return None
    if not found.log_density - plain.log_density > LEAST_GAIN * len(pilot):
        return None
    if not _left_out_error(part, found.position[:-1], scales(found.position[-1])) < error:
        return None
    if len(pilot) < len(runs):
        found = scaled_mode(model.learning, runs.y, scales, found)
    return scales(found.position[-1]), Mode(found.position[:-1], found.log_density, found.curvature[:-1, :-1])


def _left_out_error(model: ProcessModel, theta: np.ndarray, scale: ShiftedLog | None) -> float:
    """The mean quantile loss in the output's own units, which is close to the CRPS."""
    likelihood = Gaussian(scale)
    runs = likelihood.modelled(model.runs)
    left_out = likelihood.observed(
        replace(model, runs=runs).leaf(theta).leave_out(runs.x, runs.y, runs.near_copies)
    )
    misses = np.array([model.runs.y - left_out.quantile(level) for level in LEVELS]).T
    return 2 * float(np.nanmean(np.maximum(LEVELS * misses, (LEVELS - 1) * misses)))
