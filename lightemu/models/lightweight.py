"""The lightweight emulator: Bayesian multivariate regression on a polynomial."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightemu.inference.conjugate.priors import Prior, check_prior, prior_rows
from lightemu.inference.conjugate.update import Posterior, log_evidence
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms, term_names
from lightemu.models.conjugate_fit import ConjugateFit
from lightemu.models.emulator import Emulator, Plan, Remedy
from lightemu.models.trend import EXACT, Trend
from lightemu.predictive.conditional import Conditional


@dataclass(frozen=True)
class Lightweight(Emulator["LightweightFit"], tag="lightweight"):
    """A Bayesian polynomial regression of all the outputs, fitted in closed form.

    Parameters
    ----------
    terms : str, int or list of str
        "linear", "quadratic", "cubic", a degree, or names such as ["a", "b", "a:b", "a^2"].
    prior : {"weak", "jeffreys", "paper"} or ConjugatePrior
        The prior on the coefficients and the covariance.
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    """

    terms: Terms = "quadratic"
    prior: Prior = "weak"

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", check_terms(self.terms))
        check_prior(self.prior)

    def remedies(self, runs: Runs) -> list[Remedy]:
        return [
            each._replace(command="--model quadratic" if each.value == "quadratic" else None)
            for each in Remedy.more_terms(runs, self.terms)
        ]

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.terms)
        return prior_rows(self.prior, count, plan.outputs, plan.outputs).fewest_runs(), count

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "LightweightFit":
        fit = LightweightFit(self, runs)
        fit.predictive  # noqa: B018 - a model that the runs cannot support is refused now, not at prediction
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class LightweightFit(ConjugateFit, tag="lightweight-fit"):
    emulator: Lightweight

    @cached_property
    def trend(self) -> Trend:
        return Trend.checked(self.modelled, self.emulator.terms, self.emulator.prior)

    @property
    def basis(self) -> Basis:
        return self.trend.basis

    @property
    def terms(self) -> tuple[str, ...]:
        return term_names(self.trend.basis.terms, self.space)

    @property
    def log_evidence(self) -> float:
        """log p(Y). Under an improper prior it lacks a constant, and cannot compare polynomials."""
        trend = self.trend
        trend.require_residuals()
        outputs = trend.distinct_outputs(EXACT)
        return log_evidence(
            trend.prior.for_outputs(outputs), trend.regression.for_outputs(outputs), joint=True
        )

    def _closed_form(self) -> Conditional:
        return self.trend.conditional(self.trend.regression)

    @cached_property
    def _declared_outputs(self) -> np.ndarray:
        self.trend.require_residuals()
        return self.trend.unexplained_outputs

    @cached_property
    def _declares_full_covariance(self) -> bool:
        """Otherwise each output is declared on its own, which leaves its posterior as it is."""
        return self.trend.has_joint_density

    @cached_property
    def _declared_posterior(self) -> Posterior:
        return self._closed_form().user_posterior().for_outputs(self._declared_outputs)

    def _declare_prior(self) -> tuple[Any, Any]:
        from lightemu.inference.conjugate.declaration import declare_conjugate_prior

        prior = self.trend.user_prior.for_outputs(self._declared_outputs)
        return declare_conjugate_prior(
            prior, self._declared_posterior, self._declares_full_covariance, whitened=True
        )

    def _step(self) -> Any:
        from lightemu.inference.conjugate.step import ConjugateStep

        spread = self.model["Sigma" if self._declares_full_covariance else "sigma"]
        return ConjugateStep([self.model["B"], spread], self._declared_posterior, model=self.model)

    def _describe(self) -> list[str]:
        return [f"Lightweight emulator with {len(self.trend.basis)} coefficient(s) for each output"]
