"""The PyMC variables of an average over polynomials. Importing this imports PyMC.

B and sigma are transformed by the posterior of the current polynomial. In those coordinates every polynomial
has nearly the same posterior, so a stock sampler can change the polynomial while it holds the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.step_methods.compound import BlockedStep

from lightemu.errors import InputError
from lightemu.inference.conjugate.whitening import Whitening, by_output
from lightemu.inference.mcmc.sampling import Point
from lightemu.inference.object_mode import declare_custom


class WhiteningByPolynomial(Transform):
    """A polynomial's coefficients come from the first rows of z, and the others are zero.

    The rows of z that it does not use have a standard normal pseudo-prior (Carlin and Chib, 1995).
    """

    name = "whitened-by-polynomial"  # PyMC misreads a name with an underscore
    ndim_supp = 2

    def __init__(self, parts: Sequence[Whitening], held: np.ndarray) -> None:
        self.parts, self.held, self.widest = parts, held, int(held.sum(axis=1).max())
        self.shared = len(parts[0].roots) == 1
        # Masks are floats, since PyTensor's rewrites fail on products with booleans.
        self.unused = (np.arange(held.shape[1]) >= held.sum(axis=1)[:, None]).astype(float)
        self.centres = np.zeros((*held.shape, len(parts[0].sds)))
        self.centres[held] = np.concatenate([part.centre for part in parts])
        self.sds = np.array([part.sds for part in parts])
        self.roots = self._padded([part.roots for part in parts])

    def _padded(self, matrices: Sequence[np.ndarray]) -> np.ndarray:
        stacked = np.zeros((len(matrices), len(matrices[0]), self.widest, self.widest))
        for whole, own in zip(stacked, matrices, strict=True):
            whole[:, : own.shape[1], : own.shape[1]] = own
        return stacked

    def forward(self, value: Any, *inputs: Any) -> Any:
        inverses = self._padded([part.inverses for part in self.parts])
        columns = np.argsort(~self.held, axis=1, kind="stable")[:, : self.widest]
        inverse, own, centre, sds = pick(inputs[-1], inverses, columns, self.centres, self.sds)
        scores = by_output(inverse, (value - centre)[own], self.shared) / sds
        return pt.zeros_like(value)[: self.widest].set(scores)

    def backward(self, value: Any, *inputs: Any) -> Any:
        places = np.cumsum(self.held, axis=1) - 1
        root, place, held, centre, sds = pick(
            inputs[-1], self.roots, places, self.held.astype(float), self.centres, self.sds
        )
        return centre + by_output(root, value[: self.widest] * sds, self.shared)[place] * held[:, None]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        volume, unused = pick(inputs[-1], np.array([part.log_volume for part in self.parts]), self.unused)
        return volume - (unused[:, None] * (value**2 + np.log(2 * np.pi))).sum() / 2


class LogByPolynomial(Transform):
    """log(σ / the polynomial's own estimate)."""

    name = "log-by-polynomial"
    ndim_supp = 1

    def __init__(self, sds: np.ndarray) -> None:
        self.sds = sds

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value / pick(inputs[-1], self.sds)[0])

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(value) * pick(inputs[-1], self.sds)[0]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self.backward(value, *inputs)).sum()


def pick(polynomial: Any, *tables: np.ndarray) -> list[Any]:
    """That polynomial's row of each table. The clip is for proposals out of range, which are refused."""
    return [pt.as_tensor(table)[pt.clip(polynomial, 0, len(table) - 1)] for table in tables]


def declare_polynomials(
    weights: np.ndarray,
    held: np.ndarray,
    parts: Sequence[Whitening],
    log_evidences: np.ndarray,
    log_prior: Callable[[Any, Any, Any], Any] = lambda coefficients, sigma, polynomial: 0.0,
) -> tuple[Any, Any]:
    """`polynomial`, `sigma` and `B` in the open model. It returns the last two, B first.

    `held` is polynomials by columns. log σ is flat, and B has `log_prior` on its polynomial's columns and is
    zero on the others. Improper priors cannot weigh polynomials, so each one's evidence is divided out and
    `weights` remain.
    """
    whitening = WhiteningByPolynomial(parts, held)
    # PyMC has no step for a variable with one category.
    polynomial = pm.Categorical("polynomial", weights if len(weights) > 1 else [1.0, 0.0])
    pm.Potential("evidence", -pick(polynomial, log_evidences)[0])
    sigma = declare_custom(
        "sigma",
        whitening.sds[0],
        polynomial,
        logp=lambda value, *_: -pt.log(value).sum(),
        random=_refuse,
        support_point=lambda variable, size, _, polynomial: pick(polynomial, whitening.sds)[0],
        signature="(k),()->(k)",
        default_transform=LogByPolynomial(whitening.sds),
        dims="output",
    )

    def logp(value: Any, _: Any, sigma: Any, polynomial: Any) -> Any:
        stray = (pick(polynomial, ~held)[0][:, None] & pt.neq(value, 0)).any()
        return pt.switch(stray, -np.inf, log_prior(value, sigma, polynomial))

    coefficients = declare_custom(
        "B",
        whitening.centres[0],
        sigma,
        polynomial,
        logp=logp,
        random=_refuse,
        support_point=lambda variable, size, _, sigma, polynomial: pick(polynomial, whitening.centres)[0],
        signature="(m,k),(k),()->(m,k)",
        default_transform=whitening,
        dims=("term", "output"),
    )
    return coefficients, sigma


def _refuse(*_: Any, **__: Any) -> None:
    raise InputError(
        "An average's polynomials have improper priors, so nothing can be drawn from them. "
        "Fit the terms that it found with prior=ConjugatePrior(...)."
    )


class PolynomialStep(BlockedStep):
    """A step that moves [polynomial, B, sigma] together."""

    def _bind(self, vars: Sequence[Any], model: pm.Model | None) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values[variable] for variable in vars]
        self._parts = model.rvs_to_transforms[vars[1]].parts
        self.rng = np.random.default_rng()

    def _write(self, point: Point, polynomial: int, coefficients: np.ndarray, sds: np.ndarray) -> Point:
        """`coefficients` has only the polynomial's own rows."""
        part, scores = self._parts[polynomial], np.zeros(point[self.vars[1].name].shape)
        scores[: len(coefficients)] = part.forward(coefficients)
        drawn = np.array(polynomial), scores, np.log(sds / part.sds)
        return point | {variable.name: value for variable, value in zip(self.vars, drawn, strict=True)}
