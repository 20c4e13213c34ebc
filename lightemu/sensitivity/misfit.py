"""How much of the simulator's variance an emulator misses. Nothing says which inputs it belongs to."""

import numpy as np

from lightemu.inference.process.replicates import Replicates
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.family import Family
from lightemu.models.fit import Fit

MOST_BATCHES = 256  # of the points, which the bootstrap weighs


def misfit_draws(fit: Fit, expected: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws by outputs: the mean square of held-out errors, less what replicates show to be noise.

    `expected`, the emulator's own predictive variance, stands in for an output with no held-out errors.
    """
    runs = fit.runs
    if isinstance(fit.likelihood, Family):  # Its scatter is declared to be random.
        return np.zeros((count, len(expected)))
    squares = np.full(runs.y.shape, np.nan)
    rows, held = fit.held_out() or (slice(None), fit.leave_one_out())
    if held is not None:
        squares[rows] = (held.mean - runs.y[rows]) ** 2
    scored, (own_noise, noise) = ~np.isnan(squares), _pure_error(runs, count, rng)
    # A Bayesian bootstrap, since a few runs often hold most of the error. Replicates stay together.
    batches = np.unique(runs.groups, return_inverse=True)[1] % MOST_BATCHES
    weights = rng.standard_exponential((count, batches.max() + 1))

    def total(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((weights.shape[1], len(expected)))
        np.add.at(sums, batches, np.where(scored, values, 0))
        return weights @ sums

    excess = total(squares - np.nan_to_num(own_noise)) - total(np.isnan(own_noise)) * noise
    # Akaike's factor, since what was tuned on all the runs stays as it is when one is left out.
    optimism = np.exp(2 * fit.tuned_count / len(runs))
    with np.errstate(invalid="ignore"):
        return np.maximum(
            np.where(scored.any(axis=0), optimism * excess / total(scored), expected - noise), 0
        )


def _pure_error(runs: Runs, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The variance among each run's replicates, NaN if it has none, and draws of the pooled variance."""
    replicates = Replicates.of(runs.groups)
    if replicates is None:
        return np.full(runs.y.shape, np.nan), np.zeros((count, len(runs.outputs)))
    values, counts = np.nan_to_num(runs.centred), replicates.sums(runs.present.astype(float))
    means = replicates.sums(values) / np.maximum(counts, 1)
    squares = replicates.sums(runs.present * (values - means[replicates.points]) ** 2)
    df = np.maximum(counts - 1, 0)
    pooled = squares.sum(axis=0) / rng.chisquare(np.maximum(df.sum(axis=0), 1), (count, df.shape[1]))
    return (squares / np.where(df > 0, df, np.nan))[replicates.points], pooled
