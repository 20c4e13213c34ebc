"""Whether a field's intervals can be trusted. The cells of a run err together, so runs are the trials."""

import numpy as np
from scipy import special

from lightemu.analysis.validation.calibration import (
    FEWEST_TRIALS,
    LOW_COVERAGE,
    SIGNIFICANCE,
    SLIGHTLY_LOW_COVERAGE,
)
from lightemu.analysis.validation.scores import LEVEL, Scores
from lightemu.inputs.columns import name_runs

HIGH_COVERAGE = 0.985


def judge_field_calibration(scores: Scores) -> tuple[str, str]:
    """On the cells that are expected to hold a value, since the zeros would flatter it."""
    by_run = scores.per_run.get("coverage_expected", scores.per_run["coverage"]).dropna()
    if by_run.empty:
        return "untested", "No cell is expected to hold a value, so there are no intervals to judge."
    coverage, error = (
        scores.overall.get("coverage_expected", scores.overall["coverage"]),
        scores.coverage_error,
    )
    held = f"Where a value is expected, the {LEVEL:.0%} intervals hold {coverage:.1%} of the cells"
    highest = coverage - error * special.stdtrit(len(by_run) - 1, SIGNIFICANCE) if len(by_run) > 1 else np.inf
    if coverage < LOW_COVERAGE and highest < LEVEL:
        return "too narrow", f"{held}: they are too narrow."
    if coverage < SLIGHTLY_LOW_COVERAGE and highest < LEVEL:
        return "slightly narrow", f"{held}: a little narrow, but a fair guide."
    if len(by_run) < FEWEST_TRIALS or coverage - 2 * error < LOW_COVERAGE:
        return "unclear", f"{held}, but there are too few runs to judge them."
    if coverage - 2 * error > HIGH_COVERAGE:
        return "too wide", f"{held} and are wider than they need be, which errs on the safe side."
    return "good", f"{held}, and {by_run.min():.0%} in the worst, {name_runs([by_run.idxmin()])}."
