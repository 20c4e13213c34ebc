"""The PyMC model of a censored process's fit. Importing this imports PyMC."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from lightemu.inference.censored.latent_values import CensoredValues
from lightemu.inference.conjugate.declaration import starting_value
from lightemu.inference.conjugate.update import Posterior, PriorRows
from lightemu.inference.object_mode import declare_custom
from lightemu.models.process.declared import Declaration

type Array = np.ndarray


class Beyond(Transform):
    """The log of each value's distance beyond its limit."""

    name, ndim_supp = "beyond", 1

    def __init__(self, censored: CensoredValues) -> None:
        self.limits, self.signs = censored.limits, censored.signs

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self.signs * (value - self.limits))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.limits + self.signs * pt.exp(value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value.sum(axis=-1)


@dataclass(frozen=True, eq=False)
class CensoredDeclaration(Declaration):
    """Y = clip(Z), where Z ~ N(HB, σ²A(θ)) for each output. `latent` is Z where Y is at a limit."""

    censored: CensoredValues
    start: Array  # of `latent`
    ends: tuple[Array, Array]  # where Y is cut off, with all the outputs along the last axis

    def _conjugate(self) -> tuple[PriorRows, Posterior]:
        prior, start = super()._conjugate()
        dfs: Any = np.array([part.user_prior.df for part in self.informative.values()])
        return replace(prior, df=dfs), start

    @property
    def _places(self) -> tuple[Array, Array]:
        """Of the censored values, in Y."""
        rows, outputs = self.censored.places
        return rows, np.searchsorted(self.outputs, outputs)

    def _further(self, *given: Any) -> tuple[Any, ...]:
        """The density of `latent` is left to Y, where one factorisation serves exact and latent values."""
        if not len(censored := self.censored):
            return ()
        pm.modelcontext(None).add_coord("censored", censored.labels)

        def logp(value: Any, *_: Any) -> Any:
            return pt.where(censored.signs * (value - censored.limits) >= 0, 0.0, -np.inf).sum(axis=-1)

        def draw(_: Array, theta: Array, coefficients: Array, sds: Array, rng: Any, size: Any) -> Array:
            return Declaration._draw(self, None, theta, coefficients, sds, rng)[self._places]

        latent = declare_custom(
            "latent",
            self.start,
            *given,
            logp=logp,
            random=draw,
            support_point=starting_value,
            signature="(c),(p,t),(m,k),(k)->(c)",
            default_transform=Beyond(censored),
            dims="censored",
        )
        return (latent,)

    def _log_density(self, y: Any, theta: Any, coefficients: Any, spread: Any, *latent: Any) -> Any:
        return super()._log_density(
            y[self._places].set(*latent) if latent else y, theta, coefficients, spread
        )

    def _draw(self, x: Array | None, theta: Array, coefficients: Array, spread: Array, *rest: Any) -> Array:
        (*latent, rng), y = rest, self.runs.y.copy()
        y[self.censored.places] = latent[0] if latent else []
        completed = self if x is None else replace(self, runs=replace(self.runs, y=y))
        drawn = Declaration._draw(completed, x, theta, coefficients, spread, rng)
        return np.clip(drawn, *(end[..., self.outputs] for end in self.ends))
