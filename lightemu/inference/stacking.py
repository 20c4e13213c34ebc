"""Weights for averaging emulators, and the width of the average, both from held-out errors."""

from typing import Any

import numpy as np
from scipy import special

from lightemu.distributions.t_tails import t_logpdf

NEGLIGIBLE = 1e-3  # an error this small, as a share of an output's sd, is as good as none
RIDGE_RUNS = 20  # the pull on the weights is worth about this many runs
DISCOUNTED_RUNS, TEMPERING = 200, 0.5  # a likelihood on few held-out runs ranks the members by luck
ROUNDING = 0.3  # of the absolute value, as a share of the mean error
REWEIGHTINGS = 6
SMALLEST_WEIGHT = 0.03  # a member with less is not worth its time at prediction
DFS = (4.0, 6.0, 10.0, 20.0, 50.0)
POOLING_RUNS = 50  # an output's own width counts as much as the common one at this many runs
MOST_POOLING = 5  # but it is never made more than this many times the root mean square of its scores
TRUST_RUNS = 30  # few runs may narrow the intervals only a little
LEVEL = 0.95
CENSORED_FACTORS = np.geomspace(0.1, 10, 100)


def loss(errors: np.ndarray) -> float:
    """The mean over outputs of the log of the mean absolute error, for runs by outputs."""
    return float(np.log(np.abs(errors).mean(axis=0) + NEGLIGIBLE).mean())


def stacking_weights(errors: np.ndarray) -> np.ndarray:
    """Weights on the simplex with the least `loss`, for errors of members by runs by outputs.

    Like the CRPS, it is not ruled by a few large errors, nor by the outputs that are hardest to predict.
    Members that err alike could have any weights, so those are pulled towards equal ones or, with many runs,
    towards the members' likelihoods.
    """
    losses = np.array([loss(each) for each in errors])
    centre = special.softmax(-TEMPERING * max(errors.shape[1] - DISCOUNTED_RUNS, 0) * losses)
    weights = np.eye(len(errors))[losses.argmin()]
    for _ in range(REWEIGHTINGS):
        sizes = np.abs(np.tensordot(weights, errors, 1))
        typical = sizes.mean(axis=0) + 1e-12
        scales = np.sqrt((sizes + ROUNDING * typical) * (typical + NEGLIGIBLE))
        weights = _least_squares(errors / scales, centre)
    weights[weights < SMALLEST_WEIGHT] = 0
    return weights / weights.sum()


def optimism(errors: np.ndarray) -> float:
    """Akaike's factor on errors that weights were fitted to. Members that err alike count as one."""
    flat = errors.reshape(len(errors), -1)
    flat = flat / (np.linalg.norm(flat, axis=1).min() + 1e-150)
    spread = np.linalg.svdvals(flat - flat.mean(axis=0)) ** 2
    return float(np.exp((spread / (spread + RIDGE_RUNS / errors.shape[1])).sum() / flat.shape[1]))


def _least_squares(errors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Minimising w′Gw on the simplex is, up to scale, minimising w′Gw + (∑w − 1)² over w ≥ 0."""
    from scipy.optimize import nnls  # slow to import, and prediction never needs it

    flat, count = errors.reshape(len(errors), -1), len(errors)
    root = np.linalg.qr(flat.T, mode="r") / (np.linalg.norm(flat, axis=1).min() + 1e-150)
    pull = (np.eye(count) - centre[:, None]) * np.sqrt(RIDGE_RUNS / errors.shape[1])
    stacked = np.vstack([root, pull, np.ones(count)])
    weights = nnls(stacked, np.eye(len(stacked))[-1])[0]
    return weights / weights.sum()


def calibrate_width(scores: np.ndarray, by_output: bool) -> tuple[np.ndarray, float]:
    """A factor on each output's sd, and degrees of freedom, for errors over sds of runs by outputs.

    The tails are fitted by likelihood. The factor then makes the 95% interval hold that share of the errors.
    """
    runs, sizes = len(scores), np.abs(scores)
    own, widest = np.ones(scores.shape[1]), np.full(scores.shape[1], np.inf)
    if not sizes.any():
        return own, DFS[-1]
    if by_output and len(own) > 1:
        own = np.clip(sizes.mean(axis=0) / sizes.mean(), 0.1, 10) ** (runs / (runs + POOLING_RUNS))
        widest = MOST_POOLING * np.maximum(np.sqrt((sizes**2).mean(axis=0)), NEGLIGIBLE)
    sizes = (sizes / own).ravel()
    df = max(DFS, key=lambda df: _fitted_likelihood(sizes, df))
    # A new run is as likely to fall in any of the runs + 1 gaps among these.
    share = min(LEVEL * (runs + 1) / runs, (1 + LEVEL) / 2 if len(sizes) > 40 else 1)
    reached = min(LEVEL, len(sizes) / (len(sizes) + 1))
    scale = np.quantile(sizes, share) / special.stdtrit(df, (1 + reached) / 2)
    common = max(scale * np.sqrt(df / (df - 2)), TRUST_RUNS / (TRUST_RUNS + runs))
    return np.minimum(own * common, widest), df


def within_limits(factor: Any, inside: np.ndarray) -> np.ndarray:
    """A factor on a censored output's latent sd, given the chance of lying inside the limits.

    Deep in the pile that sd can be huge, and widening it would put wild values past the limit.
    """
    return np.minimum(factor, 1) + np.maximum(factor - 1, 0) * inside


def calibrate_censored_width(
    scores: np.ndarray, sides: np.ndarray, inside: np.ndarray
) -> tuple[float, float]:
    """The likeliest factor for `within_limits`, and light tails. A censored score is from the limit."""
    df = DFS[-1]
    scales = within_limits(CENSORED_FACTORS[:, None], inside) * np.sqrt(1 - 2 / df)
    beyond = np.log(special.stdtr(df, sides * scores / scales) + 1e-300)
    each = np.where(sides, beyond, t_logpdf(scores / scales, df) - np.log(scales))
    return float(CENSORED_FACTORS[each.sum(axis=1).argmax()]), df


def _fitted_likelihood(sizes: np.ndarray, df: float) -> float:
    """The log likelihood of Student's t at its best scale, found by reweighting."""
    variance = (sizes**2).mean()
    for _ in range(25):
        variance = (sizes**2 * (df + 1) / (df + sizes**2 / variance)).mean()
    return float(t_logpdf(sizes / np.sqrt(variance), df).mean() - np.log(variance) / 2)
