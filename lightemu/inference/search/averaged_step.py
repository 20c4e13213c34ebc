"""An average of polynomials as a PyMC model, and the step that draws from it exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep

from lightemu.inference.conjugate.update import Posterior, PriorRows, log_evidence
from lightemu.inference.mcmc.sampling import Point


def declare_average(
    design: np.ndarray,
    observed: np.ndarray,
    held: np.ndarray,
    posteriors: Sequence[Posterior],
    weights: np.ndarray,
    coords: dict[str, Any],
) -> pm.Model:
    """`held` is polynomials by columns. B is flat on a polynomial's columns, and zero on the others.

    Flat priors cannot weigh polynomials, so each one's evidence is divided out and `weights` remain.
    """
    log_evidences = [log_evidence(PriorRows.flat(*each.mean.shape), each, False) for each in posteriors]
    first = int(np.argmax(weights))
    start = np.zeros((held.shape[1], observed.shape[1]))
    start[held[first]] = posteriors[first].mean
    with pm.Model(coords=coords, model=None) as model:
        polynomial = pm.Categorical("polynomial", weights)
        pm.Potential("evidence", -pt.as_tensor(np.array(log_evidences))[polynomial])
        sigma = pm.CustomDist(
            "sigma",
            np.sqrt(posteriors[first].scale_diagonal / posteriors[first].df),
            logp=lambda value, _: -pt.log(value),
            support_point=lambda variable, size, start: start,
            default_transform=pm.distributions.transforms.log,
            dims="output",
        )
        coefficients = pm.CustomDist(
            "B",
            start,
            pt.as_tensor(held.astype(float))[polynomial][:, None],
            logp=lambda value, _, present: pt.switch(pt.eq(value * (1 - present), 0), 0.0, -np.inf),
            support_point=lambda variable, size, start, present: start * present,
            dims=("term", "output"),
        )
        pm.Normal("Y", design @ coefficients, sigma, observed=observed, dims=("run", "output"))
    return model


class AverageStep(BlockedStep):
    """Draw a polynomial by its weight, then B and sigma from its conjugate posterior."""

    name = "average"
    default_tune_steps = 0

    def __init__(
        self,
        vars: Sequence[Any],
        held: np.ndarray,
        posteriors: Sequence[Posterior],
        weights: np.ndarray,
        model: pm.Model | None = None,
        blocked: bool = True,
    ) -> None:
        self.vars = [pm.modelcontext(model).rvs_to_values[variable] for variable in vars]
        self.held, self.posteriors, self.weights = held, posteriors, weights
        self.rng = np.random.default_rng()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        polynomial = self.rng.choice(len(self.weights), p=self.weights)
        (present,), (sds,) = self.posteriors[polynomial].draw_independent(1, self.rng)
        coefficients = np.zeros((self.held.shape[1], len(sds)))
        coefficients[self.held[polynomial]] = present
        drawn = np.array(polynomial), coefficients, np.log(sds)
        return point | {variable.name: value for variable, value in zip(self.vars, drawn, strict=True)}, [{}]
