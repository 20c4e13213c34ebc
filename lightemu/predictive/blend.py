"""A weighted average of predictive distributions, with a spread that held-out errors have set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.predictive.censored_width import CensoredWidth
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.local_width import LocalWidth
from lightemu.predictive.moments import Moments
from lightemu.predictive.point_sets import all_points, stretched
from lightemu.predictive.predictive import At, Change, Deviation, Ingredients, LinearInRuns, weighted_mean


@dataclass(frozen=True, eq=False)
class Blend(LinearInRuns):
    """Y = ∑ weightsᵢ·E[membersᵢ] + factors·∑ √sharesᵢ·(membersᵢ − E[membersᵢ]), as a t with `df`.

    The members' errors are independent. Outside the `box`, the sd is multiplied by
    1 + widening·(the distance from it, in ranges). Everywhere it is multiplied by any `local` factor.
    """

    members: tuple[LinearInRuns, ...]
    weights: np.ndarray
    shares: np.ndarray
    factors: np.ndarray  # one for each output
    df: float
    box: np.ndarray  # the least and the greatest value of each encoded input in the runs
    widening: float
    local: LocalWidth | CensoredWidth | None = None

    @property
    def children(self) -> tuple[LinearInRuns, ...]:
        return self.members

    def map(self, change: Change) -> "Blend":
        return replace(self, members=tuple(map(change, self.members)))

    @property
    def width(self) -> int:
        return max(member.width for member in self.members) + 4 * len(self.factors)

    def point_blocks(self, count: int) -> Iterator[slice]:
        return max(self.members, key=lambda member: member.width).point_blocks(count)

    @property
    def _erring(self) -> list[tuple[float, LinearInRuns]]:
        return [(share, member) for share, member in zip(self.shares, self.members, strict=True) if share]

    @property
    def _typical_widths(self) -> np.ndarray:
        return self.factors * (self.local.typical if self.local else 1)

    def _widths(self, x: At, first: Marginals | None = None) -> np.ndarray:
        if isinstance(x, Functionals):
            return self._typical_widths
        return np.outer(self._widening(x, first), self.factors)

    def _widening(self, x: np.ndarray, first: Marginals | None = None) -> np.ndarray:
        """Of each point. `first` holds the first member's marginals, if they are at hand."""
        lower, upper = self.box
        outside = np.linalg.norm(
            (x - np.clip(x, lower, upper)) / np.where(upper > lower, upper - lower, 1), axis=1
        )
        widths = 1 + self.widening * outside
        if isinstance(self.local, CensoredWidth):
            widths *= self.local.given(first or self.members[0].marginals(x))
        elif self.local:
            widths *= self.local.at(x)
        return widths

    def marginals(self, x: At) -> StudentT:
        means: list[np.ndarray] = []
        variance, between = np.zeros((2, len(x), len(self.factors)))
        first = self.members[0].marginals(x) if self.shares[0] else None
        for member, share in zip(self.members, self.shares, strict=True):
            if share:
                own = first if first and not means else member.marginals(x)
                variance += share * own.sd**2
                between += share * own.variance_between
            means.append(own.mean if share else member.mean(x))
        widths = self._widths(x, first)
        scale = widths * np.sqrt(variance * (1 - 2 / self.df))
        return StudentT(weighted_mean(iter(means), self.weights), scale, self.df, widths**2 * between)

    def mean(self, x: At) -> np.ndarray:
        used = np.flatnonzero(self.weights)
        return weighted_mean((self.members[number].mean(x) for number in used), self.weights[used])

    def moments(self, x: np.ndarray, outputs: np.ndarray) -> Moments:
        found = [member.moments(x, outputs) for member in self.members]
        total = Moments.of_sum(weighted_mean((each.mean for each in found), self.weights), found, self.shares)
        return replace(total, df=self.df).with_variance(total.variance * self._widths(x)[:, outputs] ** 2)

    def _tail_scales(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """A common scale with mean square 1 gives the heavier tails and leaves the covariance as it is."""
        return np.sqrt((self.df - 2) / rng.chisquare(self.df, shape))

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        result = np.zeros((draws, len(x), len(self.factors)))
        for share, member in self._erring:
            drawn = member.sample(x, draws, rng, places)
            drawn -= member.mean(x)
            drawn *= np.sqrt(share)
            result += drawn
        result *= self._widths(x)
        result *= self._tail_scales((draws, 1, 1), rng)
        result += self.mean(x)
        return result

    def covariance(self, x: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        total = sum(
            member.covariance(x, share * weights * self.factors**2, rng) for share, member in self._erring
        )
        widening = self._widening(x)
        return total * np.outer(widening, widening)

    def joint_covariance(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        total = np.sum([share * each.joint_covariance(x, outputs) for share, each in self._erring], axis=0)
        return stretched(total, self._widths(all_points(x))[:, outputs])

    def combine(self, weights: np.ndarray) -> "Blend":
        """The factors apply to the errors alone, so each member is combined once for each role."""
        means = self.map(lambda member: member.combine(weights)).members
        errors = self.map(lambda member: member.combine(self.factors[:, None] * weights)).members
        return replace(
            self,
            members=means + errors,
            weights=np.r_[self.weights, 0 * self.weights],
            shares=np.r_[0 * self.shares, self.shares],
            factors=np.ones(weights.shape[1]),
        )

    def ingredients(self) -> Iterator[Ingredients]:
        return (each for member in self.members for each in member.ingredients())

    def noise(self) -> np.ndarray:
        return self._typical_widths**2 * sum(share * member.noise() for share, member in self._erring)

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        streams = [member.deviations(functionals, count, rng) for _, member in self._erring]
        return self._summed(streams, self._typical_widths, count, rng)

    def functions(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return self._from_errors(x, draws, rng)

    def errors(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> Iterator[Deviation]:
        streams, widening = [member.errors(x, draws, rng) for _, member in self._erring], self._widening(x)
        for each in self._summed(streams, self.factors, draws, rng):
            shift = None if each.shift is None else each.shift * widening[:, None]
            yield Deviation(each.paths * widening, each.loadings, shift)

    def _summed(
        self, streams: list[Iterator[Deviation]], widths: np.ndarray, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        spreads = np.outer(np.sqrt(self.shares[self.shares > 0]), widths)
        for drawn, scale in zip(zip(*streams, strict=True), self._tail_scales((count,), rng), strict=True):
            yield Deviation.of_sum(drawn, list(scale * spreads))
