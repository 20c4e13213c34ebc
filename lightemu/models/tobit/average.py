"""The average of Tobit emulators with different terms, each weighted by its posterior probability."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lightemu.errors import InputError, require_count, warn
from lightemu.inference.search.model_posterior import ModelPosterior
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inputs.runs import Runs
from lightemu.models.search.average_fit import AverageFit
from lightemu.models.search.candidates import SearchSettings
from lightemu.models.search.result import MOST_COMPONENTS
from lightemu.models.tobit.emulator import Tobit
from lightemu.models.tobit.problem import TobitPolynomials
from lightemu.models.tobit.search import search_tobit
from lightemu.predictive.censored import MOST_COMPONENTS as LAW_DRAWS
from lightemu.predictive.censored import CensoredLaw
from lightemu.progress import progress_bar

if TYPE_CHECKING:
    import pymc as pm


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
        owners = np.searchsorted(np.cumsum(weights[:-1]), (np.arange(LAW_DRAWS) + rng.random()) / LAW_DRAWS)
        draws = np.zeros((LAW_DRAWS, len(runs.outputs), len(polynomials.whole.basis) + 1))
        for number in progress_bar("Fitting polynomials", np.unique(owners)):
            problem, own = polynomials.problem(number), owners == number
            draws[own] = polynomials.padded(number, problem.modes().scattered(int(own.sum()), rng))
            if number == owners[0]:
                for note in problem.notes:
                    warn(note)
        inclusion, enumerated = (posterior.inclusion, posterior.inclusion_error), posterior.draws is None
        return AveragedTobitFit(
            self, runs, included, weights, *inclusion, models.most_columns, enumerated, draws
        )


@dataclass(frozen=True, eq=False, repr=False)
class AveragedTobitFit(AverageFit, tag="averaged-tobit-fit"):
    """Each polynomial predicts under the weak prior: until sampled, from a normal around its mode."""

    emulator: AveragedTobit
    draws: np.ndarray  # by outputs: the scaled basis's coefficients, zero where absent, then σ

    @cached_property
    def polynomials(self) -> TobitPolynomials:
        return self.emulator.polynomials(self.runs, self._models, self.included)

    def plug_in(self, estimate: str = "mode") -> "AveragedTobitFit":
        raise InputError("An average has no one set of coefficients to fix. Use search.best().plug_in().")

    def _latent(self) -> CensoredLaw:
        whole = self.polynomials.whole
        if self.trace is not None:
            return whole.traced_law(self.trace)
        return whole.predictive(self.draws[..., :-1].mT, self.draws[..., -1])

    def _declare(self) -> "pm.Model":
        from lightemu.models.tobit.average_sampling import declare_average

        return declare_average(self.polynomials, self.weights)

    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> "AveragedTobitFit":
        from lightemu.models.tobit.average_sampling import sample_average

        return replace(
            self, trace=sample_average(self.model, self.polynomials, self.weights, draws, chains, rng)
        )

    def _describe(self) -> list[str]:
        return [
            f"Average of {len(self.weights)} Tobit polynomial(s)",
            self._describe_terms(),
            *self.emulator.describe_censoring(self.runs),
        ]
