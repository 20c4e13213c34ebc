"""Exact draws of B and Σ, as a PyMC step."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from lightemu.errors import InputError
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.conjugate.whitening import transform_names, whitening_of
from lightemu.inference.mcmc.sampling import Point

BATCH_VALUES = 100_000


class ConjugateStep(BlockedStep):
    """A PyMC step that draws B and Σ together from their conjugate posterior.

    Parameters
    ----------
    vars : list of PyMC variables
        [B, spread]. The spread is Σ under PyMC's Cholesky transform, or a vector of standard deviations under
        the log transform.
    posterior : Posterior or callable
        From `conjugate_posterior`. Where it depends on other variables, give a function from PyMC's current
        point to it: the step is then one block of a Gibbs sampler.
    model, rng, blocked
        As for any PyMC step method.
    """

    name = "conjugate"
    default_tune_steps = 0

    def __init__(
        self,
        vars: Sequence[Any],
        posterior: Posterior | Callable[[Point], Posterior],
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        vars = vars if isinstance(vars, list | tuple) else [vars]
        transforms = transform_names(vars, model)
        if transforms not in ([None, "cholesky-cov"], [None, "log"]):
            raise InputError(
                "ConjugateStep takes [B, spread]: B with no transform, and either a covariance matrix with "
                f"CholeskyCovTransform or standard deviations with the log transform. It found {transforms}."
            )
        if not isinstance(posterior, Posterior) and not callable(posterior):
            raise InputError("Give the result of conjugate_posterior, or a function from a point to one.")
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self.joint = transforms[1] == "cholesky-cov"
        self.posterior, self._whitening = posterior, whitening_of(vars[0], model)
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._waiting: Iterator[tuple[np.ndarray, np.ndarray]] = iter(())
        self._batch = max(1, tune + draws)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        drawn = next(self._waiting, None)
        if drawn is None:
            if isinstance(self.posterior, Posterior):
                size = self.posterior.mean.size + self.posterior.scale_root.size
                self._waiting = self._draw(self.posterior, min(self._batch, 1 + BATCH_VALUES // size), point)
            else:
                self._waiting = self._draw(self.posterior(point), 1, point)
            drawn = next(self._waiting)
        coefficients = self._whitening.forward(drawn[0]) if self._whitening else drawn[0]
        return point | {self.vars[0].name: coefficients, self.vars[1].name: drawn[1]}, [{}]

    def _draw(
        self, posterior: Posterior, count: int, point: Point
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Draws of B and of the spread, the latter transformed as PyMC holds it."""
        shapes = [np.shape(point[variable.name]) for variable in self.vars]
        self._require_match(posterior, *shapes)
        if self.joint:
            coefficients, roots = posterior.draw(count, self.rng)
            rows, columns = np.tril_indices(roots.shape[2])
            spreads = roots[:, columns, rows]
            spreads[:, rows == columns] = np.log(spreads[:, rows == columns])
        else:
            coefficients, sds = posterior.draw_independent(count, self.rng)
            spreads = np.log(sds)
        coefficients, spreads = coefficients.reshape(count, *shapes[0]), spreads.reshape(count, *shapes[1])
        return iter([(coefficients[draw, ...], spreads[draw, ...]) for draw in range(count)])

    def _require_match(
        self, posterior: Posterior, shape: tuple[int, ...], spread_shape: tuple[int, ...]
    ) -> None:
        regressors, outputs = posterior.mean.shape
        # With one output, a user's B may be a vector and the spread a scalar.
        fits = [size for size in shape if size != 1] == [size for size in posterior.mean.shape if size != 1]
        if not fits or math.prod(spread_shape) != (outputs * (outputs + 1) // 2 if self.joint else outputs):
            raise InputError(
                f"The posterior has {regressors} regressor(s) and {outputs} output(s). "
                f"Declare B as regressors by outputs (its shape is {shape}), and a spread to match."
            )
        if self.joint and len(posterior.scale_root) < outputs:
            raise InputError(
                f"There are too few runs for a full covariance of {outputs} outputs. "
                "Declare one standard deviation for each, or give a prior with a scale."
            )
