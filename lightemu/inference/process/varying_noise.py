"""Noise that depends on the inputs: log noise(x) = log nugget + ∑ⱼ sdⱼ·zⱼ·φⱼ(x).

The φⱼ are products of Legendre polynomials and the zⱼ are standard normal. The sdⱼ follow from a few learnt
scales, so terms that the runs do not support shrink away, and constant noise stays constant.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from lightemu.inputs.kinds import extremes
from lightemu.inputs.space import Space
from lightemu.kernels.parameters import Normal, Parameter, Values

type Term = tuple[tuple[int, int], ...]  # each of its inputs' positions, with a degree or else a level

SCALE_PRIOR = (np.log(0.3), 1.0)  # the mean and sd of each log scale
LARGEST_LOG = 30.0  # of the factor on the nugget; far outside any posterior, and short of overflow


@dataclass(frozen=True, eq=False)
class NoiseBasis:
    """Terms with mean 0 and variance near 1 over the runs' range. Beyond it, they stay as at its edge."""

    space: Space
    box: np.ndarray  # the least and the greatest value of each encoded input in the runs
    terms: tuple[Term, ...]

    @classmethod
    def over(cls, space: Space, x: np.ndarray, most: int) -> "NoiseBasis":
        """All the linear terms, then each set of a higher degree that fits within `most`."""
        counts = space.level_counts.tolist()
        terms = list(_terms(counts, 1, 1))
        # One input alone stops at the degree that two reach together, since higher ones only chase noise.
        for degree in range(2, math.isqrt(2 * most) + 1):
            for inputs in range(1, min(degree, len(counts)) + 1):
                room = max(most - len(terms), 0)
                found = list(islice(_terms(counts, degree, inputs), room + 1))
                if len(found) > room:
                    break
                terms += found
        return cls(space, extremes(x), tuple(terms))

    @cached_property
    def degrees(self) -> np.ndarray:
        """Terms by inputs. A level counts as degree 1."""
        degrees, counts = np.zeros((len(self.terms), len(self.space))), self.space.level_counts
        for row, term in zip(degrees, self.terms, strict=True):
            for at, index in term:
                row[at] = 1 if counts[at] else index
        return degrees

    @property
    def names(self) -> list[str]:
        inputs, counts = list(self.space.items()), self.space.level_counts

        def factor(at: int, index: int) -> str:
            name, kind = inputs[at]
            return f"{name}[{kind.levels[index]}]" if counts[at] else f"P{index}({name})"

        return ["*".join(factor(*each) for each in term) for term in self.terms]

    def design(self, x: np.ndarray) -> np.ndarray:
        """Points by terms."""
        (lower, upper), highest, tables = self.box, int(self.degrees.max()), []
        centred = np.clip((2 * x - lower - upper) / np.where(upper > lower, upper - lower, 1), -1, 1)
        for at, count in enumerate(self.space.level_counts):
            if count:
                tables.append(np.sqrt(count) * ((x[:, [at]] == np.arange(count)) - 1 / count))
            else:
                norms = np.sqrt(2 * np.arange(highest + 1) + 1)
                tables.append(norms * legendre.legvander(centred[:, at], highest))
        design = np.ones((len(x), len(self.terms)), order="F")
        for column, term in zip(design.T, self.terms, strict=True):
            for at, index in term:
                column *= tables[at][:, index]
        return design


def _terms(level_counts: list[int], degree: int, inputs: int) -> Iterator[Term]:
    """Those of one total degree in so many inputs."""
    for cuts in combinations(range(1, degree), inputs - 1):
        shares = np.diff([0, *cuts, degree]).tolist()
        for chosen in combinations(range(len(level_counts)), inputs):
            indices = [
                range(level_counts[at] * (share == 1)) if level_counts[at] else [share]
                for at, share in zip(chosen, shares, strict=True)
            ]
            yield from (tuple(zip(chosen, each, strict=True)) for each in product(*indices))


@dataclass(frozen=True, eq=False)
class NoiseFactor:
    """What multiplies the nugget at each point."""

    basis: NoiseBasis
    coefficients: np.ndarray
    at_runs: np.ndarray  # its values at the runs' distinct points

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Within the range that it has over the runs, since an exponential extrapolates wildly."""
        ends = np.log([self.at_runs.min(), self.at_runs.max()])
        return np.exp(np.clip(self.basis.design(x) @ self.coefficients, *ends))


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalePrior(Normal):
    """Log-normal. For the mode, the weights are integrated out by Laplace's approximation.

    A joint mode would have the largest scales, since those make any weights cheap. Sampling needs no such
    help, so `constrain` takes it away again.
    """

    powers: np.ndarray  # log sd = powers·log scales
    information: float  # that the runs hold on each coefficient

    def _log_volume(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log of the weights' posterior volume over their prior's, and its gradient."""
        log_ratios = 2 * self.powers @ theta + np.log(self.information)
        return np.logaddexp(0, log_ratios).sum() / -2, -special.expit(log_ratios) @ self.powers

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), (volume, by_volume) = super().log_density(theta), self._log_volume(theta)
        return value + volume, gradient + by_volume

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, Any, float, Any]:
        volume, gradient = self._log_volume(free)
        return free, 1.0, -volume, -gradient


@dataclass(frozen=True, eq=False)
class VaryingNoise:
    """The noise's parameters, and its derivatives in them."""

    basis: NoiseBasis
    x: np.ndarray  # the distinct points

    @cached_property
    def _design(self) -> np.ndarray:
        return self.basis.design(self.x)

    @cached_property
    def _powers(self) -> np.ndarray:
        """A term's sd is a geometric mean of its inputs' scales, times its degree to a learnt power."""
        degrees = self.basis.degrees
        total = degrees.sum(axis=1, keepdims=True)
        return np.c_[degrees / total, np.log(total)]

    def parameters(self, values: int) -> list[Parameter]:
        """For so many values in all. Each holds the information ½ on the log of its variance."""
        prior = ScalePrior(
            *SCALE_PRIOR, positive=True, reach=5.0, powers=self._powers, information=values / 2
        )
        return [
            Parameter("noise_scale", [*self.basis.space, "(degree)"], prior, [np.exp(prior.mean)]),
            Parameter("noise_weight", self.basis.names, Normal(0.0, 1.0), [0.0]),
        ]

    def _sds(self, values: Values) -> np.ndarray:
        return np.exp(self._powers @ np.log(values["noise_scale"]))

    def factor(self, values: Values) -> NoiseFactor:
        coefficients = self._sds(values) * values["noise_weight"]
        logs = np.clip(self._design @ coefficients, -LARGEST_LOG, LARGEST_LOG)
        return NoiseFactor(self.basis, coefficients, np.exp(logs))

    def gradient(self, values: Values, by_log_noise: np.ndarray) -> dict[str, np.ndarray]:
        by_weight = by_log_noise @ self._design * self._sds(values)
        return {"noise_weight": by_weight, "noise_scale": by_weight * values["noise_weight"] @ self._powers}
