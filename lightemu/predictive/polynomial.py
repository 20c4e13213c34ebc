"""A polynomial with drawn or normal coefficients, and a likelihood's noise around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lightemu.distributions.marginals import Marginals, StudentT
from lightemu.inputs.basis import Basis
from lightemu.likelihoods.family import Family
from lightemu.likelihoods.likelihood import Likelihood
from lightemu.numerics.blocks import blocks
from lightemu.predictive.point_sets import all_points, of_loadings, variances
from lightemu.predictive.predictive import Predictive, trace_positions
from lightemu.predictive.simulated import Empirical, SimulatedSum
from lightemu.storage.stored import Stored

type Array = np.ndarray

NORMAL_DF = 1e9
FEWEST_THINNED = 12
CACHED_VALUES = 200_000


@dataclass(frozen=True, eq=False)
class Draws(Stored, tag="polynomial-draws"):
    """Equally likely states of a polynomial. With `roots` there is one, whose coefficients are normal."""

    coefficients: Array  # draws by regressors of the scaled basis by outputs
    parameters: Array  # draws by outputs: the likelihood's
    roots: Array | None = None  # for each output, root·root′ is the covariance. The noise must be Gaussian.

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, chosen: slice | Array) -> "Draws":
        return Draws(self.coefficients[chosen], self.parameters[chosen], self.roots)


@dataclass(frozen=True)
class Mixing:
    """Chooses the components that each value's distribution mixes over."""

    most: int
    tight_sigma: float = 0.0  # the sd of log σ under which one normal may serve
    tight_skew: float = 0.0  # and the skewness of a coefficient, beyond what chance gives

    def components(self, draws: Draws) -> Draws:
        """One normal where the posterior is tight, or else evenly spaced draws."""
        coefficients, sigmas, count = draws.coefficients, draws.parameters, len(draws)
        if count > 1 and np.log(sigmas[:, sigmas[0] > 0]).std(axis=0).max(initial=0) < self.tight_sigma:
            # Measured from one draw, so that a constant comes back exactly.
            centre = coefficients[0] + (coefficients - coefficients[0]).mean(axis=0)
            deviations = coefficients - centre
            allowed = (self.tight_skew + 10 / np.sqrt(count)) * deviations.std(axis=0) ** 3
            if (np.abs((deviations**2 * deviations).mean(axis=0)) <= allowed).all():
                roots = np.linalg.qr(deviations.transpose(2, 0, 1), mode="r").mT / np.sqrt(count)
                return Draws(centre[None], np.sqrt((sigmas**2).mean(axis=0))[None], roots)
        return draws[:: -(-count // self.most)]


@dataclass(frozen=True, eq=False)
class Polynomial(Predictive):
    """On the modelled scale. Where the mean of η passes a `ceiling`, all of η is moved down to it."""

    basis: Basis
    likelihood: Likelihood
    draws: Draws  # for the coefficients' table and, if there are several, for joint draws
    mixed: Draws  # for each value's own distribution
    ceiling: Callable[[Array], Array] | None = None  # from points to points by outputs

    @property
    def width(self) -> int:
        return self.mixed.parameters.size

    def point_blocks(self, count: int) -> Iterator[slice]:
        return blocks(count, max(self.width, 10), CACHED_VALUES)

    def thinned(self, start: int, stride: int) -> "Polynomial":
        if len(self.mixed) < stride * FEWEST_THINNED:
            return self
        return replace(self, mixed=self.mixed[start::stride])

    @cached_property
    def _stacked(self) -> Array:
        """Regressors by every output's components."""
        return self.mixed.coefficients.transpose(1, 2, 0).reshape(len(self.basis), -1)

    def _bounded(self, eta: Array, x: Array, design: Array) -> Array:
        """In place, for `eta` of any draws by points by outputs."""
        if self.ceiling:
            eta -= np.maximum(design @ self.mixed.coefficients.mean(axis=0) - self.ceiling(x), 0)
        largest = self.likelihood.largest_eta
        return np.minimum(eta, largest, out=eta) if largest < np.inf else eta

    def without_noise(self) -> "Polynomial":
        return MeanResponse(self.basis, self.likelihood, self.draws, self.mixed, self.ceiling)

    def marginals(self, x: Array) -> Marginals:
        return self.likelihood.mixture(*self._components(x, self.mixed.parameters))

    def _components(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        """η and the likelihood's parameter, which takes in the spread of normal coefficients."""
        parameters, roots = parameters.T[None], self.mixed.roots
        eta = np.empty((len(x), *parameters.shape[1:]))
        if roots is not None:
            parameters = np.repeat(parameters, len(x), axis=0)
        for rows in blocks(len(x), len(self.basis), CACHED_VALUES):
            design = self.basis.design(x[rows])
            np.matmul(design, self._stacked, out=eta.reshape(len(x), self.width)[rows])
            self._bounded(np.moveaxis(eta[rows], 2, 0), x[rows], design)
            for output, root in enumerate(() if roots is None else roots):
                spread, sigma = design @ root, parameters[rows, output, 0]
                sigma[:] = np.sqrt(sigma**2 + np.einsum("ij,ij->i", spread, spread))
        return eta, parameters

    def _values(self, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        return self.likelihood.draw(eta, parameters, rng)

    def sample(self, x: Array, draws: int, rng: np.random.Generator, places: Array | None = None) -> Array:
        source = self.draws if len(self.draws) > 1 else self.mixed
        chosen = source[trace_positions(len(source), draws, rng, places)]
        coefficients, parameters = chosen.coefficients, chosen.parameters[:, None]
        if chosen.roots is not None:
            coefficients += np.einsum("kij,djk->dik", chosen.roots, rng.standard_normal(coefficients.shape))
        drawn = np.empty((draws, len(x), parameters.shape[2]))
        for rows in blocks(len(x), max(len(self.basis), parameters.size)):
            design = self.basis.design(x[rows])
            eta = self._bounded(design @ coefficients, x[rows], design)
            drawn[:, rows] = self._values(eta, parameters, rng)
        return drawn

    def joint_covariance(self, x: Array, outputs: Array) -> Array:
        """Points share the coefficients, and have their own noise. Outputs are independent."""
        points, roots = all_points(x), self.mixed.roots
        means, parameters = self._components(points, self.mixed.parameters)
        if isinstance(self.likelihood, Family):
            means = self.likelihood.moments(means, parameters)[0]
        loadings = (means - means.mean(axis=2, keepdims=True)) / np.sqrt(means.shape[2])
        if roots is not None:
            loadings = (self.basis.design(points) @ roots).swapaxes(0, 1)
        total = of_loadings(loadings[:, outputs], len(x)) * np.eye(len(outputs))[:, None]
        variances(total)[:] = self.moments(points, outputs).variance.reshape(total.shape[:3])
        return total

    def combine(self, weights: Array) -> Predictive:
        return SimulatedSum(self, weights)

    def coefficients(self) -> tuple[tuple[str, ...], Marginals]:
        to_user, roots = self.basis.to_user_units, self.draws.roots
        draws = to_user @ self.draws.coefficients
        if roots is None:
            return self.basis.names, Empirical(np.sort(draws, axis=0), draws.mean(axis=0))
        return self.basis.names, StudentT(draws[0], np.linalg.norm(to_user @ roots, axis=2).T, NORMAL_DF)


class MeanResponse(Polynomial):
    """The mean of a value given η, which is uncertain only through the coefficients and the parameter."""

    def marginals(self, x: Array) -> Marginals:
        if isinstance(self.likelihood, Family):
            means = self.likelihood.moments(*self._components(x, self.mixed.parameters))[0]
            return Empirical(np.sort(np.moveaxis(means, 2, 0), axis=0), means.mean(axis=2))
        eta, sds = self._components(x, np.zeros_like(self.mixed.parameters))
        if len(self.mixed) > 1:
            # Each draw is blurred by the standard error of their mean, since quantiles need a smooth cdf.
            error = (eta - eta[..., :1]).std(axis=2, keepdims=True) / np.sqrt(len(self.mixed))
            sds = np.broadcast_to(error, eta.shape)
        return self.likelihood.mixture(eta, sds)

    def _values(self, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        return self.likelihood.moments(eta, parameters)[0] if isinstance(self.likelihood, Family) else eta
