"""Weights for averaging emulators, and the width of the average, both from held-out errors."""

import numpy as np
from scipy import special

from lightemu.distributions.t_tails import t_logpdf

RIDGE_RUNS = 10  # the pull towards equal weights is worth about this many runs
HOPELESS = 100  # a mean square this many times the best earns no weight
SMALLEST_WEIGHT = 0.03  # a member with less is not worth its time at prediction
DFS = (4.0, 6.0, 10.0, 20.0, 50.0)
POOLING_RUNS = 50  # an output's own width counts as much as the common one at this many runs
MOST_POOLING = 5  # but it is never made more than this many times the root mean square of its scores
TRUST_RUNS = 30  # few runs may narrow the intervals only a little
LEVEL = 0.95
NEGLIGIBLE = 1e-3  # an error this small, as a share of an output's sd, is as good as none
WORTH_BALANCING = 1.5  # the gain in the geometric mean of the outputs' errors


def stacking_weights(errors: np.ndarray) -> np.ndarray:
    """Weights on the simplex with the least squared error, for errors of members by runs by outputs."""
    from scipy.optimize import nnls  # slow to import, and prediction never needs it

    flat = errors.reshape(len(errors), -1)
    squares = (flat**2).mean(axis=1)
    best = max(squares.min(), 1e-24)
    used = np.flatnonzero(squares <= HOPELESS * best)
    gram = (
        flat[used] @ flat[used].T / (flat.shape[1] * best) + np.eye(len(used)) * RIDGE_RUNS / errors.shape[1]
    )
    # Minimising w′Gw on the simplex is, up to scale, minimising w′Gw − 2∑w over w ≥ 0.
    root = np.linalg.cholesky(gram)
    weights = np.zeros(len(errors))
    weights[used] = nnls(root.T, np.linalg.solve(root, np.ones(len(used))))[0]
    weights[weights < SMALLEST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def balanced_weights(errors: np.ndarray) -> np.ndarray:
    """The stacking weights, unless they give up well-predicted outputs for a little gain on a rough one.

    A sum of squares hears only the outputs with the largest errors. Dividing each output's errors by their
    size, again and again, descends on the geometric mean of the sizes instead. That is taken if much lower.
    """

    def sizes(weights: np.ndarray) -> np.ndarray:
        return np.sqrt((np.tensordot(weights, errors, 1) ** 2).mean(axis=0) + NEGLIGIBLE**2)

    def loss(weights: np.ndarray) -> float:
        return float(np.log(sizes(weights)).mean())

    plain = stacking_weights(errors)
    if errors.shape[2] == 1:
        return plain
    balanced = min(np.eye(len(errors)), key=loss)
    for _ in range(3):
        balanced = stacking_weights(errors / sizes(balanced))
    return balanced if loss(plain) - loss(balanced) > np.log(WORTH_BALANCING) else plain


def calibrate_width(scores: np.ndarray, by_output: bool) -> tuple[np.ndarray, float]:
    """A factor on each output's sd, and degrees of freedom, for errors over sds of runs by outputs.

    The tails are fitted by likelihood. The factor then makes the 95% interval hold that share of the errors.
    """
    runs, sizes = len(scores), np.abs(scores)
    if not sizes.any():
        return np.ones(scores.shape[1]), DFS[-1]
    own, widest = np.ones(scores.shape[1]), np.full(scores.shape[1], np.inf)
    if by_output:
        own = np.clip(sizes.mean(axis=0) / sizes.mean(), 0.1, 10) ** (runs / (runs + POOLING_RUNS))
        if len(own) > 1:
            widest = MOST_POOLING * np.maximum(np.sqrt((sizes**2).mean(axis=0)), NEGLIGIBLE)
    sizes = (sizes / own).ravel()
    df = max(DFS, key=lambda df: _fitted_likelihood(sizes, df))
    # A new run is as likely to fall in any of the runs + 1 gaps among these.
    share = min(LEVEL * (runs + 1) / runs, (1 + LEVEL) / 2 if len(sizes) > 40 else 1)
    reached = min(LEVEL, len(sizes) / (len(sizes) + 1))
    scale = np.quantile(sizes, share) / special.stdtrit(df, (1 + reached) / 2)
    common = max(scale * np.sqrt(df / (df - 2)), TRUST_RUNS / (TRUST_RUNS + runs))
    return np.minimum(own * common, widest), df


def _fitted_likelihood(sizes: np.ndarray, df: float) -> float:
    """The log likelihood of Student's t at its best scale, found by reweighting."""
    variance = (sizes**2).mean()
    for _ in range(25):
        variance = (sizes**2 * (df + 1) / (df + sizes**2 / variance)).mean()
    return float(t_logpdf(sizes / np.sqrt(variance), df).mean() - np.log(variance) / 2)
