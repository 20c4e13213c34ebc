"""The average of Tobit emulators with different terms, each weighted by its posterior probability."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lightemu.errors import InputError, require_count, warn
from lightemu.inference.censored.problem import TobitPolynomials, TobitProblem
from lightemu.inference.search.model_posterior import ModelPosterior
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inputs.runs import Runs
from lightemu.models.polynomial_fit import scattered
from lightemu.models.search.average_fit import AverageFit
from lightemu.models.search.candidates import SearchSettings
from lightemu.models.search.censored import search_tobit
from lightemu.models.search.result import MOST_COMPONENTS, TermSearch
from lightemu.models.tobit import CensoredFit, Tobit
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm

NORMAL_DRAWS = 1000


@dataclass(frozen=True)
class AveragedTobit(Tobit, SearchSettings, tag="averaged-tobit"):
    """Search the polynomials made from `terms`, and predict with a mixture of at most `components`."""

    components: int = field(default=MOST_COMPONENTS, kw_only=True)

    def __post_init__(self) -> None:
        Tobit.__post_init__(self)
        SearchSettings.__post_init__(self)
        require_count("components", self.components)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "AveragedTobitFit":  # type: ignore[override]
        return self.from_posterior(runs, *search_tobit(self, runs, self, rng), int(rng.integers(2**63)))

    def polynomials(self, runs: Runs, models: ModelSpace, included: np.ndarray) -> TobitPolynomials:
        whole = replace(self.problem(runs), basis=models.basis_of(included.any(axis=0)), prior="weak")
        held = np.array([models.columns_of(each) for each in included])
        return TobitPolynomials(
            whole, [models.basis_of(each) for each in included], held[:, held.any(axis=0)]
        )

    def from_posterior(
        self, runs: Runs, models: ModelSpace, posterior: ModelPosterior, seed: int
    ) -> "AveragedTobitFit":
        rng = np.random.default_rng(seed)
        chosen, weights = posterior.thinned(self.components, rng)
        included = posterior.included(chosen)
        polynomials = self.polynomials(runs, models, included)
        owners = np.searchsorted(
            np.cumsum(weights[:-1]), (np.arange(NORMAL_DRAWS) + rng.random()) / NORMAL_DRAWS
        )
        draws = np.zeros((NORMAL_DRAWS, len(runs.outputs), len(polynomials.whole.basis) + 1))
        for number in progress_bar("Fitting polynomials", np.unique(owners)):
            problem, own = polynomials.problem(number), owners == number
            draws[own] = polynomials.padded(number, scattered(*problem.modes(), int(own.sum()), rng))
            if number == owners[0]:
                for note in problem.notes:
                    warn(note)
        inclusion, enumerated = (posterior.inclusion, posterior.inclusion_error), posterior.draws is None
        fit = AveragedTobitFit(self, runs, included, weights, *inclusion, models.most_columns, enumerated)
        return fit.with_draws(fit.as_draws(draws))


@dataclass(frozen=True, eq=False, repr=False)
class AveragedTobitFit(AverageFit, CensoredFit, tag="averaged-tobit-fit"):
    """Each polynomial predicts under the weak prior: until sampled, from a normal around its mode."""

    emulator: AveragedTobit

    @cached_property
    def polynomials(self) -> TobitPolynomials:
        return self.emulator.polynomials(self.runs, self._models, self.included)

    @property
    def problem(self) -> TobitProblem:
        return self.polynomials.whole

    def plug_in(self, estimate: str = "mode") -> "AveragedTobitFit":
        raise InputError("An average has no one set of coefficients to fix. Use search.best().plug_in().")

    def declare_prior(self) -> "pm.Model":
        from lightemu.inference.censored.average import declare_average

        return declare_average(self.polynomials, self.weights)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "AveragedTobitFit":
        from lightemu.inference.censored.average import TobitAverageStep
        from lightemu.inference.mcmc.sampling import require_room, run_chains

        require_room(draws * chains, (len(self.basis) + 1) * len(self.outputs))
        variables = [self.model[name] for name in ("polynomial", "B", "sigma")]
        step = TobitAverageStep(variables, self.polynomials, self.weights, model=self.model)
        return self._with_trace(run_chains(self.model, step, draws, chains, rng))

    def _describe(self) -> list[str]:
        return [
            f"Average of {len(self.weights)} Tobit polynomial(s)",
            self._describe_terms(),
            *self.emulator.describe_censoring(self.runs),
        ]


def average_tobit(search: TermSearch, components: int) -> AveragedTobitFit:
    tobit = search.emulator
    averaged = AveragedTobit(
        tobit.terms,
        tobit.lower,
        tobit.upper,
        transform=tobit.transform,
        components=components,
        **asdict(search.settings),
    )
    return averaged.from_posterior(search.runs, search.models, search.posterior, search.seed)
