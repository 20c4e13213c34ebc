"""Weighted draws of the normal vector that is known to be positive, and of its scale σ.

Each value is drawn in turn, given those before it, cut off at its own limit, and guided by the sites of
those still to come. The mean weight is an unbiased estimate of the evidence, however poor the sites are.
"""

import math
from typing import NamedTuple

import numpy as np

from lightemu.inference.censored.gibbs import draw_positive
from lightemu.inference.censored.propagation import LEAST_SHARE, Approximation, Orthant
from lightemu.numerics.compiled import compiled_inline, compiled_sum, uninterrupted
from lightemu.numerics.linalg import cholesky_in_place

type Array = np.ndarray

DF = 8.0  # of the proposal for log σ, whose tails must be the heavier


class Weighed(NamedTuple):
    log_ratio: float  # of the estimated evidence to that of the approximation, less a constant
    beyond: Array  # σu: one of the draws, chosen by weight


def weigh(orthant: Orthant, found: Approximation, particles: int, rng: np.random.Generator) -> Weighed:
    sites = found.sites
    prior, values, explained, volume = orthant.whitened(sites)
    curvature = orthant.df + (orthant.squares + prior @ prior) / sites.sigma**2
    scores = rng.standard_t(DF, particles)
    sigmas = sites.sigma * np.exp(scores / math.sqrt(curvature))
    errors = values - prior / sigmas[:, None]
    log_weights = (
        -orthant.df * np.log(sigmas)
        - (orthant.squares / sigmas**2 + np.vecdot(errors, errors) + volume + math.log(curvature)) / 2
        + (DF + 1) / 2 * np.log1p(scores**2 / DF)
    )
    drawn = np.empty((particles, len(found.mean)))
    if len(found.mean):
        # Once the tightest constraints hold, so do most of their neighbours.
        order = np.argsort(found.mean / np.sqrt(found.variance), kind="stable")
        explained = explained[:, order]
        covariance = orthant.covariance[np.ix_(order, order)] - explained.T @ explained
        root = np.ascontiguousarray(cholesky_in_place(covariance.T))
        means = np.ascontiguousarray(orthant.mean[order] / sigmas[:, None] + errors @ explained)
        with uninterrupted():
            _draw_in_turn(means, root, sites.values[order], sites.precisions[order], log_weights, rng)
        drawn[:, order] = means
    chosen = np.argmax(log_weights + rng.gumbel(size=particles))
    log_ratio = np.logaddexp.reduce(log_weights) - math.log(particles) - found.log_evidence
    return Weighed(float(log_ratio), sigmas[chosen] * drawn[chosen])


@compiled_inline
def _log_cdf(t: float) -> float:
    if t > 8.3:
        return 0.0
    if t > -35:
        return math.log(math.erfc(-t / math.sqrt(2)) / 2)
    return -t * t / 2 - math.log(math.sqrt(2 * math.pi) * -(t + 1 / (t + 2 / (t + 3 / t))))


@compiled_sum
def _draw_in_turn(
    means: Array, root: Array, values: Array, precisions: Array, log_weights: Array, rng: np.random.Generator
) -> None:
    """Each row of `means` becomes a draw, and its log weight grows by what the sites got wrong."""
    particles, count = means.shape
    scores, cavities = np.empty((particles, count)), np.empty(particles)
    for i in range(count):
        kept = max(1 - precisions[i] * root[i, i] ** 2, LEAST_SHARE)
        sd = root[i, i] / math.sqrt(kept)
        for k in range(particles):
            mean = means[k, i]
            for j in range(i):
                mean += root[i, j] * scores[k, j]
            gap = (values[i] - mean) / kept  # from the cavity's mean to the site
            means[k, i], cavities[k] = mean, (mean - (1 - kept) * gap) / sd
            log_weights[k] += _log_cdf(cavities[k]) + (precisions[i] * kept * gap**2 - math.log(kept)) / 2
        drawn = sd * draw_positive(cavities, rng)
        scores[:, i] = (drawn - means[:, i]) / root[i, i]
        means[:, i] = drawn
