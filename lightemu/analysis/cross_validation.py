"""Validation without test runs: each run is predicted from the others."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lightemu.analysis.result import Validation
from lightemu.analysis.scores import Scores
from lightemu.analysis.validation import require_fit
from lightemu.analysis.verdict import judge
from lightemu.errors import InputError, require_count
from lightemu.inference.law import blocks
from lightemu.inference.marginals import Marginals
from lightemu.inputs.columns import name_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.base import Fit
from lightemu.progress import progress_bar

DEFAULT_FOLDS = 10


def cross_validate(fit: Fit, folds: int | None = None, seed: Seed = 0) -> Validation:
    """Leave one run out in closed form, or with `folds` refit that many times.

    Runs at the same inputs are always left out together.
    """
    require_fit(fit)
    runs, rng = fit.runs, as_generator(seed)
    if folds is None and (law := fit.leave_one_out()) is not None:
        scores = Scores.collect(runs, pd.Index(runs.labels), runs.y, [(slice(None), law)])
        caution = (
            "The kernel was fitted on all the runs, so these figures flatter a little. "
            "Test runs, or folds=10 (--folds 10), give a fairer check."
        )
        return _result(fit, scores, "Leave-one-out", [caution] if hasattr(fit.emulator, "kernel") else [])
    if folds is None:
        folds = min(DEFAULT_FOLDS, len(np.unique(runs.groups)))
    return cross_validate_on(fit, assign_folds(runs, folds, rng), rng)


def assign_folds(runs: Runs, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each run's fold. It depends on the distinct points alone, so fits to one table can share it."""
    require_count("folds", folds, least=2)
    points, point_of_run = np.unique(runs.groups, return_inverse=True)
    if folds > len(points):
        raise InputError(
            f"folds is {folds}, but there are only {len(points)} distinct runs. Use fewer folds."
        )
    return (rng.permutation(len(points)) % folds)[point_of_run]


def cross_validate_on(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator, scored: np.ndarray | None = None
) -> Validation:
    """Refit without each of the given folds, and score the runs in it, or those marked `scored`."""
    runs = fit.runs
    scores = Scores.collect(runs, pd.Index(runs.labels), runs.y, _held_out_laws(fit, fold_of_run, rng))
    scores = scores if scored is None else scores.take(scored)
    return _result(fit, scores, f"{len(np.unique(fold_of_run))}-fold", [])


def _held_out_laws(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Marginals]]:
    runs = fit.runs
    for fold in progress_bar("Cross-validating", np.unique(fold_of_run)):
        held = fold_of_run == fold
        # No emulator predicts a level that it has not seen, so the last runs at a level stay in training.
        for column in np.flatnonzero(runs.space.level_counts):
            held &= np.isin(runs.x[:, column], runs.x[~held, column])
        rows = np.flatnonzero(held)
        if not len(rows):
            continue
        try:
            law = fit.refit(runs.take(~held), rng).law
        except InputError as error:
            raise InputError(
                f"The emulator cannot be refitted without {name_runs(runs.take(held).labels, 5)}. "
                f"More folds leave more runs to fit. {error}"
            ) from error
        for block in blocks(len(rows), law.width):
            yield rows[block], law.marginals(runs.x[rows[block]])


def _result(fit: Fit, scores: Scores, method: str, notes: list[str]) -> Validation:
    lost = np.isnan(scores.mean).any(axis=1)
    if lost.all():
        raise InputError(
            "No run can be predicted from the others. Add runs, use fewer terms, or give test runs."
        )
    unpredictable = tuple(scores.labels[lost])
    if unpredictable:
        notes = [
            *notes,
            f"Left out, since the other runs cannot predict them: {name_runs(unpredictable, 5)}.",
        ]
        scores = scores.take(~lost)
    return Validation(
        f"{method} cross-validation on {len(scores):,} run(s)",
        scores,
        judge(fit, scores),
        joint_reason="it needs separate test runs",
        run_notes=tuple(notes),
        failed_runs=fit.failed_runs,
        unpredictable_runs=unpredictable,
    )
