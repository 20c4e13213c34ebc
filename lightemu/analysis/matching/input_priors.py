"""Priors on a simulator's inputs, each over one unbounded coordinate for the walkers to move on."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from lightemu.errors import InputError
from lightemu.inputs.distributions import Quantile, level_weights, quantile_function
from lightemu.inputs.kinds import Categorical, Continuous, Input
from lightemu.inputs.user_priors import require_fixed_parameters

FARTHEST_SCORE = 8  # beyond it, a normal's upper tail rounds to a chance of 1
SCORES = np.linspace(-FARTHEST_SCORE, FARTHEST_SCORE, 4001)
FARTHEST_LOG = 300  # of a scale, whose square must not overflow
POSITIVE = Continuous(1, math.e, log=True)  # encodes a value as its logarithm


class InputPrior(ABC):
    """Unless a subclass says otherwise, the coordinate is a standard normal."""

    kind: Input

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(count)

    def log_density(self, coordinate: np.ndarray) -> np.ndarray:
        return -(coordinate**2) / 2

    @abstractmethod
    def encoded(self, coordinate: np.ndarray) -> np.ndarray: ...

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        """That of the one free variable that `declare` adds."""
        return coordinate

    @abstractmethod
    def declare(self, name: str) -> Any:
        """A variable of the current PyMC model: in the user's units, or the position of a level."""


@dataclass(frozen=True)
class OverRange(InputPrior):
    """The input's own distribution: uniform or log-uniform."""

    kind: Continuous

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return self.kind.quantile(special.ndtr(coordinate))

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        return np.clip(self.kind.from_unit(self.encoded(coordinate)), self.kind.lower, self.kind.upper)

    def declare(self, name: str) -> Any:
        import pymc as pm

        ends = np.array([self.kind.lower, self.kind.upper])
        if not self.kind.log_uniform:
            return pm.Uniform(name, *ends)

        def log_uniform(lower: Any, upper: Any, size: Any) -> Any:
            return pm.math.exp(pm.Uniform.dist(pm.math.log(lower), pm.math.log(upper), size=size))

        interval = pm.distributions.transforms.Interval(*ends)
        return pm.CustomDist(name, *ends, dist=log_uniform, default_transform=interval)


@dataclass(frozen=True)
class OverEnds(InputPrior):
    """A switch that the runs show at two values only is at one or the other."""

    kind: Continuous

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return (coordinate > 0).astype(float)

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        return self.encoded(coordinate)

    def declare(self, name: str) -> Any:
        import pymc as pm

        is_upper = pm.Bernoulli(f"{name} is at its upper value", 0.5)
        return pm.Deterministic(name, pm.math.switch(is_upper, *np.array([self.kind.upper, self.kind.lower])))


@dataclass(frozen=True, eq=False)
class OverLevels(InputPrior):
    kind: Categorical
    chances: np.ndarray

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        possible = np.flatnonzero(self.chances)
        return possible[np.searchsorted(np.cumsum(self.chances[possible])[:-1], special.ndtr(coordinate))]

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        return self.encoded(coordinate)

    def declare(self, name: str) -> Any:
        import pymc as pm

        return pm.Categorical(name, self.chances)


@dataclass(frozen=True, eq=False)
class FromDistribution(InputPrior):
    """A PyMC distribution in the user's units, which are then the coordinate."""

    kind: Continuous
    distribution: Any

    def __getstate__(self) -> dict[str, Any]:
        return {"kind": self.kind, "distribution": self.distribution}

    @cached_property
    def _logp(self) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        value = pt.dvector()
        return pm.compile([value], pm.logp(self.distribution, value), mode="FAST_COMPILE")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        import pymc as pm

        return pm.draw(self._copy(count), random_seed=int(rng.integers(2**31)), mode="FAST_COMPILE")

    def log_density(self, coordinate: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            density = self._logp(coordinate)
        return np.where(coordinate > 0, density, -np.inf) if self.kind.log else density

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return self.kind.to_unit(np.maximum(coordinate, 1e-300) if self.kind.log else coordinate)

    def declare(self, name: str) -> Any:
        import pymc as pm

        return pm.modelcontext(None).register_rv(self._copy(), name)

    def _copy(self, *size: int) -> Any:
        from pymc.distributions.shape_utils import change_dist_size

        return change_dist_size(self.distribution, size)


class OverLogarithm(FromDistribution):
    """A positive PyMC distribution. A scale may span decades, so the coordinate is its logarithm."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.log(np.maximum(super().draw(count, rng), np.exp(-FARTHEST_LOG)))

    def log_density(self, coordinate: np.ndarray) -> np.ndarray:
        density = super().log_density(self.value(coordinate)) + coordinate
        return np.where(np.abs(coordinate) <= FARTHEST_LOG, density, -np.inf)

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return coordinate

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(coordinate, FARTHEST_LOG))


@dataclass(frozen=True, eq=False)
class FromQuantiles(InputPrior):
    """A scipy distribution in the user's units. The coordinate is its normal score."""

    kind: Continuous
    quantile: Quantile

    def values(self, coordinate: np.ndarray) -> np.ndarray:
        return self.quantile(special.ndtr(np.clip(coordinate, -FARTHEST_SCORE, FARTHEST_SCORE)))

    def log_density(self, coordinate: np.ndarray) -> np.ndarray:
        density = super().log_density(coordinate)
        return np.where(self.values(coordinate) > 0, density, -np.inf) if self.kind.log else density

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return self.kind.to_unit(self.values(coordinate))

    def declare(self, name: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        # PyTensor cannot differentiate scipy's quantiles, but it can a fine table of them.
        score = pm.Normal(f"normal score of {name}")
        return pm.Deterministic(name, pt.interp(score, SCORES, self.values(SCORES)))


def read_prior(
    name: str, kind: Input, given: Any, otherwise: str = "To hold an input at a value, use fixed=."
) -> InputPrior:
    if isinstance(kind, Categorical):
        weights = level_weights(name, kind, given)
        return OverLevels(kind, weights / weights.sum())
    if given is None:
        return OverEnds(kind) if kind.two_valued else OverRange(kind)
    if quantile := quantile_function(name, given):
        return FromQuantiles(kind, quantile)
    prior = FromDistribution(kind, given)
    try:
        usable = given.ndim == 0 and given.dtype.startswith("float") and given.name is None
        usable = usable and prior.draw(2, np.random.default_rng(0)).size
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(
            f"The prior of {name!r} must be one proper continuous distribution, such as "
            f"pm.LogNormal.dist(0, 1) or scipy.stats.lognorm(1). {otherwise}"
        )
    require_fixed_parameters(f"The prior of {name!r}", given)
    return prior


def is_distribution(given: Any) -> bool:
    """PyMC's or scipy's, told without importing either."""
    kind = type(given)
    return kind.__module__.startswith("pytensor.") or hasattr(kind, "ppf") or hasattr(kind, "icdf")


def read_positive_prior(name: str, given: Any) -> InputPrior:
    """Of a standard deviation or a length."""
    prior = read_prior(name, POSITIVE, given, "Or give a number.")
    if isinstance(prior, FromQuantiles):
        lowest = prior.values(SCORES[:1])
    else:
        lowest = prior.draw(10_000, np.random.default_rng(0))
    if lowest.min() < 0:
        raise InputError(
            f"The prior of {name!r} allows negative values. Give one such as pm.HalfNormal.dist(1)."
        )
    return prior if isinstance(prior, FromQuantiles) else OverLogarithm(POSITIVE, given)
