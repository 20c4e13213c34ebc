"""Fits of a polynomial whose posterior has a closed form, which a user's own draws can replace."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightemu.inputs.basis import Basis
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.fit import Fit
from lightemu.predictive.correlated import CorrelatedPolynomial
from lightemu.predictive.polynomial import Draws, Polynomial
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

MOST_MIXED = 1000  # draws in the distribution of each value


@dataclass(frozen=True, eq=False, repr=False)
class ConjugateFit(Fit):
    """`sample` draws from the closed form, and so changes no prediction. `with_trace` does."""

    mixed_stride: int = field(default=0, kw_only=True)  # between the draws that predict; 0 if none do

    if TYPE_CHECKING:

        @property
        def basis(self) -> Basis: ...

    @abstractmethod
    def _closed_form(self) -> Predictive: ...

    @property
    @abstractmethod
    def _declared_outputs(self) -> np.ndarray:
        """An output that is fitted exactly has no density, so the model leaves it out."""

    @abstractmethod
    def _declare_prior(self) -> tuple[Any, Any]:
        """B and its spread, in the open model."""

    @abstractmethod
    def _step(self) -> Any:
        """The PyMC step that makes independent draws on `model`."""

    @cached_property
    def _user_design(self) -> np.ndarray:
        return self.basis.user_design(self.runs.x)

    def _declare(self) -> "pm.Model":
        return self._declare_at(None)

    def _declare_at(self, x: np.ndarray | None) -> "pm.Model":
        from lightemu.inference.conjugate.declaration import declare_normal, open_regression, rows_of

        outputs = self._declared_outputs
        with open_regression(self.basis.names, [self.outputs[output] for output in outputs]) as model:
            coefficients, spread = self._declare_prior()
            design = self._user_design if x is None else self.basis.user_design(x)
            observed = rows_of(self.modelled.y[:, outputs], self.runs.labels, x)
            declare_normal(design @ coefficients, spread, **observed)
        return model

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self:
        from lightemu.inference.mcmc.sampling import draw_exactly, require_room

        require_room(draws * chains, len(self.basis) * len(self._declared_outputs) + len(self.runs))
        return replace(self, trace=draw_exactly(self.model, self._step(), draws, chains, rng), mixed_stride=0)

    def _with_trace(self, trace: Any) -> Self:
        sizes = trace["posterior"].sizes
        return replace(self, trace=trace, mixed_stride=-(-sizes["chain"] * sizes["draw"] // MOST_MIXED))

    def _latent(self) -> Predictive:
        return self._from_draws() if self.mixed_stride and self.trace is not None else self._closed_form()

    def _from_draws(self) -> Polynomial:
        """Outputs that the model leaves out keep their exact coefficients."""
        posterior, outputs = self.trace["posterior"], self._declared_outputs
        drawn = np.concatenate(posterior["B"].values)
        coefficients = np.zeros((len(drawn), len(self.basis), len(self.outputs)))
        if len(outputs) < len(self.outputs):
            coefficients[:] = self._closed_form().coefficients()[1].mean
        coefficients[..., outputs] = drawn
        coefficients = np.linalg.inv(self.basis.to_user_units) @ coefficients
        sds, roots = np.zeros((len(drawn), len(self.outputs))), None
        if "Sigma" in posterior:
            roots = np.zeros((len(drawn), len(outputs), len(self.outputs)))
            roots[..., outputs] = np.linalg.cholesky(np.concatenate(posterior["Sigma"].values), upper=True)
            sds = np.linalg.norm(roots, axis=1)
        else:
            sds[:, outputs] = np.concatenate(posterior["sigma"].values)
        draws = Draws(coefficients, sds)
        shared = self.basis, Gaussian(), draws, draws[:: self.mixed_stride]
        return Polynomial(*shared) if roots is None else CorrelatedPolynomial(*shared, noise_roots=roots)
