"""An average of polynomials as a PyMC model, and the step that draws from it exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from lightemu.inference.conjugate.averaging import PolynomialStep, declare_polynomials
from lightemu.inference.conjugate.update import Posterior, PriorRows, log_evidence
from lightemu.inference.conjugate.whitening import Whitening
from lightemu.inference.mcmc.sampling import Point


def declare_average(
    held: np.ndarray, posteriors: Sequence[Posterior], weights: np.ndarray
) -> tuple[Any, Any]:
    """B and sigma in the open model, with B flat on a polynomial's columns."""
    log_evidences = [log_evidence(PriorRows.flat(*each.mean.shape), each, False) for each in posteriors]
    parts = [Whitening.of_posterior(each) for each in posteriors]
    return declare_polynomials(weights, held, parts, np.array(log_evidences))


class AverageStep(PolynomialStep):
    """Draw a polynomial by its weight, then B and sigma from its conjugate posterior."""

    name = "average"
    default_tune_steps = 0

    def __init__(
        self,
        vars: Sequence[Any],
        posteriors: Sequence[Posterior],
        weights: np.ndarray,
        model: pm.Model | None = None,
        blocked: bool = True,
    ) -> None:
        self._bind(vars, model)
        self.posteriors, self.weights = posteriors, weights

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        polynomial = self.rng.choice(len(self.weights), p=self.weights)
        (coefficients,), (sds,) = self.posteriors[polynomial].draw_independent(1, self.rng)
        return self._write(point, polynomial, coefficients, sds), [{}]
