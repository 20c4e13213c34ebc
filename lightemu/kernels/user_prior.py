"""A PyMC distribution of the user's as the prior on a positive parameter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from lightemu.errors import InputError
from lightemu.inputs.user_priors import require_fixed_parameters
from lightemu.kernels.parameters import LOG_RATE_RANGE, Prior
from lightemu.storage.stored import Stored

INSIDE = 1e-6  # a search keeps this far from the ends of the support, where the density may vanish


@dataclass(frozen=True, eq=False)
class NamedDistribution(Stored, tag="distribution"):
    """One of PyMC's continuous distributions as a name and numbers, so that it can be saved."""

    family: str
    parameters: tuple[np.ndarray, ...]  # as its random variable takes them, which `dist` may not

    def distribution(self) -> Any:
        family = _families()[self.family]
        base: Any = super(family, family)
        return base.dist(list(self.parameters))


def _families() -> dict[str, Any]:
    from pymc.distributions import continuous

    return {name: getattr(continuous, name) for name in continuous.__all__}


def check_user_prior(option: str, prior: Any) -> Any:
    """A standard distribution by name. Any other is kept as it is, and cannot be saved."""
    if isinstance(prior, NamedDistribution):
        return prior
    op: Any = getattr(getattr(prior, "owner", None), "op", None)
    if not hasattr(op, "dist_params") or not prior.dtype.startswith("float"):
        raise InputError(
            f"{option} is {prior!r}; give a continuous distribution such as pm.Gamma.dist(2, 1)."
        )
    require_fixed_parameters(option, prior)
    for name, family in _families().items():
        if isinstance(op, family):
            values = [np.asarray(value.eval(mode="FAST_COMPILE")) for value in op.dist_params(prior.owner)]
            return NamedDistribution(name, tuple(values))
    return prior


@dataclass(frozen=True, eq=False)
class UserPrior(Prior):
    """For so many entries. Prediction does not need its density, so PyMC is imported only on demand."""

    given: Any
    count: int
    option: str = "r_prior"  # the one that gave it

    def distribution(self, shape: tuple[int, ...]) -> Any:
        from pymc.distributions.shape_utils import change_dist_size

        distribution = self.given.distribution() if isinstance(self.given, NamedDistribution) else self.given
        own = tuple(distribution.shape.eval(mode="FAST_COMPILE").tolist())
        if own not in ((), (1,), (self.count,)):
            each = f", or {self.count}: one for each r" if self.count > 1 else ""
            raise InputError(f"{self.option} has shape {own}; give one distribution{each}.")
        return change_dist_size(distribution, shape)

    @cached_property
    def _density(self) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        theta = pt.dvector()
        density = pm.logp(self.distribution((self.count,)), pt.exp(theta)).sum()
        gradient = pt.grad(density, theta, disconnected_inputs="ignore")
        return pm.compile([theta], [density, gradient], mode="FAST_COMPILE", on_unused_input="ignore")

    @cached_property
    def _support(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest positive value, read off the transform that a model would give it."""
        import pymc as pm
        import pytensor.tensor as pt

        model, distribution = pm.Model(model=None), self.distribution((self.count,))
        transform = model.rvs_to_transforms[model.register_rv(distribution, "r")]
        ends = np.outer([-np.inf, np.inf], np.ones(self.count))
        if transform is not None:
            far = [
                transform.backward(pt.as_tensor(np.sign(end) * 700), *distribution.owner.inputs)
                for end in ends
            ]
            ends = np.sort([end.eval(mode="FAST_COMPILE") for end in far], axis=0)
        if 0 < (ends[1] > 1e200).sum() < self.count:
            raise InputError("r_prior must have an upper bound for every r, or for none.")
        return np.where(ends[0] < 1e-200, 0, ends[0]), np.where(ends[1] > 1e200, np.inf, ends[1])

    @property
    def _is_capped(self) -> bool:
        return bool(np.isfinite(self._support[1][0]))

    @cached_property
    def typical(self) -> np.ndarray:
        from pymc.distributions.distribution import support_point

        typical, (lower, upper) = support_point(self.distribution((self.count,))), self._support
        typical = typical.eval(mode="FAST_COMPILE")
        typical = np.where(typical > lower, typical, np.clip(upper / 2, 1e-9, 1))
        if not np.isfinite(self.log_density(np.log(typical))[0]):
            raise InputError(f"{self.option} must put its weight on positive values.")
        return typical

    def declare(self, model: Any, name: str, dims: tuple[str, ...]) -> Any:
        """Under the transform that `constrain` undoes."""
        import pytensor.tensor as pt
        from pymc.distributions import transforms

        lower, upper = self._support if self.count > 1 else (end[0] for end in self._support)
        ends = pt.as_tensor(lower), pt.as_tensor(upper) if self._is_capped else None
        is_free = not self._is_capped and not lower.any()
        transform = transforms.log if is_free else transforms.Interval(bounds_fn=lambda *_: ends)
        distribution = self.distribution(tuple(len(model.coords[dim]) for dim in dims))
        return model.register_rv(distribution, name, dims=dims, default_transform=transform)

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            density, gradient = self._density(theta)
        return float(density), gradient

    @property
    def bounds(self) -> tuple[Any, Any]:
        with np.errstate(divide="ignore"):
            inside = np.log(self._support[0]) + INSIDE, np.log(self._support[1]) - INSIDE
        return np.clip(LOG_RATE_RANGE[0], *inside), np.clip(LOG_RATE_RANGE[1], *inside)

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        r, (lower, upper) = np.exp(theta), self._support
        return np.log((r - lower) / (upper - r if self._is_capped else 1.0))

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, Any, float, Any]:
        excess = growth = np.exp(free)
        (lower, upper), jacobian_gradient = self._support, 1.0
        if self._is_capped:
            share = special.expit(free)
            excess = (upper - lower) * share
            growth, jacobian_gradient = excess * special.expit(-free), 1 - 2 * share
        r = lower + excess
        return np.log(r), growth / r, np.log(growth).sum(), jacobian_gradient
