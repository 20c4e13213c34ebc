"""Noise that depends on the inputs: log noise(x) = log nugget + ∑ⱼ βⱼ·φⱼ(x), with βⱼ ~ N(0, sⱼ²).

The sⱼ follow from a few learnt scales, so terms that the runs do not support shrink away, and constant noise
stays constant. θ holds each βⱼ as a weight wⱼ ~ N(0, sⱼ² + 1/F), where F is the runs' information on it.
Whatever the scales, a weight's posterior sd is then near 1/√F. So the sampler meets no funnel, and the joint
mode has the scales that the weights' integral would give, where that of the βⱼ would have scales of zero.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.inference.process.noise_basis import NoiseBasis, NoiseFactor
from lightemu.kernels.parameters import Normal, Parameter, Parameters, Values

SCALE_PRIOR = Normal(np.log(0.3), 1.0, positive=True, reach=5.0)
LARGEST_LOG = 30.0  # of the factor on the nugget; far outside any posterior, and short of overflow


@dataclass(frozen=True, eq=False)
class VaryingNoise:
    """The noise's parameters, and its derivatives in them."""

    basis: NoiseBasis
    value_count: int  # that it is learnt from; each has the information ½ on the log of its variance

    @property
    def parameters(self) -> list[Parameter]:
        return [
            Parameter(
                "noise_scale", [*self.basis.space, "(degree)"], SCALE_PRIOR, [np.exp(SCALE_PRIOR.mean)]
            ),
            Parameter("noise_weight", self.basis.names, WeightPrior(0.0, 1.0, noise=self), [0.0]),
        ]

    @cached_property
    def powers(self) -> np.ndarray:
        """Terms by scales: sⱼ is a geometric mean of its inputs' scales, times its degree to a power."""
        total = self.basis.degrees.sum(axis=1, keepdims=True)
        return np.c_[self.basis.degrees / total, np.log(total)]

    def weight_variances(self, scales: Any) -> Any:
        """sⱼ² + 1/F, from an array or a tensor."""
        return (scales[..., None, :] ** (2 * self.powers)).prod(axis=-1) + 2 / self.value_count

    def _shares(self, values: Values) -> np.ndarray:
        """(βⱼ/wⱼ)², the part of each weight's variance that is sⱼ²."""
        ratios = np.exp(2 * self.powers @ np.log(values["noise_scale"])) * self.value_count / 2
        return ratios / (1 + ratios)

    def factor(self, values: Values, design: np.ndarray) -> NoiseFactor:
        """`design` is the basis at the runs' distinct points."""
        coefficients = np.sqrt(self._shares(values)) * values["noise_weight"]
        logs = np.clip(design @ coefficients, -LARGEST_LOG, LARGEST_LOG)
        return NoiseFactor(self.basis, coefficients, np.exp(logs))

    def gradient(self, values: Values, by_coefficient: np.ndarray) -> dict[str, np.ndarray]:
        shares = self._shares(values)
        by_weight = by_coefficient * np.sqrt(shares)
        by_scale = (by_weight * values["noise_weight"] * (1 - shares)) @ self.powers
        return {"noise_weight": by_weight, "noise_scale": by_scale}

    def log_weight_prior(self, values: Values) -> tuple[float, dict[str, np.ndarray]]:
        """The log density of the weights given the scales, and its gradient."""
        weights, variances = values["noise_weight"], self.weight_variances(values["noise_scale"])
        squares = weights**2 / variances
        by_scale = ((squares - 1) * self._shares(values)) @ self.powers
        gradient = {"noise_weight": -weights / variances, "noise_scale": by_scale}
        return (squares + np.log(variances)).sum() / -2, gradient


@dataclass(frozen=True, kw_only=True)
class WeightPrior(Normal):
    """Its density depends on the scales too, so `NoisyParameters` adds it."""

    noise: VaryingNoise

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        return 0.0, np.zeros_like(theta)

    def distribution(self, shape: tuple[int, ...]) -> Any:
        return self._given(SCALE_PRIOR.distribution((*shape[:-1], self.noise.powers.shape[1])))

    def declare(self, model: Any, name: str, dims: tuple[str, ...]) -> Any:
        return model.register_rv(self._given(model["noise_scale"]), name, dims=dims)

    def _given(self, scales: Any) -> Any:
        import pymc as pm

        return pm.Normal.dist(0, self.noise.weight_variances(scales) ** 0.5)


@dataclass(frozen=True, eq=False)
class NoisyParameters(Parameters):
    """Parameters that include those of a varying noise."""

    noise: VaryingNoise

    def log_prior(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), values = super().log_prior(theta), self.values(theta)
        own, by_own = self.noise.log_weight_prior(values)
        return value + own, gradient + self.joined({name: 0 * each for name, each in values.items()} | by_own)
