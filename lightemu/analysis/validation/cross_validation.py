"""Validation without test runs: each run is predicted from the others."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lightemu.analysis.validation.cases import Cases, score_cases
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.scoring import score
from lightemu.analysis.validation.verdict import judge
from lightemu.errors import InputError
from lightemu.inputs.columns import name_runs
from lightemu.inputs.folds import assign_folds, held_out_sets, require_folds
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit, require_fit
from lightemu.progress import progress_bar

DEFAULT_FOLDS, FIELD_FOLDS = 10, 4
UNPREDICTABLE = "No run can be predicted from the others. Add runs, use fewer terms, or give test runs."
FLATTERY = "these figures flatter a little. Test runs, or folds=10 (--folds 10), give a fairer check."


def cross_validate(fit: Fit, folds: int | None = None, seed: Seed = 0) -> Validation:
    """Predict each of a fit's runs from the others. Runs at the same inputs are left out together.

    Parameters
    ----------
    fit : Fit
    folds : int, optional
        Refit that many times. By default one run is left out at a time where that has a closed form, and the
        default emulator reports the folds that it was chosen on.
    seed : int or Generator, optional
        For the folds and the refits.

    Returns
    -------
    Validation
    """
    require_fit(fit, whole_field=True)
    runs, rng = fit.runs, as_generator(seed)
    if folds is None and (found := fit.held_out()) is not None:
        held = runs.take(found[0])
        scores = score(runs, pd.Index(held.labels), held.y, [(slice(None), found[1])])
        caution = f"The weights and the width were chosen on these same runs, so {FLATTERY}"
        return _result(fit, scores.take(np.argsort(found[0])), "The fit's own", [caution])
    if folds is None and (left_out := fit.leave_one_out()) is not None:
        scores = score(runs, pd.Index(runs.labels), runs.y, [(slice(None), left_out)])
        learnt = fit.emulator.learnt_once
        cautions = [f"{learnt} on all the runs, so {FLATTERY}"] if learnt else []
        return _result(fit, scores, "Leave-one-out", cautions)
    if folds is None:
        folds = min(FIELD_FOLDS if runs.grid else DEFAULT_FOLDS, runs.point_count)
    require_folds(folds, runs)
    return cross_validate_on(fit, assign_folds(runs.groups, folds, rng), rng)


def cross_validate_on(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator, scored: np.ndarray | None = None
) -> Validation:
    """Refit without each of the given folds, and score the runs in it, or those marked `scored`."""
    fit.require_refittable()
    runs, labels = fit.runs, pd.Index(fit.runs.labels)
    wanted = np.ones(len(runs), dtype=bool) if scored is None else scored
    sets = list(held_out_sets(runs, fold_of_run))
    if not sets:
        raise InputError(UNPREDICTABLE)

    def parts() -> Iterator[tuple[np.ndarray, Cases]]:
        for held in progress_bar("Cross-validating", sets):
            try:
                refit = fit.refit(runs.take(~held), rng)
            except InputError as error:
                raise InputError(
                    f"The emulator cannot be refitted without {name_runs(labels[held], 5)}. "
                    f"More folds leave more runs to fit. {error}"
                ) from error
            rows = np.flatnonzero(held & wanted)
            yield rows, Cases.of_runs(refit, runs.take(rows), len(runs))

    scores, notes = score_cases(fit, labels, parts())
    kept_in = tuple(labels[wanted & ~np.any(sets, axis=0)])
    return _result(fit, scores, f"{len(np.unique(fold_of_run))}-fold", notes, kept_in)


def _result(
    fit: Fit, scores: Scores, method: str, notes: list[str], kept_in: tuple[object, ...] = ()
) -> Validation:
    lost = ~scores.present.any(axis=1)
    if lost.all():
        raise InputError(UNPREDICTABLE)
    if unpredictable := (*kept_in, *scores.labels[lost]):
        notes = [
            *notes,
            f"Left out, since the other runs cannot predict them: {name_runs(unpredictable, 5)}.",
        ]
        scores = scores.take(~lost)
    of_field = fit.runs.grid is not None
    return Validation(
        f"{method} cross-validation on {scores.labels.nunique() if of_field else len(scores):,} run(s)",
        scores,
        judge(fit, scores),
        joint_reason="it needs separate test runs",
        run_notes=tuple(notes),
        failed_runs=fit.failed_runs,
        unpredictable_runs=unpredictable,
        of_field=of_field,
    )
