"""Validation on test runs."""

from typing import overload

from lightemu.analysis.validation.fields import FieldValidation, validate_field
from lightemu.analysis.validation.joint import joint_test
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.run_notes import remark_on_runs, seen_in_training
from lightemu.analysis.validation.scoring import score
from lightemu.analysis.validation.verdict import judge
from lightemu.inputs.columns import Table, as_frame, select_columns
from lightemu.inputs.preparation import read_outcomes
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
    outputs = select_columns(as_frame(Y_test, "y", fit.outputs), fit.outputs)
    y, failed = read_outcomes(inputs, outputs, known=runs.y, limits=fit.emulator.stated_limits)
    y, labels = y[~failed], inputs.index[~failed]
    prediction = fit.predict(inputs[~failed])
    scores = score(runs, labels, y, prediction.marginals())
    seen = seen_in_training(runs.x, prediction.x)
    notes = remark_on_runs(inputs.index[failed], prediction.extrapolated, seen)
    outcome = joint_test(fit.predictive, prediction.x[~seen], y[~seen], fit.outputs, scores.uncertain)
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
        extrapolated_runs=tuple(labels[prediction.extrapolated.to_numpy()]),
        training_runs=tuple(labels[seen]),
    )
