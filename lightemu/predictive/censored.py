"""The predictive law of a censored regression."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.inference.censored.limits import Limits
from lightemu.inputs.basis import Basis
from lightemu.numerics.blocks import blocks
from lightemu.predictive.censored_marginals import CensoredNormals
from lightemu.predictive.predictive import Predictive, trace_positions
from lightemu.predictive.simulated import Empirical, SimulatedSum

NORMAL_DF = 1e9
MOST_COMPONENTS = 1000
FEWEST_THINNED = 50
TIGHT_SIGMA = 0.03  # the sd of log σ under which a normal serves: that of a t with over 550 df
TIGHT_SKEW = 0.25


@dataclass(frozen=True, eq=False)
class CensoredLaw(Predictive):
    """Coefficients are those of the scaled basis. They are draws, or one estimate."""

    basis: Basis
    limits: Limits
    coefficient_draws: np.ndarray  # draws by regressors by outputs
    sigma_draws: np.ndarray  # draws by outputs
    roots: np.ndarray | None = None  # for each output, root·root′ is the covariance of one estimate
    plugged_in: bool = False  # whether predictions take that estimate as known

    @cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """What predictions mix over: one normal where the posterior is tight, or else spaced draws."""
        coefficients, sigmas = self.coefficient_draws, self.sigma_draws
        if len(sigmas) == 1:
            return coefficients, sigmas, None if self.plugged_in else self.roots
        # Measured from one draw, so that a constant comes back exactly.
        centre = coefficients[0] + (coefficients - coefficients[0]).mean(axis=0)
        deviations = coefficients - centre
        allowed = (TIGHT_SKEW + 10 / np.sqrt(len(sigmas))) * deviations.std(axis=0) ** 3
        if (
            np.log(sigmas[:, sigmas[0] > 0]).std(axis=0).max(initial=0) < TIGHT_SIGMA
            and (np.abs((deviations**2 * deviations).mean(axis=0)) <= allowed).all()
        ):
            roots = np.linalg.qr(deviations.transpose(2, 0, 1), mode="r").mT / np.sqrt(len(sigmas))
            return centre[None], np.sqrt((sigmas**2).mean(axis=0))[None], roots
        stride = -(-len(sigmas) // MOST_COMPONENTS)
        return coefficients[::stride], sigmas[::stride], None

    @property
    def width(self) -> int:
        return 2 * self._components[1].size

    def thinned(self, start: int, stride: int) -> "CensoredLaw":
        coefficients, sigmas, _ = self._components
        if len(sigmas) < stride * FEWEST_THINNED:
            return self
        kept = slice(start, None, stride)
        return replace(self, coefficient_draws=coefficients[kept], sigma_draws=sigmas[kept])

    def marginals(self, x: np.ndarray) -> CensoredNormals:
        _, sigmas, roots = self._components
        location, variance = np.empty((len(x), *sigmas.T.shape)), sigmas.T[None] ** 2
        if roots is not None:
            variance = np.repeat(variance, len(x), axis=0)
        for rows in blocks(len(x), len(self.basis), 200_000):
            design = self.basis.design(x[rows])
            np.matmul(design, self._stacked, out=location.reshape(len(x), sigmas.size)[rows])
            for output, root in enumerate(() if roots is None else roots):
                spread = design @ root
                variance[rows, output, 0] += np.einsum("ij,ij->i", spread, spread)
        return CensoredNormals(location, np.sqrt(variance), self.limits)

    @cached_property
    def _stacked(self) -> np.ndarray:
        """Regressors by every output's components."""
        return self._components[0].transpose(1, 2, 0).reshape(len(self.basis), -1)

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        chosen = trace_positions(len(self.sigma_draws), draws, rng, places)
        coefficients, sigmas = self.coefficient_draws[chosen], self.sigma_draws[chosen, None]
        if self.roots is not None and not self.plugged_in:
            coefficients += np.einsum("kij,djk->dik", self.roots, rng.standard_normal(coefficients.shape))
        drawn = np.empty((draws, len(x), sigmas.shape[2]))
        for rows in blocks(len(x), max(len(self.basis), sigmas.size)):
            latent = self.basis.design(x[rows]) @ coefficients
            drawn[:, rows] = self.limits.observe(latent + sigmas * rng.standard_normal(latent.shape))
        return drawn

    def combine(self, weights: np.ndarray) -> Predictive:
        return SimulatedSum(self, weights)

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        """Of the latent value, on the transformed scale."""
        to_user = self.basis.to_user_units
        draws = to_user @ self.coefficient_draws
        if self.roots is None:
            return self.basis.names, Empirical(np.sort(draws, axis=0), draws.mean(axis=0))
        return self.basis.names, StudentT(draws[0], np.linalg.norm(to_user @ self.roots, axis=2).T, NORMAL_DF)
