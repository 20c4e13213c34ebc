"""Validation on test runs."""

from typing import overload

import numpy as np

from lightemu.analysis.validation.fields import FieldValidation, validate_field
from lightemu.analysis.validation.joint import joint_test
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.verdict import judge
from lightemu.errors import warn
from lightemu.inputs.columns import Table, as_frame, name_runs, select_columns
from lightemu.inputs.preparation import read_outcomes
from lightemu.inputs.runs import first_at_same_point
from lightemu.models.field.fit import FieldFit
from lightemu.models.fit import Fit, require_fit


@overload
def validate(fit: Fit, X_test: Table, Y_test: Table) -> Validation: ...
@overload
def validate(fit: FieldFit, X_test: Table, Y_test: Table) -> FieldValidation: ...
def validate(fit: Fit | FieldFit, X_test: Table, Y_test: Table) -> Validation | FieldValidation:
    """Score the fit on test runs. Columns are matched by name, and extra ones are ignored."""
    if isinstance(fit, FieldFit):
        return validate_field(fit, X_test, Y_test)
    require_fit(fit)
    runs = fit.runs
    inputs = as_frame(X_test, "x", runs.columns)
    y, failed = read_outcomes(inputs, select_columns(as_frame(Y_test, "y", fit.outputs), fit.outputs))
    y, labels = y[~failed], inputs.index[~failed]
    prediction = fit.predict(inputs[~failed])
    scores = Scores.collect(runs, labels, y, prediction.marginals())
    seen = first_at_same_point(np.vstack([runs.x, prediction.x]))[len(runs) :] < len(runs)
    outside = prediction.extrapolated.to_numpy()

    notes = []
    if seen.any():
        notes.append(
            f"{seen.sum():,} of {len(y):,} test runs are at the inputs of training runs, which flatters "
            f"the emulator: {name_runs(labels[seen], 5)}."
        )
        warn(notes[-1])
    if failed.any():
        notes.append(f"Left out as failed: {name_runs(inputs.index[failed], 5)}.")
    if outside.any():
        notes.append(
            f"{outside.sum():,} of {len(y):,} test runs are extrapolated, with an input outside the range of "
            f"the training runs: {name_runs(labels[outside], 5)}."
        )
    outcome = joint_test(fit.law, prediction.x[~seen], y[~seen], fit.outputs, scores.uncertain)
    joint, reason = (None, outcome) if isinstance(outcome, str) else (outcome, None)
    mostly_seen = bool(seen.mean() > 0.5)
    # The verdict is about new inputs, so training runs get no say in it.
    judged = scores.take(~seen) if seen.any() and not mostly_seen else scores
    if judged is not scores:
        notes.append("The verdict and the joint test leave the training runs out.")
    return Validation(
        f"Validation on {len(y):,} test run(s)",
        scores,
        judge(fit, judged, joint, mostly_seen),
        joint,
        reason,
        tuple(notes),
        failed_runs=tuple(inputs.index[failed]),
        extrapolated_runs=tuple(labels[outside]),
        training_runs=tuple(labels[seen]),
    )
