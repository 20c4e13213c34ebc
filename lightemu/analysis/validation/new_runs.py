"""Validation on test runs."""

import numpy as np

from lightemu.analysis.validation.cases import Cases, score_cases
from lightemu.analysis.validation.joint import joint_test
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.run_notes import remark_on_runs, seen_in_training
from lightemu.analysis.validation.verdict import judge
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.grids import read_outputs
from lightemu.inputs.preparation import read_outcomes
from lightemu.models.fit import Fit, require_fit


def validate(fit: Fit, X_test: Table, Y_test: Table) -> Validation:
    """Score a fit on runs that it was not fitted to.

    Parameters
    ----------
    fit : Fit
    X_test, Y_test : table
        The test runs' inputs and outputs, or for a field its maps. Columns are matched by name, and extra
        ones are ignored.

    Returns
    -------
    Validation
        The measures, a verdict and advice.
    """
    require_fit(fit, whole_field=True)
    runs = fit.runs
    inputs, outputs = as_frame(X_test, "x", runs.columns), read_outputs(Y_test, fit.outputs, runs.grid)
    y, failed = read_outcomes(inputs, outputs, known=runs.y, limits=fit.emulator.stated_limits)
    y, labels = y[~failed], inputs.index[~failed]
    prediction = fit.predict(inputs[~failed])
    cases = Cases.of(fit, prediction.x, y, len(y))
    scores, notes = score_cases(fit, labels, [(np.arange(len(y)), cases)])
    seen = seen_in_training(runs.points, prediction.x)
    notes = remark_on_runs(inputs.index[failed], prediction.extrapolated, seen) + notes
    outcome = joint_test(fit.predictive, prediction.x[~seen], y[~seen], fit.outputs, scores.uncertain)
    joint, reason = (None, outcome) if isinstance(outcome, str) else (outcome, None)
    mostly_seen = bool(seen.mean() > 0.5)
    # The verdict is about new inputs, so training runs get no say in it.
    judged = scores.take(~seen) if seen.any() and not (mostly_seen or runs.grid) else scores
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
        of_field=runs.grid is not None,
    )
