"""A kernel's named parameters, and their priors.

Searching and sampling work on one vector θ, which holds the logarithm of each positive parameter.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

type Values = Mapping[str, np.ndarray]  # by the parameter's name, with one entry for each label

LOG_RATE_RANGE = (-25.0, 14.0)
RATE_TOTALS = (1.0, 0.05, 15.0)  # over the inputs, at the start of each search: moderate, smooth and rough
PLATEAU = 7.0  # this far below the largest log r, the gradient in another is too flat to follow


class Prior(ABC):
    """Methods take a parameter's part of θ."""

    positive = True  # whether θ holds the parameter's logarithm

    @abstractmethod
    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The density whose mode a plug-in fit takes, up to a constant, and its gradient."""

    @abstractmethod
    def distribution(self, shape: tuple[int, ...]) -> Any:
        """This prior as a PyMC distribution of the given shape."""

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lower and upper bounds on θ in a search for the mode."""
        return LOG_RATE_RANGE

    @property
    def typical(self) -> np.ndarray | None:
        """Values to search from as well, if it may put its weight far from the parameter's own starts."""
        return None

    def declare(self, model: Any, name: str, dims: tuple[str, ...]) -> Any:
        shape = tuple(len(model.coords[dim]) for dim in dims)
        return model.register_rv(self.distribution(shape), name, dims=dims or None)

    def off_plateau(self, theta: np.ndarray) -> np.ndarray:
        """More runs can reveal an input that fewer hid, but only to a search that starts within reach."""
        return np.maximum(theta, theta.max() - PLATEAU)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """θ mapped to the unconstrained values that PyMC samples."""
        return theta

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, Any, float, Any]:
        """θ and its derivative, then the log Jacobian that `log_density` leaves out and its gradient."""
        return free, 1.0, free.sum(), 1.0


@dataclass(frozen=True)
class HalfCauchy(Prior):
    """The density (1 + r²)⁻¹ on a positive parameter r. A plug-in fit takes the mode in r itself."""

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        return -np.logaddexp(0, 2 * theta).sum(), -1 - np.tanh(theta)

    def distribution(self, shape: tuple[int, ...]) -> Any:
        import pymc as pm

        return pm.HalfCauchy.dist(1, shape=shape)


@dataclass(frozen=True)
class ScaledHalfCauchy(Prior):
    """The density (1 + (r/scale)²)⁻¹. The mode is taken in log r, since that in r would tend to zero."""

    scale: float

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = theta - np.log(self.scale)
        return -np.logaddexp(gaps, -gaps).sum(), -np.tanh(gaps)

    def distribution(self, shape: tuple[int, ...]) -> Any:
        import pymc as pm

        return pm.HalfCauchy.dist(self.scale, shape=shape)

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, Any, float, Any]:
        return free, 1.0, 0.0, 0.0


@dataclass(frozen=True)
class Normal(Prior):
    """A normal prior on a parameter or, if that is `positive`, on its logarithm.

    A search for the mode stays within `reach` of the mean.
    """

    mean: float
    sd: float
    positive: bool = False
    reach: float = 25.0

    @property
    def bounds(self) -> tuple[float, float]:
        return self.mean - self.reach, self.mean + self.reach

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (theta - self.mean) / self.sd
        return scores @ scores / -2, scores / -self.sd

    def distribution(self, shape: tuple[int, ...]) -> Any:
        import pymc as pm

        from lightemu.kernels.log_normal import WideLogNormal

        return (WideLogNormal if self.positive else pm.Normal).dist(self.mean, self.sd, shape=shape)

    def off_plateau(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, Any, float, Any]:
        return free, 1.0, 0.0, 0.0


# By how many inputs act together. The more do, the slower each must vary for a design to be able to follow.
R_PRIORS: dict[str, Callable[[int], Prior]] = {
    "half-cauchy": lambda order: ScaledHalfCauchy(min(1, 10 / order**3)),
    "log-normal": lambda order: Normal(1 - 3 * np.log(order), 3.0, positive=True),
    "paper": lambda order: HalfCauchy(),
}


@dataclass(frozen=True, eq=False)
class Parameter:
    """A named vector of a kernel's parameters.

    Parameters
    ----------
    name : str
        Its name in `fit.parameters`, the trace and the PyMC model.
    labels : sequence of str
        One for each entry, such as the names of the inputs.
    prior : HalfCauchy or Normal
        Of each entry.
    starts : sequence
        Values to start searching from, each one number or one for each label.
    dim : str, optional
        The dimension of the labels in a trace, by default the name followed by "_label". An empty one makes
        a single entry a scalar.
    """

    name: str
    labels: Sequence[str]
    prior: Prior
    starts: Sequence[Any]
    dim: str | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        return (f"{self.name}_label",) if self.dim is None else (self.dim,) if self.dim else ()

    def start(self, number: int) -> np.ndarray:
        """Starts are reused in turn, where another parameter has more."""
        return np.broadcast_to(self.starts[number % len(self.starts)], len(self.labels)).astype(float)


