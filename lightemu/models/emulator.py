"""What every emulator's specification provides."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from lightemu.errors import require_count
from lightemu.inference.conjugate.priors import ConjugatePrior
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inputs.basis import Basis
from lightemu.inputs.columns import Table
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, resolve_terms
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.likelihood import Likelihood
from lightemu.models.fit import Fit
from lightemu.models.grouped_fit import GroupedFit
from lightemu.predictive.observed import observe
from lightemu.predictive.predictive import Predictive
from lightemu.storage.stored import Stored

MOST_RAISED = {"quadratic": 20, "cubic": 10}  # inputs; with more, there are too many terms for a quick trial


class Plan(NamedTuple):
    """A study before any run is made."""

    space: Space  # the inputs that will vary
    constants: list[str]
    outputs: int

    def coefficients(self, terms: Terms) -> int:
        return len(Basis(self.space, resolve_terms(terms, self.space, self.constants)))


class Remedy(NamedTuple):
    """Another value for one of an emulator's options."""

    option: str
    value: Any
    command: str | None  # how the command line asks for it, if it can

    @classmethod
    def of(cls, option: str, value: str) -> "Remedy":
        return cls(option, value, f"--{option} {value}")

    @classmethod
    def more_terms(cls, runs: Runs, terms: Terms) -> list["Remedy"]:
        """The lowest named degree that has those terms and more."""
        richer = (degree for degree in ("quadratic", "cubic") if len(runs.space) <= MOST_RAISED[degree])
        present = set(runs.resolve(terms))
        return [cls.of("terms", degree) for degree in richer if present < set(runs.resolve(degree))][:1]


@dataclass(frozen=True)
class Emulator[F: Fit](Stored, ABC):
    """The base of every emulator: an immutable specification whose `fit` returns a `Fit`.

    Parameters
    ----------
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    """

    transform: str | None = field(default=None, kw_only=True)

    # What leaving out a run in closed form does not undo, as in "The kernel was fitted".
    learnt_once: ClassVar[str | None] = None
    needs_whole_runs: ClassVar[bool] = False  # whether a run that lacks any output is left out

    def fit(self, X: Table, Y: Table, *, space: Space | None = None, seed: Seed = None) -> F:
        """Fit the emulator to a simulator's runs.

        Parameters
        ----------
        X, Y : table
            Runs by inputs, and runs by outputs. A run that lacks some outputs still informs the others.
        space : Space, optional
            The inputs' ranges and levels. By default they are read off X.
        seed : int or Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Fit
            Ready to predict. Its `sample` gives the fully Bayesian fit.
        """
        return self.fit_prepared(self.prepare(X, Y, space), as_generator(seed))

    def prepare(self, X: Table, Y: Table, space: Space | None) -> Runs:
        return prepare_runs(X, Y, space, limits=self.stated_limits, keep_partial=not self.needs_whole_runs)

    @property
    def stated_limits(self) -> tuple[Any, ...]:
        """Values at which outputs are known to pile up, and which are therefore no failure codes."""
        return ()

    def fit_prepared(self, runs: Runs, rng: np.random.Generator) -> F:
        start = time.perf_counter()
        if runs.is_complete:
            return self._fit_complete(runs, rng).timed(start)
        return cast(F, GroupedFit.of(self, runs, rng).timed(start))  # It has the attributes of its fits.

    def _fit_complete(self, runs: Runs, rng: np.random.Generator) -> F:
        latent = replace(self, transform=None) if self.transform else self
        return self.wrap(runs, latent.fit_runs(self.modelled(runs), rng))

    def for_outputs(self, outputs: tuple[str, ...], kept: np.ndarray) -> Self:
        """For those of the `outputs` at these positions. Options that are given by output lose the others."""
        dropped, changes = set(np.delete(outputs, kept).tolist()), dict[str, Any]()
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, Mapping) and not dropped.isdisjoint(value):
                changes[each.name] = {name: own for name, own in value.items() if name not in dropped}
            elif isinstance(value, ConjugatePrior):
                changes[each.name] = value.for_outputs(len(outputs), kept)
        return replace(self, **changes)

    def likelihood(self, outputs: tuple[str, ...]) -> Likelihood:
        """How those outputs arise from the latent function."""
        return Gaussian(self.transform)

    def modelled(self, runs: Runs) -> Runs:
        """The runs with their outputs checked, cut off at any limits, and transformed."""
        return self.likelihood(runs.outputs).modelled(runs)

    def wrap(self, runs: Runs, latent: F) -> F:
        """A fit to `modelled(runs)` as a fit to `runs`."""
        if self.transform is None:
            return latent
        kept = runs if len(latent.runs) == len(runs) else runs.take(self.modelled(runs).originals)
        return replace(latent, emulator=self, runs=kept).remember(modelled=latent.runs)

    def observed(self, latent: Predictive, outputs: tuple[str, ...] = ()) -> Predictive:
        """The outputs' distribution, from that on the modelled scale. Only limits need their names."""
        return observe(latent, self.likelihood(outputs))

    def remedies(self, runs: Runs) -> list[Remedy]:
        """Changes of one option that validation should try, if it finds a fit too sure or too far off."""
        return []

    def needs(self, plan: Plan) -> tuple[int, int]:
        """The fewest runs that it can use, and the coefficients that it learns. By default, a plane's."""
        return plan.coefficients("linear") + FEWEST_DF, plan.coefficients("linear")

    @abstractmethod
    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> F:
        """Fit to runs that are already checked and transformed."""


@dataclass(frozen=True)
class SampledEmulator[F: Fit](Emulator[F]):
    """One with no closed form, so that fitting samples unless it is told not to."""

    def fit(
        self,
        X: Table,
        Y: Table,
        *,
        space: Space | None = None,
        seed: Seed = None,
        draws: int = 1000,
        chains: int = 4,
    ) -> F:
        """Sample the posterior. With `draws=0`, find only its mode and standard errors."""
        return self._fit_and_sample(self.prepare(X, Y, space), seed, draws, chains)

    def _fit_and_sample(self, runs: Runs, seed: Seed, draws: int, chains: int) -> F:
        require_count("draws", draws, least=0)
        require_count("chains", chains)
        rng = as_generator(seed)
        fit = self.fit_prepared(runs, rng)
        return fit.sample(draws, chains, rng) if draws else fit

    def _fit_complete(self, runs: Runs, rng: np.random.Generator) -> F:
        """The fit at the mode. `fit_runs` takes the outputs as given, and applies the likelihood itself."""
        return self.fit_runs(runs, rng)
