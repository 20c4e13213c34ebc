"""Validation on test runs."""

from dataclasses import replace
from functools import partial

import numpy as np

from lightemu.analysis.validation.cases import Cases, score_cases
from lightemu.analysis.validation.joint import JointTest, joint_test
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.run_notes import remark_on_runs, seen_in_training
from lightemu.analysis.validation.trial import Trial
from lightemu.analysis.validation.verdict import judge
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.grids import read_outputs
from lightemu.inputs.preparation import has_inputs, read_outcomes
from lightemu.inputs.run_ids import labelled_by_id
from lightemu.models.field.fit import FieldFit
from lightemu.models.fit import Fit, require_fit
from lightemu.models.grouped_fit import GroupedFit


def validate(fit: Fit, X_test: Table, Y_test: Table) -> Validation:
    """Score a fit on runs that it was not fitted to.

    Parameters
    ----------
    fit : Fit
    X_test, Y_test : table
        The test runs' inputs and outputs, or for a field its maps. Columns are matched by name, and extra
        ones are ignored. Each output is scored on the runs that have it.

    Returns
    -------
    Validation
        The measures, a verdict and advice.
    """
    require_fit(fit, whole_field=True)
    runs = fit.runs
    inputs, outputs = as_frame(X_test, "x", runs.columns), read_outputs(Y_test, fit.outputs, runs.grid)
    inputs, outputs = labelled_by_id(inputs, outputs, [*runs.space, *runs.constants, *fit.outputs])
    keepable = None if runs.grid else partial(has_inputs, inputs, runs.space)
    y, failed = read_outcomes(inputs, outputs, runs.y, fit.emulator.stated_limits, keepable)
    y, labels = y[~failed], inputs.index[~failed]
    prediction = fit.predict(inputs[~failed])
    cases = Cases.of(fit, prediction.x, y, len(y))
    scores, notes = score_cases(fit, labels, [(np.arange(len(y)), cases)])
    seen = seen_in_training(runs.points, prediction.x)
    notes = remark_on_runs(inputs.index[failed], prediction.extrapolated, seen) + notes
    outcome = _joint_test(fit, prediction.x[~seen], y[~seen], scores.uncertain)
    joint, reason = (None, outcome) if isinstance(outcome, str) else (outcome, None)
    mostly_seen = bool(seen.mean() > 0.5)
    # The verdict is about new inputs, so training runs get no say in it.
    judged = scores
    if seen.any() and not mostly_seen:
        judged = scores.take(~scores.labels.isin(labels[seen]) if isinstance(fit, FieldFit) else ~seen)
        notes.append("The verdict and the joint test leave the training runs out.")
    return Validation(
        f"Validation on {len(y):,} test run(s)",
        scores,
        judge(fit, judged, joint, mostly_seen, tuple(inputs.index[failed])),
        joint,
        reason,
        tuple(notes),
        failed_runs=tuple(inputs.index[failed]),
        extrapolated_runs=tuple(labels[prediction.extrapolated.to_numpy()]),
        training_runs=tuple(labels[seen]),
        of_field=runs.grid is not None,
        trial=Trial(fit, (prediction.x[~seen], y[~seen])),
    )


def _joint_test(fit: Fit, x: np.ndarray, y: np.ndarray, usable: np.ndarray) -> JointTest | str:
    """On the runs that have all the outputs tested. Of a fit in groups, those are the main group's."""
    predictive, names, notes = fit.predictive, fit.outputs, []
    if isinstance(fit, GroupedFit):
        number = fit.fits.index(fit.main)
        predictive, names = fit.predictive.parts[number], fit.main.outputs
        y, usable = y[:, fit.columns[number]], usable[fit.columns[number]]
        notes += ["Outputs that were fitted to other runs are not in it."] * (len(fit.fits) > 1)
    whole = ~(np.isnan(y) & usable).any(axis=1)
    if len(x) and not whole.any():
        return "no test run has all the outputs"
    outcome = joint_test(predictive, x[whole], y[whole], names, usable)
    return outcome if isinstance(outcome, str) else replace(outcome, notes=(*outcome.notes, *notes))
