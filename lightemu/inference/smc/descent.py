"""A quick search for where a statistic is low, by one population of walkers.

It has the stages of subset simulation at a small part of the cost, so its chances are only rough.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lightemu.inference.smc.particles import MOST_STAGES, Measure, Particles, Target, resample_move
from lightemu.inference.smc.subset_simulation import below

type Move = Callable[[Particles, np.ndarray, Target, Measure, np.random.Generator], Particles]

KEPT_SHARE = 0.15


class Stage(NamedTuple):
    particles: Particles
    level: float  # which no particle's statistic is over
    chance: float  # of that, under the distribution that the first particles came from


def descend(
    particles: Particles, target: Target, goal: float, rng: np.random.Generator, move: Move = resample_move
) -> Iterator[Stage]:
    """The start, then ever lower levels, until the goal is reached or no state is lower than the others."""
    level, chance = np.inf, 1.0
    yield Stage(particles, level, chance)
    for _ in range(MOST_STAGES):
        statistic = particles.values[:, 1]
        lower = statistic[statistic < statistic.max()]  # so that a plateau is left as soon as it can be
        if level == goal or not (len(lower) or statistic.max() <= goal):
            return
        share = np.quantile(statistic, KEPT_SHARE, method="lower")
        level = max(goal, min(share, lower.max(initial=-np.inf)))
        kept = statistic <= level
        chance *= kept.mean()
        particles = move(particles, kept, target, below(level), rng)
        yield Stage(particles, level, chance)
