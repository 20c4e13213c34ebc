"""The members' weights, and the width of their average, from how they predict held-out runs."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from lightemu.distributions.marginals import StudentT
from lightemu.inference.stacking import (
    DFS,
    calibrate_censored_width,
    calibrate_width,
    loss,
    optimism,
    stacking_weights,
    within_limits,
)
from lightemu.inputs.kinds import extremes
from lightemu.models.combinations import Combinations
from lightemu.models.default.fit import DefaultFit
from lightemu.models.default.folds import ENOUGH_HELD_OUT, grid_slices
from lightemu.models.default.held_out import FEWEST_LEFT_OUT_ALONE, HeldOut, held_out, is_plenty, left_out
from lightemu.models.default.members import COMPONENTS, FIRST, POLYNOMIAL, RIDGES, SEPARATE, VARYING, Members
from lightemu.models.trend import EXACT
from lightemu.predictive.censored_width import CensoredWidth, chance_inside
from lightemu.predictive.local_width import LocalWidth

WORTH_MONTE_CARLO = 0.05  # the gain in log error for which ridges may make Sobol indices inexact
# Held-out runs say little about points beyond them, where errors outgrow the members' own variances.
WIDENING = 6.0
NOISE_SHARES, INFLATIONS = (0.0, 0.5, 1.0), (0.0, 1.0, 3.0, 7.0)


def stack(emulator: Any, members: Members, names: Collection[str]) -> DefaultFit:
    """The fit to the outputs as the members have them."""
    runs, fits = members.runs, members.fit(names)
    seed = int(members.rng.integers(2**63)) if members.fold_seed is None else members.fold_seed
    fold_rng, scored = np.random.default_rng(seed), runs.fitted_outputs
    slices = list(grid_slices(runs, fold_rng))
    if not (slices or members.is_sampled or is_plenty(runs, FEWEST_LEFT_OUT_ALONE)):
        fits = {name: fits[name] for name in _hopeful(members, left_out(fits, runs))}
    held = held_out(members, fits, slices, fold_rng)
    weights = weigh(members, held)
    errors = np.tensordot(weights, held.errors, 1)
    shares, inflation = _for_noise(held, _shares(held.names, weights), errors, scored)
    sds = held.blended_sds(shares, inflation)
    # A fold in which an output is constant claims no error at all, which no factor could put right.
    sds = np.where(sds > 0, sds, np.sqrt((sds**2).mean(axis=0)))
    scores = (errors / np.maximum(sds, EXACT))[:, scored] * optimism(held.errors[weights > 0][:, :, scored])
    sides = members.sides[held.rows]
    local: LocalWidth | CensoredWidth | None = None
    nearby, factors = np.ones(len(errors)), np.ones(len(runs.outputs))
    if sides.any():
        latent = StudentT(runs.y[held.rows] + errors * runs.spread, sds * runs.spread, DFS[-1])
        inside = chance_inside(latent, *members.ends)
        factor, df = calibrate_censored_width(scores[:, 0], sides, inside)
        local, nearby = CensoredWidth(factor, *members.ends), within_limits(factor, inside)
    else:
        if not slices:
            local, nearby = _local_width(members, held.rows, scores)
        factors[scored], df = calibrate_width(
            scores / nearby[:, None], by_output=not Combinations(runs).exist
        )
    used = {name for name, use in zip(held.names, weights + shares, strict=True) if use}
    whole = DefaultFit(
        emulator,
        runs,
        names=tuple(held.names),
        errors=np.sqrt((_visible_errors(members, held) ** 2).mean(axis=(1, 2))),
        weights=weights,
        shares=shares,
        members={name: fit for name, fit in fits.items() if name in used or name == POLYNOMIAL},
        factors=factors,
        df=df,
        held_rows=held.rows,
        held_mean=np.where(runs.varying, runs.y[held.rows] + errors * runs.spread, runs.centre),
        held_sd=sds * runs.spread * np.outer(nearby, factors),
        widening=0.0 if sides.any() else WIDENING,
        local=local,
        inflation=inflation,
        fold_seed=seed,
    )
    return _within_held_out_errors(whole, members.rng) if slices and not sides.any() else whole


def _visible_errors(members: Members, held: HeldOut) -> np.ndarray:
    """A prediction beyond the limit of a censored value is no error, and constant outputs have none."""
    errors = held.errors[:, :, members.runs.fitted_outputs]
    return np.where(errors * members.sides[held.rows, None] > 0, 0.0, errors)


def weigh(members: Members, held: HeldOut) -> np.ndarray:
    errors, others = _visible_errors(members, held), np.not_equal(held.names, RIDGES)
    if members.sides.any():  # Beyond a limit the members' values have no common scale, so one is chosen.
        return np.eye(len(errors))[np.argmin([loss(each) for each in errors])]
    weights, without = stacking_weights(errors), np.zeros(len(errors))
    if not weights[~others].any() or not others.any():
        return weights
    without[others] = stacking_weights(errors[others])
    gain = loss(np.tensordot(without, errors, 1)) - loss(np.tensordot(weights, errors, 1))
    return weights if gain > WORTH_MONTE_CARLO else without


def _hopeful(members: Members, held: HeldOut) -> list[str]:
    """Those that are worth refitting: for their weight, as a start for others, or for their variance."""
    if not len(held.rows):
        return held.names
    pairs = zip(held.names, weigh(members, held), strict=True)
    return [name for name, weight in pairs if weight or name in (FIRST, POLYNOMIAL, VARYING)]


def _local_width(
    members: Members, rows: np.ndarray, scores: np.ndarray
) -> tuple[LocalWidth | None, np.ndarray]:
    """With each held-out run's factor from the other points."""
    runs, sizes = members.runs, np.abs(scores)
    sizes = (sizes / (sizes.sum(axis=0) + 1e-300)).sum(axis=1)
    points, point_of_row, counts = np.unique(runs.near_copies[rows], return_inverse=True, return_counts=True)
    # Errors may vary along an input that the mean hardly does, so distances follow the ranges only halfway.
    scales = members.fits[FIRST].r.to_numpy() ** 0.25 if FIRST in members.fits else np.ones(len(runs.space))
    local, factors = LocalWidth.learnt(
        runs.x[points], np.bincount(point_of_row, sizes) / counts, scales, np.array(runs.space.level_counts)
    )
    return local, factors[point_of_row]


