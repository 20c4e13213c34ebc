"""The lightweight emulator: Bayesian multivariate regression on a polynomial."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lightemu.inference.conjugate.priors import Prior, check_prior, prior_rows
from lightemu.inference.conjugate.update import log_evidence
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms, term_names
from lightemu.models.emulator import Emulator, Plan
from lightemu.models.fit import Fit
from lightemu.models.trend import EXACT, MOST_JOINT_OUTPUTS, Trend
from lightemu.predictive.conditional import Conditional

if TYPE_CHECKING:
    import pymc as pm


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

    def remedies(self, inaccurate: bool) -> list[str]:
        return ["Try GaussianProcess() (--model gp), which follows shapes that a polynomial misses."]

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.terms)
        return prior_rows(self.prior, count, plan.outputs, plan.outputs).fewest_runs(), count

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "LightweightFit":
        fit = LightweightFit(self, runs)
        fit.predictive  # noqa: B018 - a model that the runs cannot support is refused now, not at prediction
        return fit


@dataclass(frozen=True, eq=False, repr=False)
class LightweightFit(Fit, tag="lightweight-fit"):
    emulator: Lightweight

    @cached_property
    def trend(self) -> Trend:
        return Trend.checked(self.modelled, self.emulator.terms, self.emulator.prior)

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

    def _latent(self) -> Conditional:
        return self.trend.conditional(self.trend.regression)

    @cached_property
    def _declared_outputs(self) -> np.ndarray:
        """An output that is fitted exactly has no density, so the model leaves it out."""
        self.trend.require_residuals()
        return self.trend.unexplained_outputs

    @cached_property
    def _declares_full_covariance(self) -> bool:
        """Otherwise each output is declared on its own, which leaves its posterior as it is."""
        return len(self._declared_outputs) == len(self.trend.distinct_outputs(1e-6)) <= MOST_JOINT_OUTPUTS

    @cached_property
    def _user_design(self) -> np.ndarray:
        return self.trend.basis.user_design(self.runs.x)

    def _declare(self) -> "pm.Model":
        from lightemu.inference.conjugate.declaration import declare_regression

        outputs = self._declared_outputs
        return declare_regression(
            self._user_design,
            self.modelled.y[:, outputs],
            self.trend.user_prior.for_outputs(outputs),
            self._latent().user_posterior().for_outputs(outputs),
            joint=self._declares_full_covariance,
            terms=self.trend.basis.names,
            outputs=[self.outputs[output] for output in outputs],
            runs=self.runs.labels,
        )

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "LightweightFit":
        from lightemu.inference.conjugate.step import ConjugateStep
        from lightemu.inference.mcmc.sampling import draw_exactly, require_room

        outputs = self._declared_outputs
        require_room(draws * chains, len(self.trend.basis) * len(outputs) + len(self.runs))
        model, posterior = self.model, self._latent().user_posterior().for_outputs(outputs)
        spread = model["Sigma" if self._declares_full_covariance else "sigma"]
        step = ConjugateStep([model["B"], spread], posterior, model=model)
        trace = draw_exactly(model, step, draws, chains, rng)
        return replace(self, trace=trace)

    def _describe(self) -> list[str]:
        return [f"Lightweight emulator with {len(self.trend.basis)} coefficient(s) for each output"]
