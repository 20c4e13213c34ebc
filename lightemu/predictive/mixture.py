"""A weighted mixture of predictive laws: over draws of a kernel, or over polynomials."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.distributions.t_mixture import TMixture
from lightemu.numerics.blocks import blocks
from lightemu.predictive.moments import Moments
from lightemu.predictive.predictive import Predictive, trace_positions, weighted_mean
from lightemu.progress import progress_bar

MOST_KEPT_VALUES = 12_000_000
COVARIANCE_COMPONENTS = 16


@dataclass(frozen=True, eq=False)
class Mixture(Predictive):
    """Each component is a law whose marginals are Student's t.

    Components are built when needed and kept only if they are small, since each may hold a
    matrix of runs by runs. `component_size` is about how many values one holds.
    """

    build: Callable[[int], Predictive]
    weights: np.ndarray
    component_size: int
    # The components of a trace are in the order of its chains, and joint draws use them all alike.
    is_trace: bool = False
    _kept: dict[int, Predictive] = field(default_factory=dict, init=False, repr=False)

    def component(self, number: int) -> Predictive:
        law = self._kept.get(number) or self.build(number)
        if (len(self._kept) + 1) * self.component_size <= MOST_KEPT_VALUES:
            self._kept[number] = law
        return law

    @cached_property
    def used(self) -> list[int]:
        """The components that have weight."""
        return np.flatnonzero(self.weights).tolist()

    @property
    def width(self) -> int:
        return len(self.used) * self.component(0).width

    @property
    def sd_is_dear(self) -> bool:
        return self.component(0).sd_is_dear

    def point_blocks(self, count: int) -> Iterator[slice]:
        # Each block pays the overhead of every component, and may rebuild it. So a block may hold six
        # times the usual values, until it has the few thousand points that make the overhead negligible.
        return blocks(count, max(self.width // 6, 250))

    def mix(self, marginals: Callable[[Predictive], object]) -> TMixture:
        numbers = progress_bar("Mixing", self.used)
        return TMixture.of(
            [cast(StudentT, marginals(self.component(number))) for number in numbers], self.weights[self.used]
        )

    def marginals(self, x: np.ndarray) -> TMixture:
        return self.mix(lambda law: law.marginals(x))

    def mean(self, x: np.ndarray) -> np.ndarray:
        means = (self.component(number).mean(x) for number in self.used)
        return weighted_mean(means, self.weights[self.used])

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        parts = [self.component(number).moments(x, outputs) for number in self.used]
        shares = self.weights[self.used]
        mean = weighted_mean((part.mean for part in parts), shares)
        gaps = (np.array([part.mean for part in parts]) - mean) * np.sqrt(shares)[:, None, None]
        between = Moments(mean, (gaps**2).sum(axis=0), np.inf, loadings=[gaps.swapaxes(0, 1)])
        return Moments.of_sum(mean, [*parts, between], [*shares, 1])

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        count = len(self.weights)
        chosen = (
            trace_positions(count, draws, rng) if self.is_trace else rng.choice(count, draws, p=self.weights)
        )
        result = None
        for number in progress_bar("Drawing", np.unique(chosen)):
            drawn = self.component(number).sample(x, int((chosen == number).sum()), rng)
            result = np.empty((draws, *drawn.shape[1:])) if result is None else result
            result[chosen == number] = drawn
        return cast(np.ndarray, result)

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Within and between a systematic sample of the components."""
        positions = (np.arange(COVARIANCE_COMPONENTS) + rng.random()) / COVARIANCE_COMPONENTS
        picks = np.searchsorted(np.cumsum(self.weights)[:-1], positions)
        numbers, counts = np.unique(picks, return_counts=True)
        shares, means, total = counts / len(picks), [], np.zeros((len(x), len(x)))
        for number, share in zip(numbers, shares, strict=True):
            law = self.component(number)
            total += law.covariance(x, share * weights, rng)
            means.append(law.mean(x) * np.sqrt(weights))
        centre = np.tensordot(shares, means, 1)
        between = np.hstack(
            [np.sqrt(share) * (mean - centre) for share, mean in zip(shares, means, strict=True)]
        )
        return total + between @ between.T

    def combine(self, weights: np.ndarray) -> "Mixture":
        return replace(self, build=lambda number: self.component(number).combine(weights))

    def coefficients(self) -> tuple[tuple[str, ...], TMixture]:
        """A regressor that a component lacks has the coefficient zero there."""
        found = [self.component(number).coefficients() for number in self.used]
        names = list(dict.fromkeys(name for own, _ in found for name in own))
        padded = []
        for own, law in found:
            student = cast(StudentT, law)
            location, scale = np.zeros((2, len(names), student.location.shape[1]))
            rows = [names.index(name) for name in own]
            location[rows], scale[rows] = student.location, student.scale
            padded.append(StudentT(location, scale, student.df))
        return tuple(names), TMixture.of(padded, self.weights[self.used])