def _within_held_out_errors(whole: "DefaultFit", rng: np.random.Generator) -> "DefaultFit":
    """A missing slice doubles a gap in the grid, so the errors across it bound those of the whole fit.

    The factors alone can be huge, since a fold that is left with few values may be sure of a wrong curve.
    They can also be too small, so the sd is at least the members' disagreement between the values.
    """
    runs = whole.runs
    shape = (ENOUGH_HELD_OUT, len(runs.space))
    lower, upper = extremes(runs.x)
    between = rng.uniform(lower, upper, shape)
    x = np.where(runs.space.level_counts, runs.x[rng.integers(len(runs), size=len(between))], between)
    blend, each = whole.blend, whole.blend.marginals(x)
    variance = (each.sd**2).mean(axis=0)
    least = np.mean([(member.mean(x) - each.mean) ** 2 for member in blend.members], axis=(0, 1))
    most = ((whole.held_mean - runs.y[whole.held_rows]) ** 2).mean(axis=0)
    wanted = np.maximum(np.where(most > 0, np.minimum(variance, most), variance), least)
    ratio = np.divide(wanted, variance, out=np.ones_like(most), where=variance > 0)
    return replace(whole, factors=whole.factors * np.sqrt(ratio))


def _shares(names: list[str], weights: np.ndarray) -> np.ndarray:
    """Each member's share of the variance.

    Separate outputs have independent errors, which would make a total look too certain. Their share goes
    to a member that knows how the errors go together.
    """
    shares = weights.copy()
    if SEPARATE in names and len(names) > 1:
        others = [name for name in names if name != SEPARATE]
        receiver = (
            COMPONENTS if COMPONENTS in names else max(others, key=lambda name: weights[names.index(name)])
        )
        shares[names.index(receiver)] += shares[names.index(SEPARATE)]
        shares[names.index(SEPARATE)] = 0
    return shares


def _for_noise(
    held: HeldOut, shares: np.ndarray, errors: np.ndarray, scored: np.ndarray
) -> tuple[np.ndarray, float]:
    """The shares and the inflation under which the errors are likeliest.

    A model of the noise may do little for the mean, and still know best where the errors are large.
    Where the noise is small, it is the error of the mean that shows, and members tend to understate that.
    """
    alone = np.equal(held.names, VARYING)
    mixes = [part * alone + (1 - part) * shares for part in NOISE_SHARES] if alone.any() else [shares]

    def misfit(choice: tuple[np.ndarray, float]) -> float:
        sds = held.blended_sds(*choice)[:, scored] + EXACT
        return float(
            np.log(((errors[:, scored] / sds) ** 2).mean(axis=0) + EXACT).mean() / 2 + np.log(sds).mean()
        )

    return min(product(mixes, (0.0,) if held.mean_sds is None else INFLATIONS), key=misfit)
