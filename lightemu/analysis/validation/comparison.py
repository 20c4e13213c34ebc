"""Several fits scored on the same runs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from lightemu.analysis.validation.cross_validation import cross_validate_on, matched_blocks
from lightemu.analysis.validation.new_runs import validate
from lightemu.analysis.validation.result import MEASURES_KEY, Validation
from lightemu.display import Figures, Heading, Part, Shown, format_number
from lightemu.errors import InputError, listing, naming
from lightemu.inputs.columns import Table, as_frame
from lightemu.inputs.folds import assign_folds, require_folds
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit, require_fit

SHOWN_MEASURES = ["rmse", "error", "rmspe", "coverage", "width", "crps", "seconds"]
GAP_MEASURES = ["mean_shift", "largest_mean_shift", "sd_ratio", "variance_from_r"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """What `compare` returns. `validations` holds each fit's predictions, scores and verdict."""

    title: str
    validations: Mapping[str, Validation]
    seconds: Mapping[str, float]
    pairs: tuple[tuple[str, str], ...]  # a plug-in and a fully Bayesian fit of one specification

    @property
    def table(self) -> pd.DataFrame:
        """A row for each fit: the measures of `Validation.overall`, and the time it took to fit."""
        rows = [each.overall for each in self.validations.values()]
        table = pd.DataFrame(rows, index=pd.Index(list(self.validations), name="fit"))
        return table.assign(seconds=np.array(list(self.seconds.values()), dtype=float))

    @property
    def per_output(self) -> pd.DataFrame:
        return pd.concat({name: each.per_output for name, each in self.validations.items()}, names=["fit"])

    @property
    def plug_in_gap(self) -> pd.DataFrame:
        """A row for each of `pairs`. Shifts in the mean are in units of the fully Bayesian sd."""
        rows = [_gap(self.validations[plug_in], self.validations[full]) for plug_in, full in self.pairs]
        index = pd.MultiIndex.from_tuples(self.pairs, names=["plug_in", "full_bayes"])
        return pd.DataFrame(rows, index, GAP_MEASURES, dtype=float)

    def _shown(self) -> pd.DataFrame:
        table = self.table[SHOWN_MEASURES].map(format_number).rename_axis(None)
        return table.assign(calibration=[each.calibration for each in self.validations.values()])

    def _remarks(self) -> list[str]:
        remarks = [MEASURES_KEY]
        holders: dict[str, list[str]] = {}
        for name, validation in self.validations.items():
            for note in validation.run_notes:
                holders.setdefault(note, []).append(name)
        for note, names in holders.items():
            remarks.append(note if len(names) == len(self.validations) else f"For {listing(names)}: {note}")
        for gap in self.plug_in_gap.dropna().reset_index().itertuples():
            remarks.append(
                f"{gap.plug_in!r} against {gap.full_bayes!r}: the means differ by {gap.mean_shift:.2f} sd "
                f"(at most {gap.largest_mean_shift:.2f}), and the plug-in sd is {gap.sd_ratio:.0%} of the "
                f"fully Bayesian one. Uncertainty in r makes up {gap.variance_from_r:.1%} of the variance."
            )
        return remarks

    def _parts(self) -> list[Part]:
        return [Heading(self.title), Figures(self._shown()), "", *self._remarks()]


def compare(
    fits: Mapping[str, Fit],
    X_test: Table | None = None,
    Y_test: Table | None = None,
    folds: int = 5,
    seed: Seed = 0,
) -> Comparison:
    """Score named fits on test runs or, without them, by refitting each on the same folds.

    Parameters
    ----------
    fits : mapping of str to Fit
        The fits, by name.
    X_test, Y_test : table, optional
        Test runs by inputs, and by outputs. Give both or neither.
    folds : int
        The number of cross-validation folds, if there are no test runs.
    seed : int or Generator, optional
        Makes the result repeatable.

    Returns
    -------
    Comparison
        The fits' scores in one table.
    """
    fits = _checked(fits)
    if X_test is None and Y_test is None:
        validations = _on_folds(fits, folds, as_generator(seed))
        title = f"Comparison by {folds}-fold cross-validation on {{:,}} run(s)"
    elif X_test is None or Y_test is None:
        raise InputError("Give both X_test and Y_test, or neither to compare by cross-validation.")
    else:
        validations = _on_test_runs(fits, X_test, Y_test)
        title = "Comparison on {:,} test run(s)"
    return Comparison(
        title.format(max(len(each.scores) for each in validations.values())),
        validations,
        {name: fit.seconds for name, fit in fits.items()},
        tuple((one, other) for one in fits for other in fits if _is_plug_in_of(fits[one], fits[other])),
    )


