"""Term selection, for the emulators that are polynomials."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.columns import Table
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.models.emulator import Emulator
from lightemu.models.field.emulator import FieldEmulator
from lightemu.models.field.selection import search_field
from lightemu.models.fit import Fit
from lightemu.models.lightweight import Lightweight
from lightemu.models.search.averaged import AveragedPolynomial
from lightemu.models.search.averaged_tobit import average_tobit
from lightemu.models.search.candidates import DEFAULT_MODEL_PRIOR, SearchSettings
from lightemu.models.search.censored import search_tobit
from lightemu.models.search.regression import search_regression
from lightemu.models.search.result import TermSearch
from lightemu.models.tobit import Tobit


def select_terms(
    emulator: Emulator,
    X: Table,
    Y: Table,
    *,
    space: Space | None = None,
    g: str | float = "hyper-g/n",
    model_prior: str = DEFAULT_MODEL_PRIOR,
    method: str | None = None,
    force: Sequence[str] = (),
    iterations: int | None = None,
    chains: int = 4,
    directions: int | str = "all",
    seed: Seed = None,
) -> TermSearch:
    """The posterior over the polynomials that can be made from the emulator's terms.

    Parameters
    ----------
    emulator : Lightweight, Tobit or FieldEmulator
        Its terms are the candidates.
    X, Y : table
        Runs by inputs, and runs by outputs. For a field, Y holds the maps, as for its `fit`.
    space : Space, optional
        The inputs' ranges and levels. By default they are read off X.
    g : str or float
        The g-prior's scale: "hyper-g/n", "n", "hyper-g", "empirical-bayes", "paper" or a number.
    model_prior : {"beta-binomial", "uniform"}
        The prior over the polynomials.
    method : {"enumerate", "mc3", "gibbs"}, optional
        By default small spaces are enumerated, unless `iterations` is given. "gibbs", the paper's joint
        sampler, is for a Tobit emulator or a field only.
    force : list of str
        Terms that every model holds, with their parents.
    iterations : int, optional
        How many are kept from each chain. By default poor chains run longer.
    chains : int
        The number of chains.
    directions : str or int
        The directions of the outputs that are scored: "all" (if there are few), "leading", or a number.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    TermSearch
        The posterior, with `inclusion`, `best()` and `average()`.
    """
    settings = SearchSettings(
        g=g,
        model_prior=model_prior,
        method=method,
        force=force,
        iterations=iterations,
        chains=chains,
        directions=directions,
    )
    search: TermSearch
    if isinstance(emulator, FieldEmulator):
        search = search_field(emulator, emulator.prepare(X, Y, space), settings, as_generator(seed))
    else:
        limits = emulator.stated_limits if isinstance(emulator, Emulator) else ()
        runs = prepare_runs(X, Y, space, limits=limits)
        search = search_terms(emulator, runs, settings, as_generator(seed))
    if search.aliased:
        warn(
            f"Term {listing(search.aliased)} is aliased: these runs cannot tell it from earlier terms. "
            "Models that hold such a term with those it follows from are left out."
        )
    return search


def search_terms(
    emulator: object, runs: Runs, settings: SearchSettings, rng: np.random.Generator
) -> TermSearch:
    if isinstance(emulator, Lightweight):
        return _search_lightweight(emulator, runs, settings, rng)
    if isinstance(emulator, Tobit):
        return _search_tobit(emulator, runs, settings, rng)
    raise InputError(
        f"Terms cannot be selected for a {type(emulator).__name__}. Give a Lightweight, a Tobit or a "
        "FieldEmulator, and pass the result's terms on to any emulator with a trend."
    )


def _search_lightweight(
    emulator: Lightweight, runs: Runs, settings: SearchSettings, rng: np.random.Generator
) -> TermSearch:
    found = search_regression(emulator.modelled(runs), emulator.terms, settings, rng)
    outputs, notes = runs.varying.sum(), []
    if found.directions < outputs:
        notes.append(f"Scored on the {found.directions} leading direction(s) of {outputs} outputs")
    seed = int(rng.integers(2**63))
    return TermSearch(emulator, runs, settings, found.models, found.posterior, seed, _average, tuple(notes))


def _average(search: TermSearch, components: int) -> Fit:
    emulator = search.emulator
    averaged = AveragedPolynomial(
        emulator.terms, components=components, transform=emulator.transform, **asdict(search.settings)
    )
    latent = averaged.from_posterior(
        emulator.modelled(search.runs), search.models, search.posterior, search.seed
    )
    return averaged.wrap(search.runs, latent)


def _search_tobit(
    emulator: Tobit, runs: Runs, settings: SearchSettings, rng: np.random.Generator
) -> TermSearch:
    models, posterior = search_tobit(emulator, runs, settings, rng)
    seed, notes = int(rng.integers(2**63)), tuple(emulator.describe_censoring(runs))
    return TermSearch(emulator, runs, settings, models, posterior, seed, average_tobit, notes)
