"""The prior on a kernel's parameters r: half-Cauchy, or a PyMC distribution of the user's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from lightemu.errors import InputError
from lightemu.inputs.user_priors import require_fixed_parameters
from lightemu.kernels.warping import WARP_SD


@dataclass(frozen=True, eq=False)
class RPrior:
    """One of PyMC's continuous distributions as a name and numbers, so that it can be saved."""

    family: str
    parameters: tuple[np.ndarray, ...]  # as its random variable takes them

    def distribution(self) -> Any:
        from pymc import Distribution

        # A family's own `dist` takes other parameters than its random variable does.
        return Distribution.dist.__func__(_families()[self.family], list(self.parameters))


def _families() -> dict[str, Any]:
    from pymc.distributions import continuous

    found = {name: getattr(continuous, name) for name in continuous.__all__}
    return {name: family for name, family in found.items() if getattr(family, "rv_type", None)}


def check_r_prior(prior: Any) -> Any:
    """A standard distribution as an `RPrior`. Any other is kept as it is, and cannot be saved."""
    if prior is None or isinstance(prior, RPrior):
        return prior
    op: Any = getattr(getattr(prior, "owner", None), "op", None)
    if not hasattr(op, "dist_params") or not prior.dtype.startswith("float"):
        raise InputError(f"r_prior is {prior!r}; give a continuous distribution such as pm.Gamma.dist(2, 1).")
    import pymc as pm

    for name, family in _families().items():
        if type(op) is family.rv_type and not pm.pytensorf.rvs_in_graph(list(op.dist_params(prior.owner))):
            values = [np.asarray(value.eval(mode="FAST_COMPILE")) for value in op.dist_params(prior.owner)]
            return RPrior(name, tuple(values))
    require_fixed_parameters("r_prior", prior)
    return prior


def r_distribution(prior: Any, shape: tuple[int, ...]) -> Any:
    """A fresh PyMC variable for r, whose last axis runs over the kernel's parameters."""
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size

    if prior is None:
        return pm.HalfCauchy.dist(1, shape=shape)
    distribution = prior.distribution() if isinstance(prior, RPrior) else prior
    given = tuple(distribution.shape.eval(mode="FAST_COMPILE").tolist())
    if given not in ((), (1,), shape[-1:]):
        raise InputError(f"r_prior has shape {given}; give one distribution, or {shape[-1]}: one for each r.")
    return change_dist_size(distribution, shape)


def r_support(distribution: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest r that a distribution allows, read off PyMC's transform for it."""
    import pytensor.tensor as pt
    from pymc.distributions.transforms import _default_transform

    shape = distribution.shape.eval(mode="FAST_COMPILE")
    transform = _default_transform(distribution.owner.op, distribution)
    ends = [np.full(shape, -np.inf), np.full(shape, np.inf)]
    if transform is not None:
        far = [
            transform.backward(pt.as_tensor(np.sign(end) * 700), *distribution.owner.inputs) for end in ends
        ]
        ends = list(np.sort([end.eval(mode="FAST_COMPILE") for end in far], axis=0))
    return np.where(ends[0] < 1e-200, 0, ends[0]), np.where(ends[1] > 1e200, np.inf, ends[1])


def r_transform(distribution: Any) -> Any:
    """The transform that `LogPrior.constrain` undoes."""
    import pytensor.tensor as pt
    from pymc.distributions import transforms

    lower, upper = r_support(distribution)
    if np.isfinite(upper).all():
        return transforms.Interval(bounds_fn=lambda *_: (pt.as_tensor(lower), pt.as_tensor(upper)))
    if np.isfinite(upper).any():
        raise InputError("r_prior must have an upper bound for every r, or for none.")
    return (
        transforms.Interval(bounds_fn=lambda *_: (pt.as_tensor(lower), None))
        if lower.any()
        else transforms.log
    )


def _half_cauchy(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the default prior (1 + r²)⁻¹ at each log r, and its slope."""
    return -np.logaddexp(0, 2 * theta), -1 - np.tanh(theta)


class LogPrior:
    """The log density of r, any warps and the nugget, and its gradient, as functions of θ."""

    def __init__(self, prior: Any, count: int, warps: int = 0) -> None:
        self._warps = slice(count, count + warps)
        self._count = count
        self._own: Any = None
        self.lower, self.upper = np.zeros(count), np.full(count, np.inf)
        self.typical: np.ndarray | None = None  # a value of log r that the user's prior supports
        if prior is not None:
            self._compile(r_distribution(prior, (count,)))

    def _compile(self, distribution: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.distribution import support_point

        theta = pt.dvector()
        density = pm.logp(distribution, pt.exp(theta)).sum()
        gradient = pt.grad(density, theta, disconnected_inputs="ignore")
        self._own = pm.compile([theta], [density, gradient], mode="FAST_COMPILE", on_unused_input="ignore")
        self.lower, self.upper = r_support(distribution)
        typical = support_point(distribution).eval(mode="FAST_COMPILE")
        self.typical = np.log(np.where(typical > self.lower, typical, np.clip(self.upper / 2, 1e-9, 1)))
        if not np.isfinite(self._own(self.typical)[0]):
            raise InputError("r_prior must put its weight on positive values of r.")

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        densities, gradient = _half_cauchy(theta)
        warps = theta[self._warps]
        densities[self._warps], gradient[self._warps] = warps**2 / (-2 * WARP_SD**2), warps / -(WARP_SD**2)
        if self._own is None:
            return float(densities.sum()), gradient
        with np.errstate(all="ignore"):
            own, gradient[: self._count] = self._own(theta[: self._count])
        return float(own + densities[self._count :].sum()), gradient

    def keep_inside(self, theta: np.ndarray) -> np.ndarray:
        """θ, moved just inside any bounds that the prior has."""
        with np.errstate(divide="ignore"):
            inside = np.clip(theta[: self._count], np.log(self.lower) + 1e-6, np.log(self.upper) - 1e-6)
        return np.r_[inside, theta[self._count :]]

    def unconstrain(self, theta: np.ndarray) -> np.ndarray:
        """The values that PyMC samples: θ itself, unless the prior has bounds."""
        r = np.exp(theta[: self._count])
        room = self.upper - r if np.isfinite(self.upper).all() else 1.0
        return np.r_[np.log((r - self.lower) / room), theta[self._count :]]

    def constrain(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """θ and its derivative, then the log Jacobian from `free` to r and the nugget, and its gradient."""
        theta, slope, jacobian_slope = free.copy(), np.ones(len(free)), np.ones(len(free))
        jacobian_slope[self._warps] = 0
        if self._own is None:
            return theta, slope, free @ jacobian_slope, jacobian_slope
        log_jacobian, own = free * jacobian_slope, np.s_[: self._count]
        excess = growth = np.exp(free[own])
        if np.isfinite(self.upper).all():
            share = special.expit(free[own])
            excess = (self.upper - self.lower) * share
            growth, jacobian_slope[own] = excess * special.expit(-free[own]), 1 - 2 * share
        r = self.lower + excess
        theta[own], slope[own], log_jacobian[own] = np.log(r), growth / r, np.log(growth)
        return theta, slope, log_jacobian.sum(), jacobian_slope
