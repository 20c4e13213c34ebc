"""Quasi-Newton ascent within bounds, which hands on the curvature that it has learnt.

A fit climbs many similar surfaces. scipy's optimisers start each climb knowing nothing of its curvature,
and at a hundred runs their own overhead is a third of the work.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from lightemu.inference.mcmc.hmc import LogDensity

MOST_STEPS = 400
MOST_TRIALS = 8  # along one direction
LONGEST_STEP = 3.0  # in any coordinate
PATIENCE = 3  # steps that together gain less than the tolerance
LEAST_PROMISE = 0.1  # of the tolerance; small, since a curvature that is too stiff promises too little
MOST_SOFTENING = 0.5  # of the whole curvature, in one step


@dataclass(frozen=True, eq=False)
class Mode:
    position: np.ndarray
    log_density: float
    curvature: np.ndarray  # an estimate of minus the Hessian


def maximize(
    density: LogDensity, start: np.ndarray, curvature: np.ndarray, bounds: np.ndarray, tolerance: float
) -> Mode:
    """The nearest mode, to about `tolerance` in log density. `bounds` is the lower, then the upper."""
    lower, upper = bounds
    position = np.clip(start, lower, upper)
    value, gradient = density(position)
    values = [value]
    while np.isfinite(value) and len(values) < MOST_STEPS:
        free = np.where(gradient < 0, position > lower, position < upper)
        step = _newton_step(curvature, gradient, free)
        if not gradient @ step > LEAST_PROMISE * tolerance:
            break
        step *= min(1.0, LONGEST_STEP / np.abs(step).max())
        for _ in range(MOST_TRIALS):
            trial = np.minimum(np.maximum(position + step, lower), upper)
            new_value, new_gradient = density(trial)
            if new_value > value:
                break
            # To the top of the parabola through both ends, but not too far back.
            rise = gradient @ step
            step *= max(0.1, rise / (2 * (rise + value - new_value))) if np.isfinite(new_value) else 0.3
        else:
            break
        curvature = _updated(curvature, trial - position, gradient - new_gradient)
        position, value, gradient = trial, new_value, new_gradient
        values.append(value)
        if len(values) > PATIENCE + 1 and value - values[-1 - PATIENCE] < tolerance:
            break
    return Mode(position, value, curvature)


def _newton_step(curvature: np.ndarray, gradient: np.ndarray, free: np.ndarray) -> np.ndarray:
    if free.all():
        return lapack.dposv(curvature, gradient)[1]
    step = np.zeros(len(gradient))
    if free.any():
        step[free] = lapack.dposv(curvature[free][:, free], gradient[free])[1]
    return step


def _updated(curvature: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """BFGS, with Powell's damping to stay positive definite, and Al-Baali's scaling if it was too stiff."""
    expected = curvature @ step
    foreseen, found = step @ expected, step @ change
    if found < 0.2 * foreseen:
        share = 0.8 * foreseen / (foreseen - found)
        change, found = share * change + (1 - share) * expected, 0.2 * foreseen
    scale = min(1.0, max(MOST_SOFTENING, found / foreseen))
    return scale * (curvature - expected[:, None] * (expected / foreseen)) + change[:, None] * (
        change / found
    )
