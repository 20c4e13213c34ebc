"""The samplers of a censored regression, as PyMC steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from scipy import linalg

from lightemu.errors import InputError
from lightemu.inference.censored.gibbs import ChibSweep
from lightemu.inference.censored.prior import require_limits, require_proper
from lightemu.inference.censored.problem import TobitProblem
from lightemu.inference.censored.regression import CensoredData, CensoredRegression, to_theta
from lightemu.inference.conjugate.priors import Prior, conjugate_posterior, prior_rows
from lightemu.inference.conjugate.whitening import transform_names, whitening_of
from lightemu.inference.mcmc.laplace import LaplaceSampler
from lightemu.inference.mcmc.laplace_step import LaplaceStep
from lightemu.inference.mcmc.sampling import Point

# (G, shift): PyMC's coefficients are G·β + shift, where shift is regressors by outputs.
type Units = tuple[np.ndarray, np.ndarray]

NUTS_WARM_UP = 300


class CensoredStep(BlockedStep):
    """Translates between PyMC's point and one row of θ for each output."""

    def _bind(self, vars: Sequence[Any], model: pm.Model | None, units: Units, rng: Any) -> None:
        model = pm.modelcontext(model)
        vars = vars if isinstance(vars, list | tuple) else [vars]
        transforms = transform_names(vars, model)
        if transforms != [None, "log"]:
            raise InputError(
                f"{type(self).__name__} takes [B, sigma]: coefficients with no transform, and standard "
                f"deviations with the log transform. It found {transforms}."
            )
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self._matrix, self._shift = units
        self._whitening = whitening_of(vars[0], model)
        self._inverse = np.linalg.inv(self._matrix)
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def _read(self, point: Point) -> np.ndarray:
        coefficients, log_sds = (point[variable.name] for variable in self.vars)
        regressors, outputs = self._shift.shape
        if (
            np.shape(coefficients) not in (self._shift.shape, (regressors * outputs,))
            or log_sds.size != outputs
        ):
            raise InputError(
                f"There are {regressors} regressor(s) and {outputs} output(s). Declare B as regressors by "
                f"outputs (its shape is {np.shape(coefficients)}), and one sigma for each output."
            )
        coefficients = self._whitening.backward(coefficients) if self._whitening else coefficients
        scaled = self._inverse @ (coefficients.reshape(regressors, outputs) - self._shift)
        return np.array([to_theta(*each) for each in zip(scaled.T, np.exp(log_sds).flat, strict=True)])

    def _write(self, point: Point, thetas: np.ndarray) -> Point:
        precisions = thetas[:, -1]
        coefficients, log_sds = self.vars[0].name, self.vars[1].name
        values = self._matrix @ (thetas[:, :-1].T / precisions) + self._shift
        values = self._whitening.forward(values) if self._whitening else values
        return point | {
            coefficients: values.reshape(point[coefficients].shape),
            log_sds: np.log(1 / precisions).reshape(point[log_sds].shape),
        }


class SweepStep(CensoredStep):
    """Chib's sweep for regressions that are already checked, and whose design need not be in memory."""

    name = "chib"
    default_tune_steps = 500

    def __init__(
        self,
        vars: Sequence[Any],
        regressions: Sequence[CensoredRegression],
        units: Units,
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        self._sweeps = [ChibSweep(regression) for regression in regressions]
        self._bind(vars, model, units, rng)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        thetas = [
            sweep(theta, self.rng) for sweep, theta in zip(self._sweeps, self._read(point), strict=True)
        ]
        return self._write(point, np.array(thetas)), [{}]


class ChibStep(SweepStep):
    """Chib's Gibbs sweep for y = clip(design·B + sigma·ε, lower, upper), with independent outputs.

    Parameters
    ----------
    vars : list of PyMC variables
        [B, sigma], the latter under the log transform. Nothing else in the model may depend on them.
    design : array_like
        Runs by regressors.
    y : array_like
        A vector, or runs by outputs.
    lower, upper : float or None
        The censoring limits. None is no limit.
    prior : {"weak", "paper"} or ConjugatePrior
        It must be the one that the model declares.
    model, rng, blocked
        As for any PyMC step method.
    """

    def __init__(
        self,
        vars: Sequence[Any],
        design: Any,
        y: Any,
        lower: float | None = 0.0,
        upper: float | None = None,
        prior: Prior = "weak",
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        limits = require_limits(lower, upper)
        y = np.asarray(y)[:, None] if np.ndim(y) == 1 else y
        regressors, outputs = conjugate_posterior(design, y, prior).mean.shape  # which checks all three
        design, y = np.asarray(design, dtype=float), np.asarray(y, dtype=float)
        rows = prior_rows(prior, regressors, outputs, 1)
        regressions = [
            CensoredRegression(
                CensoredData.between(design, np.asarray, y[:, output], *limits),
                rows.for_outputs(np.array([output])),
            )
            for output in range(outputs)
        ]
        for regression in regressions:
            require_proper(regression, [f"column {column}" for column in range(regressors)])
        units = np.eye(regressors), np.zeros((regressors, outputs))
        super().__init__(vars, regressions, units, model, rng)


class CensoredLaplaceStep(CensoredStep, LaplaceStep):
    """The Laplace sampler in (β/σ, 1/σ), where the log posterior is concave."""

    def __init__(
        self,
        vars: Sequence[Any],
        samplers: Sequence[LaplaceSampler],
        units: Units,
        model: pm.Model,
        blocked: bool = True,
    ) -> None:
        super().__init__(vars, samplers, model)
        self._bind(vars, model, units, None)


def nuts_step(problem: TobitProblem, roots: np.ndarray, model: pm.Model) -> tuple[pm.NUTS, int]:
    """With its warm-up. Its metric comes from the mode's `roots`, and so has B's correlation with sigma."""
    whitening = model.rvs_to_transforms[model["B"]]
    whitened = (
        whitening.inverses @ (problem.basis.to_user_units @ roots[:, :-1]) / whitening.sds[:, None, None]
    )
    root = linalg.block_diag(*np.concatenate([roots[:, -1:], whitened], axis=1))
    # NUTS silently mixes up variables that it is given in another order than the model's: log sigma, then B.
    root = root[np.arange(len(root)).reshape(roots.shape[:2]).T.ravel()]
    step = pm.NUTS(model.free_RVs, scaling=root @ root.T, is_cov=True, target_accept=0.95, model=model)
    return step, NUTS_WARM_UP