def _checked(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(name, str) for name in fits):
        raise InputError("Name each fit, as in compare({'plug-in': fit, 'full Bayes': fit.sample()}).")
    first = next(iter(fits))
    for name, fit in fits.items():
        with naming(repr(name)):
            require_fit(fit)
        if unshared := set(fit.outputs) ^ set(fits[first].outputs):
            raise InputError(
                f"Only one of {first!r} and {name!r} has the output {listing(sorted(unshared), 5)}. "
                "Compare fits to the same outputs."
            )
    return dict(fits)


def _on_test_runs(fits: dict[str, Fit], X_test: Table, Y_test: Table) -> dict[str, Validation]:
    # An array is named once, since the fits may list the outputs in different orders.
    outputs = as_frame(Y_test, "y", next(iter(fits.values())).outputs)
    validations = {}
    for name, fit in fits.items():
        with naming(repr(name)):
            validations[name] = validate(fit, X_test, outputs)
    return validations


def _on_folds(fits: dict[str, Fit], folds: int, rng: np.random.Generator) -> dict[str, Validation]:
    """Some fits keep exact copies of a run and others drop them, so each is scored once."""
    distinct = {name: fit.runs.take(fit.runs.originals) for name, fit in fits.items()}
    first = next(iter(fits))
    for name, runs in distinct.items():
        if not _same_runs(distinct[first], runs):
            raise InputError(
                f"{first!r} and {name!r} were fitted to different runs, so they cannot share folds. "
                "Fit both to one table, or give X_test and Y_test."
            )
    require_folds(folds, distinct[first])
    shared_folds = assign_folds(matched_blocks(distinct[first]), folds, rng)
    # One seed for all, so that a fit's row does not depend on which fits come before it.
    refit_seed = rng.integers(2**63)
    validations = {}
    for name, fit in fits.items():
        scored, fold_of_run = fit.runs.originals, np.zeros(len(fit.runs), dtype=int)
        fold_of_run[scored] = shared_folds
        fold_of_run[~scored] = fold_of_run[fit.runs.groups[~scored]]
        with naming(repr(name)):
            validations[name] = cross_validate_on(fit, fold_of_run, np.random.default_rng(refit_seed), scored)
    return validations


def _same_runs(one: Runs, other: Runs) -> bool:
    """The fits may scale the inputs differently, or use different ones."""
    order = pd.Index(other.outputs).get_indexer(list(one.outputs))
    if not np.array_equal(one.y, other.y[:, order], equal_nan=True):
        return False
    inputs, others = one.space.decode(one.x), other.space.decode(other.x)
    return all(_same_values(inputs[name], others[name]) for name in one.space if name in other.space)


def _same_values(one: pd.Series, other: pd.Series) -> bool:
    try:
        numbers = np.array([one, other], dtype=float)
    except ValueError:
        return one.tolist() == other.tolist()
    return np.allclose(numbers[0], numbers[1], atol=1e-9 * np.ptp(numbers))


def _same_setting(one: Any, other: Any) -> bool:
    """By value, since priors hold arrays and a loaded fit has its own copies of them."""
    if is_dataclass(one) and type(one) is type(other):
        return all(
            _same_setting(getattr(one, each.name), getattr(other, each.name))
            for each in fields(one)
            if each.compare
        )
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_same_setting, one, other))
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return bool(one == other)


def _is_plug_in_of(plug_in: Fit, full: Fit) -> bool:
    return (
        plug_in.trace is None
        and full.trace is not None
        and full.predictive.mixes_kernels
        and _same_setting(plug_in.emulator, full.emulator)
        and plug_in.outputs == full.outputs
        and np.array_equal(plug_in.runs.x, full.runs.x)
        and np.array_equal(plug_in.runs.y, full.runs.y, equal_nan=True)
    )


def _gap(plug_in: Validation, full: Validation) -> list[float]:
    fixed, mixed = plug_in.scores, full.scores
    judged = mixed.uncertain & (mixed.sd > 0)
    if not judged.any():
        return [np.nan] * len(GAP_MEASURES)
    sd = mixed.sd[judged]
    shift = np.abs(fixed.mean - mixed.mean)[judged] / sd
    # A default fit may hold an average of polynomials, whose disagreement has nothing to do with r.
    share = (mixed.share_between * mixed.sd**2 - fixed.share_between * fixed.sd**2)[judged] / sd**2
    return [np.sqrt(np.mean(shift**2)), shift.max(), np.mean(fixed.sd[judged] / sd), share.mean()]
