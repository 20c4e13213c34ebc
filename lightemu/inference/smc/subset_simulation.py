"""Subset simulation: the chance of a rare set under a standard normal, as a product of larger chances.

Walkers are slow to leave a proposal that was fitted to their own states. Over ten stages that overstates the
chance many times over. So they form two halves, and each half moves by a proposal fitted to the other.
"""

import numpy as np

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import (
    MOST_STAGES,
    WALKERS,
    Measure,
    Particles,
    Target,
    narrowed_axes,
    stage_proposal,
    thinning_for,
    walk,
)
from lightemu.progress import progress_bar

FAMILIES = 3  # in each half. Each has its own walkers and its own estimate, so their spread gives the error.
MOVES = 16
KEPT_SHARE = 0.2  # of the states, from one stage to the next
FITTED_SHARE = 0.5  # more than are kept, since a proposal had better be too wide than too narrow
STRETCH = 0.8  # shared among the narrowed directions, since stretching each one costs acceptance


def below(level: float) -> Measure:
    """The log prior, cut off where the statistic exceeds the level."""
    return lambda values: np.where(values[:, 1] <= level, values[:, 0], -np.inf)


def subset_simulation(size: int, target: Target, rng: np.random.Generator) -> tuple[np.ndarray, Particles]:
    """Estimates of the chance that the target's statistic is at most 1, and states where it is.

    If there are none, the chances are 0 and the states are those that came nearest.
    """
    starts = rng.standard_normal((2, FAMILIES * WALKERS * MOVES, size))
    halves, chances, level = (
        [Particles(start, target(start)) for start in starts],
        np.ones((2, FAMILIES)),
        np.inf,
    )
    for _ in progress_bar("Searching", range(MOST_STAGES)):
        measures = np.array([half.values[:, 1] for half in halves])
        level = max(1.0, *np.quantile(measures, KEPT_SHARE, axis=1, method="lower"))
        if level - measures.min() < (level - 1) / 200:
            break
        inside = (measures <= level).reshape(2, FAMILIES, -1)
        chances *= inside.mean(axis=2)
        proposals = [_proposal(half, rng) for half in reversed(halves)]
        thinning = thinning_for(halves[0].positions, MOVES)
        halves = [
            walk(half.take(_ancestors(kept, rng)), target, below(level), proposal, MOVES, rng, thinning)
            for half, kept, proposal in zip(halves, inside, proposals, strict=True)
        ]
        if level == 1:
            break
    states = Particles(
        np.vstack([half.positions for half in halves]), np.vstack([half.values for half in halves])
    )
    return chances.ravel() if level == 1 else np.zeros(chances.size), states


def _ancestors(kept: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows that start each family's walkers. A family that has died out borrows from the others."""
    rows = np.arange(kept.size).reshape(kept.shape)
    choices = [own[alive] if alive.any() else rows[kept] for own, alive in zip(rows, kept, strict=True)]
    return np.concatenate([rng.choice(choice, WALKERS) for choice in choices])


def _proposal(particles: Particles, rng: np.random.Generator) -> MixtureProposal:
    """Stretched, or in a corner of the cube it falls short of the next level's tail, more at each stage."""
    best = particles.positions[
        np.argsort(particles.values[:, 1])[: int(FITTED_SHARE * len(particles.values))]
    ]
    axes = narrowed_axes(best)
    along = (best - best.mean(axis=0)) @ axes @ axes.T
    return stage_proposal(best + STRETCH / max(1, axes.shape[1]) * along, rng)
