"""Outputs as an offset, plus independent scalar laws times their loadings, plus a remainder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.numerics.blocks import blocks
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Predictive


@dataclass(frozen=True, eq=False)
class Linear(Predictive):
    """Y(x) = offset + ∑ⱼ partⱼ(x)·loadingsⱼ + remainder(x), with all terms independent.

    An output made of one term is exactly Student's t. A sum of several is given the t with its exact
    mean and variance and the terms' fewest degrees of freedom. Joint draws make no such approximation.
    """

    offset: np.ndarray
    parts: tuple[Conditional, ...]  # one output each, with the same regressors
    loadings: Any  # parts by outputs; a scipy sparse array where each part is an output of its own
    remainder: Conditional | None = None  # over all the outputs, with mean zero

    @property
    def width(self) -> int:
        return 2 * max(len(self.offset), len(self.parts))

    @property
    def sd_is_dear(self) -> bool:
        return self.parts[0].sd_is_dear

    def marginals(self, x: np.ndarray) -> StudentT:
        return self._at_points([part.marginals(x) for part in self.parts], x)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([part.mean(x) for part in self.parts]) @ self.loadings + self.offset

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        loadings = self.loadings[:, outputs] @ np.eye(len(outputs))  # dense, even if they are stored sparse
        mean = np.tile(self.offset[outputs], (len(x), 1))
        variance, df, patterns = np.zeros_like(mean), np.inf, []
        reaches = np.count_nonzero(loadings, axis=1)
        for number in np.flatnonzero(reaches):
            part, loading = self.parts[number].marginals(x), loadings[number : number + 1]
            own = part.sd**2
            mean += part.mean * loading
            variance += own * loading**2
            df = min(df, float(part.df))
            if reaches[number] > 1:
                patterns.append((own[:, 0], loading))
        total = Moments(mean, variance, df, patterns)
        if self.remainder:
            return Moments.of_sum(mean, [total, self.remainder.moments(x, outputs)], [1, 1])
        return total

    def leave_out(self, x: np.ndarray, values: np.ndarray, groups: np.ndarray) -> StudentT:
        """Each run predicted without its group, given `values` of runs by parts. The loadings stay fixed."""
        left_out = [part.leave_out(x, values[:, [j]], groups) for j, part in enumerate(self.parts)]
        return self._at_points(left_out, x)

    def coefficients(self) -> tuple[tuple[str, ...], StudentT]:
        found = [part.coefficients() for part in self.parts]
        remainder = self.remainder.coefficients()[1] if self.remainder else None
        total = self._add([law for _, law in found], remainder)
        total.location[0] += self.offset
        return found[0][0], total

    def _at_points(self, parts: Sequence[StudentT], x: np.ndarray) -> StudentT:
        total = self._add(parts, self.remainder.marginals(x) if self.remainder else None)
        return replace(total, location=total.location + self.offset)

    @cached_property
    def _squared_loadings(self) -> Any:
        return self.loadings**2

    def _add(self, parts: Sequence[StudentT], remainder: StudentT | None) -> StudentT:
        mean = np.hstack([part.mean for part in parts]) @ self.loadings
        variance = np.hstack([part.sd for part in parts]) ** 2 @ self._squared_loadings
        df: Any = reduce(np.minimum, [part.df for part in parts])
        if remainder:
            variance += remainder.sd**2
            df = np.minimum(df, remainder.df)
        return StudentT(mean, np.sqrt(variance * ((df - 2) / df)), df)

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        shape = (draws, len(x), len(self.offset))
        result = self.remainder.sample(x, draws, rng) if self.remainder else np.zeros(shape)
        rows = result.reshape(-1, shape[2])
        # A few parts at a time, since there may be far more of them than of combined outputs.
        for batch in blocks(len(self.parts), len(rows), values=result.size):
            drawn = np.column_stack([part.sample(x, draws, rng).ravel() for part in self.parts[batch]])
            loadings = self.loadings[batch]
            for block in blocks(len(rows), self.width):
                rows[block] += drawn[block] @ loadings
        rows += self.offset
        return rows.reshape(shape)

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = self.remainder.covariance(x, weights, rng) if self.remainder else np.zeros((len(x), len(x)))
        for part, weight in zip(self.parts, self._squared_loadings @ weights, strict=True):
            total += part.covariance(x, np.array([weight]), rng)
        return total

    def combine(self, weights: np.ndarray) -> "Linear":
        remainder = self.remainder.combine(weights) if self.remainder else None
        return Linear(self.offset @ weights, self.parts, self.loadings @ weights, remainder)
