"""Many Markov chains that move at once, since an emulator costs far less a point in batches.

The proposal is a preconditioned Crank–Nicolson move within one part of a mixture of t laws that was
fitted to earlier positions. It leaves that mixture invariant, so inputs that the observations say
nothing about do not shorten the steps. Levels and temperatures follow waste-free sequential Monte Carlo:
every state visited at one stage can start a walker at the next.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from lightemu.inference.mcmc.jumps import DF, Jumps

type Measure = Callable[[np.ndarray], np.ndarray]  # one value for each row
type Judge = Callable[[np.ndarray], np.ndarray]  # from positions to columns of log prior and a measure

WALKERS = 125
STAGE_MOVES = 8
JUMP_SHARE = 0.25  # of the moves are fresh draws from the mixture, which cross between peaks
TARGET_ACCEPTANCE = 0.3
MOST_FITTED = 1500
KEPT_SHARE = 0.2  # of the states, from one stage to the next
MOST_STAGES = 40


@dataclass(frozen=True, eq=False)
class Cloud:
    positions: np.ndarray
    values: np.ndarray  # what the judge said of each
    step: float = 0.7  # the step size that served last

    def take(self, rows: np.ndarray) -> "Cloud":
        return Cloud(self.positions[rows], self.values[rows], self.step)


def fit_proposal(positions: np.ndarray, rng: np.random.Generator) -> Jumps:
    positions = rng.permutation(positions)[:MOST_FITTED]
    covariance = np.atleast_2d(np.cov(positions.T, bias=True))
    floor = 1e-10 * covariance.diagonal() + (1e-12 * positions[0]) ** 2 + 1e-200
    return Jumps.fitted_to(positions, np.linalg.cholesky(covariance + np.diag(floor)) / 2, rng)


def walk(
    start: Cloud,
    judge: Judge,
    log_density: Measure,
    proposal: Jumps,
    kept: int,
    rng: np.random.Generator,
    thinning: int = 1,
) -> Cloud:
    """`kept` states of each walker, walker by walker. `log_density` is a function of the judge's values."""
    positions, values, count = start.positions.copy(), start.values.copy(), len(start.positions)
    parts = proposal.log_parts(positions)
    states, accepted = [], []
    for move in range(1, kept * thinning + 1):
        jumping = rng.random(count) < JUMP_SHARE
        offered = _offer(positions, parts, jumping, start.step, proposal, rng)
        judged, offered_parts = judge(offered), proposal.log_parts(offered)
        log_ratio = log_density(judged) - log_density(values)
        log_ratio += np.logaddexp.reduce(parts) - np.logaddexp.reduce(offered_parts)
        taken = -rng.exponential(size=count) < log_ratio
        positions[taken], values[taken] = offered[taken], judged[taken]
        parts[:, taken] = offered_parts[:, taken]
        accepted.append(taken[~jumping].mean())
        if move % thinning == 0:
            states.append(np.hstack([positions, values]))
    visited = np.stack(states, axis=1).reshape(count * kept, -1)
    step = min(1.0, start.step * np.exp(2 * (np.mean(accepted) - TARGET_ACCEPTANCE)))
    return Cloud(visited[:, : positions.shape[1]], visited[:, positions.shape[1] :], step)


def _offer(
    positions: np.ndarray,
    parts: np.ndarray,
    jumping: np.ndarray,
    step: float,
    mixture: Jumps,
    rng: np.random.Generator,
) -> np.ndarray:
    count, size = positions.shape
    odds = np.where(jumping, np.log(mixture.weights)[:, None], parts)
    chosen = (odds + rng.gumbel(size=odds.shape)).argmax(axis=0)
    whitened = np.einsum("wij,wj->wi", mixture.inverse_roots[chosen], positions - mixture.centres[chosen])
    # A t is a normal with a random scale, which a local move draws given where the walker stands.
    local = ~jumping
    scale = np.sqrt((DF + local * (whitened**2).sum(axis=1)) / rng.chisquare(DF + local * size))
    steps = np.where(jumping, 1, np.minimum(1, step * np.exp(rng.uniform(-1, 0.5, count))))
    moved = np.sqrt(1 - steps**2)[:, None] * whitened
    moved += (steps * scale)[:, None] * rng.standard_normal(positions.shape)
    return mixture.centres[chosen] + np.einsum("wij,wj->wi", mixture.roots[chosen], moved)


def spread_out(
    cloud: Cloud,
    weights: np.ndarray,
    judge: Judge,
    log_density: Measure,
    rng: np.random.Generator,
    moves: int = STAGE_MOVES,
) -> Cloud:
    """A fresh cloud from `log_density`, which `weights` turn the given one into."""
    chances = weights / weights.sum()
    proposal = fit_proposal(cloud.positions[rng.choice(len(chances), len(chances), p=chances)], rng)
    # Sorting keeps relatives side by side, where the diagnostics see that they are alike.
    start = cloud.take(np.sort(rng.choice(len(chances), WALKERS, p=chances)))
    return walk(start, judge, log_density, proposal, moves, rng)


def tempered(heat: float) -> Measure:
    return lambda values: values[:, 0] + heat * values[:, 1]


def below(level: float) -> Measure:
    return lambda values: np.where(values[:, 1] <= level, values[:, 0], -np.inf)


def anneal(cloud: Cloud, judge: Judge, rng: np.random.Generator) -> Cloud:
    """From draws of the prior to draws of the posterior. The judge's measure is the log likelihood."""
    heat = 0.0
    for stages_left in reversed(range(MOST_STAGES)):
        log_likelihood = cloud.values[:, 1] - cloud.values[:, 1].max()
        rise = _bearable_rise(log_likelihood, 1 - heat) if stages_left else 1 - heat
        heat += rise
        cloud = spread_out(cloud, np.exp(rise * log_likelihood), judge, tempered(heat), rng)
        if heat > 1 - 1e-12:
            break
    return cloud


def _bearable_rise(log_likelihood: np.ndarray, most: float) -> float:
    """The rise in the likelihood's power that leaves an effective share of the states."""
    finite = log_likelihood[np.isfinite(log_likelihood)]

    def spare(log_rise: float) -> float:
        weights = special.softmax(np.exp(log_rise) * finite)
        return 1 / (weights @ weights) - 2 * KEPT_SHARE * len(finite)

    return most if spare(np.log(most)) >= 0 else np.exp(optimize.brentq(spare, -700, np.log(most), xtol=0.01))


def descend(cloud: Cloud, judge: Judge, rng: np.random.Generator) -> tuple[float, Cloud]:
    """The prior chance that the judge's measure is at most 1, and states where it is (subset simulation).

    If there are none, the chance is 0 and the states are those that came nearest.
    """
    chance = 1.0
    for _ in range(MOST_STAGES):
        measures = cloud.values[:, 1]
        level = max(1.0, np.quantile(measures, KEPT_SHARE, method="lower"))
        if level - measures.min() < (level - 1) / 200:
            break
        inside = measures <= level
        chance *= inside.mean()
        cloud = spread_out(cloud, inside, judge, below(level), rng, 2 * STAGE_MOVES)
        if level == 1:
            return chance, cloud
    return 0.0, cloud
