"""The search for a polynomial with independent Gaussian errors, by enumeration or by MC³."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lightemu.errors import InputError, warn
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.search.enumeration import enumerate_models
from lightemu.inference.search.mc3 import run_mc3, start_at
from lightemu.inference.search.model_posterior import ModelPosterior, assess_search
from lightemu.inference.search.model_space import ModelSpace
from lightemu.inference.search.projection import Regression, output_directions, score
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, term_names
from lightemu.models.search.candidates import SearchSettings, aliased_terms, candidate_models
from lightemu.numerics.linalg import threads_for
from lightemu.progress import progress_bar

DEFAULT_DIRECTIONS = 8
RUNS_PER_DIRECTION = 5
LEADING_SHARE = 0.05  # of the standardised outputs' variance
SMALL_SPACE, QUICK_SMALL_SPACE = 2**17, 2**12
PRIOR_DRAWS = 4000
QUICK_DRAWS = 200
QUICK_WORK = 4_000_000  # iterations times the length of a column


@dataclass(frozen=True, eq=False)
class RegressionSearch:
    models: ModelSpace
    posterior: ModelPosterior
    directions: int


def search_regression(
    runs: Runs, terms: Terms, settings: SearchSettings, rng: np.random.Generator, quick: bool = False
) -> RegressionSearch:
    """A `quick` search is one short chain that nothing checks."""
    if settings.method == "gibbs":
        raise InputError(
            "The method 'gibbs' is for a Tobit emulator's latent values. Use 'mc3' or 'enumerate'."
        )
    with threads_for(min(runs.y.shape)):
        directions = _directions(runs, settings)
        count = directions.shape[1]
        models = candidate_models(runs, terms, settings, FEWEST_DF + max(0, count - 1))
        regression = Regression.of(models, runs.x, directions, settings.g)
    if settings.enumerates(models, QUICK_SMALL_SPACE if quick else SMALL_SPACE):
        posterior = enumerate_models(models, regression)
    elif quick:
        affordable = max(2000, QUICK_WORK // regression.columns.shape[1])
        iterations = settings.iterations or min(2000 + 60 * len(models), affordable, 20_000)
        posterior = run_mc3(models, regression, iterations, 1, rng, most_draws=QUICK_DRAWS)
    else:
        search = partial(run_mc3, models, regression)
        posterior = checked_search(search, models, _planned_iterations(models), settings, rng)
    if settings.g == "paper":  # Only its intercept is shrunk too, and so has a score of its own.
        intercept = score(*regression.at_intercept())
        posterior = replace(posterior, log_bayes_factor=posterior.log_bayes_factor - intercept)
    return RegressionSearch(models, posterior, count)


def _directions(runs: Runs, settings: SearchSettings) -> np.ndarray:
    """A full Σ weighs a tiny, noisy direction like a large one, and each raises the price of every term."""
    centred = settings.g != "paper"
    if not isinstance(settings.directions, str):
        return output_directions(runs, settings.directions, centred=centred)
    most = min(DEFAULT_DIRECTIONS, max(1, (len(runs) - 1) // RUNS_PER_DIRECTION))
    if settings.directions == "all":
        every = output_directions(runs, most + 1, centred=centred)
        if every.shape[1] <= most:
            return every
    return output_directions(runs, most, LEADING_SHARE, centred)


def _planned_iterations(models: ModelSpace) -> int:
    return int(np.clip(500 * len(models), 20_000, 100_000))


def checked_search(
    search: Callable[..., ModelPosterior],
    models: ModelSpace,
    planned: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> ModelPosterior:
    """Runs `search(iterations, chains, rng, diagnose)`, and warns if it falls short."""
    names = term_names(models.basis.terms, models.basis.space)
    diagnose, iterations = partial(assess_search, names=names), settings.iterations or planned
    posterior = search(iterations, settings.chains, rng, None if settings.iterations else diagnose)
    known_to_be_good = not settings.iterations and posterior.iterations <= iterations
    if posterior.draws and not known_to_be_good and (problems := diagnose(posterior.draws).problems):
        warn(
            f"The search has not converged in {posterior.iterations:,} iterations of each chain: "
            f"{'; '.join(problems)}. Ask for more iterations, or give fewer candidate terms."
        )
    return posterior


def prior_inclusion(runs: Runs, models: ModelSpace, exact: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each term's probability with the likelihood switched off, and its Monte Carlo error."""
    rng, aliasing = np.random.default_rng(seed), bool(aliased_terms(runs, models))
    regression = Regression.without_data(models)
    if aliasing:
        regression = Regression.of(models, runs.x, np.empty((len(runs), 0)), "n")
    effort = 1 if aliasing else 5  # Only a check for aliasing makes a model costly.
    if exact:
        found = enumerate_models(models, regression)
    elif models.model_prior == "uniform":
        found = run_mc3(models, regression, effort * _planned_iterations(models), 4, rng)
    else:
        # A chain would be slow to cross the wide range of sizes that this prior allows.
        drawn = models.draw(effort * PRIOR_DRAWS, rng)
        if aliasing:
            checked = progress_bar("Drawing from the prior", drawn)
            drawn = drawn[
                [(start_at(models, regression, each)[0].included == each).all() for each in checked]
            ]
        return drawn.mean(axis=0), drawn.std(axis=0) / np.sqrt(len(drawn))
    return found.inclusion, found.inclusion_error
