"""Equally weighted mixtures of Poisson, binomial or negative binomial distributions.

In all three P(k + 1)/P(k) = (ak + b)/(k + 1), where a = 1 − mean/variance and b = mean²/variance, which is
Panjer's recursion. So quantiles and scores come from a walk up the counts, unless that would be long.
A step of it costs about a hundredth of an incomplete gamma or beta function.
"""

from functools import cached_property

import numpy as np

from lightemu.distributions.marginals import SCORE_TAIL
from lightemu.likelihoods.family import FamilyMixture
from lightemu.numerics.compiled import compiled_sum

type Array = np.ndarray

MOST_STEPS = 5_000  # as costly as a search through the exact tails
SMALLEST_TAIL = 1e-6  # well above the 3e-11 that a walk may leave out below its start
SMALLEST_MASS = 1e-290


@compiled_sum
def _walk(means: Array, variances: Array, first_masses: Array, start: Array, y: Array, goal: float) -> Array:
    """For each row: the count where the cdf reaches `goal`, and Σ (F(k) − 𝟙[k ≥ y])² on the way. Or NaN."""
    out, size = np.full((2, len(start)), np.nan), means.shape[1]
    a, b, masses = np.empty(size), np.empty(size), np.empty(size)
    for i in range(len(start)):
        usable = 0
        for j in range(size):
            ratio = means[i, j] / variances[i, j]
            a[j], b[j], masses[j] = 1 - ratio, means[i, j] * ratio, first_masses[i, j]
            usable += (masses[j] > SMALLEST_MASS) & (ratio < np.inf) & (means[i, j] < start[i] + MOST_STEPS)
        count, cdf, score = start[i], 0.0, 0.0
        for _ in range(MOST_STEPS if usable == size else 0):
            total, inverse = 0.0, 1 / (count + 1)
            for j in range(size):
                total += masses[j]
                following = masses[j] * ((a[j] * count + b[j]) * inverse)
                masses[j] = following if following > SMALLEST_MASS else 0.0
            cdf += total / size
            score += (cdf - (count >= y[i])) ** 2
            if cdf >= goal:
                out[0, i], out[1, i] = count, score
                break
            count += 1
    return out


class CountMixture(FamilyMixture):
    def _general(self, chosen: Array) -> FamilyMixture:
        """The distributions at a mask of points by outputs, in one row."""
        parameter = np.broadcast_to(self.parameter, (*self.shape, self.parameter.shape[-1]))
        return FamilyMixture(self.family, self.eta[chosen], parameter[chosen])

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        """A count with next to no chance below it, by Bernstein's bound, and the components' masses there."""
        means, variances = self.component_moments()
        start = np.maximum(np.floor(means.min(axis=-1) - 7 * np.sqrt(variances.max(axis=-1)) - 17), 0)
        return start, np.exp(self.component_log_densities(start if start.any() else np.zeros(())))

    def _walked(self, goal: float, y: Array) -> Array:
        start, masses = self._start
        rows = (
            np.ascontiguousarray(each).reshape(-1, each.shape[-1])
            for each in (*self.component_moments(), masses)
        )
        return _walk(*rows, start.ravel(), self.flattened(y), goal).reshape(2, *start.shape)

    def quantile(self, probability: float) -> Array:
        if not SMALLEST_TAIL < probability < 1 - SMALLEST_TAIL:
            return super().quantile(probability)
        found = self._walked(probability, np.zeros(()))[0]
        if (left := np.isnan(found)).any():
            found[left] = self._general(left).quantile(probability)
        return found

    def crps(self, y: Array) -> Array:
        end, score = self._walked(1 - SCORE_TAIL, y)
        score += np.maximum(self._start[0] - y, 0) + np.maximum(y - end - 1, 0)
        if (left := np.isnan(end)).any():
            score[left] = self._general(left).crps(np.broadcast_to(y, left.shape)[left])
        return score
