"""Likelihoods other than the Gaussian, and the predictive distribution that any of them gives."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from lightemu.distributions.marginals import Marginals, normal_scores, shares_of_mass
from lightemu.distributions.quantiles import Tail
from lightemu.errors import InputError, listing, require_free_names
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.likelihood import Likelihood
from lightemu.numerics.blocks import blocks
from lightemu.storage.stored import Stored

type Array = np.ndarray
type Fault = tuple[Array, str, str]  # which values are wrong, what they are, and the remedy

CACHED_VALUES = 100_000  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class Family(Likelihood, Stored):
    """The base of a likelihood for `GeneralizedLinear`.

    A subclass gives `log_density`, `tail`, `moments`, `draw` and `declare`. Each takes η, the polynomial's
    value, and applies its own link. Any dataclass fields are saved with a fit.

    Attributes
    ----------
    parameter : str or None
        The name of a positive parameter, such as a shape, that is learnt for each output.
    log_prior : tuple of float
        The mean and sd of the normal prior on the log of that parameter.
    support : tuple of float
        The ends of the range of the values. A continuous value lies strictly between them.
    discrete : bool
        Whether values are whole numbers. `tail` must then be smooth between those.
    """

    log_prior: ClassVar[tuple[float, float]] = (0.0, 2.5)
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    discrete: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        cls.require_dataclass_options()
        require_free_names([cls.parameter], "beta")
        super().__init_subclass__(**options)

    @abstractmethod
    def tail(self, y: Array, eta: Array, parameter: Any, upper: bool) -> Array:
        """P(Y > y) if `upper`, and otherwise P(Y ≤ y)."""

    @abstractmethod
    def moments(self, eta: Array, parameter: Any) -> tuple[Array, Array]:
        """The mean and the variance, each with the shape of `eta`."""

    def possible(self, y: Array) -> Array:
        lowest, highest = self.support
        if self.discrete:
            return (y >= lowest) & (y <= highest) & (y == np.round(y))
        return (y > lowest) & (y < highest)

    def faults(self, y: Array) -> list[Fault]:
        kind = "whole numbers" if self.discrete else "values"
        remedy = "The {} family needs {} between {:g} and {:g}.".format(self.tag, kind, *self.support)
        return [(~self.possible(y), "impossible", remedy)]

    def require_possible(self, y: Array, outputs: Sequence[str], labels: Any) -> None:
        """Refuse values of `y`, runs by outputs, that this family cannot produce."""
        for wrong, fault, remedy in self.faults(y):
            if wrong.any():
                runs = name_runs([labels[row] for row in np.flatnonzero(wrong.any(axis=1))])
                names = listing(np.array(outputs)[wrong.any(axis=0)])
                raise InputError(f"Output {names} is {fault} in {runs}. {remedy}")

    def modelled(self, runs: Runs) -> Runs:
        self.require_possible(runs.y, runs.outputs, runs.labels)
        return runs

    def mixture(self, eta: Array, parameter: Array) -> Marginals:
        return FamilyMixture(self, eta, parameter)


@dataclass(frozen=True, eq=False)
class FamilyMixture(Marginals):
    family: Family
    eta: Array  # points by outputs by equally likely components
    parameter: Array  # broadcasts against it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.eta.shape[:-1]

    @property
    def discrete(self) -> bool:
        return self.family.discrete

    @property
    def smooth(self) -> bool:
        return True

    def require_possible(self, y: Array, outputs: Sequence[str], labels: Any) -> None:
        self.family.require_possible(y, outputs, labels)

    def component_moments(self) -> tuple[Array, Array]:
        return self.family.moments(self.eta, self.parameter)

    def component_log_densities(self, y: Array) -> Array:
        return self.family.log_density(y[..., None], self.eta, self.parameter)

    @cached_property
    def mean(self) -> Array:
        return self.component_moments()[0].mean(axis=-1)

    @cached_property
    def sd(self) -> Array:
        means, variances = self.component_moments()
        gaps = means - self.mean[..., None]
        return np.sqrt(variances.mean(axis=-1) + np.vecdot(gaps, gaps) / gaps.shape[-1])

    @np.errstate(all="ignore")
    def logpdf(self, y: Array) -> Array:
        each = self.component_log_densities(np.clip(y, *self.family.support))
        mixed = special.logsumexp(each, axis=-1) - np.log(each.shape[-1])
        return np.where(self.family.possible(y) | np.isnan(y), mixed, -np.inf)

    @np.errstate(all="ignore")
    def tail(self, y: Array, side: int, rows: Array, with_density: bool = False) -> Tail:
        family, (lowest, highest), found = self.family, self.family.support, np.empty((2, len(y)))
        parameters = np.broadcast_to(self.parameter, (*self.shape, self.parameter.shape[-1]))
        for block in blocks(len(y), self.eta.shape[-1], CACHED_VALUES):
            at = np.unravel_index(rows[block], self.shape)
            given = np.clip(y[block, None], lowest, highest), self.eta[at], parameters[at]
            found[0, block] = family.tail(*given, side > 0).mean(axis=-1)
            found[1, block] = np.exp(family.log_density(*given)).mean(axis=-1) if with_density else np.nan
        below = y < lowest if self.discrete else y <= lowest
        return Tail(np.where(below, side > 0, np.where(y >= highest, side < 0, found[0])), found[1])

    def cdf(self, y: Array) -> Array:
        return self.tail_probability(np.floor(y) if self.discrete else y, -1)

    def _bracket(self, probability: float) -> tuple[Array, Array, Array]:
        start, low, high = super()._bracket(probability)
        low, high = np.fmax(low, self.family.support[0]), np.fmin(high, self.family.support[1])
        return (start, np.floor(low), np.ceil(high)) if self.discrete else (start, low, high)

    def qq_residuals(self, y: Array) -> tuple[Array, float]:
        """A whole number takes a random place within its own mass."""
        if not self.discrete:
            return super().qq_residuals(y)
        mass, share = np.exp(self.logpdf(y)), shares_of_mass(self.mean)
        below, above = self.cdf(y - 1) + share * mass, self.tail_probability(y, 1) + (1 - share) * mass
        return normal_scores(np.minimum(below, above), np.where(above < below, 1, -1)), np.inf
