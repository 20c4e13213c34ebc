"""Proposals for importance sampling of a rare event under a standard normal.

Walkers only find the event. Its chance comes from fresh, independent points, so a poor search costs
variance, which shows, unless it misses a part of the event altogether.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.descent import Stage, descend
from lightemu.inference.smc.particles import Measure, Particles, Target, walk
from lightemu.inference.smc.round_mixture import round_mixture
from lightemu.inference.smc.tempering import next_increment

WALKERS, MOVES = 250, 6
STATES = WALKERS * MOVES
SMALLEST_CHANCE = 1e-15  # A probability that is nearer to 1 than this has no digits left.
WIDE = 3.0  # At this sd, an event six sds out is hit once in 44 tries, among any number of inputs.
WIDE_STARTS = 4 * STATES
ADAPTING_ROUNDS, ADAPTING_POINTS = 2, 3000
DEFENSIVE_SHARE = 0.1  # of the points are standard normal, which bounds every weight


def weighted_points(
    proposals: Sequence[MixtureProposal], size: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points from the proposals in equal shares, and weights that average any function under the normal."""
    shares = np.r_[DEFENSIVE_SHARE, np.full(len(proposals), (1 - DEFENSIVE_SHARE) / len(proposals))]
    counts = np.ceil(count * shares).astype(int)
    drawn = [part.draw(each, rng) for part, each in zip(proposals, counts[1:], strict=True)]
    positions = np.vstack([rng.standard_normal((counts[0], size)), *drawn])
    normal = -(np.vecdot(positions, positions) + size * np.log(2 * np.pi)) / 2
    densities = np.array([normal, *(part.log_density(positions) for part in proposals)])
    mixed = special.logsumexp(densities + np.log(counts / counts.sum())[:, None], axis=0)
    return positions, np.exp(normal - mixed)


def search(size: int, margin: Measure, rng: np.random.Generator) -> tuple[list[np.ndarray], float]:
    """Two sets of states where `margin` is negative or nearest to it, and the chance that may be unseen.

    Following the margin down finds small patches and far corners, but is lured by whichever falls first.
    Starting wide and drawing in finds each far part of the event, however flat the way to it.
    """
    goal = -np.finfo(float).tiny

    def lowest(sd: float) -> tuple[Stage, Target]:
        def target(positions: np.ndarray) -> np.ndarray:
            return np.column_stack([-np.vecdot(positions, positions) / 2 / sd**2, margin(positions)])

        start = sd * rng.standard_normal((STATES if sd == 1 else WIDE_STARTS, size))
        for stage in descend(Particles(start, target(start)), target, goal, rng, _move):
            if stage.chance < (SMALLEST_CHANCE * STATES) ** (1 / sd):
                break
        return stage, target

    (plain, _), (wide, target) = lowest(1.0), lowest(WIDE)
    found = [plain.particles.positions]
    if wide.level == goal:
        found.append(_drawn_in(wide.particles, target, goal, rng).positions)
    unseen = 0.0 if goal in (plain.level, wide.level) else plain.chance / WALKERS
    return found, max(unseen, SMALLEST_CHANCE)


def _drawn_in(particles: Particles, target: Target, goal: float, rng: np.random.Generator) -> Particles:
    """From a wide normal to the standard one, within the event."""
    power, last = 1.0, WIDE**2
    while power < last - 1e-9:
        log_prior = particles.values[:, 0] - particles.values[:, 0].max()
        increment = next_increment(log_prior, last - power)
        power += increment

        def inside(values: np.ndarray, power: float = power) -> np.ndarray:
            return np.where(values[:, 1] <= goal, power * values[:, 0], -np.inf)

        particles = _move(particles, np.exp(increment * log_prior), target, inside, rng)
    return particles


def _move(
    particles: Particles, weights: np.ndarray, target: Target, log_density: Measure, rng: np.random.Generator
) -> Particles:
    proposal = round_mixture(particles.positions[_resampled(weights, STATES, rng)], rng)
    return walk(particles.take(_resampled(weights, WALKERS, rng)), target, log_density, proposal, MOVES, rng)


def _resampled(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematically, which loses the fewest."""
    ends = np.cumsum(weights, dtype=float)
    return np.searchsorted(ends, (np.arange(count) + 1 - rng.random()) / count * ends[-1])


def adapted(
    states: Sequence[np.ndarray], chance: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> list[MixtureProposal]:
    """Proposals fitted to each set of states, then to the points of theirs that carry the `chance`."""
    proposals = [round_mixture(each, rng) for each in states]
    for _ in range(ADAPTING_ROUNDS):
        positions, weights = weighted_points(proposals, states[0].shape[1], ADAPTING_POINTS, rng)
        masses = weights * chance(positions)
        if not masses.any():
            break
        # A few heavy points show where the proposals fall short, but cannot give a shape by themselves.
        masses = masses / masses.max()
        rows = _resampled(np.minimum(masses, masses.sum() / np.sqrt(len(masses))), STATES, rng)
        if len(np.unique(rows)) > 2 * positions.shape[1]:
            proposals.append(round_mixture(positions[rows], rng))
    return proposals
