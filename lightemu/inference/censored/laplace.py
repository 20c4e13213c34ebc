"""A censored regression as the Laplace sampler sees it: a log density that is quick in batches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.inference.censored.regression import CERTAIN, CensoredRegression
from lightemu.inference.mcmc.laplace import CHEAP_VALUES, FEWEST_PER_PARAMETER, LaplaceSampler, Mode, Proposal
from lightemu.numerics.blocks import blocks
from lightemu.numerics.compiled import compiled
from lightemu.numerics.elementary import bounded_exp, tail_factor

LOWEST_LARGE_ACCEPTANCE = 0.05  # a gradient of a large problem costs as much as a hundred proposals
BLOCK_VALUES = 250_000
FACTORS = 16  # so many more cannot make a product of over 1e-100 underflow


@compiled
def _add_log_cdfs(centres: np.ndarray, shifts: np.ndarray, totals: np.ndarray) -> None:
    """totals[j] += Σᵢ log Φ(centres[i] + shifts[i, j]), by products, since a logarithm is costly."""
    products = np.ones(len(totals))
    for i in range(len(centres)):
        centre, row = centres[i], shifts[i]
        for j in range(len(totals)):
            t = centre + row[j]
            factor, exponent = tail_factor(abs(t)), t * t / -2
            products[j] *= 1 - factor * bounded_exp(exponent) if t > 0 else factor
            totals[j] += 0.0 if t > 0 else exponent
        if i % FACTORS == FACTORS - 1 or i == len(centres) - 1:
            for j in range(len(totals)):
                if products[j] < 1e-100 or i == len(centres) - 1:
                    totals[j], products[j] = totals[j] + np.log(products[j]), 1.0


@dataclass(frozen=True, eq=False)
class CensoredDensity:
    """Near the mode, it skips the censored values that are certain."""

    regression: CensoredRegression
    mode: Mode

    @property
    def _reach(self) -> float:
        """A distance from the mode, in sds, that proposals all but never pass."""
        return math.sqrt(len(self.mode.theta)) + 7

    @cached_property
    def _in_doubt(self) -> np.ndarray:
        """The censored values whose chance differs from 1 for some θ within reach."""
        data, mode = self.regression.data, self.mode
        margins = [
            rows @ mode.theta - self._reach * np.linalg.norm(rows @ mode.root, axis=1)
            for rows in data.censored_rows()
        ]
        return data.censored[np.concatenate(margins) < CERTAIN]

    @cached_property
    def _kept_in_doubt(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(rows) for rows in self.regression.data.rows(self._in_doubt)]

    def _rows(self, within_reach: bool) -> Iterable[np.ndarray]:
        data = self.regression.data
        if not within_reach:
            return data.censored_rows()
        return self._kept_in_doubt if data.is_small else data.rows(self._in_doubt)

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        return self.regression.log_density(theta)

    def log_densities(self, thetas: np.ndarray) -> np.ndarray:
        regression, data, mode = self.regression, self.regression.data, self.mode
        within_reach = mode.distances(thetas).max() <= self._reach
        # Shifts from the mode are tiny in a large problem, so single precision holds them to about 1e-9.
        precision: Any = np.float64 if data.is_small else np.float32
        shifts = np.ascontiguousarray((thetas - mode.theta).T, dtype=precision)
        totals = regression.uncensored_part(thetas, regression.power)
        for rows in self._rows(within_reach):
            centres, rounded = rows @ mode.theta, rows.astype(precision, copy=False)
            for block in blocks(len(rows), len(thetas), BLOCK_VALUES):
                _add_log_cdfs(centres[block], rounded[block] @ shifts, totals)
        return totals


def censored_proposal(regression: CensoredRegression, mode: Mode, df: float | None = None) -> Proposal:
    return Proposal(CensoredDensity(regression, mode), mode, df)


def censored_sampler(
    regression: CensoredRegression, mode: Mode, rng: np.random.Generator, draws: int, skewed: bool = False
) -> LaplaceSampler:
    """`skewed` says that the posterior is known to be so."""
    proposal, data = censored_proposal(regression, mode), regression.data
    if not data.is_small:
        return LaplaceSampler.planned(proposal, rng, draws, False, False, LOWEST_LARGE_ACCEPTANCE)
    few = data.uncensored_count < FEWEST_PER_PARAMETER * data.width
    cheap = len(data.censored) * data.width <= CHEAP_VALUES
    return LaplaceSampler.planned(proposal, rng, draws, skewed or few, cheap)
