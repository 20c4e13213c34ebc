"""Priors on a simulator's inputs, each over one unbounded coordinate for the walkers to move on."""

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


class InputPrior(ABC):
    """Unless a subclass says otherwise, the coordinate is a standard normal."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(count)

    def log_density(self, coordinate: np.ndarray) -> np.ndarray:
        return -(coordinate**2) / 2

    @abstractmethod
    def encoded(self, coordinate: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def declare(self, name: str) -> Any:
        """A variable of the current PyMC model: in the user's units, or the position of a level."""


@dataclass(frozen=True)
class OverRange(InputPrior):
    """Uniform, in the logarithm if the input is log-scaled."""

    kind: Continuous

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return special.ndtr(coordinate)

    def declare(self, name: str) -> Any:
        import pymc as pm

        variable = pm.Uniform(name, self.kind.lower, self.kind.upper)
        if self.kind.log:
            pm.Potential(f"{name} is log-uniform", -pm.math.log(variable))
        return variable


@dataclass(frozen=True)
class OverEnds(InputPrior):
    """A switch that the runs show at two values only is at one or the other."""

    kind: Continuous

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        return (coordinate > 0).astype(float)

    def declare(self, name: str) -> Any:
        import pymc as pm

        is_upper = pm.Bernoulli(f"{name} is at its upper value", 0.5)
        return pm.Deterministic(name, self.kind.lower + (self.kind.upper - self.kind.lower) * is_upper)


@dataclass(frozen=True, eq=False)
class OverLevels(InputPrior):
    chances: np.ndarray

    def encoded(self, coordinate: np.ndarray) -> np.ndarray:
        possible = np.flatnonzero(self.chances)
        return possible[np.searchsorted(np.cumsum(self.chances[possible])[:-1], special.ndtr(coordinate))]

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


def read_prior(name: str, kind: Input, given: Any) -> InputPrior:
    if isinstance(kind, Categorical):
        weights = level_weights(name, kind, given)
        return OverLevels(weights / weights.sum())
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
            "pm.Normal.dist(5, 1) or scipy.stats.norm(5, 1). To hold an input at a value, use fixed=."
        )
    require_fixed_parameters(f"The prior of {name!r}", given)
    return prior
