"""Independent predictive distributions of separate groups of outputs, as one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.distributions.patchwork import Patch, Patchwork
from lightemu.numerics.blocks import blocks
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import At, Change, Deviation, Ingredients, LinearInRuns, Predictive
from lightemu.predictive.simulated import SimulatedSum

MOST_DF = 100.0  # for a term that states none


@dataclass(frozen=True, eq=False)
class SideBySide(LinearInRuns):
    """It is linear in the runs if all its parts are."""

    parts: tuple[Any, ...]
    columns: tuple[np.ndarray, ...]  # the positions of each part's outputs

    @property
    def children(self) -> tuple[Predictive, ...]:
        return self.parts

    def map(self, change: Change) -> "SideBySide":
        return replace(self, parts=tuple(map(change, self.parts)))

    @property
    def _count(self) -> int:
        return sum(map(len, self.columns))

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts) + self._count

    def point_blocks(self, count: int) -> Iterator[slice]:
        widest = max(self.parts, key=lambda part: part.width)
        # The widest part knows what suits it, and shares that room with the others.
        room = next(widest.point_blocks(count * len(self.parts))).stop * widest.width
        return blocks(count, sum(part.width for part in self.parts), max(room, 1))

    def _joined(self, values: Iterable[np.ndarray], *shape: int) -> np.ndarray:
        result = np.empty((*shape, self._count))
        for columns, own in zip(self.columns, values, strict=True):
            result[..., columns] = own
        return result

    def marginals(self, x: At) -> Marginals:
        rows, pairs = np.arange(len(x)), zip(self.parts, self.columns, strict=True)
        patches = [Patch(rows, columns, part.marginals(x)) for part, columns in pairs]
        return Patchwork(patches, (len(x), self._count))

    def mean(self, x: At) -> np.ndarray:
        return self._joined((part.mean(x) for part in self.parts), len(x))

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        return self._joined((part.sample(x, draws, rng, places) for part in self.parts), draws, len(x))

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        count, df, patterns, loadings = len(outputs), np.inf, [], []
        mean, variance, stretch = np.ones((3, len(x), count))
        for part, columns in zip(self.parts, self.columns, strict=True):
            if len(at := np.flatnonzero(np.isin(outputs, columns))):
                own = part.moments(x, np.searchsorted(columns, np.asarray(outputs)[at]))
                mean[:, at], variance[:, at], df = own.mean, own.variance, min(df, own.df)
                stretch[:, at] = 1 if own.stretch is None else own.stretch
                patterns += [(weight, _padded(root, at, count)) for weight, root in own.patterns]
                loadings += [_padded(loading, at, count) for loading in own.loadings]
        return Moments(mean, variance, df, patterns, loadings, stretch)

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = np.zeros((len(x), len(x)))
        for part, columns in zip(self.parts, self.columns, strict=True):
            if weights[columns].any():
                total += part.covariance(x, weights[columns], rng)
        return total

    def combine(self, weights: np.ndarray) -> Predictive:
        pairs = list(zip(self.parts, self.columns, strict=True))
        used = [(part, columns) for part, columns in pairs if weights[columns].any()] or pairs[:1]
        terms = tuple(part.combine(weights[columns]) for part, columns in used)
        if len(terms) == 1:
            return terms[0]
        if all(isinstance(term, LinearInRuns) for term in terms):
            return IndependentSum(terms)
        return SimulatedSum(self, weights)

    def ingredients(self) -> Iterator[Ingredients]:
        return (each for part in self.parts for each in part.ingredients())

    def noise(self) -> np.ndarray:
        return self._joined(part.noise() for part in self.parts)

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        for drawn in zip(*(part.deviations(functionals, count, rng) for part in self.parts), strict=True):
            pairs, shifts = zip(drawn, self.columns, strict=True), [each.shift for each in drawn]
            shift: Any = (0.0 if each is None else each for each in shifts)
            yield Deviation(
                np.concatenate([each.paths for each in drawn]),
                np.concatenate([_padded(each.loadings, columns, self._count) for each, columns in pairs]),
                None if all(each is None for each in shifts) else self._joined(shift, len(functionals)),
            )


def _padded(values: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    result = np.zeros((*values.shape[:-1], count))
    result[..., columns] = values
    return result


@dataclass(frozen=True, eq=False)
class IndependentSum(Predictive):
    """Marginals are the t with the exact mean and variance, and the terms' fewest degrees of freedom."""

    terms: tuple[Predictive, ...]

    @property
    def children(self) -> tuple[Predictive, ...]:
        return self.terms

    def map(self, change: Change) -> "IndependentSum":
        return IndependentSum(tuple(map(change, self.terms)))

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    def marginals(self, x: np.ndarray) -> StudentT:
        found = [term.marginals(x) for term in self.terms]
        mean, variance = np.sum([(each.mean, each.sd**2) for each in found], axis=0)
        df = min(float(np.min(getattr(each, "df", MOST_DF))) for each in found)
        return StudentT(mean, np.sqrt(variance * (1 - 2 / df)), df)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        return np.sum([term.sample(x, draws, rng, places) for term in self.terms], axis=0)

    def combine(self, weights: np.ndarray) -> "IndependentSum":
        return self.map(lambda term: term.combine(weights))
