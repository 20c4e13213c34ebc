"""An average of Tobit emulators as a PyMC model, and its sampler. Importing this imports PyMC."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lightemu.inference.censored.problem import TobitPolynomials
from lightemu.inference.censored.regression import log_mass
from lightemu.inference.conjugate.averaging import PolynomialStep, declare_polynomials, pick
from lightemu.inference.conjugate.declaration import open_regression
from lightemu.inference.conjugate.whitening import Whitening
from lightemu.inference.mcmc.sampling import Point
from lightemu.progress import progress_bar

WARM_UP = 10  # for each polynomial, whose chain starts at its mode


def declare_average(polynomials: TobitPolynomials, weights: np.ndarray) -> pm.Model:
    """The model without Y. B has the weak prior on a polynomial's columns, whose evidence is Laplace's."""
    whole, outputs = polynomials.whole, len(polynomials.whole.runs.outputs)
    width = len(whole.basis) + 1
    # For each polynomial and output, the prior is σ^(−power)·exp(−|rows·(β, −1)|²/2σ²).
    rows: dict[tuple[int, int], np.ndarray] = {}
    powers, log_evidences = np.zeros((len(weights), outputs)), np.zeros(len(weights))
    parts = []
    for number in progress_bar("Declaring polynomials", range(len(weights))):
        problem = polynomials.problem(number)
        parts.append(Whitening.at_mode(*problem.modes(), problem.basis.to_user_units))
        # The prior is flat in the user's units, while each regression's mass is over the scaled basis.
        log_evidences[number] = outputs * np.linalg.slogdet(problem.basis.to_user_units)[1]
        for k, regression in enumerate(problem.regressions):
            rows[number, k] = polynomials.padded(number, regression.prior.rows)
            powers[number, k] = len(regression.prior.precision_root)
            log_evidences[number] += log_mass(regression.laplace(rough=True))
    stacked = np.zeros((*powers.shape, 1 + max(map(len, rows.values())), width))
    for place, own in rows.items():
        stacked[place][: len(own)] = own
    to_user, shift = whole.units

    def log_prior(coefficients: Any, sigma: Any, polynomial: Any) -> Any:
        own_rows, own_powers = pick(polynomial, stacked, powers)
        scaled = pt.concatenate([np.linalg.inv(to_user) @ (coefficients - shift), -np.ones((1, outputs))])
        misses = (own_rows * (scaled / sigma).T[:, None]).sum(axis=2)
        return -(misses**2).sum() / 2 - (own_powers * pt.log(sigma)).sum()

    with open_regression(whole.basis.names, whole.runs.outputs) as model:
        declare_polynomials(weights, polynomials.held, parts, log_evidences, log_prior)
    return model


class TobitAverageStep(PolynomialStep):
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
        self._polynomials, self._weights, self._units = polynomials, weights, polynomials.whole.units
        self._bind(vars, model)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        chosen = self.rng.choice(len(self._weights), tune + draws, p=self._weights)
        thetas = np.zeros((len(chosen), self._units[1].shape[1], len(self._units[1]) + 1))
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
        (to_user, shift), sds = self._units, 1 / thetas[:, -1]
        coefficients = to_user @ (thetas[:, :-1].T * sds) + shift
        return self._write(point, number, coefficients[self._polynomials.held[number]], sds), [{}]
