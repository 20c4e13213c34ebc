"""The default emulator: several emulators, weighted and given a width by how they predict held-out runs."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.stacking import calibrate_width, loss, stacking_weights
from lightemu.inputs.columns import Table
from lightemu.inputs.folds import can_hold_out
from lightemu.inputs.kinds import extremes
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed
from lightemu.inputs.space import Space
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.shifted_log import ShiftedLog
from lightemu.models.default.fit import DefaultFit
from lightemu.models.default.folds import ENOUGH_HELD_OUT, grid_slices
from lightemu.models.default.held_out import FEWEST_LEFT_OUT_ALONE, HeldOut, held_out, is_plenty, left_out
from lightemu.models.default.members import (
    ALL,
    COMPONENTS,
    FIRST,
    MANY_RUNS,
    POLYNOMIAL,
    RIDGES,
    SEPARATE,
    VARYING,
    Members,
)
from lightemu.models.default.piles import filled_in, notice_limits
from lightemu.models.default.scale import learn_scale
from lightemu.models.emulator import Emulator, Plan
from lightemu.models.process.model import MOST_RUNS
from lightemu.models.process.outputs import Combinations
from lightemu.models.trend import EXACT
from lightemu.predictive.local_width import LocalWidth

FEWEST_RUNS = 5
PILOT_RUNS, PILOT_SCORED = 400, 1200  # the pilot's kernels are fitted to so many runs, and tried on so many
PILOT_WEIGHT = 0.1  # a member needs this much in the pilot to be fitted to all the runs
HUGE_RUNS = 4000  # from here on, only the best Gaussian process is
WORTH_MONTE_CARLO = 0.05  # the gain in log error for which ridges may make Sobol indices inexact
# Held-out runs say little about points beyond them, where errors outgrow the members' own variances.
WIDENING = 6.0


def fit(
    X: Table, Y: Table, *, space: Space | None = None, seed: Seed = 0, transform: str | None = None
) -> DefaultFit:
    """Fit the default emulator. Printing it says what it chose.

    Parameters
    ----------
    X, Y : table
        Runs by inputs, and runs by outputs.
    space : Space, optional
        The inputs' kinds and ranges. By default they are read off X.
    seed : int or Generator
        For the folds and the search over polynomials.
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.

    Returns
    -------
    DefaultFit

    Examples
    --------
    >>> import lightemu as le
    >>> X = le.latin_hypercube(le.simulators.branin.space, 30, seed=0)
    >>> le.fit(X, le.simulators.branin(X)).predict(X[:3]).mean.shape
    (3, 1)
    """
    return DefaultEmulator(transform=transform).fit(X, Y, space=space, seed=seed)


def fewest_runs(space: Space) -> int:
    return max(FEWEST_RUNS, len(space) + 4)


@dataclass(frozen=True)
class DefaultEmulator(Emulator[DefaultFit], tag="default-emulator"):
    """The averaged polynomial and several Gaussian processes, stacked by cross-validation.

    Parameters
    ----------
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    adapt_outputs : bool
        Whether it may learn a scale for a single output, and treat outputs that pile up as censored.
        It never does with a `transform`.
    """

    adapt_outputs: bool = field(default=True, kw_only=True)

    def needs(self, plan: Plan) -> tuple[int, int]:
        return fewest_runs(plan.space), plan.coefficients("linear")

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> "DefaultFit":
        runs = runs.without_copies()
        points = runs.point_count
        if points < fewest_runs(runs.space):
            raise InputError(
                f"An emulator of {len(runs.space)} input(s) needs at least "
                f"{fewest_runs(runs.space)} distinct runs, but there are {points}. "
                "Add runs (ten an input is usual) or drop inputs."
            )
        if len(runs) > MOST_RUNS:
            raise InputError(
                f"The default emulator takes at most {MOST_RUNS:,} runs, and there are {len(runs):,}. Fit it "
                "to a part of them, or fit AveragedPolynomial() (--model averaged) to all."
            )
        order = rng.permutation(len(runs)) if len(runs) > MANY_RUNS else np.zeros(len(runs))
        pilot, tried = (
            np.flatnonzero(~can_hold_out(runs, order >= most)) for most in (PILOT_RUNS, PILOT_SCORED)
        )
        members, scale, limits = self._first_member(runs, pilot, rng)
        names: Collection[str] = ALL
        if len(pilot) < len(runs):
            members, names = _after_pilot(members, pilot, tried)
        whole = self._stack(members, names, runs, scale, limits)
        if members.runs is runs:
            return whole
        # Its coefficients are to be those of the outputs as they were given.
        return replace(whole, polynomial=Members(runs, rng).fit([POLYNOMIAL])[POLYNOMIAL])

    def fit_prepared(self, runs: Runs, rng: np.random.Generator) -> DefaultFit:
        if self.transform and self.adapt_outputs:  # The user has said how to model the outputs.
            return replace(replace(self, adapt_outputs=False).fit_prepared(runs, rng), emulator=self)
        return super().fit_prepared(runs, rng)

    def _first_member(
        self, runs: Runs, pilot: np.ndarray, rng: np.random.Generator
    ) -> tuple[Members, ShiftedLog | None, np.ndarray | None]:
        """The one that the others start from, on the outputs as they are best modelled."""
        if self.adapt_outputs and (limits := notice_limits(runs)) is not None:
            with suppress(InputError):  # Too few runs may lie within the limits.
                filled, scale = filled_in(runs, limits, pilot, rng)
                return Members(filled, rng).started(), scale, limits
        members = Members(runs, rng).started()
        if self.adapt_outputs and FIRST in members.fits:
            found = learn_scale(members.fits[FIRST].parts[0], members.modes[FIRST][0], pilot)
            if found is not None:
                scale, mode = found
                return Members(Gaussian(scale).modelled(runs), rng, {FIRST: [mode]}).started(), scale, None
        return members, None, None

    def _stack(
        self,
        members: Members,
        names: Collection[str],
        given: Runs,
        scale: ShiftedLog | None,
        limits: np.ndarray | None,
    ) -> DefaultFit:
        runs, fits = members.runs, members.fit(names)
        slices, scored = list(grid_slices(runs, members.rng)), runs.fitted_outputs
        if not (slices or is_plenty(runs, FEWEST_LEFT_OUT_ALONE)):
            fits = {name: fits[name] for name in _hopeful(left_out(fits, runs), scored)}
        held = held_out(members, fits, slices)
        # A value that was filled in says nothing about the size of errors.
        y = given.y[held.rows]
        seen = np.ones_like(y, dtype=bool) if limits is None else (y > limits[0]) & (y < limits[1])
        weights = _weights(replace(held, errors=held.errors * seen), scored)
        shares = _shares(held, weights, scored)
        errors, sds = np.tensordot(weights, held.errors, 1), np.sqrt(np.tensordot(shares, held.sds**2, 1))
        # A fold in which an output is constant claims no error at all, which no factor could put right.
        sds = np.where(sds > 0, sds, np.sqrt((sds**2).mean(axis=0)))
        # The weights were fitted to these very errors, so Akaike's correction applies again.
        optimism = np.exp((np.count_nonzero(weights) - 1) / errors[:, scored].size)
        scores = np.where(seen, optimism * errors / np.maximum(sds, EXACT), np.nan)[:, scored]
        local, nearby = (None, np.ones(len(scores))) if slices else _local_width(members, held.rows, scores)
        factors = np.ones(len(runs.outputs))
        factors[scored], df = calibrate_width(
            scores / nearby[:, None], by_output=not Combinations(runs).exist
        )
        used = {name for name, use in zip(held.names, weights + shares, strict=True) if use}
        whole = DefaultFit(
            self,
            given,
            names=tuple(held.names),
            errors=np.sqrt((held.errors[:, :, scored] ** 2).mean(axis=(1, 2))),
            weights=weights,
            shares=shares,
            members={name: fit for name, fit in fits.items() if name in used or name == POLYNOMIAL},
            factors=factors,
            df=df,
            held_rows=held.rows,
            held_mean=np.where(runs.varying, runs.y[held.rows] + errors * runs.spread, runs.centre),
            held_sd=sds * runs.spread * np.outer(nearby, factors),
            widening=WIDENING,
            local=local,
            scale=scale,
            limits=limits,
        )
        return _within_held_out_errors(whole, members.rng) if slices else whole


def _after_pilot(members: Members, pilot: np.ndarray, tried: np.ndarray) -> tuple[Members, list[str]]:
    """The members whose kernels, fitted to a part of the runs, do well on the rest. They go on from there."""
    runs, rng = members.runs, members.rng
    piloted = Members(runs.take(pilot), rng, members.modes)
    names = list(piloted.fit(ALL))
    wider = Members(runs.take(tried), rng, piloted.modes, is_fold=True, fixed=True)
    held = left_out(wider.fit(names), wider.runs, flattered=False).among(
        np.flatnonzero(~np.isin(tried, pilot))
    )
    if not len(held.rows):
        return members, [FIRST, POLYNOMIAL]
    weights = dict(zip(held.names, _weights(held, runs.fitted_outputs), strict=True))
    ranked = sorted(
        (name for name in weights if weights[name] >= PILOT_WEIGHT), key=lambda name: -weights[name]
    )
    return members.starting_from(piloted.modes), [
        *ranked[: 1 if len(runs) > HUGE_RUNS else None],
        FIRST,
        POLYNOMIAL,
    ]


def _hopeful(held: HeldOut, scored: np.ndarray) -> list[str]:
    """Those that are worth refitting: for their weight, as a start for others, or for their variance."""
    if not len(held.rows):
        return held.names
    pairs = zip(held.names, _weights(held, scored), strict=True)
    return [name for name, weight in pairs if weight or name in (FIRST, POLYNOMIAL, VARYING)]


def _weights(held: HeldOut, scored: np.ndarray) -> np.ndarray:
    """Constant outputs have no error and no say."""
    errors, others = held.errors[:, :, scored], np.not_equal(held.names, RIDGES)
    weights, without = stacking_weights(errors), np.zeros(len(errors))
    if not weights[~others].any() or not others.any():
        return weights
    without[others] = stacking_weights(errors[others])
    gain = loss(np.tensordot(without, errors, 1)) - loss(np.tensordot(weights, errors, 1))
    return weights if gain > WORTH_MONTE_CARLO else without


def _local_width(
    members: Members, rows: np.ndarray, scores: np.ndarray
) -> tuple[LocalWidth | None, np.ndarray]:
    """With each held-out run's factor from the other points."""
    runs, sizes = members.runs, np.ma.masked_invalid(np.abs(scores))
    sizes = (sizes / (sizes.mean(axis=0) + 1e-300)).mean(axis=1).filled(np.nan)
    known, nearby = np.isfinite(sizes), np.ones(len(rows))
    points, point_of_row, counts = np.unique(
        runs.groups[rows[known]], return_inverse=True, return_counts=True
    )
    # Errors may vary along an input that the mean hardly does, so distances follow the ranges only halfway.
    scales = members.fits[FIRST].r.to_numpy() ** 0.25 if FIRST in members.fits else np.ones(len(runs.space))
    local, factors = LocalWidth.learnt(
        runs.x[points],
        np.bincount(point_of_row, sizes[known]) / counts,
        scales,
        np.array(runs.space.level_counts),
    )
    nearby[known] = factors[point_of_row]
    return local, nearby


