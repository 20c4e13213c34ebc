"""A polynomial with drawn coefficients, whose outputs' errors are correlated."""

from dataclasses import dataclass, field

import numpy as np

from lightemu.predictive.polynomial import Polynomial
from lightemu.predictive.predictive import trace_positions


@dataclass(frozen=True, eq=False)
class CorrelatedPolynomial(Polynomial):
    """The noise is normal, with its own Σ under each of `draws`. Only joint draws need more than its sds."""

    noise_roots: np.ndarray = field(kw_only=True)  # F with Σ = F′F: draws by its rank by outputs

    def sample(
        self, x: np.ndarray, draws: int, rng: np.random.Generator, places: np.ndarray | None = None
    ) -> np.ndarray:
        places = rng.random(draws) if places is None else places
        roots = self.noise_roots[trace_positions(len(self.draws), draws, rng, places)]
        means = self.without_noise().sample(x, draws, rng, places)
        return means + rng.standard_normal((draws, len(x), roots.shape[1])) @ roots
