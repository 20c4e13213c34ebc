"""The PyMC model of a process's fit, with B and Σ as variables. Importing this imports PyMC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from lightemu.inference.conjugate.declaration import declare_conjugate_prior, rows_of
from lightemu.inference.conjugate.update import Posterior, PriorRows
from lightemu.inference.process.correlation import Correlation
from lightemu.inference.process.declaration import EvidenceOp, ResidualsOp, declare_outputs
from lightemu.inputs.runs import Runs
from lightemu.models.process.model import ProcessModel
from lightemu.models.process.outputs import OutputBasis
from lightemu.numerics.linalg import log_determinant, squared_norms, threads_for, triangular_factor
from lightemu.predictive.leaf import Projection, process_draws

type Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Declaration:
    """Y ~ MN(HB, A(θ), Σ) for each informative part. Of components, this holds for the scores."""

    runs: Runs  # on the scale that is modelled
    parts: Sequence[ProcessModel]
    informative: Mapping[int, ProcessModel]
    theta: Any  # a row for each part; only where chains start depends on it
    basis: OutputBasis | None
    outputs: Array  # the positions of those that Y holds

    @property
    def _first(self) -> ProcessModel:
        return next(iter(self.informative.values()))

    @property
    def _components(self) -> OutputBasis | None:
        return self.basis if self.basis and self.basis.sources is None else None

    def model(self, x: Array | None = None) -> pm.Model:
        """With Y at the runs, or else at the points `x` and given the runs."""
        first, names = self._first, [self.runs.outputs[at] for at in self.outputs]
        coords = {"term": first.trend.basis.names, "output": names}
        if self.basis:
            coords["kernel"] = [part.runs.outputs[0] for part in self.parts]
        if self._components:
            coords["component"] = [part.runs.outputs[0] for part in self.informative.values()]
        with pm.Model(coords=coords, model=None) as model:
            theta = first.parameters.declare(model, ("kernel",) if self.basis else ())
            dims = ("component",) if self._components else first.output_dims
            conjugate = declare_conjugate_prior(*self._conjugate(), first.declared.joint, dims, whitened=True)
            rows = rows_of(self.runs.y[:, self.outputs], self.runs.labels, x)
            log_density = self._log_density if x is None else None
            given = pt.atleast_2d(theta), *conjugate
            declare_outputs(given + self._further(*given), partial(self._draw, x), log_density, **rows)
        return model

    def _further(self, *given: Any) -> tuple[Any, ...]:
        """Any other variables that Y depends on, given θ, B and Σ."""
        return ()

    def _conjugate(self) -> tuple[PriorRows, Posterior]:
        """The prior of B and Σ in the user's units, and their posterior at `theta`."""
        priors = [part.user_prior for part in self.informative.values()]
        starts = [part.user_posterior(self.theta[number]) for number, part in self.informative.items()]
        if len(priors) == 1:
            return priors[0], starts[0]
        # Σ is diagonal, so one row holds a root of each variance.
        scales = np.sqrt(np.hstack([squared_norms(each.scale_root) for each in priors]))[None]
        sizes = np.sqrt(np.hstack([each.scale_diagonal for each in starts]))[None]
        return (
            replace(priors[0], target=np.hstack([each.target for each in priors]), scale_root=scales),
            replace(starts[0], mean=np.hstack([each.mean for each in starts]), scale_root=sizes),
        )

    @cached_property
    def _design(self) -> Array:
        return self._first.user_design(self.runs.x)

    def _to_parts(self, y: Any) -> Any:
        """What the informative parts model, from an array or a tensor of Y."""
        if basis := self._components:
            return (y - basis.offset) @ basis.weights(self.runs)[:, list(self.informative)]
        return y

    @cached_property
    def _observed(self) -> Array:
        if basis := self._components:
            return basis.scores[:, list(self.informative)]
        return self.runs.y[:, self.outputs]

    def _log_density(self, y: Any, theta: Any, coefficients: Any, spread: Any) -> Any:
        shape, first = self._observed.shape, self._first
        residuals = self._to_parts(y) - (self._design @ coefficients).reshape(shape)
        if spread.ndim == 2:
            lower = pt.linalg.cholesky(spread)
            standard, sds = pt.linalg.solve_triangular(lower, residuals.T, lower=True).T, pt.diagonal(lower)
        else:
            standard, sds = residuals / spread, spread * np.ones(shape[1])
        evidences = [part.declared for part in self.informative.values()]
        density = ResidualsOp(evidences)(theta[list(self.informative)], standard)[0]
        density -= shape[0] * pt.log(sds).sum()
        if (basis := self._components) and basis.loadings is not None:
            # The Jacobian. What the components leave has a density that no variable affects.
            density -= shape[0] * log_determinant(triangular_factor(basis.loadings.T)) / 2
        if first.learns_from_declared:
            return density
        # This swaps the evidence for the one that the kernel is learnt from. B and Σ given θ are unmoved.
        # As a Potential, it would make PyMC warn against predictive draws that it does not affect.
        return density + EvidenceOp(first.learning)(theta[0])[0] - EvidenceOp(first.declared)(theta[0])[0]

    def _draw(
        self, x: Array | None, theta: Array, coefficients: Array, spread: Array, rng: np.random.Generator
    ) -> Array:
        points = self.runs.x if x is None else x
        fitted = (self._design @ coefficients).reshape(self._observed.shape)
        with threads_for(self.runs.point_count):
            correlations = [Correlation.at(part.declared, theta[at]) for at, part in self.informative.items()]
            if x is None:
                mean, standard = fitted, np.hstack([each.draw(rng) for each in correlations])
            else:
                residuals = np.hsplit(self._observed - fitted, len(correlations))
                pairs = map(partial(_draw_given, x, rng), correlations, residuals)
                mean, standard = map(np.hstack, zip(*pairs, strict=True))
                mean += (self._first.user_design(x) @ coefficients).reshape(mean.shape)
        drawn = mean + (
            standard @ np.linalg.cholesky(spread).T if np.ndim(spread) == 2 else standard * spread
        )
        return self._from_scores(drawn, points, rng) if self._components else drawn

    def _from_scores(self, drawn: Array, x: Array, rng: np.random.Generator) -> Array:
        basis = self.basis
        assert basis is not None and basis.loadings is not None
        y = basis.offset + drawn @ basis.loadings[list(self.informative)]
        for number, part in enumerate(self.parts):
            if number not in self.informative:
                y += part.trend.conditional(part.trend.regression).mean(x) * basis.loadings[number]
        remainder = basis.noise(self._first.trend)
        return y + remainder.sample(x, 1, rng)[0] if remainder else y


def _draw_given(
    x: Array, rng: np.random.Generator, correlation: Correlation, residuals: Array
) -> tuple[Array, Array]:
    """At new points, the mean of the residuals given those at the runs, and a draw about it for Σ = I."""
    process, weights = correlation.given(residuals)

    def project(points: Array) -> Projection:
        correlations, prior = process.correlations(points), np.ones(len(points)) + process.noise_at(points)
        variance = prior - np.minimum(process.explained(correlations), 1)
        return Projection(correlations.T @ weights, correlations, np.empty((len(points), 0)), prior, variance)

    drawn = [
        (part.mean, noise) for _, part, noise in process_draws(process, project, x, weights.shape[1], rng)
    ]
    mean, noise = map(np.vstack, zip(*drawn, strict=True))
    return mean, correlation.across_times(noise)