def _within_held_out_errors(whole: "DefaultFit", rng: np.random.Generator) -> "DefaultFit":
    """A missing slice doubles a gap in the grid, so the errors across it bound those of the whole fit.

    The factors alone can be huge, since a fold that is left with few values may be sure of a wrong curve.
    """
    runs = whole.stacked
    shape = (ENOUGH_HELD_OUT, len(runs.space))
    lower, upper = extremes(runs.x)
    between = rng.uniform(lower, upper, shape)
    x = np.where(runs.space.level_counts, runs.x[rng.integers(len(runs), size=len(between))], between)
    variance = (whole.blend.marginals(x).sd ** 2).mean(axis=0)
    bound = ((whole.held_mean - runs.y[whole.held_rows]) ** 2).mean(axis=0)
    excess = np.divide(variance, bound, out=np.ones_like(bound), where=bound > 0)
    return replace(whole, factors=whole.factors / np.sqrt(np.maximum(excess, 1)))


def _shares(held: HeldOut, weights: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Each member's share of the variance.

    Separate outputs have independent errors, which would make a total look too certain. Their share goes
    to a member that knows how the errors go together.
    """
    names, shares = held.names, weights.copy()
    if SEPARATE in names and len(names) > 1:
        others = [name for name in names if name != SEPARATE]
        receiver = (
            COMPONENTS if COMPONENTS in names else max(others, key=lambda name: weights[names.index(name)])
        )
        shares[names.index(receiver)] += shares[names.index(SEPARATE)]
        shares[names.index(SEPARATE)] = 0
    if VARYING not in names:
        return shares
    # A model of the noise may do little for the mean, and still know best where the errors are large.
    errors, alone = np.abs(np.tensordot(weights, held.errors, 1))[:, scored], np.equal(names, VARYING)

    def misfit(mixed: np.ndarray) -> float:
        sds = np.sqrt(np.tensordot(mixed, held.sds[:, :, scored] ** 2, 1)) + EXACT
        return float(np.log((errors / sds).mean(axis=0) + EXACT).mean() + np.log(sds).mean())

    return min((part * alone + (1 - part) * shares for part in np.linspace(0, 1, 5)), key=misfit)
