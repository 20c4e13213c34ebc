"""Joint draws under a trace of kernels, without factorising a covariance for every one of them."""

from dataclasses import replace

import numpy as np

from lightemu.predictive.blend import Blend
from lightemu.predictive.mixture import Mixture
from lightemu.predictive.predictive import Predictive, trace_positions
from lightemu.predictive.transforms import Transformed
from lightemu.progress import progress_bar

LENDERS = 32


class Borrowing(Mixture):
    """A draw has its own kernel's means and variances, and the correlations of one near it in the chain."""

    def sample(self, x: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        chosen, drawn = trace_positions(len(self.weights), draws, rng), {}
        for rows in progress_bar("Drawing", np.array_split(np.argsort(chosen), min(LENDERS, draws))):
            lender = self.component(chosen[rows[len(rows) // 2]])
            lent = lender.marginals(x)
            scores = (lender.sample(x, len(rows), rng) - lent.mean) / np.where(lent.sd > 0, lent.sd, 1)
            for row, score in zip(rows, scores, strict=True):
                own = self.component(chosen[row]).marginals(x)
                drawn[row] = own.mean + own.sd * score
        return np.array([drawn[row] for row in range(draws)])


def borrowing(law: Predictive) -> Predictive:
    """With each trace of kernels in it made to borrow. If it has none, this very law."""
    match law:
        case Mixture(is_trace=True):
            return Borrowing(law.component, law.weights, law.component_size, is_trace=True)
        case Transformed() if (latent := borrowing(law.latent)) is not law.latent:
            return replace(law, latent=latent)
        case Blend() if (spreads := tuple(map(borrowing, law.spreads))) != law.spreads:
            return replace(law, spreads=spreads)
    return law
