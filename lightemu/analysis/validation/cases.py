"""The values that a fit is scored on: each run's outputs or, for a field, a sample of its cells."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.scoring import Block, score, trusted_spread
from lightemu.errors import InputError
from lightemu.inputs.run_limits import LimitedRuns
from lightemu.inputs.runs import Runs
from lightemu.models.field.fit import FieldFit
from lightemu.models.fit import Fit
from lightemu.models.limits import predictive_of
from lightemu.predictive.predictive import Predictive
from lightemu.progress import progress_bar

MOST_SCORED_CELLS = 500_000


@dataclass(frozen=True, eq=False)
class Cases:
    predictive: Predictive
    x: np.ndarray
    y: np.ndarray
    owners: np.ndarray  # the run of each row
    unreached: float = 0.0  # the sum of the values that are taken to be zero, and so are not scored
    of_rows: Callable[[slice], Predictive] | None = None  # where rows may have limits of their own

    @classmethod
    def of(cls, fit: Fit, x: np.ndarray, y: np.ndarray, run_count: int) -> "Cases":
        """For some of the `run_count` runs that are scored in all."""
        if not isinstance(fit, FieldFit):
            return cls(fit.predictive, x, y, np.arange(len(x)))
        rng, field, rows, values, unreached = np.random.default_rng(len(x)), fit.over_grid, [], [], 0.0
        for point, maps in zip(x, y, strict=True):
            cells = np.sort(rng.choice(field.count, _cells_per_run(fit, run_count), replace=False))
            own, (inside,) = field.among(cells).rows(point[None])
            rows.append(own)
            values.append(maps[cells[inside], None])
            unreached += maps[cells[~inside]].sum()
        owners = np.repeat(np.arange(len(x)), list(map(len, rows)))
        return cls(field.cell, np.concatenate(rows), np.concatenate(values), owners, unreached)

    @classmethod
    def of_runs(cls, fit: Fit, runs: Runs, run_count: int) -> "Cases":
        cases = cls.of(fit, runs.points, runs.y, run_count)
        if not isinstance(runs, LimitedRuns):
            return cases
        return replace(cases, of_rows=lambda rows: predictive_of(fit, runs.take(np.arange(len(runs))[rows])))

    def blocks(self) -> Iterator[Block]:
        for rows in progress_bar("Scoring", list(self.predictive.point_blocks(len(self.x)))):
            predictive = self.of_rows(rows) if self.of_rows else self.predictive
            yield rows, predictive.marginals(self.x[rows])


def _cells_per_run(fit: Fit, run_count: int) -> int:
    return min(len(fit.outputs), math.ceil(MOST_SCORED_CELLS / max(run_count, 1)))


def _field_spread(fit: FieldFit) -> np.ndarray:
    """From run to run, so that a pattern which all runs share earns nothing. It is per scored cell."""
    runs = fit.runs
    variance = ((trusted_spread(runs, runs.wild) * runs.varying) ** 2).sum()
    return np.sqrt([variance / np.mean([inside.sum() for inside, _ in runs.reached()]) or 1.0])


def score_cases(
    fit: Fit, labels: pd.Index, parts: Iterable[tuple[np.ndarray, Cases]]
) -> tuple[Scores, list[str]]:
    """Scores in the order of `labels`, and notes. A part is the positions of some runs, and their cases."""
    training: Runs = fit.runs
    spread = None
    if isinstance(fit, FieldFit):
        training = fit.layout.table(fit.runs, _cells_per_run(fit, len(fit.runs)), np.random.default_rng(0))
        spread = _field_spread(fit)
    scored, unreached, total = [], 0.0, 0.0
    for positions, cases in parts:
        unreached, total = unreached + cases.unreached, total + cases.unreached + cases.y.sum()
        if len(owners := positions[cases.owners]):
            scores = score(training, labels[owners], cases.y, cases.blocks(), spread)
            scored.append((owners, scores if fit.runs.grid else replace(scores, inputs=cases.x.copy())))
    if not scored:
        raise InputError(
            "None of these runs can be scored: the emulator predicts no value of them. Give other runs."
        )
    order = np.argsort(np.concatenate([owners for owners, _ in scored]), kind="stable")
    notes = []
    if fit.runs.grid and (count := _cells_per_run(fit, len(labels))) < len(fit.outputs):
        notes.append(f"Scored on {count:,} random cells of each run, less those taken to be zero.")
    if unreached:
        notes.append(
            f"Not scored: {100 * unreached / total:.3g}% of the total lies in cells taken to be zero."
        )
    return Scores.joined([scores for _, scores in scored]).take(order), notes
