"""Validation of a field emulator, on whole runs that it was not fitted to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from lightemu.analysis.validation.run_notes import remark_on_runs, seen_in_training
from lightemu.analysis.validation.scores import LEVEL, Scores
from lightemu.analysis.validation.scoring import score
from lightemu.display import Figures, Heading, Part, Shown
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, naming
from lightemu.inputs.columns import Table, as_frame, name_runs
from lightemu.inputs.fields import Field, read_field
from lightemu.inputs.folds import assign_folds, can_hold_out
from lightemu.inputs.preparation import read_outcomes
from lightemu.models.field.fit import FieldFit
from lightemu.models.field.prediction import FieldPrediction
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar

MOST_SCORED_CELLS = 500_000
FIELD_FOLDS = 4

# A prediction for some runs, and what they gave: runs by cells.
type Batch = tuple[FieldPrediction, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class FieldValidation(Shown):
    """Measures over the cells that the field can reach. Intervals are central 95% ones."""

    title: str
    scores: Scores  # a row for each scored cell, labelled by its run
    notes: tuple[str, ...]

    @property
    def expected(self) -> np.ndarray:
        """The cells that are more likely than not to hold a value."""
        return cast(np.ndarray, self.scores.chance)[:, 0] < 0.5

    @property
    def overall(self) -> pd.Series:
        """As for any fit, with a standard error over runs for the coverage where a value is expected."""
        covered, runs = self.scores.covered[self.expected, 0], self.scores.labels[self.expected]
        error = np.nan
        if runs.nunique() > 1:
            # The cells of one run err together, so runs are what is counted.
            sums = pd.Series(covered - covered.mean()).groupby(runs.to_numpy(), sort=False).sum()
            error = sums.std() * np.sqrt(len(sums)) / len(covered)
        added = pd.Series({"coverage_expected_se": error})
        return pd.concat([self.scores.overall, added]).rename("overall")

    @property
    def reliability(self) -> pd.DataFrame:
        return self.scores.reliability.copy()

    @property
    def per_run(self) -> pd.DataFrame:
        scores = self.scores
        cells = {
            "rmse": scores.errors[:, 0] ** 2,
            "crps": scores.crps[:, 0],
            "coverage": scores.covered[:, 0],
            "coverage_expected": np.where(self.expected, scores.covered[:, 0], np.nan),
        }
        table = pd.DataFrame(cells, scores.labels).groupby(level=0, sort=False).mean()
        return table.assign(rmse=np.sqrt(table["rmse"]))

    def _parts(self) -> list[Part]:
        key = (
            f"Zeros inflate plain coverage. coverage_expected, whose target is {LEVEL}, is over the cells "
            "that are more likely than not to hold a value. Cells of one run err together: see per_run."
        )
        return [Heading(self.title), Figures(self.overall.to_frame()), "", key, *self.notes]


def validate_field(fit: FieldFit, X_test: Table, field: Field) -> FieldValidation:
    runs = fit.data.runs
    inputs = as_frame(X_test, "x", runs.columns)
    y, failed = read_outcomes(inputs, read_field(field, like=fit.grid)[1], known=runs.y)
    prediction, labels = fit.predict(inputs[~failed]), inputs.index[~failed]
    known = np.column_stack([runs.x[:, fit.data.shaping], *fit.data.placement.values()])
    new = np.column_stack([prediction.x[:, 0], *prediction.placement.values()])
    notes = remark_on_runs(inputs.index[failed], prediction.extrapolated, seen_in_training(known, new))
    batches = [(prediction, y[~failed])]
    return _score_cells(fit, f"Validation on {len(labels):,} test run(s)", batches, len(labels), notes)


def cross_validate_field(fit: FieldFit, folds: int | None, rng: np.random.Generator) -> FieldValidation:
    """Each refit makes its choices afresh."""
    data, folds = fit.data, FIELD_FOLDS if folds is None else folds
    fold_of_run = assign_folds(data.runs, folds, rng)
    masks = [held for fold in range(folds) if (held := can_hold_out(data.runs, fold_of_run == fold)).any()]

    def batches() -> Iterator[Batch]:
        for held in progress_bar("Cross-validating", masks):
            left_out = data.take(held)
            with naming(f"Refitting without {name_runs(left_out.runs.labels, 5)}"):
                refit = fit.emulator.fit_prepared(data.take(~held), rng)
            yield refit.predict(left_out.inputs), left_out.runs.y

    count = sum(held.sum() for held in masks)
    return _score_cells(fit, f"{folds}-fold cross-validation on {count:,} run(s)", batches(), count, [])


def _score_cells(
    fit: FieldFit, title: str, batches: Iterable[Batch], runs: int, notes: list[str]
) -> FieldValidation:
    rng, available = np.random.default_rng(0), len(fit.grid.cells)
    per_run = min(available, -(-MOST_SCORED_CELLS // max(runs, 1)))
    parts: list[tuple[Predictive, np.ndarray]] = []
    observed: list[np.ndarray] = []
    labels: list[Any] = []
    missed, total = 0.0, 0.0
    for prediction, y in batches:
        for run, label in enumerate(prediction.extrapolated.index):
            cells = np.sort(rng.choice(available, per_run, replace=False))
            rows, (inside,) = prediction.rows(run, cells)
            missed, total = missed + y[run, cells[~inside]].sum(), total + y[run, cells].sum()
            if len(rows):
                parts.append((prediction.field.law, rows))
                observed.append(y[run, cells[inside], None])
                labels.append(label)
    if not parts:
        raise InputError("No cell of these runs lies where the field can reach. Give other runs.")
    # The scale of the field, which `error` divides by, comes from a sample of the training cells.
    training = fit.layout.table(fit.data, -(-MOST_SCORED_CELLS // len(fit.data)), rng)
    by_cell = pd.Index(labels).repeat([len(part) for part in observed])
    scores = score(training, by_cell, np.concatenate(observed), _laws(parts))
    if per_run < available:
        notes = [*notes, f"Scored on {per_run:,} random cells of each run, less those taken to be zero."]
    if missed:
        notes = [
            *notes,
            f"Not scored: {100 * missed / total:.3g}% of the total lies in cells taken to be zero.",
        ]
    return FieldValidation(title, scores, tuple(notes))


def _laws(parts: list[tuple[Predictive, np.ndarray]]) -> Iterator[tuple[slice, Marginals]]:
    start = 0
    for law, rows in progress_bar("Scoring", parts):
        for block in law.point_blocks(len(rows)):
            yield slice(start + block.start, start + block.stop), law.marginals(rows[block])
        start += len(rows)
