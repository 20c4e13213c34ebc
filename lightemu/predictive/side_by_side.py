"""The predictive distributions of separate groups of outputs, as one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.distributions.patchwork import Patch, Patchwork
from lightemu.numerics.blocks import blocks
from lightemu.predictive.coupling import Coupling
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.moments import Moments
from lightemu.predictive.observed import Observed
from lightemu.predictive.point_sets import all_points
from lightemu.predictive.predictive import At, Change, Deviation, Ingredients, LinearInRuns, Predictive
from lightemu.predictive.simulated import SimulatedSum

MOST_DF = 100.0  # for a term that states none


@dataclass(frozen=True, eq=False)
class SideBySide(LinearInRuns):
    """It is linear in the runs if all its parts are."""

    parts: tuple[Any, ...]
    columns: tuple[np.ndarray, ...]  # the positions of each part's outputs
    coupling: Callable[[], Coupling]  # learnt when it is first needed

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
        """Errors are coupled on the modelled scale, so that draws keep within any limits."""
        coupling, latents = self.coupling(), [latent_of(part) for part in self.parts]
        drawn = [latent.sample(x, draws, rng, places) for latent in latents]
        for rows in self._score_blocks(len(x), draws) if coupling.between.any() else ():
            scores, loadings = [], []
            for group, (latent, own) in enumerate(zip(latents, drawn, strict=True)):
                moments = latent.moments(x[rows], np.arange(own.shape[2]))
                weights, loading = coupling.scores(group, moments)
                scores.append((own[:, rows] - moments.mean).swapaxes(0, 1) @ weights)
                loadings.append(loading)
            ends = np.cumsum([each.shape[2] for each in scores])[:-1]
            changes = np.split(np.concatenate(scores, axis=2) @ coupling.mixing, ends, axis=2)
            for own, change, loading in zip(drawn, changes, loadings, strict=True):
                own[:, rows] += (change @ loading.mT).swapaxes(0, 1)
        observed = (
            part.likelihood.from_latent(own) if isinstance(part, Observed) else own
            for part, own in zip(self.parts, drawn, strict=True)
        )
        return self._joined(observed, draws, len(x))

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        streams = [part.functions(x, draws, rng) for part in self.parts]
        return (self._joined(drawn, len(x)) for drawn in zip(*streams, strict=True))

    def _score_blocks(self, count: int, draws: int = 0) -> Iterator[slice]:
        return blocks(count, self.width + self._count * (draws + len(self.coupling().between)))

    def variance_across(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What the covariances between groups add to the variance of Y·weights."""
        added = np.zeros((len(x), weights.shape[1]))
        for rows in self._score_blocks(len(x)):
            if link := self.moments(x[rows], np.arange(self._count)).link:
                loadings = weights.T @ link[0]
                added[rows] = np.vecdot(loadings @ link[1], loadings)
        return added

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        count, df, patterns, loadings = len(outputs), np.inf, [], []
        mean, variance, stretch = np.ones((3, len(x), count))
        kept, found = {}, []
        for group, (part, columns) in enumerate(zip(self.parts, self.columns, strict=True)):
            if len(at := np.flatnonzero(np.isin(outputs, columns))):
                kept[group] = np.searchsorted(columns, np.asarray(outputs)[at])
                own = part.moments(x, kept[group])
                found.append((at, own))
                mean[:, at], variance[:, at], df = own.mean, own.variance, min(df, own.df)
                stretch[:, at] = 1 if own.stretch is None else own.stretch
                patterns += [(weight, _padded(root, at, count)) for weight, root in own.patterns]
                loadings += [_padded(loading, at, count) for loading in own.loadings]
        link = None
        if len(kept) > 1:
            coupling = self.coupling().among(kept)
            each = [_padded(coupling.scores(n, own)[1].mT, at, count) for n, (at, own) in enumerate(found)]
            link = np.concatenate(each, axis=1).mT, coupling.between
        return Moments(mean, variance, df, patterns, loadings, stretch, link)

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = np.zeros((len(x), len(x)))
        for part, columns in zip(self.parts, self.columns, strict=True):
            if weights[columns].any():
                total += part.covariance(x, weights[columns], rng)
        return total

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The groups' own, through the linear map by which `sample` couples them at each point."""
        (sets, count), points, k = x.shape[:2], all_points(x), len(outputs)
        total, kept, places = np.zeros((sets, count, k, count, k)), {}, []
        for group, (part, columns) in enumerate(zip(self.parts, self.columns, strict=True)):
            if len(at := np.flatnonzero(np.isin(outputs, columns))):
                kept[group] = np.searchsorted(columns, np.asarray(outputs)[at])
                places.append(at)
                block = np.ix_(range(sets), range(count), at, range(count), at)
                total[block] = part.joint_covariance(x, kept[group])
        if len(kept) == 1:
            return total
        coupling, pairs = self.coupling().among(kept), []
        for number, (at, (group, own)) in enumerate(zip(places, kept.items(), strict=True)):
            scores = coupling.scores(number, self.parts[group].moments(points, own))
            pairs.append(_padded(np.array(scores).mT, at, k))
        weights, loadings = np.concatenate(pairs, axis=2)
        maps = (np.eye(k) + loadings.mT @ coupling.mixing @ weights).reshape(sets, count, k, k)
        return np.einsum("siab,sibjc,sjdc->siajd", maps, total, maps, optimize=True)

    def combine(self, weights: np.ndarray) -> Predictive:
        pairs = list(zip(self.parts, self.columns, strict=True))
        used = [(part, columns) for part, columns in pairs if weights[columns].any()] or pairs[:1]
        terms = tuple(part.combine(weights[columns]) for part, columns in used)
        if len(terms) == 1:
            return terms[0]
        if all(isinstance(term, LinearInRuns) for term in terms):
            return SumOfGroups(self, weights, terms)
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


def latent_of(part: Predictive) -> Predictive:
    return part.latent if isinstance(part, Observed) else part


def _padded(values: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    result = np.zeros((*values.shape[:-1], count))
    result[..., columns] = values
    return result


@dataclass(frozen=True, eq=False)
class SumOfGroups(Predictive):
    """Marginals are the t with the exact mean and variance, and the terms' fewest degrees of freedom."""

    whole: SideBySide
    weights: np.ndarray
    terms: tuple[Predictive, ...]  # each group's part of the sum

    @property
    def children(self) -> tuple[Predictive, ...]:
        return (self.whole,)

    def map(self, change: Change) -> Predictive:
        return change(self.whole).combine(self.weights)

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    def marginals(self, x: np.ndarray) -> StudentT:
        found = [term.marginals(x) for term in self.terms]
        mean, variance = np.sum([(each.mean, each.sd**2) for each in found], axis=0)
        variance = np.maximum(variance + self.whole.variance_across(x, self.weights), 0)
        df = min(float(np.min(getattr(each, "df", MOST_DF))) for each in found)
        return StudentT(mean, np.sqrt(variance * (1 - 2 / df)), df)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        return self.whole.sample(x, draws, rng, places) @ self.weights

    def combine(self, weights: np.ndarray) -> Predictive:
        return self.whole.combine(self.weights @ weights)
