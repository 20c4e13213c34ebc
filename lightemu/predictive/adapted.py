"""One output, on a scale or with limits that the user did not ask for."""

from dataclasses import dataclass

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.likelihoods.curves import Tabulated
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.predictive.observed import Observed
from lightemu.predictive.predictive import LinearInRuns, Predictive

FAINT_NOISE = 0.01  # as a share of the latent values' spread; with less, the median run is the mean
AS_IF_NORMAL = 1e12  # degrees of freedom


@dataclass(frozen=True, eq=False)
class Adapted(Observed):
    latent: LinearInRuns
    centre: float  # and spread, of the runs on the latent scale
    spread: float

    def without_noise(self) -> Predictive:
        """The mean response, as with no adapting. Under a skew or a limit, that is not the median."""
        noise, latent = np.sqrt(self.latent.noise()), self.latent.without_noise()
        if noise.item() < FAINT_NOISE * self.spread:
            return Observed(latent, self.likelihood)
        z = self.centre + self.spread * np.sinh(np.linspace(-12, 12, 4001))[:, None]
        means = self.likelihood.observed(StudentT(z, np.full_like(z, noise.item()), AS_IF_NORMAL)).mean
        return Observed(latent, Gaussian(Tabulated(z[:, 0], np.maximum.accumulate(means[:, 0]))))
