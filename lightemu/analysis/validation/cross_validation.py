"""Validation without test runs: each run is predicted from the others."""

from collections.abc import Iterator
from typing import overload

import numpy as np
import pandas as pd

from lightemu.analysis.validation.fields import FieldValidation, cross_validate_field
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.scoring import score
from lightemu.analysis.validation.verdict import judge
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inputs.columns import name_runs
from lightemu.inputs.folds import assign_folds, can_hold_out
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.field.fit import FieldFit
from lightemu.models.fit import Fit, require_fit
from lightemu.progress import progress_bar

DEFAULT_FOLDS = 10
FLATTERY = "these figures flatter a little. Test runs, or folds=10 (--folds 10), give a fairer check."


@overload
def cross_validate(fit: Fit, folds: int | None = None, seed: Seed = 0) -> Validation: ...
@overload
def cross_validate(fit: FieldFit, folds: int | None = None, seed: Seed = 0) -> FieldValidation: ...
def cross_validate(
    fit: Fit | FieldFit, folds: int | None = None, seed: Seed = 0
) -> Validation | FieldValidation:
    """Leave one run out in closed form, or with `folds` refit that many times.

    The default emulator reports the folds that it was chosen on.
    Runs at the same inputs are always left out together.
    """
    if isinstance(fit, FieldFit):
        return cross_validate_field(fit, folds, as_generator(seed))
    require_fit(fit)
    runs, rng = fit.runs, as_generator(seed)
    if folds is None and (found := fit.held_out()) is not None:
        held = runs.take(found[0])
        scores = score(runs, pd.Index(held.labels), held.y, [(slice(None), found[1])])
        caution = f"The weights and the width were chosen on these same runs, so {FLATTERY}"
        return _result(fit, scores.take(np.argsort(found[0])), "The fit's own", [caution])
    if folds is None and (law := fit.leave_one_out()) is not None:
        scores = score(runs, pd.Index(runs.labels), runs.y, [(slice(None), law)])
        learnt = fit.emulator.learnt_once
        cautions = [f"{learnt} on all the runs, so {FLATTERY}"] if learnt else []
        return _result(fit, scores, "Leave-one-out", cautions)
    if folds is None:
        folds = min(DEFAULT_FOLDS, runs.point_count)
    return cross_validate_on(fit, assign_folds(runs, folds, rng), rng)


def cross_validate_on(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator, scored: np.ndarray | None = None
) -> Validation:
    """Refit without each of the given folds, and score the runs in it, or those marked `scored`."""
    fit.require_refittable()
    runs = fit.runs
    scores = score(runs, pd.Index(runs.labels), runs.y, _held_out_laws(fit, fold_of_run, rng))
    scores = scores if scored is None else scores.take(scored)
    return _result(fit, scores, f"{len(np.unique(fold_of_run))}-fold", [])


def _held_out_laws(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Marginals]]:
    runs = fit.runs
    for fold in progress_bar("Cross-validating", np.unique(fold_of_run)):
        held = can_hold_out(runs, fold_of_run == fold)
        rows = np.flatnonzero(held)
        if not len(rows):
            continue
        try:
            law = fit.refit(runs.take(~held), rng).predictive
        except InputError as error:
            raise InputError(
                f"The emulator cannot be refitted without {name_runs(runs.take(held).labels, 5)}. "
                f"More folds leave more runs to fit. {error}"
            ) from error
        for block in law.point_blocks(len(rows)):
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
