"""The generalised linear emulator: a polynomial η, and a family of distributions around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightemu.errors import InputError, listing, naming, require_choice, require_count
from lightemu.inference.regression import Regression
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from lightemu.likelihoods.family import Family
from lightemu.models.emulator import Plan, Remedy, SampledEmulator
from lightemu.models.polynomial_fit import ModeFit, scattered
from lightemu.models.trend import require_few_regressors
from lightemu.predictive.polynomial import Mixing

if TYPE_CHECKING:
    import pymc as pm

FAMILIES = ("poisson", "negative-binomial", "binomial")
INTERCEPT_WIDENING = 4  # of its prior sd over the other coefficients'
LOOSE = 0.4  # a posterior sd over the prior's, or the prior's shift of a mode in sds
NORMAL_DRAWS = 4096


@dataclass(frozen=True)
class GeneralizedLinear(SampledEmulator["GeneralizedLinearFit"], tag="generalized-linear"):
    """A polynomial for the log of a mean count, the log odds, or another link. Outputs are independent.

    Parameters
    ----------
    terms : str, int or list of str
        "linear", "quadratic", "cubic", a degree, or names such as ["a", "b", "a:b"].
    family : {"poisson", "negative-binomial", "binomial"} or lightemu.likelihoods.Family
        The distribution of an output, given the polynomial.
    trials : int or dict by output name
        For "binomial" alone: the outputs are successes out of so many.
    prior_sd : float
        How far each term is expected to move the polynomial within the runs.

    Examples
    --------
    >>> fit = le.GeneralizedLinear("linear", family="poisson").fit(X, failures, seed=0)
    >>> chance_of_none = fit.predict(X_new).cdf(0)
    """

    terms: Terms = "quadratic"
    family: str | Family = "poisson"
    trials: int | Mapping[str, int] | None = None
    prior_sd: float = 2.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", check_terms(self.terms))
        if not isinstance(self.family, Family):
            require_choice("The family", self.family, FAMILIES)
        if self.transform is not None:
            raise InputError("Counts are modelled as they are, through the family's link. Give no transform.")
        if (self.trials is None) == (self.family == "binomial"):
            raise InputError("family='binomial' needs trials, and no other family takes them.")
        if isinstance(self.trials, Mapping):
            object.__setattr__(self, "trials", dict(self.trials))
        self.likelihood(tuple(self.trials) if isinstance(self.trials, Mapping) else ("",))
        if not (isinstance(self.prior_sd, Real) and 0 < self.prior_sd < np.inf):
            raise InputError(f"prior_sd is {self.prior_sd!r}; give a positive number.")

    def likelihood(self, outputs: tuple[str, ...]) -> Family:
        if isinstance(self.family, Family):
            return self.family
        if self.trials is None:
            return Poisson() if self.family == "poisson" else NegativeBinomial()
        given = self.trials if isinstance(self.trials, Mapping) else dict.fromkeys(outputs, self.trials)
        for output in outputs:
            require_count(f"trials for {output!r}" if output else "trials", given.get(output))
        return Binomial(tuple(given[output] for output in outputs))

    def remedies(self, runs: Runs) -> list[Remedy]:
        scatter = [Remedy("family", "negative-binomial", "--model negative-binomial")]
        return Remedy.more_terms(runs, self.terms) + scatter * (self.family == "poisson")

    def needs(self, plan: Plan) -> tuple[int, int]:
        return 2, plan.coefficients(self.terms)  # Its prior is proper, so inputs need only vary.

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "GeneralizedLinearFit":
        found = []
        for output, regression in zip(runs.outputs, self.regressions(self.modelled(runs)), strict=True):
            with naming(f"Output {output!r}"):
                found.append(regression.mode())
        modes, roots = np.array([each.theta for each in found]), np.array([each.root for each in found])
        return GeneralizedLinearFit(self, runs, modes, roots).plug_in()

    def regressions(self, runs: Runs) -> list[Regression]:
        family = self.likelihood(runs.outputs)
        design = require_few_regressors(Basis(runs.space, runs.resolve(self.terms))).design(runs.x)
        sd = self.prior_sd / np.maximum(np.abs(design).max(axis=0), 1)
        sd[0] *= INTERCEPT_WIDENING
        mean = np.zeros(len(sd))
        if family.parameter:
            mean, sd = np.append(mean, family.log_prior[0]), np.append(sd, family.log_prior[1])
        outputs = zip(runs.y.T, np.broadcast_to(family.known, len(runs.outputs)), strict=True)
        return [Regression(family, design, y, known, mean, sd) for y, known in outputs]


@dataclass(frozen=True, eq=False, repr=False)
class GeneralizedLinearFit(ModeFit, tag="generalized-linear-fit"):
    emulator: GeneralizedLinear

    mixing = Mixing(most=256)

    @cached_property
    def regressions(self) -> list[Regression]:
        return self.emulator.regressions(self.runs)

    @property
    def _loose(self) -> np.ndarray:
        """Outputs by θ: where the prior sets much of the spread, or holds the mode back."""
        shared, sd = self.regressions[0], np.linalg.norm(self.roots, axis=2)
        pull = (self.modes - shared.prior_mean) / shared.prior_sd**2
        shift = np.einsum("kij,kj->ki", self.roots @ self.roots.mT, pull)
        return np.maximum(sd / shared.prior_sd, np.abs(shift) / sd) > LOOSE

    def plug_in(self, estimate: str = "mode") -> Self:
        """The fit without its trace, which predicts from the normal around the mode."""
        require_choice("The estimate", estimate, ("mode",))
        thetas = scattered(self.modes, self.roots, NORMAL_DRAWS, np.random.default_rng(0))
        return self.with_draws(self.as_draws(thetas))

    def _declare(self) -> "pm.Model":
        return self._declare_at(None)

    def _declare_at(self, x: np.ndarray | None) -> "pm.Model":
        import pymc as pm

        from lightemu.inference.conjugate.declaration import open_regression, rows_of

        basis, shared, family = self.basis, self.regressions[0], self.likelihood
        y = self.runs.y.astype(np.int64 if family.discrete else float)
        with open_regression(basis.names, self.outputs) as model:
            beta = pm.Normal("beta", 0, shared.prior_sd[: len(basis), None], dims=("term", "output"))
            pm.Deterministic("B", basis.to_user_units @ beta, dims=("term", "output"))
            name = family.parameter
            parameter = pm.LogNormal(name, *family.log_prior, dims="output") if name else family.known
            design = shared.design if x is None else basis.design(x)
            family.declare("Y", design @ beta, parameter, **rows_of(y, self.runs.labels, x))
        return model

    def _step(self, draws: int, rng: np.random.Generator) -> tuple[Any, int]:
        from lightemu.inference.mcmc.laplace_step import LaplaceStep

        outputs = zip(self.regressions, self.modes, self.roots, self._loose.any(axis=1), strict=True)
        samplers = [each.sampler(mode, root, draws, loose, rng) for each, mode, root, loose in outputs]
        step = LaplaceStep(self.model.free_RVs, samplers, model=self.model)
        return step, step.warm_up

    def _describe(self) -> list[str]:
        lines = [f"Generalised linear emulator, {self.likelihood.tag}, with {len(self.basis)} coefficient(s)"]
        if loose := [
            name for name, flags in zip(self.basis.names, self._loose.T, strict=False) if flags.any()
        ]:
            lines.append(f"Left largely to the prior, as when a level is always zero: {listing(loose, 5)}")
        return lines + self._describe_state()