def rates(labels: Sequence[str]) -> Parameter:
    """The parameter `r`: for each label, how fast the correlation falls. It is what `r_prior` replaces."""
    return Parameter("r", labels, HalfCauchy(), [total / len(labels) for total in RATE_TOTALS], "parameter")


@dataclass(frozen=True, eq=False)
class Parameters:
    """Named parameters laid end to end, as θ. Leading axes of θ pass through."""

    members: tuple[Parameter, ...]

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.members)

    def __getitem__(self, name: str) -> Parameter:
        return next(each for each in self.members if each.name == name)

    @cached_property
    def _parts(self) -> list[tuple[Parameter, slice]]:
        ends = accumulate([0, *(len(each.labels) for each in self.members)])
        return [(each, slice(*pair)) for each, pair in zip(self.members, pairwise(ends), strict=True)]

    @cached_property
    def _positive(self) -> np.ndarray:
        return np.array([each.prior.positive for each in self.members for _ in each.labels])

    @property
    def size(self) -> int:
        return len(self._positive)

    @cached_property
    def entries(self) -> list[tuple[str, str]]:
        """The name and label of each entry of θ, without the number that a label has in a combination."""
        return [(each.name, re.sub(r"^(\d+: )+", "", label)) for each in self for label in each.labels]

    def values(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        values = np.where(self._positive, np.exp(theta), theta)
        return {each.name: values[..., part] for each, part in self._parts}

    def joined(self, parts: Values) -> np.ndarray:
        """Anything that has an entry for each label, such as a gradient, in the order of θ."""
        return np.concatenate([parts[each.name] for each in self.members], axis=-1)

    def theta(self, values: Values) -> np.ndarray:
        theta = self.joined(values)
        return np.log(theta, out=theta, where=self._positive)

    def theta_draws(self, trace: Any) -> np.ndarray:
        """The trace's draws of θ: chains by draws by the shape of θ."""
        drawn = {each.name: trace["posterior"][each.name].values for each in self.members}
        return self.theta(drawn | {each.name: drawn[each.name][..., None] for each in self if not each.dims})

    def variables(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """The values, shaped as PyMC's variables are."""
        values = self.values(theta)
        return values | {each.name: values[each.name][..., 0] for each in self if not each.dims}

    @cached_property
    def bounds(self) -> np.ndarray:
        """The bounds on θ as two rows: the lower, then the upper."""
        bounds = np.empty((2, self.size))
        for each, part in self._parts:
            bounds[0, part], bounds[1, part] = each.prior.bounds
        return bounds

    @property
    def starts(self) -> list[np.ndarray]:
        numbers = range(max(len(each.starts) for each in self.members))
        starts: list[dict[str, Any]] = [
            {each.name: each.start(number) for each in self} for number in numbers
        ]
        if typical := {each.name: each.prior.typical for each in self if each.prior.typical is not None}:
            starts += [start | typical for start in starts]
        return [np.clip(self.theta(start), *self.bounds) for start in starts]

    def off_plateaus(self, theta: np.ndarray) -> np.ndarray:
        moved = np.concatenate([each.prior.off_plateau(theta[part]) for each, part in self._parts])
        return np.clip(moved, *self.bounds)

    def log_prior(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.empty(len(theta))
        for each, part in self._parts:
            density, gradient[part] = each.prior.log_density(theta[part])
            total += density
        return total, gradient

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        return np.concatenate([each.prior.unconstrain(theta[part]) for each, part in self._parts])

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """θ from unconstrained values and its derivative, then the log Jacobian and its gradient."""
        (theta, derivative, gradient), log_jacobian = np.empty((3, len(free))), 0.0
        for each, part in self._parts:
            theta[part], derivative[part], own, gradient[part] = each.prior.constrain(free[part])
            log_jacobian += own
        return theta, derivative, log_jacobian, gradient

    def declare(self, model: Any, dims: tuple[str, ...] = ()) -> Any:
        """θ, from a PyMC variable for each parameter. `dims` are those before the labels'."""
        import pytensor.tensor as pt

        parts = []
        for each in self.members:
            for dim in each.dims:
                model.add_coord(dim, tuple(each.labels))
            variable = each.prior.declare(model, each.name, (*dims, *each.dims))
            variable = variable if each.dims else variable[..., None]
            parts.append(pt.log(variable) if each.prior.positive else variable)
        return pt.concatenate(parts, axis=-1)
