"""From a user's request to the space of models that a search may visit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightemu.errors import InputError, listing, require_choice, require_count
from lightemu.inference.search.g_priors import check_g
from lightemu.inference.search.model_space import MODEL_PRIORS, ModelSpace, with_parents
from lightemu.inference.search.projection import MOST_DIRECTIONS, NEARLY_ALIASED
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Term, Terms, check_terms, term_names
from lightemu.models.trend import MOST_REGRESSORS
from lightemu.numerics.linalg import independent_columns, squared_norms

DEFAULT_MODEL_PRIOR = "beta-binomial"
MOST_ENUMERATED = 2**24


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """How to search. `select_terms` describes each setting."""

    g: str | float = "hyper-g/n"
    model_prior: str = DEFAULT_MODEL_PRIOR
    method: str | None = None
    force: Sequence[str] = ()
    iterations: int | None = None
    chains: int = 4
    directions: int | str = "all"

    def __post_init__(self) -> None:
        check_g(self.g)
        require_choice("The model prior", self.model_prior, MODEL_PRIORS)
        if self.method is not None:
            require_choice("The method", self.method, ("mc3", "enumerate", "gibbs"))
        if not np.iterable(self.force):
            raise InputError(f"force is {self.force!r}; give a list of terms, such as ['a', 'a:b'].")
        force = [self.force] if isinstance(self.force, str) else self.force
        object.__setattr__(self, "force", check_terms(force))
        require_count("chains", self.chains)
        if self.iterations is not None:
            require_count("iterations", self.iterations)
        if isinstance(self.directions, str):
            require_choice("directions (unless it is a number)", self.directions, ("all", "leading"))
        else:
            require_count("directions", self.directions)
            if self.directions > MOST_DIRECTIONS:
                raise InputError(f"directions is {self.directions}; give at most {MOST_DIRECTIONS}.")

    def enumerates(self, models: ModelSpace, small: int) -> bool:
        """Unless `method` or `iterations` is given, a space of up to `small` models is enumerated."""
        if self.method == "enumerate" and not models.at_most(MOST_ENUMERATED):
            raise InputError(
                f"These {len(models)} terms give over {MOST_ENUMERATED:,} models, too many to enumerate. "
                "Use method='mc3', or fewer candidate terms."
            )
        if self.method is None:
            return self.iterations is None and models.at_most(small)
        return self.method == "enumerate"


def candidate_models(runs: Runs, terms: Terms, settings: SearchSettings, spare_runs: int) -> ModelSpace:
    """Each model leaves `spare_runs` degrees of freedom. Parents of the terms asked for join them."""
    forced = with_parents(runs.resolve(settings.force))
    basis = Basis(runs.space, with_parents([*runs.resolve(terms), *forced]))
    if not basis.terms:
        raise InputError("There is no term to select. Give candidates, such as 'linear' or 'quadratic'.")
    if len(basis) > 4 * MOST_REGRESSORS:
        raise InputError(
            f"The candidate terms have {len(basis):,} columns, over the limit of {4 * MOST_REGRESSORS:,}. "
            "Lower the degree or list the terms by name."
        )
    smallest = Basis(runs.space, forced)
    if len(runs) < len(smallest) + spare_runs:
        raise InputError(
            f"The smallest model has {len(smallest)} coefficient(s) and needs at least "
            f"{len(smallest) + spare_runs} runs, but there are {len(runs)}. "
            f"Add runs{' or force fewer terms' if forced else ''}."
        )
    is_forced = np.array([term in forced for term in basis.terms])
    most_columns = min(len(runs) - spare_runs, MOST_REGRESSORS) - 1
    if forced and (aliased := _aliased(smallest, smallest.design(runs.x))):
        raise InputError(
            f"The forced term {listing(term_names(aliased, runs.space))} is aliased: these runs cannot tell "
            "it from the other forced terms. Do not force it, or add runs that separate them."
        )
    return ModelSpace(basis, is_forced, most_columns, settings.model_prior)


def aliased_terms(runs: Runs, models: ModelSpace) -> tuple[str, ...]:
    """The terms that follow from earlier ones, for a reason other than a shortage of runs."""
    design = models.basis.design(runs.x[np.unique(runs.groups)])
    return term_names(_aliased(models.basis, design[:, : len(design)]), runs.space)


def _aliased(basis: Basis, design: np.ndarray) -> list[Term]:
    kept = independent_columns(design, 2 * NEARLY_ALIASED * np.sqrt(squared_norms(design)))
    lost = np.setdiff1d(np.arange(design.shape[1]), kept)
    return list(dict.fromkeys(tuple(position for position, _ in basis.columns[column]) for column in lost))
