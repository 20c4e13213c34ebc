"""The Tobit emulator: a polynomial regression whose outputs are cut off at known limits.

To fit `Runs` that are already prepared, of any size, call `Tobit(...).fit_prepared(runs, rng)`. That gives
the mode, and its `.sample(draws, chains, rng)` the full posterior. Neither holds the whole design, nor reads
`runs.labels` when the design is large. `fit.predictive.marginals(x)` then predicts at encoded points.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightemu.errors import InputError, require_choice, warn
from lightemu.inference.censored.problem import TobitProblem
from lightemu.inference.conjugate.priors import Prior, check_prior
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.pointwise import log_likelihood_by_run
from lightemu.inputs.basis import Basis
from lightemu.inputs.columns import Table
from lightemu.inputs.failure_codes import Limit
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, check_terms
from lightemu.models.emulator import Plan, Remedy, SampledEmulator
from lightemu.models.fit import Fit
from lightemu.models.limits import Limits
from lightemu.models.polynomial_fit import ModeFit, PolynomialFit
from lightemu.models.trend import require_few_regressors
from lightemu.predictive.observed import Observed
from lightemu.predictive.polynomial import Draws, Mixing
from lightemu.predictive.predictive import Predictive

if TYPE_CHECKING:
    import pymc as pm

SAMPLERS = ("laplace", "gibbs", "nuts")


@dataclass(frozen=True)
class Tobit(Limits, SampledEmulator["TobitFit"], tag="tobit"):
    """A polynomial regression for outputs that pile up at a limit. Outputs are independent.

    Parameters
    ----------
    terms : str, int or list of str
        "linear", "quadratic", "cubic", a degree, or names such as ["a", "b", "a:b"].
    lower, upper : float, None or dict by output name
        A value at or beyond a limit is censored there. Limits are in your own units.
    sampler : {"laplace", "gibbs", "nuts"}
        All three draw from the same posterior.
    prior : "weak", "paper" or ConjugatePrior
        Only "weak" adapts to stay proper.
    transform : {"log", "log1p", "sqrt"}, optional
        With "log", `lower` is a positive detection limit, and what falls below it is predicted as 0.

    Examples
    --------
    >>> fit = le.Tobit("linear", lower=0).fit(X, dose, seed=0)
    >>> chance_of_zero = fit.predict(X_new).censored
    """

    terms: Terms = "quadratic"
    lower: Limit = 0.0
    upper: Limit = None
    sampler: str = "laplace"
    prior: Prior = "weak"

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", check_terms(self.terms))
        require_choice("The sampler", self.sampler, SAMPLERS)
        check_prior(self.prior)
        self._check_limits()

    def fit(
        self,
        X: Table,
        Y: Table,
        *,
        space: Space | None = None,
        seed: Seed = None,
        draws: int = 1000,
        chains: int = 4,
        lower: Table | None = None,
        upper: Table | None = None,
    ) -> "TobitFit":
        """Fit the emulator to a simulator's runs.

        Parameters
        ----------
        X, Y, space, seed
            As for `Emulator.fit`.
        draws, chains : int
            As for `Fit.sample`. With `draws=0`, only the mode and its standard errors are found.
        lower, upper : table, optional
            A limit for each run: one column for every output, or columns by output name. They replace the
            emulator's limit on that side, and predictions are then not cut off there.

        Returns
        -------
        Fit
        """
        emulator, runs = self.prepare_limited(X, Y, space, lower, upper)
        return emulator._fit_and_sample(runs, seed, draws, chains)

    def problem(self, runs: Runs) -> TobitProblem:
        basis = Basis(runs.space, runs.resolve(self.terms))
        return TobitProblem(self.modelled(runs), basis, self.likelihood_of(runs), self.prior)

    def remedies(self, runs: Runs) -> list[Remedy]:
        return Remedy.more_terms(runs, self.terms)

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.terms)
        return count + FEWEST_DF, count

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "TobitFit":
        problem = self.problem(runs)
        require_few_regressors(problem.basis)
        known = {"problem": problem, "modelled": problem.runs, "basis": problem.basis}
        fit = TobitFit(self, runs, *problem.modes(), problem.notes).remember(**known)
        for note in problem.notes:
            warn(note)
        return fit.with_draws(fit.normal_around(fit.modes)).remember(**known)


@dataclass(frozen=True, eq=False, repr=False)
class CensoredFit(PolynomialFit):
    """What a Tobit fit shares with an average of them."""

    mixing = Mixing(most=1000, tight_sigma=0.03, tight_skew=0.25)  # 0.03 is that of a t with over 550 df

    def _draws(self, coefficients: np.ndarray, parameters: Any, roots: np.ndarray | None = None) -> Draws:
        """The posterior needs σ > 0, but a constant is predicted exactly."""
        varying, constants = self.modelled.varying, np.zeros(coefficients.shape[1:])
        constants[0] = self.modelled.centre
        roots = None if roots is None else roots * varying[:, None, None]
        return Draws(np.where(varying, coefficients, constants), parameters * varying, roots)

    def record_log_likelihood(self) -> None:
        if (design := self._user_design) is not None:
            likelihood = self.emulator.likelihood_of(self.runs)
            self.trace["log_likelihood"] = log_likelihood_by_run(self.trace, design, likelihood)

    def as_field(self, ceiling: Callable[[np.ndarray], np.ndarray], widening: float = 1.0) -> Predictive:
        """For a field's cells: zero where censored, with σ widened, and on a log scale under a ceiling.

        A polynomial can climb steeply where data are thin, which on a log scale gives absurd values.
        """
        likelihood, latent = replace(self.likelihood, zero_below=True), self._latent()
        draws, mixed = (
            replace(each, parameters=widening * each.parameters) for each in (latent.draws, latent.mixed)
        )
        bound = (lambda x: likelihood.to_latent(ceiling(x)[:, None])) if likelihood.transform else None
        return Observed(replace(latent, draws=draws, mixed=mixed, ceiling=bound), likelihood)

    @property
    @abstractmethod
    def problem(self) -> TobitProblem: ...

    @abstractmethod
    def declare_prior(self) -> "pm.Model":
        """A new model that holds all but `Y`."""

    def _declare(self) -> "pm.Model":
        from lightemu.inference.censored.declaration import observe_censored

        return observe_censored(self.declare_prior(), self.problem)

    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        """The runs' own limits do not apply at new points."""
        from lightemu.inference.censored.declaration import observe_censored

        return observe_censored(self.declare_prior(), replace(self.problem, likelihood=self.likelihood), x)


