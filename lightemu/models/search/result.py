"""What `select_terms` returns, for any emulator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from lightemu.display import Figures, Heading, Part, Shown
from lightemu.errors import InputError, listing, require_count
from lightemu.inference.mcmc.convergence import Convergence
from lightemu.inference.search.model_posterior import Draws, ModelPosterior, as_trace, assess_search
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import term_names
from lightemu.models.fit import Fit
from lightemu.models.search.candidates import SearchSettings, aliased_terms
from lightemu.models.search.regression import prior_inclusion

MOST_COMPONENTS = 200
MOST_SHOWN_TERMS = 25


def inclusion_table(
    runs: Runs, models: ModelSpace, inclusion: np.ndarray, error: np.ndarray, exact: bool, seed: int
) -> pd.DataFrame:
    prior, prior_error = prior_inclusion(runs, models, exact, seed)
    columns = {"prior": prior, "posterior": inclusion}
    errors = {"prior_mcse": prior_error, "posterior_mcse": error}
    return pd.DataFrame(columns | errors, pd.Index(term_names(models.basis.terms, runs.space), name="term"))


@dataclass(frozen=True, eq=False, repr=False)
class TermSearch(Shown):
    """The posterior over the polynomials that some candidate terms can make."""

    emulator: Any  # a dataclass with the field `terms`
    runs: Runs  # before any transform
    settings: SearchSettings
    models: ModelSpace
    posterior: ModelPosterior
    seed: int  # for what is drawn later, so that asking twice gives one answer
    averager: Callable[["TermSearch", int], Fit]
    notes: tuple[str, ...] = ()

    rows: ClassVar[str] = "runs"  # what the rows of `runs` are called

    @property
    def method(self) -> str:
        return (self.settings.method or "mc3") if self.posterior.draws else "enumerate"

    @property
    def model_count(self) -> int | None:
        """How many models obey marginality and hold the forced terms; None if too many to count."""
        return self.models.count

    @cached_property
    def candidates(self) -> tuple[str, ...]:
        return term_names(self.models.basis.terms, self.runs.space)

    @cached_property
    def aliased(self) -> tuple[str, ...]:
        """Terms that follow from earlier ones. No model holds such a term with those it follows from."""
        return aliased_terms(self.runs, self.models)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The terms of the most probable model, ready for `Lightweight` or `GaussianProcess(trend=)`."""
        return self.top_models(1)["terms"].iloc[0]

    @property
    def inclusion(self) -> pd.DataFrame:
        """Each term's prior and posterior probability, with their Monte Carlo standard errors."""
        return self._inclusion.copy()

    @cached_property
    def _inclusion(self) -> pd.DataFrame:
        found = self.posterior
        return inclusion_table(
            self.runs, self.models, found.inclusion, found.inclusion_error, not found.draws, self.seed
        )

    def top_models(self, count: int = 5) -> pd.DataFrame:
        """Ranked exactly. After MC³, `probability` is a model's share of the draws, which may be zero."""
        require_count("count", count)
        found, names = self.posterior, np.array(self.candidates, dtype=object)
        ranked = found.ranked(count)
        columns = {
            "probability": found.probability[ranked],
            "log_bayes_factor": found.log_bayes_factor[ranked],
            "terms": [tuple(names[included]) for included in found.included(ranked)],
        }
        return pd.DataFrame(columns, pd.RangeIndex(1, len(ranked) + 1, name="rank"))

    @property
    def _draws(self) -> Draws:
        if self.posterior.draws is None:
            raise InputError("Every model was scored exactly, so there are no chains. Use method='mc3'.")
        return self.posterior.draws

    @cached_property
    def trace(self) -> Any:
        """An ArviZ DataTree of `included` and `size`; None after enumeration."""
        return self.posterior.draws and as_trace(self._draws, self.candidates)

    @cached_property
    def convergence(self) -> Convergence:
        return assess_search(self._draws, self.candidates)

    def best(self) -> Fit:
        """The emulator with the terms of the most probable model."""
        return replace(self.emulator, terms=self.terms).fit_prepared(
            self.runs, np.random.default_rng(self.seed)
        )

    def average(self, components: int = MOST_COMPONENTS) -> Fit:
        """The mixture of the models by their probabilities, through an unbiased choice of `components`."""
        require_count("components", components)
        return self.averager(self, components)

    def _heading(self) -> list[str]:
        found, settings = self.posterior, self.settings
        if found.draws:
            name = "Joint Gibbs sampler" if self.method == "gibbs" else "MC³"
            work = f"{name}, {found.iterations:,} iterations a chain; {self.convergence!r}"
        else:
            work = f"{len(found.packed):,} model(s), all scored"
        return [
            f"Search over {len(self.models)} term(s) on {len(self.runs)} {self.rows}: "
            f"g = {settings.g}, {settings.model_prior} model prior",
            work,
            *self.notes,
            *([f"Aliased with earlier terms: {listing(self.aliased)}"] if self.aliased else []),
        ]

    def _tables(self) -> dict[str, pd.DataFrame]:
        title, inclusion, top = "Inclusion probabilities", self.inclusion, self.top_models(3)
        if len(inclusion) > MOST_SHOWN_TERMS:
            title += f" of the {MOST_SHOWN_TERMS} most probable terms"
            inclusion = inclusion.nlargest(MOST_SHOWN_TERMS, "posterior")
        if not self.posterior.draws:
            inclusion = inclusion[["prior", "posterior"]]
        # Rivals differ by a few terms among many, so only the differences are listed.
        first = top.pop("terms").to_list()
        top["size"] = [len(terms) for terms in first]
        top["against the best"] = [
            " ".join(
                f"{'+' if name in terms else '-'}{name}"
                for name in self.candidates
                if (name in terms) != (name in self.terms)
            )
            for terms in first
        ]
        return {title: inclusion, "Most probable models": top}

    def _parts(self) -> list[Part]:
        title, *lines = self._heading()
        best = f"Best model: {listing(self.terms, MOST_SHOWN_TERMS) or 'the intercept alone'}"
        parts: list[Part] = [Heading(title), *lines, best]
        for name, table in self._tables().items():
            parts += ["", Heading(name), Figures(table, "{:.3f}".format)]
        return parts
