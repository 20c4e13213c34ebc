"""An average of Tobit emulators as a PyMC model, and its sampler. Importing this imports PyMC."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lightemu.inference.censored.declaration import declare_censored
from lightemu.inference.censored.problem import TobitPolynomials
from lightemu.inference.censored.regression import log_mass
from lightemu.inference.censored.steps import CensoredStep
from lightemu.inference.conjugate.update import PriorRows
from lightemu.inference.mcmc.sampling import Point
from lightemu.progress import progress_bar

WARM_UP = 10  # for each polynomial, whose chain starts at its mode


def declare_average(polynomials: TobitPolynomials, weights: np.ndarray) -> pm.Model:
    """B has the weak prior on a polynomial's columns, and is zero on the others.

    Such priors cannot weigh polynomials, so each one's Laplace evidence is divided out and `weights` remain.
    """
    whole, outputs = polynomials.whole, len(polynomials.whole.runs.outputs)
    width = len(whole.basis) + 1
    # For each polynomial and output, the prior is σ^(−power)·exp(−|rows·(β, −1)|²/2σ²).
    rows: dict[tuple[int, int], np.ndarray] = {}
    powers, log_evidences = np.zeros((len(weights), outputs)), np.zeros(len(weights))
    for number in progress_bar("Declaring polynomials", range(len(weights))):
        for k, regression in enumerate(polynomials.problem(number).regressions):
            rows[number, k] = polynomials.padded(number, regression.prior.rows)
            powers[number, k] = len(regression.prior.precision_root)
            log_evidences[number] += log_mass(regression.laplace(rough=True))
    stacked = np.zeros((*powers.shape, 1 + max(map(len, rows.values())), width))
    for place, own in rows.items():
        stacked[place][: len(own)] = own
    first = int(np.argmax(weights))
    start = polynomials.padded(first, polynomials.problem(first).modes()[0])
    with declare_censored(whole, start, [PriorRows.flat(width - 1, 1)] * outputs) as model:
        polynomial = pm.Categorical("polynomial", weights)
        coefficients, sigma, (to_user, shift) = model["B"], model["sigma"], whole.units
        scaled = pt.concatenate([np.linalg.inv(to_user) @ (coefficients - shift), -np.ones((1, outputs))])
        misses = (pt.as_tensor(stacked)[polynomial] * (scaled / sigma).T[:, None]).sum(axis=2)
        absent = pt.as_tensor(~polynomials.held)[polynomial][:, None]
        pm.Potential("absent", pt.switch((absent & pt.neq(coefficients, 0)).any(), -np.inf, 0.0))
        pm.Potential("prior", -(misses**2).sum() / 2 - pt.as_tensor(powers)[polynomial] @ pt.log(sigma))
        pm.Potential("evidence", -pt.as_tensor(log_evidences)[polynomial])
    return model


class TobitAverageStep(CensoredStep):
    """Draws a whole chain's polynomials by their weights, then runs each one's Laplace sampler in turn."""

    name = "tobit_average"

    def __init__(
        self,
        vars: Sequence[Any],
        polynomials: TobitPolynomials,
        weights: np.ndarray,
        model: pm.Model,
        blocked: bool = True,
    ) -> None:
        """`vars` is [B, sigma, polynomial]."""
        self._polynomials, self._weights = polynomials, weights
        self._bind(vars[:2], model, polynomials.whole.units, None)
        self.vars.append(model.rvs_to_values[vars[2]])

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        chosen = self.rng.choice(len(self._weights), tune + draws, p=self._weights)
        thetas = np.zeros((len(chosen), self._shift.shape[1], len(self._shift) + 1))
        for number in progress_bar("Sampling polynomials", np.unique(chosen)):
            own = chosen == number
            drawn = np.stack(list(self._draw(number, int(own.sum()))), axis=1)
            thetas[own] = self._polynomials.padded(number, drawn)
        self._ready = list(zip(chosen, thetas, strict=True))

    def _draw(self, number: int, count: int) -> Iterator[np.ndarray]:
        length = WARM_UP + count
        for sampler in self._polynomials.problem(number).samplers(self.rng, length):
            chain = sampler.chain(
                sampler.proposal.mode.theta, length, self.rng, sampler.tuner(WARM_UP), WARM_UP
            )
            yield np.array([theta for theta, _ in islice(chain, WARM_UP, length)])

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        number, thetas = self._ready.pop()
        return self._write(point, thetas) | {self.vars[2].name: np.array(number)}, [{}]