@dataclass(frozen=True, eq=False, repr=False)
class TobitFit(ModeFit, CensoredFit, tag="tobit-fit"):
    emulator: Tobit
    notes: tuple[str, ...] = ()
    plugged_from: tuple[Any, ...] = field(default=(), kw_only=True)  # the estimate, and any draws and chains

    @cached_property
    def problem(self) -> TobitProblem:
        return TobitProblem(
            self.modelled, self.basis, self.emulator.likelihood_of(self.runs), self.emulator.prior
        )

    @property
    def mode(self) -> pd.DataFrame:
        """The mode in (B, log sigma) with standard errors: under a flat prior, maximum likelihood."""
        estimates, roots = self.modes.copy(), self.roots.copy()
        estimates[:, -1] = np.exp(estimates[:, -1])
        roots[:, -1] *= estimates[:, -1:]
        return self._mode_table("sigma", estimates, roots)

    def normal_around(self, thetas: np.ndarray) -> Draws:
        """σ fixed, and normal coefficients with the covariance that they have at the mode."""
        return self.as_draws(thetas[None], np.linalg.qr(self.roots[:, :-1].mT, mode="r").mT)

    def fixed_at(self, thetas: np.ndarray, origin: tuple[Any, ...]) -> "TobitFit":
        normal = self.normal_around(thetas)
        return replace(self, trace=None, draws=normal, mixed=replace(normal, roots=None), plugged_from=origin)

    def plug_in(self, estimate: str = "mode") -> "TobitFit":
        """The fit with B and sigma fixed at their posterior "mode", "median" or "mean" (that of sigma²)."""
        require_choice("The estimate", estimate, ("mode", "median", "mean"))
        if estimate == "mode":
            return self.fixed_at(self.modes, (estimate,))
        if self.trace is None:
            raise InputError(f"The posterior {estimate} needs draws. Call fit.sample() first.")
        average = np.mean if estimate == "mean" else np.median
        posterior = self.trace["posterior"]
        coefficients = np.linalg.solve(self.basis.to_user_units, average(posterior["B"].values, axis=(0, 1)))
        thetas = np.c_[coefficients.T, np.log(average(posterior["sigma"].values ** 2, axis=(0, 1))) / 2]
        return self.fixed_at(thetas, (estimate, posterior.sizes["draw"], posterior.sizes["chain"]))

    def _with_trace(self, trace: Any, mixing: Mixing | None = None) -> "TobitFit":
        return replace(super()._with_trace(trace, mixing), plugged_from=())

    def refit(self, runs: Runs, rng: np.random.Generator) -> Fit:
        fit = super().refit(runs, rng)
        if not self.plugged_from:
            return fit
        estimate, *sizes = self.plugged_from
        return (fit.sample(sizes[0], sizes[1], rng) if sizes else fit).plug_in(estimate)

    def residuals(self, runs: Runs) -> np.ndarray:
        """Of other runs from the mode, on the modelled scale, with a censored value taken at its limit."""
        return self.emulator.modelled(runs).y - self.basis.design(runs.x) @ self.modes[:, :-1].T

    def working_values(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        """For σ = 1: each log likelihood's derivative in the latent mean, and minus its second."""
        sigma, y = np.exp(self.modes[:, -1]), self.likelihood.to_latent(runs.y)
        found = self.likelihood.derivatives(y, y - self.residuals(runs), sigma)
        return sigma * found.eta, -(sigma**2) * found.eta_eta

    def declare_prior(self) -> "pm.Model":
        from lightemu.inference.censored.declaration import declare_censored_prior

        return declare_censored_prior(self.problem, self.modes, self.roots)

    def _step(self, draws: int, rng: np.random.Generator) -> tuple[Any, int]:
        from lightemu.inference.censored.steps import CensoredLaplaceStep, SweepStep, nuts_step

        problem, model = self.problem, self.model
        variables = [model["B"], model["sigma"]]
        if self.emulator.sampler == "nuts":
            return nuts_step(problem, self.roots, model)
        if self.emulator.sampler == "gibbs":
            sweep = SweepStep(variables, problem.regressions, problem.units, model=model)
            return sweep, sweep.default_tune_steps
        step = CensoredLaplaceStep(
            variables, problem.samplers(rng, draws, self.modes), problem.units, model=model
        )
        return step, step.warm_up

    def _describe(self) -> list[str]:
        fixed = [f"Coefficients and sigma fixed at the posterior {name}" for name in self.plugged_from[:1]]
        return [
            f"Tobit emulator with {len(self.basis)} coefficient(s) for each output",
            *self.emulator.describe_censoring(self.runs),
            *(fixed or self._describe_state()),
            *self.notes,
        ]
