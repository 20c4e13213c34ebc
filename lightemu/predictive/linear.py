"""Outputs as an offset, plus independent scalar processes times their loadings, plus a remainder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.numerics.blocks import blocks
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import separable
from lightemu.predictive.predictive import At, Change, Deviation, Ingredients, LinearInRuns, of_constant


@dataclass(frozen=True, eq=False)
class Linear(LinearInRuns):
    """Y(x) = offset + ∑ⱼ partⱼ(x)·loadingsⱼ + remainder(x), with all terms independent.

    An output made of one term is exactly Student's t. A sum of several is given the t with its exact
    mean and variance and the terms' fewest degrees of freedom. Joint draws make no such approximation.
    """

    offset: np.ndarray
    parts: tuple[Conditional, ...]  # one output each, with the same regressors
    loadings: Any  # parts by outputs; a scipy sparse array where each part is an output of its own
    remainder: Conditional | None = None  # over all the outputs, with mean zero
    scores: np.ndarray | None = None  # runs by parts: what each was fitted to

    @property
    def width(self) -> int:
        return 2 * max(len(self.offset), len(self.parts))

    @property
    def children(self) -> tuple[Conditional, ...]:
        return (*self.parts, *filter(None, [self.remainder]))

    def map(self, change: Change) -> "Linear":
        return replace(
            self, parts=tuple(map(change, self.parts)), remainder=self.remainder and change(self.remainder)
        )

    def marginals(self, x: At) -> StudentT:
        return self._at([part.marginals(x) for part in self.parts], x)

    def mean(self, x: At) -> np.ndarray:
        return np.hstack([part.mean(x) for part in self.parts]) @ self.loadings + of_constant(x, self.offset)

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

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> StudentT | None:
        """Each group of runs predicted from the others with the loadings fixed, or None without scores."""
        if self.scores is None:
            return None
        return self._at(
            [part.leave_out(x, self.scores[:, [j]], groups) for j, part in enumerate(self.parts)], x
        )

    def coefficients(self) -> tuple[tuple[str, ...], StudentT]:
        found = [part.coefficients() for part in self.parts]
        remainder = self.remainder.coefficients()[1] if self.remainder else None
        total = self._add([each for _, each in found], remainder)
        total.location[0] += self.offset
        return found[0][0], total

    def _at(self, parts: Sequence[StudentT], x: At) -> StudentT:
        total = self._add(parts, self.remainder.marginals(x) if self.remainder else None)
        return replace(total, location=total.location + of_constant(x, self.offset))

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

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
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

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        loadings = self.loadings[:, outputs] @ np.eye(len(outputs))  # dense, even if they are stored sparse
        total = np.zeros((len(x), *(x.shape[1], len(outputs)) * 2))
        for part, loading in zip(self.parts, loadings, strict=True):
            if loading.any():
                rows = part.joint_covariance(x, np.array([0]))[:, :, 0, :, 0]
                total += separable(rows, np.outer(loading, loading))
        return total + self.remainder.joint_covariance(x, outputs) if self.remainder else total

    def combine(self, weights: np.ndarray) -> "Linear":
        remainder = self.remainder.combine(weights) if self.remainder else None
        return replace(
            self, offset=self.offset @ weights, loadings=self.loadings @ weights, remainder=remainder
        )

    def ingredients(self) -> Iterator[Ingredients]:
        return (each for child in self.children for each in child.ingredients())

    def noise(self) -> np.ndarray:
        own = np.concatenate([part.noise() for part in self.parts]) @ self._squared_loadings
        return own + self.remainder.noise() if self.remainder else own

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        return self._summed([child.deviations(functionals, count, rng) for child in self.children])

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return self._from_errors(x, draws, rng)

    def errors(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[Deviation]:
        """Every part holds its paths at once, which pays only with fewer parts than outputs."""
        if len(self.parts) >= len(self.offset):
            return super().errors(x, draws, rng)
        return self._summed([child.errors(x, draws, rng) for child in self.children])

    def _summed(self, streams: Sequence[Iterator[Deviation]]) -> Iterator[Deviation]:
        spreads = [*(np.eye(len(self.parts)) @ self.loadings), 1.0]  # dense, even if they are stored sparse
        return (Deviation.of_sum(drawn, spreads[: len(drawn)]) for drawn in zip(*streams, strict=True))
