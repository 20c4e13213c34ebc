"""A weighted mixture of predictive distributions: over draws of a kernel, or over polynomials."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.distributions.t_mixture import TMixture
from lightemu.numerics.blocks import blocks
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.leaf import Leaf
from lightemu.predictive.linear import Linear
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points, of_loadings
from lightemu.predictive.predictive import (
    At,
    Change,
    Deviation,
    Ingredients,
    LinearInRuns,
    trace_positions,
    weighted_mean,
)
from lightemu.progress import progress_bar

type Component = Leaf | Linear  # whose marginals are Student's t

MOST_KEPT_VALUES = 12_000_000
COVARIANCE_COMPONENTS = 16
MOST_FACTORISED = 32  # covariances between points, for draws that follow a trace


@dataclass(frozen=True, eq=False)
class Mixture(LinearInRuns):
    """Components are built when needed and kept only if they are small, since each may hold a
    matrix of runs by runs. `component_size` is about how many values one holds.
    """

    build: Callable[[int], Component]
    weights: np.ndarray
    component_size: int
    # The components of a trace are in the order of its chains, and joint draws use them all alike.
    is_trace: bool = False
    _kept: dict[int, Component] = field(default_factory=dict, init=False, repr=False)
    _last_mean: dict[Functionals, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def component(self, number: int) -> Component:
        built = self._kept.get(number) or self.build(number)
        if (len(self._kept) + 1) * self.component_size <= MOST_KEPT_VALUES:
            self._kept[number] = built
        return built

    @cached_property
    def used(self) -> list[int]:
        """The components that have weight."""
        return np.flatnonzero(self.weights).tolist()

    def _components(self) -> Iterator[Component]:
        return map(self.component, progress_bar("Mixing", self.used))

    @property
    def children(self) -> tuple[Component]:
        return (self.component(0),)

    def map(self, change: Change) -> "Mixture":
        return replace(self, build=lambda number: change(self.component(number)))

    @property
    def mixes_kernels(self) -> bool:
        return self.is_trace

    @property
    def width(self) -> int:
        return len(self.used) * self.component(0).width

    def point_blocks(self, count: int) -> Iterator[slice]:
        # Each block pays the overhead of every component, and may rebuild it. So a block may hold six
        # times the usual values, until it has the few thousand points that make the overhead negligible.
        return blocks(count, max(self.width // 6, 250))

    def marginals(self, x: At) -> TMixture:
        return TMixture.of([each.marginals(x) for each in self._components()], self.weights[self.used])

    def leave_out(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> TMixture:
        """The weights stay as all the runs set them."""
        left_out: list[Any] = [each.leave_out(x, y, groups) for each in self._components()]
        return TMixture.of(left_out, self.weights[self.used])

    def mean(self, x: At) -> np.ndarray:
        """That of some functionals is remembered, since their draws need it again."""
        if isinstance(x, Functionals) and x in self._last_mean:
            return self._last_mean[x]
        mean = weighted_mean((each.mean(x) for each in self._components()), self.weights[self.used])
        if isinstance(x, Functionals):
            self._last_mean.clear()
            self._last_mean[x] = mean
        return mean

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        parts = [self.component(number).moments(x, outputs) for number in self.used]
        shares = self.weights[self.used]
        mean = weighted_mean((part.mean for part in parts), shares)
        gaps = (np.array([part.mean for part in parts]) - mean) * np.sqrt(shares)[:, None, None]
        between = Moments(mean, (gaps**2).sum(axis=0), np.inf, loadings=[gaps.swapaxes(0, 1)])
        return Moments.of_sum(mean, [*parts, between], [*shares, 1])

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        """Along a trace, a draw has its own kernel's means and sds, and the correlations of one near it."""
        count = len(self.weights)
        chosen = (
            trace_positions(count, draws, rng, places)
            if self.is_trace
            else rng.choice(count, draws, p=self.weights)
        )
        if self.is_trace and places is not None:
            groups = np.array_split(np.argsort(chosen), min(MOST_FACTORISED, draws))
        else:
            groups = [np.flatnonzero(chosen == number) for number in np.unique(chosen)]
        result = np.empty((draws, len(x), len(self.component(0).offset)))
        for rows in progress_bar("Drawing", groups):
            middle = self.component(number := chosen[rows[len(rows) // 2]])
            result[rows] = middle.sample(x, len(rows), rng)
            if len(others := rows[chosen[rows] != number]):
                drawn_from = middle.marginals(x)
                for row in others:
                    own = self.component(chosen[row]).marginals(x)
                    ratio = own.sd / np.where(drawn_from.sd > 0, drawn_from.sd, 1)
                    result[row] = own.mean + ratio * (result[row] - drawn_from.mean)
        return result

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Within and between a systematic sample of the components."""
        positions = (np.arange(COVARIANCE_COMPONENTS) + rng.random()) / COVARIANCE_COMPONENTS
        picks = np.searchsorted(np.cumsum(self.weights)[:-1], positions)
        numbers, counts = np.unique(picks, return_counts=True)
        shares, means, total = counts / len(picks), [], np.zeros((len(x), len(x)))
        for number, share in zip(numbers, shares, strict=True):
            each = self.component(number)
            total += each.covariance(x, share * weights, rng)
            means.append(each.mean(x) * np.sqrt(weights))
        centre = np.tensordot(shares, means, 1)
        between = np.hstack(
            [np.sqrt(share) * (mean - centre) for share, mean in zip(shares, means, strict=True)]
        )
        return total + between @ between.T

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        shares = self.weights[self.used]
        means = np.stack([self.component(number).mean(all_points(x))[:, outputs] for number in self.used], 2)
        total = of_loadings((means - (means @ shares)[..., None]) * np.sqrt(shares), len(x))
        for number, share in zip(self.used, shares, strict=True):
            total += share * self.component(number).joint_covariance(x, outputs)
        return total

    def combine(self, weights: np.ndarray) -> "Mixture":
        return self.map(lambda component: component.combine(weights))

    def coefficients(self) -> tuple[tuple[str, ...], TMixture]:
        """A regressor that a component lacks has the coefficient zero there."""
        found: list[Any] = [self.component(number).coefficients() for number in self.used]
        names = list(dict.fromkeys(name for own, _ in found for name in own))
        padded = []
        for own, student in found:
            location, scale = np.zeros((2, len(names), student.location.shape[1]))
            rows = [names.index(name) for name in own]
            location[rows], scale[rows] = student.location, student.scale
            padded.append(StudentT(location, scale, student.df))
        return tuple(names), TMixture.of(padded, self.weights[self.used])

    def ingredients(self) -> Iterator[Ingredients]:
        return (each for component in self._components() for each in component.ingredients())

    def noise(self) -> np.ndarray:
        return weighted_mean((each.noise() for each in self._components()), self.weights[self.used])

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        """Those of a trace keep the order of its chains."""
        mean, size = self.mean(functionals), len(self.weights)
        ends = np.arange(1, size + 1) / size if self.is_trace else np.cumsum(self.weights)
        chosen = np.searchsorted(ends[:-1], (np.arange(count) + 0.5) / count)
        left = np.bincount(chosen)
        # Polynomials taken in turn would look like drift in a chain. Shuffling holds them all at once.
        if not self.is_trace and size * mean.size <= MOST_KEPT_VALUES:
            rng.shuffle(chosen)
        started = {}
        for number in chosen:
            if number not in started:
                each = self.component(number)
                started[number] = (
                    each.mean(functionals) - mean,
                    each.deviations(functionals, left[number], rng),
                )
            left[number] -= 1
            shift, stream = started[number] if left[number] else started.pop(number)
            yield replace(next(stream), shift=shift)
