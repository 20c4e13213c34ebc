"""Every law with a closed form, reduced to sums and mixtures of leaves."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from lightemu.distributions.marginals import StudentT
from lightemu.distributions.t_mixture import TMixture
from lightemu.predictive.blend import Blend
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.functionals import Functionals
from lightemu.predictive.kronecker import KroneckerConditional
from lightemu.predictive.linear import Linear
from lightemu.predictive.mixture import MOST_KEPT_VALUES, Mixture
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar
from lightemu.sensitivity.leaf import Deviation, Leaf, Surface


class _NoClosedFormError(Exception):
    pass


def surface_of(law: Predictive) -> Surface | None:
    """None if the law has to be simulated."""
    try:
        return _reduce(law)
    except _NoClosedFormError:
        return None


def _reduce(law: Predictive) -> Surface:
    match law:
        case Conditional(basis=basis, posterior=posterior):
            coefficients = _with_offset(posterior.mean, law.offset)
            root = np.diag(np.sqrt(posterior.scale_diagonal)) if law.independent else posterior.scale_root
            return Leaf(
                basis, basis.columns, coefficients, law.process, posterior.row_root, root, posterior.df
            )
        case KroneckerConditional() if not law.unseen_root.any():
            return _kronecker_leaf(law)
        case Linear():
            rows = law.loadings.toarray() if sparse.issparse(law.loadings) else law.loadings
            parts = [Part(_reduce(part), row, row) for part, row in zip(law.parts, rows, strict=True)]
            if law.remainder:
                parts.append(Part(_reduce(law.remainder), 0.0, 1.0))
            return Sum(tuple(parts), law.offset)
        case Blend() if law.spreads is law.members:
            members = zip(law.members, law.weights, law.shares, strict=True)
            parts = [Part(_reduce(one), weight, law.factors * share**0.5) for one, weight, share in members]
            return Sum(tuple(parts), np.zeros(len(law.factors)), law.df)
        case Mixture():
            _reduce(law.component(0))
            return Choice(law)
    raise _NoClosedFormError


def _with_offset(coefficients: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return np.vstack([coefficients[0] + offset, coefficients[1:]])


def _kronecker_leaf(law: KroneckerConditional) -> Leaf:
    basis, posterior = law.basis, law.posterior
    columns = tuple(
        tuple(factor for factor in column if factor[0] < basis.input_count) for column in basis.whole.columns
    )
    size = np.sqrt(posterior.scale_diagonal[0])
    tied = tuple(
        (posterior.row_root * (basis.powers == power)[:, None], size * law.time_trend[:, power])
        for power in np.unique(basis.powers)
    )
    coefficients, no_root = _with_offset(law.trend_coefficients, law.offset), np.empty((len(columns), 0))
    return Leaf(
        basis.whole, columns, coefficients, law.process, no_root, size * law.output_root.T, posterior.df, tied
    )


@dataclass(frozen=True, eq=False)
class Part:
    """A surface with the multipliers of its mean and of its error: one number, or one for each output."""

    surface: Surface
    weight: Any
    spread: Any


@dataclass(frozen=True, eq=False)
class Sum(Surface):
    """Independent parts. With `df`, their errors share one more scale, of mean square 1."""

    parts: tuple[Part, ...]
    offset: np.ndarray
    df: float | None = None

    def leaves(self) -> Iterator[Leaf]:
        return (leaf for part in self.parts for leaf in part.surface.leaves())

    def noise(self) -> np.ndarray:
        return np.sum([part.surface.noise() * part.spread**2 for part in self.parts], axis=0)

    def mean(self, functionals: Functionals) -> np.ndarray:
        total = np.outer((functionals.orders == 0).sum(axis=0), self.offset)
        for part in self.parts:
            if np.any(part.weight):
                total += part.surface.mean(functionals) * part.weight
        return total

    def marginals(self, functionals: Functionals) -> StudentT:
        """As in prediction, the t with the exact mean and variance."""
        variance = sum((part.surface.marginals(functionals).sd * part.spread) ** 2 for part in self.parts)
        df = self.df or min(leaf.df for leaf in self.leaves())
        return StudentT(self.mean(functionals), np.sqrt(variance * (1 - 2 / df)), df)

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        parts = [part for part in self.parts if np.any(part.spread)] or self.parts[:1]
        for drawn in zip(*(part.surface.deviations(functionals, count, rng) for part in parts), strict=True):
            scale = np.sqrt((self.df - 2) / rng.chisquare(self.df)) if self.df else 1.0
            pairs = [(one, part.spread * scale) for one, part in zip(drawn, parts, strict=True)]
            shifts = [one.shift * spread for one, spread in pairs if one.shift is not None]
            yield Deviation(
                np.concatenate([one.paths for one in drawn]),
                np.concatenate([one.loadings * spread for one, spread in pairs]),
                sum(shifts[1:], shifts[0]) if shifts else None,
            )


@dataclass(frozen=True, eq=False)
class Choice(Surface):
    """A mixture. Draws from a mixture over kernels keep the order of the chains."""

    law: Mixture
    _last_mean: dict[Functionals, np.ndarray] = field(default_factory=dict, init=False)

    def _weighted(self) -> Iterator[tuple[float, Surface]]:
        for number in progress_bar("Mixing", self.predictive.used):
            yield self.predictive.weights[number], _reduce(self.predictive.component(number))

    def leaves(self) -> Iterator[Leaf]:
        return (leaf for _, surface in self._weighted() for leaf in surface.leaves())

    def noise(self) -> np.ndarray:
        return np.sum([weight * surface.noise() for weight, surface in self._weighted()], axis=0)

    def mean(self, functionals: Functionals) -> np.ndarray:
        if functionals not in self._last_mean:
            total: Any = sum(weight * surface.mean(functionals) for weight, surface in self._weighted())
            self._last_mean.clear()
            self._last_mean[functionals] = total
        return self._last_mean[functionals]

    def marginals(self, functionals: Functionals) -> TMixture:
        return self.predictive.mix(lambda law: cast(StudentT, _reduce(law).marginals(functionals)))

    def deviations(
        self, functionals: Functionals, count: int, rng: np.random.Generator
    ) -> Iterator[Deviation]:
        mean, size = self.mean(functionals), len(self.predictive.weights)
        ends = (
            np.arange(1, size + 1) / size if self.predictive.is_trace else np.cumsum(self.predictive.weights)
        )
        chosen = np.searchsorted(ends[:-1], (np.arange(count) + 0.5) / count)
        left = np.bincount(chosen)
        # Polynomials taken in turn would look like drift in a chain. Shuffling holds them all at once.
        if not self.predictive.is_trace and len(ends) * mean.size <= MOST_KEPT_VALUES:
            rng.shuffle(chosen)
        started = {}
        for number in chosen:
            if number not in started:
                surface = _reduce(self.predictive.component(number))
                stream = surface.deviations(functionals, left[number], rng)
                started[number] = surface.mean(functionals) - mean, stream
            left[number] -= 1
            shift, stream = started[number] if left[number] else started.pop(number)
            yield replace(next(stream), shift=shift)
