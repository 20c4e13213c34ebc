"""From the prior to the posterior, by raising the likelihood to ever higher powers."""

import math

import numpy as np
from scipy import optimize, special

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import (
    MOST_STAGES,
    WALKERS,
    Measure,
    Particles,
    Target,
    resample_move,
    walk,
)

EFFECTIVE_SHARE = 0.4  # of the particles, after each stage's reweighting


def tempered(power: float) -> Measure:
    return lambda values: values[:, 0] + power * values[:, 1]


def temper(particles: Particles, target: Target, rng: np.random.Generator) -> Particles:
    """From draws of the prior to draws of the posterior. The target's statistic is the log likelihood."""
    power = 0.0
    for stages_left in reversed(range(MOST_STAGES)):
        log_likelihood = particles.values[:, 1] - particles.values[:, 1].max()
        increment = next_increment(log_likelihood, 1 - power) if stages_left else 1 - power
        power += increment
        particles = resample_move(particles, np.exp(increment * log_likelihood), target, tempered(power), rng)
        if power > 1 - 1e-12:
            break
    return particles


def explore(
    particles: Particles,
    target: Target,
    proposal: MixtureProposal,
    draws: int,
    thinning: int,
    rng: np.random.Generator,
) -> Particles:
    """More posterior draws. Each walker's are consecutive, so diagnostics see their autocorrelation."""
    each = len(particles.positions) // WALKERS
    start = particles.take(np.arange(each - 1, each * WALKERS, each))
    return walk(start, target, tempered(1), proposal, math.ceil(draws / WALKERS), rng, thinning)


def next_increment(log_likelihood: np.ndarray, most: float) -> float:
    """The increase in the likelihood's power that leaves an effective share of the states."""
    finite = log_likelihood[np.isfinite(log_likelihood)]

    def spare(log_increment: float) -> float:
        weights = special.softmax(np.exp(log_increment) * finite)
        return 1 / (weights @ weights) - EFFECTIVE_SHARE * len(finite)

    return most if spare(np.log(most)) >= 0 else np.exp(optimize.brentq(spare, -700, np.log(most), xtol=0.01))
