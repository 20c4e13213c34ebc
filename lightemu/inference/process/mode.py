"""The posterior mode of a Gaussian process's kernel parameters."""

from collections.abc import Callable

import numpy as np

from lightemu.inference.process.ascent import Summit, ascend
from lightemu.inference.process.evidence import JITTER_PER_RUN, KernelEvidence, warp_part
from lightemu.kernels.user_prior import LogPrior
from lightemu.kernels.warping import LARGEST_WARP
from lightemu.numerics.linalg import threads_for
from lightemu.progress import progress_bar

LOG_R_RANGE = (-25.0, 10.0)
LARGEST_LOG_NUGGET = 7.0
# Smooth and exact, rough and noisy, and in between: (sum of r over the inputs, nugget).
STARTS = ((1.0, 1e-3), (0.05, 1e-6), (15.0, 3e-2))
SAFE_CURVATURE = 1.0  # a direction that was flat in one problem need not be in the next
FEWEST_PILOT_RUNS = 200
PILOT_RUNS_PER_UNKNOWN = 10


def starting_points(evidence: KernelEvidence, log_prior: LogPrior) -> list[np.ndarray]:
    count = len(evidence.form.names)
    starts = [(np.full(count, np.log(total / count)), nugget) for total, nugget in STARTS]
    if log_prior.typical is not None:
        starts += [(log_prior.typical, nugget) for _, nugget in STARTS]
    unwarped = np.zeros(warp_part(evidence).stop - count)
    return [
        log_prior.keep_inside(np.r_[r, unwarped, np.log(nugget)][: evidence.size]) for r, nugget in starts
    ]


def find_mode(evidence: KernelEvidence, log_prior: LogPrior) -> Summit:
    """The mode of the density of r, which has no Jacobian for the logarithm.

    Several starts are tried on a few hundred runs. A larger problem starts from the mode for a part
    of it, and takes its first steps by the curvature there.
    """
    runs = len(evidence.x)
    pilot = max(FEWEST_PILOT_RUNS, PILOT_RUNS_PER_UNKNOWN * (evidence.size + evidence.design.shape[1]))
    if runs > 1.5 * pilot:
        part = evidence.take(np.random.default_rng(0).permutation(runs)[: max(pilot, runs // 4)])
        if part.is_informative():
            start = log_prior.keep_inside(off_plateaus(evidence, find_mode(part, log_prior).position))
            with threads_for(len(part.x)):
                bend = curvature(lambda theta: part.value_and_gradient(theta)[1], start)
            return climb(evidence, log_prior, start, bend=bend * runs / len(part.x))
    rough = [
        climb(evidence, log_prior, start, tolerance=0.3) for start in starting_points(evidence, log_prior)
    ]
    best = max(rough, key=lambda summit: summit.height)
    return climb(evidence, log_prior, best.position, bend=best.curvature)


def refine(evidence: KernelEvidence, log_prior: LogPrior, near: Summit) -> Summit:
    """The mode near that of a similar problem, as closely as prediction needs it."""
    start, tolerance = off_plateaus(evidence, near.position), max(0.3, len(evidence.x) / 1000)
    return climb(evidence, log_prior, start, tolerance, near.curvature + SAFE_CURVATURE * np.eye(len(start)))


def curvature(
    gradient: Callable[[np.ndarray], np.ndarray], theta: np.ndarray, floor: float = 1.0
) -> np.ndarray:
    """Minus the Hessian by differences, with no eigenvalue below `floor`."""
    step, here = 0.02, gradient(theta)
    hessian = np.array([here - gradient(theta + step * axis) for axis in np.eye(len(theta))]) / step
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * np.maximum(np.abs(values), floor) @ vectors.T


def first_curvature(evidence: KernelEvidence) -> np.ndarray:
    """A guess, before any has been seen: it grows with the number of values."""
    return np.eye(evidence.size) * max(1.0, evidence.outputs.size / 10)


def off_plateaus(evidence: KernelEvidence, theta: np.ndarray) -> np.ndarray:
    """More runs can reveal what fewer hid, but near r = 0 the slope in log r is too flat to follow."""
    count = len(evidence.form.names)
    floor = np.full(evidence.size, np.log(JITTER_PER_RUN * len(evidence.x)))
    floor[:count] = theta[:count].max() - 7
    return np.maximum(theta, floor)


def climb(
    evidence: KernelEvidence,
    log_prior: LogPrior,
    start: np.ndarray,
    tolerance: float | None = None,
    bend: np.ndarray | None = None,
) -> Summit:
    """The nearest peak, to about `tolerance` in log density. `bend` is a guess at the curvature."""
    runs = len(evidence.x)
    if tolerance is None:
        # Polishing is free on a small problem. On a large one it costs seconds and moves no prediction.
        tolerance = min(0.5, 1e-4 * max(1, runs / 120) ** 4)
    bounds = np.array([LOG_R_RANGE] * evidence.size)
    bounds[warp_part(evidence)] = -LARGEST_WARP, LARGEST_WARP
    if evidence.nugget is None:
        bounds[-1] = np.log(JITTER_PER_RUN * runs), LARGEST_LOG_NUGGET
    bounds = np.array([log_prior.keep_inside(end) for end in bounds.T])
    bend = first_curvature(evidence) if bend is None else bend

    def log_density(theta: np.ndarray) -> tuple[float, np.ndarray]:
        bar.update()
        prior, prior_slope = log_prior(theta)
        value, slope = evidence.value_and_gradient(theta)
        return value + prior, slope + prior_slope

    with threads_for(runs), progress_bar(f"Fitting the kernel to {runs} runs") as bar:
        return ascend(log_density, start, bend, bounds, tolerance)
