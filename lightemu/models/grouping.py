"""Fitting an emulator to runs that lack some outputs: once for each group of outputs, on the runs it has."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lightemu.errors import InputError, listing
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.imputation import impute
from lightemu.inputs.output_groups import narrowed
from lightemu.inputs.runs import Runs
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.combinations import Combinations
from lightemu.models.fit import Fit

MOST_IMPUTED = 0.2  # of an output's runs

PART = 1e-6  # of a total's sd: an output that adds less is no part of it
MOST_LOST_FOR_TOTALS = 0.25  # of the runs


class Groups(NamedTuple):
    runs: Runs
    fits: tuple[Fit, ...]
    rows: tuple[np.ndarray, ...]


def fit_groups(
    runs: Runs, y: np.ndarray, columns: Sequence[np.ndarray], fit_one: Callable[[int, Runs], Fit]
) -> Groups:
    """Fit each group to the runs in which `y`, the outputs with any imputed values, is complete."""
    fits: dict[int, Fit] = {}
    rows = [np.flatnonzero(~np.isnan(y[:, own]).any(axis=1)) for own in columns]
    # The smallest goes first, so that a refusal comes at once.
    for number in np.argsort(list(map(len, rows)), kind="stable").tolist():
        own = replace(runs, y=y).select(columns[number]).take(rows[number])
        try:
            if not len(own) or own.point_count < 2:
                raise InputError("An emulator needs runs at different inputs.")
            own = narrowed(own)
            fits[number] = fit_one(number, own)
        except InputError as error:
            if len(own) == len(runs):
                raise
            raise InputError(
                f"Output {listing(own.outputs, 5)} has values in {len(own)} of {len(runs)} runs, and cannot "
                f"be fitted to those. Leave it out to fit the others. {error}"
            ) from error
        rows[number] = rows[number][_kept(own, fits[number].runs)]
    # Some emulators drop exact copies of a run.
    kept = runs.originals | np.isin(np.arange(len(runs)), np.concatenate(rows))
    position = np.cumsum(kept) - 1
    ordered = tuple(fits[number] for number in range(len(columns)))
    return Groups(runs.take(kept), ordered, tuple(position[own] for own in rows))


def _kept(given: Runs, kept: Runs) -> np.ndarray:
    """The positions of runs that were taken, in order, from those given."""
    rows = iter(range(len(given)))
    return np.array(
        [
            next(row for row in rows if np.array_equal(given.x[row], x) and np.array_equal(given.y[row], y))
            for x, y in zip(kept.x, kept.y, strict=True)
        ]
        if len(kept) < len(given)
        else list(rows)
    )


def imputed(runs: Runs, likelihood: Any, wanted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The outputs with scattered gaps filled, and for each the error to expect of that, or else NaN.

    Counts and outputs that pile up at a limit keep their gaps, since a mean is not a value that they take.
    """
    y, errors = runs.y.copy(), np.full(len(runs.outputs), np.nan)
    if not isinstance(likelihood, Gaussian) or likelihood.censors:
        return y, errors
    latent = likelihood.to_latent(y)
    piled = np.any([(y == end).sum(axis=0) > 2 for end in (np.nanmin(y, 0), np.nanmax(y, 0))], axis=0)
    usable = (np.isnan(y).mean(axis=0) <= MOST_IMPUTED) & ~np.isinf(latent).any(axis=0)
    filled = usable & wanted & ~(piled & runs.varying) & ~runs.present.all(axis=0)
    if filled.any():
        latent[:, usable], errors[usable] = impute(runs.x, runs.space.level_counts > 0, latent[:, usable])
        y = np.where(filled & ~runs.present, likelihood.from_latent(latent), y)
    return np.where(runs.varying | runs.present | ~filled, y, runs.centre), np.where(filled, errors, np.nan)


def with_totals_whole(runs: Runs) -> np.ndarray:
    """The outputs, with a total and its parts all missing where any one is, so that they are fitted together.

    Their predictions then add up. That is given up if it would cost them many runs.
    """
    complete = runs.take(runs.present.all(axis=1))
    if len(complete) <= FEWEST_DF + 1 or (combinations := Combinations(complete)).weights is None:
        return runs.y
    uses = np.abs(combinations.weights * complete.spread[combinations.sources, None] / complete.spread) > PART
    linked = uses[uses.sum(axis=1) > 1].any(axis=0)
    lacking = ~runs.present[:, linked].all(axis=1)
    return (
        np.where(np.outer(lacking, linked), np.nan, runs.y)
        if lacking.mean() <= MOST_LOST_FOR_TOTALS
        else runs.y
    )
