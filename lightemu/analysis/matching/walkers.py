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

from lightemu.inference.mcmc.jumps import COMPONENTS, DF, Jumps

type Measure = Callable[[np.ndarray], np.ndarray]  # one value for each row
type Judge = Callable[[np.ndarray], np.ndarray]  # from positions to columns of log prior and a measure

WALKERS = 125
STAGE_MOVES = 8
TARGET_ACCEPTANCE = 0.3
STEP_GAIN = 4  # of the log step, for each unit by which the acceptance misses its target
LEAST_KURTOSIS = 2.2  # a normal has 3, a ring 1.5 and two separate peaks 1
ENTRIES = 1000  # of scale matrices, that one cloud of walkers can support
NARROW = 0.25  # a variance, where the prior has 1
MIXING_SIZE = 150  # coordinates times narrowed directions, for each move between the states of a stage
MOST_FITTED = 1500
EFFECTIVE_SHARE = 0.4  # of the states, after each rise in heat
MOST_STAGES = 40


@dataclass(frozen=True, eq=False)
class Cloud:
    positions: np.ndarray
    values: np.ndarray  # what the judge said of each
    step: float = 0.7  # the step size that served last

    def take(self, rows: np.ndarray) -> "Cloud":
        return Cloud(self.positions[rows], self.values[rows], self.step)


def stage_proposal(positions: np.ndarray, rng: np.random.Generator) -> Jumps:
    """From the states of few walkers, whose accidents it must not learn."""
    return fit_proposal(_freshened(positions, rng), rng, clouds=1)


def _freshened(positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With new standard normal noise in each direction where the positions could be just that.

    Among many inputs, some directions look narrow by chance. A proposal that believed it would keep the
    walkers there, and the next would be narrower still.
    """
    deviations = positions - positions.mean(axis=0)
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(positions))
    by_chance = np.sqrt(min(len(axes) / WALKERS, 0.5))  # the edge of the Marchenko–Pastur law
    one_peak = ((deviations @ axes) ** 4).mean(axis=0) > LEAST_KURTOSIS * variances**2
    free = axes[:, one_peak & (np.abs(np.sqrt(np.abs(variances)) - 1) < by_chance)]
    return positions + (rng.standard_normal(positions.shape) - deviations) @ free @ free.T


def fit_proposal(positions: np.ndarray, rng: np.random.Generator, clouds: int) -> Jumps:
    """The positions come from so many `clouds` of walkers, which limits the parts that they can support."""
    components = np.clip(clouds * ENTRIES // positions.shape[1] ** 2, 1, COMPONENTS)
    positions = rng.permutation(positions)[:MOST_FITTED]
    covariance = np.atleast_2d(np.cov(positions.T, bias=True))
    floor = 1e-10 * covariance.diagonal() + (1e-12 * positions[0]) ** 2 + 1e-200
    return Jumps.fitted_to(positions, np.linalg.cholesky(covariance + np.diag(floor)) / 2, rng, components)


def walk(
    start: Cloud,
    judge: Judge,
    log_density: Measure,
    proposal: Jumps,
    kept: int,
    rng: np.random.Generator,
    thinning: int = 1,
) -> Cloud:
    """`kept` states of each walker, walker by walker. `log_density` is a function of the judge's values.

    Moves come in pairs: a local step, then a jump to a fresh draw from the mixture, which crosses between
    peaks. A jump does not depend on where the walker stands, so both go to the judge in one batch.
    """
    positions, values, count = start.positions.copy(), start.values.copy(), len(start.positions)
    parts = proposal.log_parts(positions)
    states: list[np.ndarray] = []
    accepted: list[float] = []
    while len(accepted) < kept * thinning:
        offered = np.vstack(
            [_stepped(positions, parts, start.step, proposal, rng), proposal.draw(count, rng)]
        )
        judged, offered_parts = judge(offered), proposal.log_parts(offered)
        offered_weights = log_density(judged) - np.logaddexp.reduce(offered_parts)
        for rows in np.arange(2 * count).reshape(2, count):
            log_ratio = offered_weights[rows] - (log_density(values) - np.logaddexp.reduce(parts))
            taken = -rng.exponential(size=count) < log_ratio
            positions[taken], values[taken] = offered[rows[taken]], judged[rows[taken]]
            parts[:, taken] = offered_parts[:, rows[taken]]
            accepted.append(taken.mean())
            if len(accepted) % thinning == 0:
                states.append(np.hstack([positions, values]))
    visited = np.stack(states[:kept], axis=1).reshape(count * kept, -1)
    step = min(1.0, start.step * np.exp(STEP_GAIN * (np.mean(accepted[::2]) - TARGET_ACCEPTANCE)))
    return Cloud(visited[:, : positions.shape[1]], visited[:, positions.shape[1] :], step)


def _stepped(
    positions: np.ndarray, parts: np.ndarray, step: float, mixture: Jumps, rng: np.random.Generator
) -> np.ndarray:
    count, size = positions.shape
    chosen = (parts + rng.gumbel(size=parts.shape)).argmax(axis=0)
    whitened = np.einsum("wij,wj->wi", mixture.inverse_roots[chosen], positions - mixture.centres[chosen])
    # A t is a normal with a random scale, which is drawn given where the walker stands.
    scale = np.sqrt((DF + (whitened**2).sum(axis=1)) / rng.chisquare(DF + size, count))
    steps = np.minimum(1, step * np.exp(rng.uniform(-1, 0.5, count)))
    moved = np.sqrt(1 - steps**2)[:, None] * whitened
    moved += (steps * scale)[:, None] * rng.standard_normal(positions.shape)
    return mixture.placed(chosen, moved)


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
    resampled = cloud.positions[rng.choice(len(chances), len(chances), p=chances)]
    proposal = stage_proposal(resampled, rng)
    # Sorting keeps relatives side by side, where the diagnostics see that they are alike.
    start = cloud.take(np.sort(rng.choice(len(chances), WALKERS, p=chances)))
    return walk(start, judge, log_density, proposal, moves, rng, thinning_for(resampled, STAGE_MOVES))


def narrowed_axes(positions: np.ndarray) -> np.ndarray:
    """As columns."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(positions.T)))
    return axes[:, variances < NARROW]


def thinning_for(positions: np.ndarray, kept: int) -> int:
    """With too few moves, relatives stay together, and in time the cloud lies flat in a subspace."""
    return 1 + narrowed_axes(positions).size // (MIXING_SIZE * kept // STAGE_MOVES)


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
        return 1 / (weights @ weights) - EFFECTIVE_SHARE * len(finite)

    return most if spare(np.log(most)) >= 0 else np.exp(optimize.brentq(spare, -700, np.log(most), xtol=0.01))
