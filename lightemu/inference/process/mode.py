"""The posterior mode of a Gaussian process's kernel parameters."""

from collections.abc import Callable

import numpy as np

from lightemu.inference.mcmc.hmc import LogDensity
from lightemu.inference.process.bfgs import Mode, maximize
from lightemu.inference.process.evidence import Evidence
from lightemu.inference.process.wiggles import short_range_start
from lightemu.numerics.linalg import threads_for
from lightemu.progress import progress_bar

SAFE_CURVATURE = 1.0  # a direction that was flat in one problem need not be in the next
PILOT_RUNS = (200, 400)  # the fewest and the most
PILOT_RUNS_PER_UNKNOWN = 10
ROUGH = 0.3  # in log density
CLEARLY_HIGHER = 1.0


def rough(evidence: Evidence) -> float:
    """The tolerance in log density that prediction needs. The posterior's own spread grows with θ."""
    return max(ROUGH * max(1, evidence.parameters.size / 15), len(evidence.x) / 1000)


def find_mode(evidence: Evidence, roughly: bool = False) -> Mode:
    """The mode of the density of r, which has no Jacobian for the logarithm.

    Several starts are tried on a few hundred runs. A larger problem starts from the mode for a part
    of it, and takes its first steps by the curvature there.
    """
    runs, parameters = len(evidence.points), evidence.parameters
    tolerance = rough(evidence) if roughly else None
    pilot = int(np.clip(PILOT_RUNS_PER_UNKNOWN * (parameters.size + evidence.design.shape[1]), *PILOT_RUNS))
    if runs > 1.5 * pilot:
        part = evidence.take(np.random.default_rng(0).permutation(len(evidence.x))[: max(pilot, runs // 4)])
        if part.is_informative():
            start = parameters.off_plateaus(find_mode(part, roughly).position)
            with threads_for(len(part.x)):
                guess = curvature(lambda theta: part.value_and_gradient(theta)[1], start)
            return with_short_ranges(
                evidence, nearest_mode(evidence, start, guess * len(evidence.x) / len(part.x), tolerance)
            )
    climbs = [
        nearest_mode(evidence, start, first_curvature(evidence), rough(evidence))
        for start in parameters.starts
    ]
    best = max(climbs, key=lambda mode: mode.log_density)
    return with_short_ranges(
        evidence, best if roughly else nearest_mode(evidence, best.position, best.curvature)
    )


def refine(evidence: Evidence, near: Mode, log_prior: LogDensity | None = None) -> Mode:
    """The mode near that of a similar problem, as closely as prediction needs it."""
    start = evidence.parameters.off_plateaus(near.position)
    guess = near.curvature + SAFE_CURVATURE * np.eye(len(start))
    return nearest_mode(evidence, start, guess, rough(evidence), log_prior)


def with_short_ranges(evidence: Evidence, mode: Mode) -> Mode:
    """A higher mode, if this one takes wiggles for noise."""
    with threads_for(len(evidence.x)):
        while np.isfinite(mode.log_density):
            if (start := short_range_start(evidence, mode.position)) is None:
                break
            found = nearest_mode(evidence, start, first_curvature(evidence), rough(evidence))
            if not found.log_density > mode.log_density + CLEARLY_HIGHER:
                break
            mode = nearest_mode(evidence, found.position, found.curvature)
    return mode


def carried_over(mode: Mode, source: Evidence, target: Evidence) -> Mode:
    """A start for one kernel from another's mode. Each entry that they share moves as it moved there."""
    known = {entry: at for at, entry in enumerate(source.parameters.entries)}
    pairs = [(at, known[entry]) for at, entry in enumerate(target.parameters.entries) if entry in known]
    here, there = np.array(pairs, dtype=int).reshape(-1, 2).T
    position, guess = target.parameters.starts[0], first_curvature(target)
    position[here] += (mode.position - source.parameters.starts[0])[there]
    if len(set(there)) == len(there):
        guess[np.ix_(here, here)] = mode.curvature[np.ix_(there, there)]
    return Mode(position, mode.log_density, guess)


def curvature(
    gradient: Callable[[np.ndarray], np.ndarray], theta: np.ndarray, floor: float = 1.0
) -> np.ndarray:
    """Minus the Hessian by differences, with no eigenvalue below `floor`."""
    step, here = 0.02, gradient(theta)
    hessian = np.array([here - gradient(theta + step * axis) for axis in np.eye(len(theta))]) / step
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * np.maximum(np.abs(values), floor) @ vectors.T


def first_curvature(evidence: Evidence) -> np.ndarray:
    """A guess, before any has been seen: it grows with the number of values."""
    return np.eye(evidence.parameters.size) * max(1.0, evidence.outputs.size / 10)


def nearest_mode(
    evidence: Evidence,
    start: np.ndarray,
    curvature: np.ndarray,
    tolerance: float | None = None,
    log_prior: LogDensity | None = None,
) -> Mode:
    """To about `tolerance` in log density, from a guess at the curvature. `log_prior` overrides."""
    runs, parameters = len(evidence.x), evidence.parameters
    if tolerance is None:
        # Polishing is free on a small problem. On a large one it costs seconds and moves no prediction.
        tolerance = min(0.5, 1e-4 * max(1, runs / 120) ** 4)

    def log_density(theta: np.ndarray) -> tuple[float, np.ndarray]:
        bar.update()
        prior, prior_gradient = (log_prior or parameters.log_prior)(theta)
        value, gradient = evidence.value_and_gradient(theta)
        return value + prior, gradient + prior_gradient

    with threads_for(runs), progress_bar(f"Fitting the kernel to {runs} runs") as bar:
        return maximize(log_density, start, curvature, parameters.bounds, tolerance)
