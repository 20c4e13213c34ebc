"""Normal noise on a transformed scale, cut off at any limits: y = clip(g⁻¹(z), lower, upper).

z = η + σ·ε is the latent value. A censored one is held as its limit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, normal_scores, shares_of_mass
from lightemu.distributions.normal_mixture import NormalMixture
from lightemu.errors import InputError, listing, require_choice
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.curves import Curve
from lightemu.likelihoods.likelihood import Derivatives, Likelihood
from lightemu.likelihoods.transforms import IDENTITY, TRANSFORMS, Transform

type Array = np.ndarray

LARGEST_LOG = 345.0  # with limits, values stop at about 1e150, so that their squares are finite too


def censored_side(y: Array, lower: Array | float, upper: Array | float) -> Array:
    """−1 at or below the lower limit, 1 at or above the upper, and 0 between."""
    return (y >= upper).astype(np.int8) - (y <= lower)


def log_cdf_derivatives(t: Array) -> tuple[Array, Array]:
    """The first derivative of log Φ, which is φ/Φ, and minus the second."""
    first = np.sqrt(2 / np.pi) / special.erfcx(-t / np.sqrt(2))
    return first, np.clip(first * (first + t), 0, 1)


@dataclass(frozen=True, eq=False)
class Gaussian(Likelihood):
    transform: str | Curve | None = None
    # For each output, or runs by outputs. They are in the user's units, and infinite if absent.
    limits: tuple[Array, Array] | None = None
    zero_below: bool = False  # whether the lower limit is one of detection, as it always is on the log scale

    parameter = "sigma"

    def __post_init__(self) -> None:
        if not isinstance(self.transform, Curve | None):
            require_choice("The transform", self.transform, TRANSFORMS)

    @property
    def scale(self) -> Transform:
        if isinstance(self.transform, Curve):
            return self.transform.transform
        return TRANSFORMS[self.transform] if self.transform else IDENTITY

    @property
    def censors(self) -> bool:
        return self.limits is not None

    @property
    def ends(self) -> tuple[Any, Any]:
        """The limits, or else the ends of the transform's range. A square root piles values up at zero."""
        return self.limits or (self.scale.lowest, np.inf)

    @cached_property
    def latent_ends(self) -> tuple[Array, Array]:
        return self.to_latent(self.ends[0]), self.to_latent(self.ends[1])

    @property
    def floor(self) -> Array:
        """What is reported at the lower limit."""
        return np.zeros_like(self.ends[0]) if self.zero_below or self.transform == "log" else self.ends[0]

    def side(self, y: Array) -> Array:
        return censored_side(y, *self.ends)

    @np.errstate(divide="ignore")
    def to_latent(self, y: Array) -> Array:
        return self.scale.forward(np.clip(y, np.maximum(self.ends[0], self.scale.lowest), self.ends[1]))

    @np.errstate(over="ignore")
    def inverse(self, z: Array) -> Array:
        """`z` on the outputs' own scale: the transform is undone, but no censoring is applied."""
        return self.scale.inverse(self._bounded(z))

    def _bounded(self, z: Array) -> Array:
        return np.minimum(z, LARGEST_LOG) if self.censors and self.transform in ("log", "log1p") else z

    def jacobian(self, z: Array) -> Array:
        return np.exp(self.scale.log_jacobian(self._bounded(z)))

    def from_latent(self, z: Array) -> Array:
        """What is reported for latent values."""
        if not self.censors:
            return self.inverse(z)
        lower, upper = self.latent_ends
        return np.where(z <= lower, self.floor, np.where(z >= upper, self.ends[1], self.inverse(z)))

    def modelled(self, runs: Runs) -> Runs:
        if self.transform is None and not self.censors:
            return runs
        with np.errstate(divide="ignore", invalid="ignore"):
            y = self.scale.forward(np.clip(runs.y, *self.limits) if self.limits else runs.y)
        if (outside := ~np.isfinite(y)).any():
            raise InputError(
                f"The {self.transform} transform needs outputs {self.scale.domain}, which "
                f"{listing(np.array(runs.outputs)[outside.any(axis=0)])} is not in "
                f"{name_runs(runs.take(outside.any(axis=1)).labels)}. Choose another transform, or none."
            )
        return replace(runs, y=y)

    def observed(self, latent: Marginals) -> Marginals:
        """The outputs' distribution, from that of the latent values."""
        return ObservedMarginals(latent, self) if self.transform or self.censors else latent

    @np.errstate(divide="ignore", invalid="ignore")
    def log_jacobian(self, y: Array) -> Array:
        """What turns a log density on the modelled scale into the output's. A censored value has none."""
        return np.where(censored_side(y, *self.latent_ends), 0.0, -self.scale.log_jacobian(y))

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        """Of the output in the user's units. `y` may lack leading axes that `eta` has."""
        scores, side = (y - eta) / sigma, censored_side(y, *self.latent_ends)
        each = -(scores**2) / 2 - np.log(np.sqrt(2 * np.pi) * sigma)
        each[..., side != 0] = special.log_ndtr(scores[..., side != 0] * -side[side != 0])
        return each + self.log_jacobian(y) if self.transform else each

    def derivatives(self, y: Array, eta: Array, sigma: Any) -> Derivatives:
        scores, side = (y - eta) / sigma, censored_side(y, *self.latent_ends)
        hazard, weight = log_cdf_derivatives(-side * scores)
        first, weight = np.where(side, side * hazard, scores), np.where(side, weight, 1.0)
        cross = -first - weight * scores
        return Derivatives(
            first / sigma, -weight / sigma**2, first * scores - (side == 0), cross / sigma, cross * scores
        )

    def draw(self, eta: Array, sigma: Any, rng: np.random.Generator) -> Array:
        """A draw of the latent value for each η, before any censoring."""
        return eta + sigma * rng.standard_normal(eta.shape)

    def mixture(self, eta: Array, sigma: Array) -> NormalMixture:
        """Of latent values, before any limit."""
        return NormalMixture(eta, sigma)

    def declare(self, name: str, eta: Any, sigma: Any, /, **observed: Any) -> Any:
        import pymc as pm

        if not self.censors:
            return pm.Normal(name, eta, sigma, **observed)
        lower, upper = (end if np.isfinite(end).any() else None for end in self.latent_ends)
        return pm.Censored(name, pm.Normal.dist(eta, sigma), lower, upper, **observed)


