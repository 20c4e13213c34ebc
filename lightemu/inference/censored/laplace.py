"""A censored regression as the Laplace sampler sees it: a log density that is quick in batches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from lightemu.compiled import compiled
from lightemu.inference.blocks import blocks
from lightemu.inference.censored.regression import CERTAIN, CensoredRegression, mills_ratio
from lightemu.inference.mcmc.laplace import CHEAP_VALUES, FEWEST_PER_PARAMETER, LaplaceSampler, Peak, Proposal

LOWEST_LARGE_ACCEPTANCE = 0.05  # a gradient of a large problem costs as much as a hundred proposals
BLOCK_VALUES = 250_000
TABLE_START = -32.0
PIECES_PER_SD = 128


@cache
def _log_cdf_table() -> np.ndarray:
    """Cubic Hermite pieces of log Φ, good to 1e-11. The last is zero, and serves all beyond CERTAIN."""
    t = np.arange(TABLE_START, CERTAIN, 1 / PIECES_PER_SD)
    value, slope = special.log_ndtr(t), mills_ratio(t) / PIECES_PER_SD
    rise, left, right = np.diff(value), slope[:-1], slope[1:]
    pieces = np.column_stack([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])
    return np.vstack([pieces, np.zeros(4)])


@compiled
def _add_log_cdfs(centres: np.ndarray, shifts: np.ndarray, table: np.ndarray, totals: np.ndarray) -> None:
    """totals[j] += Σᵢ log Φ(centres[i] + shifts[i, j])."""
    last = len(table) - 1.0
    for i in range(len(centres)):
        centre, row = centres[i], shifts[i]
        for j in range(len(totals)):
            t = centre + row[j]
            place = min((t - TABLE_START) * PIECES_PER_SD, last)
            if place >= 0:
                piece = np.uint32(place)
                u = place - piece
                totals[j] += table[piece, 0] + u * (
                    table[piece, 1] + u * (table[piece, 2] + u * table[piece, 3])
                )
            else:
                v = 1 / (t * t)
                series = 1 - v * (1 - 3 * v * (1 - 5 * v * (1 - 7 * v)))
                totals[j] += math.log(series / -t) - (t * t + math.log(2 * math.pi)) / 2


@dataclass(frozen=True, eq=False)
class CensoredDensity:
    """Near the peak, it skips the censored values that are certain."""

    regression: CensoredRegression
    peak: Peak

    @property
    def _reach(self) -> float:
        """A distance from the peak, in sds, that proposals all but never pass."""
        return math.sqrt(len(self.peak.theta)) + 7

    @cached_property
    def _in_doubt(self) -> np.ndarray:
        """The censored values whose chance differs from 1 for some θ within reach."""
        data, peak = self.regression.data, self.peak
        margins = [
            rows @ peak.theta - self._reach * np.linalg.norm(rows @ peak.root, axis=1)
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
        regression, data, peak = self.regression, self.regression.data, self.peak
        within_reach = peak.distances(thetas).max() <= self._reach
        # Shifts from the peak are tiny in a large problem, so single precision holds them to about 1e-9.
        precision: Any = np.float64 if data.is_small else np.float32
        shifts = np.ascontiguousarray((thetas - peak.theta).T, dtype=precision)
        totals = regression.uncensored_part(thetas, regression.power)
        for rows in self._rows(within_reach):
            centres, rounded = rows @ peak.theta, rows.astype(precision, copy=False)
            for block in blocks(len(rows), len(thetas), BLOCK_VALUES):
                _add_log_cdfs(centres[block], rounded[block] @ shifts, _log_cdf_table(), totals)
        return totals


def censored_proposal(regression: CensoredRegression, peak: Peak, df: float | None = None) -> Proposal:
    return Proposal(CensoredDensity(regression, peak), peak, df)


def censored_sampler(
    regression: CensoredRegression, peak: Peak, rng: np.random.Generator, skewed: bool = False
) -> LaplaceSampler:
    """`skewed` says that the posterior is known to be so."""
    proposal, data = censored_proposal(regression, peak), regression.data
    if not data.is_small:
        return LaplaceSampler.planned(proposal, rng, False, False, LOWEST_LARGE_ACCEPTANCE)
    few = data.uncensored_count < FEWEST_PER_PARAMETER * data.width
    cheap = len(data.censored) * data.width <= CHEAP_VALUES
    return LaplaceSampler.planned(proposal, rng, skewed or few, cheap)
