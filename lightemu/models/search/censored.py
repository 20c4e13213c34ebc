"""The search for a Tobit emulator's terms."""

from dataclasses import replace
from functools import partial

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.censored.evidence import Evidence
from lightemu.inference.censored.search import JointMoves, MarginalMoves, run_censored_search
from lightemu.inference.censored.space import CensoredSpace
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.search.enumeration import enumerate_models, weigh_models
from lightemu.inference.search.mc3 import start_at
from lightemu.inference.search.model_posterior import ModelPosterior
from lightemu.inference.search.model_space import ModelSpace, with_parents
from lightemu.inference.search.projection import Regression
from lightemu.inputs.basis import Basis
from lightemu.inputs.runs import Runs
from lightemu.models.search.candidates import SearchSettings, candidate_models
from lightemu.models.search.regression import checked_search
from lightemu.models.tobit import Tobit
from lightemu.numerics.linalg import threads_for
from lightemu.progress import progress_bar

SMALL_SPACE = 2**11
MOST_DESIGN_VALUES = 30_000_000
ITERATIONS_PER_TERM = 200
FEWEST_CORRECTION_DRAWS, MOST_CORRECTION_DRAWS = 512, 16_384
CORRECTION_DRAWS_OVER_SPACE = 1_000_000


def search_tobit(
    emulator: Tobit, runs: Runs, settings: SearchSettings, rng: np.random.Generator
) -> tuple[ModelSpace, ModelPosterior]:
    _require_supported(settings)
    space = _censored_space(emulator, runs, settings)
    models = space.models
    no_outputs = Regression.of(models, runs.x, np.empty((len(runs), 0)), "n")
    fullest = start_at(models, no_outputs, np.ones(len(models), dtype=bool))[0].included
    affordable = CORRECTION_DRAWS_OVER_SPACE // (models.count or CORRECTION_DRAWS_OVER_SPACE)
    evidence = Evidence(space, fullest, min(max(affordable, FEWEST_CORRECTION_DRAWS), MOST_CORRECTION_DRAWS))
    with threads_for(len(models.basis)):
        if settings.enumerates(models, SMALL_SPACE):
            listed = enumerate_models(models, no_outputs)
            every = progress_bar("Scoring models", listed.included(np.arange(len(listed.packed))))
            scores = np.array([evidence(included) for included in every])
            posterior = weigh_models(listed.packed, scores, listed.log_prior, len(models))
        else:
            moves = JointMoves if settings.method == "gibbs" else MarginalMoves
            search = partial(run_censored_search, evidence, moves)
            planned = ITERATIONS_PER_TERM * max(10, len(models))
            posterior = checked_search(search, models, planned, settings, rng)
        intercept = evidence(np.zeros(len(models), dtype=bool))
    return models, replace(posterior, log_bayes_factor=posterior.log_bayes_factor - intercept)


def _require_supported(settings: SearchSettings) -> None:
    if settings.g == "empirical-bayes":
        raise InputError("A Tobit search has no empirical Bayes. Use g='hyper-g/n', which also learns g.")
    if settings.directions != "all":
        raise InputError("A Tobit search scores every output by itself. Leave out directions.")


def _censored_space(emulator: Tobit, runs: Runs, settings: SearchSettings) -> CensoredSpace:
    forced = Basis(runs.space, with_parents(runs.resolve(settings.force)))
    smallest = replace(emulator.problem(runs), basis=forced, prior="weak")
    side = np.column_stack([regression.data.side for regression in smallest.regressions])
    # Every model must leave enough uncensored values to be fitted afterwards.
    spare_runs = int(np.count_nonzero(side, axis=0).max()) + FEWEST_DF
    models = candidate_models(runs, emulator.terms, settings, spare_runs)
    if len(runs) * len(models.basis) > MOST_DESIGN_VALUES:
        raise InputError(
            f"A search over {len(models.basis):,} columns takes at most "
            f"{MOST_DESIGN_VALUES // len(models.basis):,} runs, not {len(runs):,}. "
            "Search on a sample of the runs, then fit the terms found to them all."
        )
    return CensoredSpace.of(models, runs.x, smallest.runs.y, side, settings.g)