@dataclass(frozen=True, eq=False)
class ObservedMarginals(Marginals):
    """Quantiles, cdf and density are exact, and with limits so are the moments of a mixture of normals.

    A log-t has no mean, so other moments are those that a normal with the latent mean and sd would give.
    """

    latent: Marginals
    likelihood: Gaussian

    @property
    def latent_mean(self) -> Array:
        return self.latent.mean if self.likelihood.censors else self.mean

    @property
    def share_between(self) -> Array:
        return self.latent.share_between

    @cached_property
    def censoring(self) -> tuple[Array, Array] | None:
        return self._masses(self.latent) if self.likelihood.censors else None

    def _masses(self, latent: Marginals) -> tuple[Array, Array]:
        below, above = (
            latent.tail_probability(end, side) if np.isfinite(end).any() else np.zeros(latent.shape)
            for side, end in zip((-1, 1), self.likelihood.latent_ends, strict=True)
        )
        return below, above

    def censored(self, y: Array) -> Array:
        return (self.likelihood.side(y) != 0) & self.likelihood.censors

    def recorded(self, y: Array) -> Array:
        limits = self.likelihood.limits
        if limits and np.ndim(limits[0]) == 2 and y.shape != limits[0].shape:
            return y  # These are other runs than those that the limits belong to.
        return np.where(y <= limits[0], self.likelihood.floor, np.minimum(y, limits[1])) if limits else y

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        likelihood, normals = self.likelihood, self.latent
        if not likelihood.censors:
            return likelihood.scale.moments(normals.mean, normals.sd)
        if not isinstance(normals, NormalMixture):
            normals = NormalMixture(normals.mean[..., None], normals.sd[..., None])
        origin, first, second = self._moments_between_limits(normals)
        ends = likelihood.floor, likelihood.ends[1]
        for value, mass in zip(ends, self._masses(normals), strict=True):
            gap = _finite(value) - origin
            first += mass * gap
            second += mass * gap**2
        sd = np.where(normals.scale[..., 0] > 0, np.sqrt(np.maximum(second - first**2, 0)), 0.0)
        return np.clip(origin + first, *ends), sd

    def _moments_between_limits(self, normals: NormalMixture) -> tuple[Array | float, Array, Array]:
        """An origin, and the first two moments about it."""
        transform, ends = self.likelihood.transform, self.likelihood.latent_ends
        lower, upper = map(np.ravel, ends)  # The loops cycle through them, by output or by value.
        if transform in ("log", "log1p"):
            first, second = normals.exponentials(lower, upper)
            return self.likelihood.scale.lowest, np.minimum(first, np.exp(LARGEST_LOG)), second
        centre = np.clip(normals.mean, *ends)  # which keeps a small variance from cancelling
        if isinstance(transform, Curve):
            return transform.moments_between(normals.mean, normals.sd, *ends)
        m1, m2, m3, m4 = normals.powers(lower, upper, centre)
        if transform is None:
            return centre, m1, m2
        return centre**2, m2 + 2 * centre * m1, m4 + 4 * centre * m3 + 4 * centre**2 * m2

    def quantile(self, probability: float) -> Array:
        return self.likelihood.from_latent(self.latent.quantile(probability))

    def cdf(self, y: Array) -> Array:
        likelihood = self.likelihood
        inside = self.latent.cdf(likelihood.to_latent(y))
        return np.where(y < likelihood.floor, 0.0, np.where(y >= likelihood.ends[1], 1.0, inside))

    def logpdf(self, y: Array) -> Array:
        """At or beyond a limit, the log of the chance of being censored there."""
        sides, z = self.likelihood.side(y), self.likelihood.to_latent(y)
        found = self.latent.logpdf(z) + self.likelihood.log_jacobian(z)
        for side in (-1, 1):
            if (sides == side).any():
                found = np.where(sides == side, self.latent.log_tail_probability(z, side), found)
        return found if self.likelihood.censors else np.where(y < self.likelihood.floor, -np.inf, found)

    def crps(self, y: Array) -> Array:
        """The integral is taken on the latent scale, between the limits."""
        likelihood, flat, whole = self.likelihood, self.latent.flattened, self.latent.score_integral()
        lower, upper = map(flat, likelihood.latent_ends)
        low, centre, high = (np.clip(each, lower, upper) for each in (whole.low, whole.centre, whole.high))
        jacobian = likelihood.jacobian if likelihood.transform else None
        integral = replace(whole, low=low, centre=centre, high=high, jacobian=jacobian)
        errors = flat(np.clip(y, *likelihood.limits) if likelihood.limits else y) - likelihood.inverse(centre)
        scores = integral.scores(flat(likelihood.to_latent(y)), np.abs(errors)).reshape(self.latent.shape)
        if self.censoring is None:
            return scores
        # Nothing lies between zero and a detection limit, so the cdf is flat there.
        gap = _finite(likelihood.ends[0]) - _finite(likelihood.floor)
        return scores + gap * (self.censoring[0] - (y <= likelihood.ends[0])) ** 2

    def qq_residuals(self, y: Array) -> tuple[Array, float]:
        """A censored value takes a random place within its point mass."""
        side, z = self.likelihood.side(y), self.likelihood.to_latent(y)
        if not self.likelihood.censors:
            return self.latent.qq_residuals(z)
        share = np.where(side, shares_of_mass(self.latent.mean), 1.0)
        below, above = self.latent.tail_probability(z, -1), self.latent.tail_probability(z, 1)
        sign = np.where(side, side, np.where(above < below, 1, -1))
        return normal_scores(share * np.where(sign > 0, above, below), sign), np.inf


def _finite(limit: Array) -> Array:
    """An absent limit has no mass, so any number can stand for it."""
    return np.where(np.isfinite(limit), limit, 0.0)
