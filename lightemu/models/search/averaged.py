"""The average of polynomials, each weighted by its posterior probability."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.errors import require_count
from lightemu.inference.conjugate.update import FEWEST_DF, Posterior, PriorRows, update
from lightemu.inference.search.model_posterior import ModelPosterior
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inference.search.projection import condensed
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.models.conjugate_fit import ConjugateFit
from lightemu.models.emulator import Emulator, Remedy
from lightemu.models.search.average_fit import AverageFit
from lightemu.models.search.candidates import SearchSettings
from lightemu.models.search.regression import search_regression
from lightemu.models.search.result import MOST_COMPONENTS
from lightemu.models.trend import ExactFitError, rounding_error
from lightemu.numerics.linalg import threads_for
from lightemu.predictive.conditional import Conditional
from lightemu.predictive.mixture import Mixture

QUICK_COMPONENTS = 16


@dataclass(frozen=True)
class AveragedPolynomial(Emulator["AveragedPolynomialFit"], SearchSettings, tag="averaged-polynomial"):
    """An average of polynomials, weighted by their posterior probabilities.

    Parameters
    ----------
    terms : str, int or list of str
        The terms that the polynomials are made from, as for `Lightweight`.
    directions : {"leading", "all"} or int
        The directions of the outputs that are scored. Scoring only the leading ones predicts better.
    quick : bool
        Whether to run one short chain, with no check of convergence.
    components : int, optional
        The most polynomials in the mixture that predicts.
    g, model_prior, method, force, iterations, chains
        As for `select_terms`.
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    """

    terms: Terms = "quadratic"
    directions: int | str = field(default="leading", kw_only=True)
    quick: bool = field(default=False, kw_only=True)
    components: int | None = field(default=None, kw_only=True)

    learnt_once = "The terms were chosen"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "terms", check_terms(self.terms))
        if self.components is not None:
            require_count("components", self.components)

    def remedies(self, runs: Runs) -> list[Remedy]:
        return Remedy.more_terms(runs, self.terms)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "AveragedPolynomialFit":
        found = search_regression(runs, self.terms, self, rng, self.quick)
        return self.from_posterior(runs, found.models, found.posterior, int(rng.integers(2**63)))

    def from_posterior(
        self, runs: Runs, models: ModelSpace, posterior: ModelPosterior, seed: int
    ) -> "AveragedPolynomialFit":
        """The fit to runs that are already transformed, given a search on them."""
        most = self.components or (QUICK_COMPONENTS if self.quick else MOST_COMPONENTS)
        chosen, weights = posterior.thinned(most, np.random.default_rng(seed))
        return AveragedPolynomialFit(
            replace(self, transform=None),
            runs,
            included=posterior.included(chosen),
            weights=weights,
            probabilities=posterior.inclusion,
            errors=posterior.inclusion_error,
            most_columns=models.most_columns,
            enumerated=posterior.draws is None,
        )


@dataclass(frozen=True, eq=False, repr=False)
class AveragedPolynomialFit(AverageFit, ConjugateFit, tag="averaged-polynomial-fit"):
    """Each polynomial predicts under the weak prior, since one g would over-widen the best-fitted output."""

    emulator: AveragedPolynomial
    spare_runs = FEWEST_DF

    @cached_property
    def _held(self) -> np.ndarray:
        """Polynomials by the columns of `basis`."""
        held = np.array([self._models.columns_of(included) for included in self.included])
        return held[:, held.any(axis=0)]

    @cached_property
    def _condensed(self) -> list[np.ndarray]:
        """H and Y in as few rows as keep their cross products, so that many runs are factored once."""
        both = np.hstack([self.basis.design(self.runs.x), self.modelled.centred])
        with threads_for(min(both.shape)):
            return np.hsplit(condensed(both), [len(self.basis)])

    def component(self, number: int) -> Conditional:
        design, outputs = self._condensed
        design = design[:, self._held[number]]
        df = len(self.runs) - design.shape[1]
        with threads_for(design.shape[1]):
            posterior = update(design, outputs, PriorRows.flat(design.shape[1], outputs.shape[1]))
        basis = self._models.basis_of(self.included[number])
        return Conditional.given(basis, replace(posterior, df=df), self.modelled.centre, df)

    def _closed_form(self) -> Mixture:
        columns, outputs = int(self._held.sum(axis=1).max()), len(self.outputs)
        size = columns * (columns + outputs) + outputs * min(outputs, len(self.runs))
        return Mixture(self.component, self.weights, size)

    @cached_property
    def _declared(self) -> tuple[np.ndarray, list[Posterior]]:
        """The outputs that no polynomial fits exactly, and each one's posterior in the user's units."""
        runs = self.modelled
        posteriors = [self.component(number).user_posterior() for number in range(len(self.weights))]
        least = np.sqrt(np.min([each.scale_diagonal for each in posteriors], axis=0) / len(runs))
        outputs = np.flatnonzero(least > rounding_error(runs))
        if not len(outputs):
            raise ExactFitError(
                "The polynomials fit every output exactly, so there is no posterior to sample. "
                "Predict with the fit as it is."
            )
        return outputs, [each.for_outputs(outputs) for each in posteriors]

    @property
    def _declared_outputs(self) -> np.ndarray:
        return self._declared[0]

    def _declare_prior(self) -> tuple[Any, Any]:
        from lightemu.inference.search.averaged_step import declare_average

        return declare_average(self._held, self._declared[1], self.weights)

    def _step(self) -> Any:
        from lightemu.inference.search.averaged_step import AverageStep

        variables = [self.model[name] for name in ("polynomial", "B", "sigma")]
        return AverageStep(variables, self._declared[1], self.weights, model=self.model)

    def _describe(self) -> list[str]:
        return [
            f"Average of {len(self.weights)} polynomial(s)",
            self._describe_terms(),
        ]
