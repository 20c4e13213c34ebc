"""Exact draws for a censored regression, built on its Laplace approximation.

Proposals from the approximation are scored in batches and corrected by Metropolis and Hastings's rule.
Where the approximation is rough, each draw also takes a Hamiltonian move in its metric.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from lightemu.compiled import compiled
from lightemu.inference.censored import CERTAIN, CensoredRegression, Peak, mills_ratio
from lightemu.inference.hmc import State, Tuner, transition
from lightemu.inference.law import blocks
from lightemu.inference.linalg import log_determinant

PILOT_PROPOSALS = 128
LOWEST_ACCEPTANCE = 0.3  # below this, proposals alone mix too slowly
LOWEST_LARGE_ACCEPTANCE = 0.05  # a gradient of a large problem costs as much as a hundred proposals
MOST_PER_DRAW = 32
CHEAP_VALUES = 5_000  # with no more in the censored rows, extra moves cost next to nothing
FEWEST_PER_PARAMETER = 10  # with fewer uncensored values, the posterior's tails are far from normal
MOST_PROPOSALS = 2048  # in one batch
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
class Proposal:
    """Student's t around the peak. Its tails outlast the posterior's, so no weight is unbounded."""

    regression: CensoredRegression
    peak: Peak
    df: float | None = None

    @property
    def _df(self) -> float:
        # With fewer, the distances from the peak would vary more than a normal posterior's do.
        return self.df or 10.0 * len(self.peak.theta)

    @property
    def _reach(self) -> float:
        """A distance from the peak, in sds, that proposals all but never pass."""
        return math.sqrt(len(self.peak.theta)) + 7

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        stretch = np.sqrt(self._df / rng.chisquare(self._df, (count, 1)))
        noise = rng.standard_normal((count, len(self.peak.theta))) * stretch
        return self.peak.theta + noise @ self.peak.root.T

    def log_density(self, thetas: np.ndarray) -> np.ndarray:
        return -(self._df + thetas.shape[-1]) / 2 * np.log1p(self._distances(thetas) ** 2 / self._df)

    @property
    def log_constant(self) -> float:
        """What `log_density` leaves out."""
        df, size = self._df, len(self.peak.theta)
        volume = size * math.log(df * math.pi) + log_determinant(self.peak.root)
        return math.lgamma((df + size) / 2) - math.lgamma(df / 2) - volume / 2

    @cached_property
    def _whitener(self) -> np.ndarray:
        return linalg.solve_triangular(self.peak.root, np.eye(len(self.peak.root))).T

    def _distances(self, thetas: np.ndarray) -> np.ndarray:
        return np.sqrt((((thetas - self.peak.theta) @ self._whitener) ** 2).sum(axis=-1))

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

    def log_weights(self, thetas: np.ndarray) -> np.ndarray:
        """The posterior's log density less the proposal's."""
        regression, data, peak = self.regression, self.regression.data, self.peak
        within_reach = self._distances(thetas).max() <= self._reach
        # Shifts from the peak are tiny in a large problem, so single precision holds them to about 1e-9.
        precision: Any = np.float64 if data.is_small else np.float32
        shifts = np.ascontiguousarray((thetas - peak.theta).T, dtype=precision)
        totals = regression.uncensored_part(thetas, regression.power) - self.log_density(thetas)
        for rows in self._rows(within_reach):
            centres, rounded = rows @ peak.theta, rows.astype(precision, copy=False)
            for block in blocks(len(rows), len(thetas), BLOCK_VALUES):
                _add_log_cdfs(centres[block], rounded[block] @ shifts, _log_cdf_table(), totals)
        return totals


@dataclass(frozen=True, eq=False)
class LaplaceSampler:
    proposal: Proposal
    proposals_per_draw: int
    hamiltonian: bool

    @classmethod
    def planned(
        cls, regression: CensoredRegression, peak: Peak, rng: np.random.Generator, skewed: bool = False
    ) -> "LaplaceSampler":
        """Chooses the moves from a pilot batch. `skewed` says that the posterior is known to be so."""
        proposal, data = Proposal(regression, peak), regression.data
        weights = special.softmax(proposal.log_weights(proposal.draw(PILOT_PROPOSALS, rng)))
        acceptance = np.minimum.outer(weights, weights).sum() / PILOT_PROPOSALS
        few = data.uncensored_count < FEWEST_PER_PARAMETER * data.width
        lowest = LOWEST_ACCEPTANCE if data.is_small else LOWEST_LARGE_ACCEPTANCE
        if acceptance < lowest or (data.is_small and (skewed or few)):
            return cls(proposal, 1, True)
        cheap = len(data.censored) * data.width <= CHEAP_VALUES
        return cls(proposal, 4 if cheap else min(MOST_PER_DRAW, math.ceil((0.75 / acceptance) ** 2)), False)

    def tuner(self, length: int) -> Tuner:
        return Tuner(self.proposal.peak.root, 0.5, length)

    def chain(
        self, theta: np.ndarray, length: int, rng: np.random.Generator, tuner: Tuner, tune: int = 0
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Endless draws of θ, each with the share of its proposals accepted. `length` sizes the batches."""
        proposal, each = self.proposal, self.proposals_per_draw
        count = max(1, min(length, MOST_PROPOSALS // each)) * each
        while True:
            offers = proposal.draw(count, rng)
            weight, *weights = proposal.log_weights(np.vstack([theta, offers])).tolist()
            slack = rng.standard_exponential(count).tolist()
            for first in range(0, count, each):
                accepted = 0
                for offer in range(first, first + each):
                    if weights[offer] + slack[offer] > weight:
                        theta, weight, accepted = offers[offer], weights[offer], accepted + 1
                if self.hamiltonian:
                    density = proposal.regression.log_density
                    move = transition(
                        State(theta, *density(theta)), density, tuner.root, tuner.step_size, rng
                    )
                    theta = move.state.position
                    weight = move.state.log_density - float(proposal.log_density(theta))
                    if (tune := tune - 1) >= 0:
                        tuner.learn(move)
                yield theta, accepted / each
