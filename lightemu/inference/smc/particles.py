"""Many Markov chains that move at once, since the target costs far less a point in batches.

The move is a preconditioned Crank–Nicolson (pCN) step within one component of a t mixture that was fitted to
earlier positions. It leaves that mixture invariant, so coordinates that the target says nothing about do not
shorten the steps. The stages are waste-free: every state visited in one can start a walker in the next.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightemu.inference.mcmc.proposal import COMPONENTS, MixtureProposal, within_sampling_error

type Measure = Callable[[np.ndarray], np.ndarray]  # one value for each row
type Target = Callable[[np.ndarray], np.ndarray]  # positions to columns: the log prior, and a statistic

WALKERS = 125
STAGE_MOVES = 8
TARGET_ACCEPTANCE = 0.3
STEP_GAIN = 4  # of the log step, for each unit by which the acceptance misses its target
LEAST_KURTOSIS = 2.2  # a normal has 3, a ring 1.5 and two separate modes 1
ENTRIES = 1000  # of scale matrices, that one population of walkers can support
NARROW = 0.25  # a variance, where the prior has 1
MIXING_SIZE = 150  # coordinates times narrowed directions, for each move between the states of a stage
MOST_FITTED = 1500
MOST_STAGES = 40


@dataclass(frozen=True, eq=False)
class Particles:
    positions: np.ndarray
    values: np.ndarray  # the target's columns at each
    step: float = 0.7  # the step size that served last

    def take(self, rows: np.ndarray) -> "Particles":
        return Particles(self.positions[rows], self.values[rows], self.step)


def stage_proposal(positions: np.ndarray, rng: np.random.Generator) -> MixtureProposal:
    """A proposal from the states of one population, less the structure that is only sampling error."""
    return fit_proposal(_freshened(positions, rng), rng, populations=1)


def _freshened(positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions, with new standard normal noise in each direction where they could be just that."""
    deviations = positions - positions.mean(axis=0)
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(positions))
    unimodal = ((deviations @ axes) ** 4).mean(axis=0) > LEAST_KURTOSIS * variances**2
    free = axes[:, unimodal & within_sampling_error(variances, min(len(axes) / WALKERS, 0.5))]
    return positions + (rng.standard_normal(positions.shape) - deviations) @ free @ free.T


def fit_proposal(positions: np.ndarray, rng: np.random.Generator, populations: int) -> MixtureProposal:
    """The more `populations` of walkers the positions come from, the more components they can support."""
    components = np.clip(populations * ENTRIES // positions.shape[1] ** 2, 1, COMPONENTS)
    positions = rng.permutation(positions)[:MOST_FITTED]
    covariance = np.atleast_2d(np.cov(positions.T, bias=True))
    floor = 1e-10 * covariance.diagonal() + (1e-12 * positions[0]) ** 2 + 1e-200
    return MixtureProposal.fitted_to(
        positions, np.linalg.cholesky(covariance + np.diag(floor)) / 2, rng, components
    )


def walk(
    start: Particles,
    target: Target,
    log_density: Measure,
    proposal: MixtureProposal,
    kept: int,
    rng: np.random.Generator,
    thinning: int = 1,
) -> Particles:
    """`kept` states of each walker, walker by walker. `log_density` is a function of the target's values.

    Moves come in pairs: a local step, then a jump to a fresh draw from the mixture, which crosses between
    modes. A jump does not depend on where the walker stands, so both go to the target in one batch.
    """
    positions, values, count = start.positions.copy(), start.values.copy(), len(start.positions)
    parts = proposal.log_components(positions)
    states: list[np.ndarray] = []
    accepted: list[float] = []
    while len(accepted) < kept * thinning:
        offered = np.vstack(
            [_crank_nicolson(positions, parts, start.step, proposal, rng), proposal.draw(count, rng)]
        )
        offered_values, offered_parts = target(offered), proposal.log_components(offered)
        offered_weights = log_density(offered_values) - np.logaddexp.reduce(offered_parts)
        for rows in np.arange(2 * count).reshape(2, count):
            log_ratio = offered_weights[rows] - (log_density(values) - np.logaddexp.reduce(parts))
            taken = -rng.exponential(size=count) < log_ratio
            positions[taken], values[taken] = offered[rows[taken]], offered_values[rows[taken]]
            parts[:, taken] = offered_parts[:, rows[taken]]
            accepted.append(taken.mean())
            if len(accepted) % thinning == 0:
                states.append(np.hstack([positions, values]))
    visited = np.stack(states[:kept], axis=1).reshape(count * kept, -1)
    step = min(1.0, start.step * np.exp(STEP_GAIN * (np.mean(accepted[::2]) - TARGET_ACCEPTANCE)))
    return Particles(visited[:, : positions.shape[1]], visited[:, positions.shape[1] :], step)


def _crank_nicolson(
    positions: np.ndarray, parts: np.ndarray, step: float, mixture: MixtureProposal, rng: np.random.Generator
) -> np.ndarray:
    count, size = positions.shape
    chosen = (parts + rng.gumbel(size=parts.shape)).argmax(axis=0)
    whitened = np.einsum("wij,wj->wi", mixture.inverse_roots[chosen], positions - mixture.centres[chosen])
    # A t is a normal with a random scale, which is drawn given where the walker stands.
    scale = np.sqrt((mixture.df + (whitened**2).sum(axis=1)) / rng.chisquare(mixture.df + size, count))
    steps = np.minimum(1, step * np.exp(rng.uniform(-1, 0.5, count)))
    moved = np.sqrt(1 - steps**2)[:, None] * whitened
    moved += (steps * scale)[:, None] * rng.standard_normal(positions.shape)
    return mixture.unwhitened(chosen, moved)


def resample_move(
    particles: Particles,
    weights: np.ndarray,
    target: Target,
    log_density: Measure,
    rng: np.random.Generator,
    moves: int = STAGE_MOVES,
) -> Particles:
    """Fresh particles from `log_density`, for which `weights` are the given ones' importance weights."""
    chances = weights / weights.sum()
    resampled = particles.positions[rng.choice(len(chances), len(chances), p=chances)]
    proposal = stage_proposal(resampled, rng)
    # Sorting keeps relatives side by side, where the diagnostics see that they are alike.
    start = particles.take(np.sort(rng.choice(len(chances), WALKERS, p=chances)))
    return walk(start, target, log_density, proposal, moves, rng, thinning_for(resampled, STAGE_MOVES))


def narrowed_axes(positions: np.ndarray) -> np.ndarray:
    """The principal axes that are much narrower than a standard normal's, one in each column."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(positions.T)))
    return axes[:, variances < NARROW]


def thinning_for(positions: np.ndarray, kept: int) -> int:
    """Moves between kept states. With too few, relatives stay together and collapse into a subspace."""
    return 1 + narrowed_axes(positions).size // (MIXING_SIZE * kept // STAGE_MOVES)
