"""The width of a censored output, which is widened only where it is likely to be inside its limits."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals
from lightemu.inference.stacking import within_limits
from lightemu.storage.stored import Stored


def chance_inside(latent: Marginals, lower: float, upper: float) -> np.ndarray:
    mean, sd = latent.mean[:, 0], latent.sd[:, 0] + 1e-300
    return special.ndtr((upper - mean) / sd) - special.ndtr((lower - mean) / sd)


@dataclass(frozen=True)
class CensoredWidth(Stored, tag="censored-width"):
    typical: float  # the factor on the sd well inside the limits
    lower: float
    upper: float

    def given(self, latent: Marginals) -> np.ndarray:
        return within_limits(self.typical, chance_inside(latent, self.lower, self.upper))
