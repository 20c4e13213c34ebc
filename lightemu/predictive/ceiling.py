"""The law of a field's cell: a censored regression's, with a ceiling on its latent mean.

A polynomial can climb steeply where data are thin, and on a log scale that gives absurd values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.inference.censored.limits import Limits
from lightemu.predictive.censored import CensoredLaw
from lightemu.predictive.censored_marginals import CensoredNormals
from lightemu.predictive.predictive import Predictive
from lightemu.predictive.simulated import SimulatedSum


class _DetectionLimits(Limits):
    @cached_property
    def floor(self) -> np.ndarray:
        return np.zeros_like(self.lower)


def field_law(
    law: CensoredLaw, ceiling: Callable[[np.ndarray], np.ndarray], widening: float = 1.0
) -> Predictive:
    """A censored value is zero on any scale, and only the log scale needs the ceiling."""
    limits = _DetectionLimits(law.limits.lower, law.limits.upper, law.limits.transform)
    law = replace(law, limits=limits, sigma_draws=widening * law.sigma_draws)
    return law if law.limits.transform is None else UnderCeiling(law, ceiling)


@dataclass(frozen=True, eq=False)
class UnderCeiling(Predictive):
    """Where the median would pass the ceiling, the whole latent law is moved down to it."""

    free: CensoredLaw
    ceiling: Callable[[np.ndarray], np.ndarray]  # for each point, in the user's units

    @property
    def width(self) -> int:
        return self.free.width

    def _excess(self, x: np.ndarray, law: CensoredNormals) -> np.ndarray:
        limits = law.limits
        return np.maximum(
            law.latent_mean - limits.forward(np.maximum(self.ceiling(x)[:, None], limits.lower)), 0
        )

    def marginals(self, x: np.ndarray) -> CensoredNormals:
        law = self.free.marginals(x)
        return replace(law, location=law.location - self._excess(x, law)[..., None])

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        limits, excess = self.free.limits, self._excess(x, self.free.marginals(x))
        return limits.observe(limits.forward(self.free.sample(x, draws, rng, places)) - excess)

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)
