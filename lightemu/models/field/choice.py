"""Choosing a field emulator's scale, coordinates and terms, by how well they predict held-out runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.errors import DataWarning, InputError, naming
from lightemu.inputs.fields import FieldRuns
from lightemu.inputs.folds import assign_folds, can_hold_out, held_out_sets
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, term_names
from lightemu.models.field.cells import CellLayout
from lightemu.models.field.envelope import find_envelope
from lightemu.models.field.terms import first_terms, grow
from lightemu.models.tobit import Tobit, TobitFit
from lightemu.progress import progress_bar

SAMPLED_CELLS = 30_000
JUDGED_CELLS = 100_000
HELD_OUT_SHARE = 4  # one run in this many
FOLDS = 8
COVERED = 0.95
DECADES = 6  # below the field's large values, at most, to the detection limit
COLUMNS_A_ROUND = 8
MOST_COLUMNS = 80
NEGLIGIBLE_GAIN = 0.01  # in the mean log score of a cell that is not zero
PATIENCE = 2  # rounds without a gain; a term may pay only through those that it opens the way to


@dataclass(frozen=True)
class Trial:
    layout: CellLayout
    tobit: Tobit
    crps: float


def detection_limit(values: np.ndarray) -> float:
    """The smallest value reported, unless a tail runs on so far that it would dominate a log scale."""
    positive = values[values > 0]
    # Just below the smallest, so that it does not count as zero itself.
    return float(max(positive.min() * (1 - 1e-9), np.quantile(positive, 0.99) * 10.0**-DECADES))


def choose(
    emulator: Any, data: FieldRuns, layout: CellLayout, rng: np.random.Generator
) -> tuple[CellLayout, Tobit]:
    """Settle whatever the user left open."""
    layouts = [layout, layout.with_log_distances(data.coordinates.distances)]
    if emulator.log_distance is not None or not data.coordinates.distances:
        layouts = [layouts[bool(emulator.log_distance)]]
    transforms = (None, "log") if emulator.transform == "auto" else (emulator.transform,)
    limits = dict.fromkeys(transforms, emulator.lower or 0.0)
    if "log" in limits and not emulator.lower:
        limits["log"] = detection_limit(data.y)

    def tobit(terms: Terms, transform: str | None) -> Tobit:
        return Tobit(terms, lower=limits[transform], transform=transform, sampler=emulator.sampler)

    if len(layouts) == len(transforms) == 1 and emulator.terms != "auto":
        return layouts[0], tobit(emulator.terms, transforms[0])
    held, seed = _held_out(data, rng), rng.integers(2**63)
    kept, left_out = data.take(~held), data.take(held)
    trials = []
    for each in progress_bar("Choosing the model", layouts):
        # Cells near a source, or in a far corner, are few; a polynomial that never saw them goes wild.
        favour, envelope = each.rarity(kept), find_envelope(each, kept)
        train, test = (
            each.table(part, -(-SAMPLED_CELLS // len(part)), rng, favour) for part in (kept, left_out)
        )
        # One seed, so that every option is judged on the same cells.
        judged = each.table(left_out, -(-JUDGED_CELLS // len(left_out)), np.random.default_rng(seed))
        for transform in transforms:
            with quietly(), naming(f"Choosing the model on {len(kept)} of the runs"):
                if emulator.terms == "auto":
                    fit = _search_terms(tobit(1, transform), len(each.axes), train, test, rng)
                else:
                    fit = tobit(emulator.terms, transform).fit_runs(train, rng)
            crps = fit.as_field(envelope).marginals(judged.x).crps(judged.y).mean()
            trials.append(Trial(each, fit.emulator, float(crps)))
    best = min(trials, key=lambda trial: np.nan_to_num(trial.crps, nan=np.inf))
    return best.layout, best.tobit


def _search_terms(
    tobit: Tobit, coordinates: int, train: Runs, test: Runs, rng: np.random.Generator
) -> TobitFit:
    space = train.space
    terms = first_terms(train, coordinates)
    fits: list[TobitFit] = []
    scores: list[float] = []
    best = 0
    while len(fits) - best <= PATIENCE:
        try:
            fit = replace(tobit, terms=term_names(terms, space)).fit_runs(train, rng)
        except InputError as error:
            if fits:  # The runs cannot support this many terms.
                break
            raise InputError(f"The simplest field emulator cannot be fitted to them. {error}") from None
        fits.append(fit)
        scores.append(
            fit.predictive.marginals(test.x).logpdf(test.y).sum() / max(1, (test.y > tobit.lower).sum())
        )
        if scores[-1] > scores[best] + NEGLIGIBLE_GAIN:
            best = len(fits) - 1
        gradient, weight = (values[:, 0] for values in fit.working_values(train))
        room = min(COLUMNS_A_ROUND, MOST_COLUMNS - len(fit.basis))
        if room <= 0 or (grown := grow(space, terms, train.x, gradient, weight, room)) == terms:
            break
        terms = grown
    return fits[best]


def widening(tobit: Tobit, layout: CellLayout, data: FieldRuns, rng: np.random.Generator) -> float:
    """How much larger the errors are on runs that the coefficients were not fitted to.

    The posterior counts cells as independent, and so misses the error that comes from having few runs.
    """
    per_run, favour = -(-SAMPLED_CELLS // len(data)), layout.rarity(data)
    sets = list(held_out_sets(data, assign_folds(data.groups, FOLDS, rng)))
    with quietly():
        whole = tobit.fit_runs(layout.table(data, per_run, rng, favour), rng)
        errors: list[np.ndarray] = []
        for held in progress_bar("Checking the spread", sets):
            test = layout.table(data.take(held), per_run, rng)
            test = test.take(test.y[:, 0] > tobit.lower)
            with suppress(InputError):  # A term may need the very runs that are held out.
                without = tobit.fit_runs(layout.table(data.take(~held), per_run, rng, favour), rng)
                errors.append(np.column_stack([without.residuals(test), whole.residuals(test)]))
    if not sum(map(len, errors)):
        return 1.0
    outside, inside = np.quantile(np.abs(np.concatenate(errors)), COVERED, axis=0)
    return float(max(1.0, outside / inside)) if inside else 1.0


@contextmanager
def quietly() -> Iterator[None]:
    """For trial fits. The one that is kept gives its own warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


def _held_out(data: FieldRuns, rng: np.random.Generator) -> np.ndarray:
    """Whole runs, since a cell is all but known from its neighbours. Every level stays in training."""
    # Runs with no field at all are dealt out last, so that both parts get some with one.
    held = can_hold_out(data, assign_folds(data.groups, HELD_OUT_SHARE, rng, last=~data.y.any(axis=1)) == 1)
    if not data.y[held].any():
        raise InputError(
            "Too few runs have a field to choose a model by. Add runs, or give terms, transform and "
            "log_distance."
        )
    return held
