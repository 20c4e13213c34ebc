"""The Gibbs sweep of Chib (1992): draw the latent value behind each censored one, then β and σ."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightemu.inference.censored.regression import CensoredRegression, grow_triangle, to_theta
from lightemu.inference.conjugate.update import Posterior
from lightemu.numerics.compiled import compiled, compiled_sum, uninterrupted
from lightemu.numerics.linalg import invert_triangle


@compiled
def draw_positive(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of N(mean, 1) given that each is positive, however far below zero the mean is."""
    drawn = np.empty(len(means))
    for i, mean in enumerate(means):
        if mean > 0:
            value = mean + rng.standard_normal()
            while value <= 0:
                value = mean + rng.standard_normal()
        else:
            # Rejection from the best exponential (Robert 1995), with its rate written so as not to cancel.
            scale = 2 / (math.hypot(mean, 2.0) - mean)
            value = scale * rng.standard_exponential()
            while (value - scale) ** 2 > 2 * rng.standard_exponential():
                value = scale * rng.standard_exponential()
        drawn[i] = value
    return drawn


@compiled_sum
def _add_excesses(rows: np.ndarray, theta: np.ndarray, rng: np.random.Generator, sums: np.ndarray) -> float:
    """Draws how many sds each latent value lies beyond its limit: adds Σeᵢrᵢ to `sums`, and returns Σeᵢ²."""
    means = np.zeros(len(rows))
    for i in range(len(rows)):
        total = 0.0
        for j in range(len(theta)):
            total += rows[i, j] * theta[j]
        means[i] = total
    squares = 0.0
    for i, excess in enumerate(draw_positive(means, rng)):
        squares += excess**2
        for j in range(len(theta)):
            sums[j] += excess * rows[i, j]
    return squares


@dataclass(frozen=True, eq=False)
class ChibSweep:
    regression: CensoredRegression

    @cached_property
    def _at_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The triangular factor with every latent value at its limit, and the root of Ω̂."""
        triangle = grow_triangle(self.regression.triangle, self.regression.data.censored_rows())
        return triangle, invert_triangle(triangle[:-1, :-1])

    def __call__(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        data, (triangle, row_root) = self.regression.data, self._at_limits
        sums = np.zeros(len(theta))
        squares = 0.0
        for rows in map(np.ascontiguousarray, data.censored_rows()):
            with uninterrupted():
                squares += _add_excesses(rows, theta, rng, sums)
        # Only the factor's last column depends on the latent values, so the update needs no new QR.
        sigma, column = 1 / theta[-1], triangle[:-1, -1]
        change = sigma * sums[:-1] @ row_root
        scale = (
            triangle[-1, -1] ** 2 + sigma * (sigma * squares - 2 * sums[-1]) + change @ (2 * column - change)
        )
        df = self.regression.power + 1 + len(data.censored)
        posterior = Posterior((row_root @ (change - column))[:, None], row_root, np.sqrt([[scale]]), df)
        coefficients, sds = posterior.draw_independent(1, rng)
        return to_theta(coefficients, sds[0])
