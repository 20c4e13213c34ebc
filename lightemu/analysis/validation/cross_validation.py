"""Validation without test runs: each run is predicted from the others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from lightemu.analysis.validation.cases import Cases, score_cases
from lightemu.analysis.validation.result import Validation
from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.scoring import score
from lightemu.analysis.validation.trial import Trial
from lightemu.analysis.validation.verdict import Verdict, judge
from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError
from lightemu.inputs.blind_spots import blind_spot, matched_blocks
from lightemu.inputs.columns import name_runs
from lightemu.inputs.folds import assign_folds, can_hold_out, held_out_sets, inner_slices, require_folds
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.models.fit import Fit, require_fit
from lightemu.progress import progress_bar

DEFAULT_FOLDS, FIELD_FOLDS = 10, 4
REPEAT_WORTH = 0.1  # of a further run in a block, which tests the noise but not the mean
TUNED_COST = 0.25  # with p parameters tuned to them, n runs test the intervals as n/(1 + p/4) new ones would
OWN_WORTH = 0.5  # of a run that the default emulator set its weights and width on
UNFITTABLE = "it cannot be fitted once a run's neighbours are held out with it"
UNPREDICTABLE = "No run can be predicted from the others. Add runs, use fewer terms, or give test runs."
FLATTERY = "these figures flatter a little. Test runs, or folds=10 (--folds 10), give a fairer check."
SLICED = (
    "The runs share a few values of each input, so all those at one value were held out together. "
    "That doubles a gap, so the errors are overstated."
)


def cross_validate(fit: Fit, folds: int | None = None, seed: Seed = 0) -> Validation:
    """Predict each of a fit's runs from the others. That tells how wrong it will be at new points.

    Runs are held out in blocks that lie as far from the rest as new points of the space do, so repeats, near
    copies and clusters go together. If no such blocks exist, the verdict says that the runs cannot tell.

    Parameters
    ----------
    fit : Fit
    folds : int, optional
        Refit that many times. By default one run is left out at a time where that has a closed form, and the
        default emulator reports the folds that it was chosen on.
    seed : int or Generator, optional
        For the folds and the refits.

    Returns
    -------
    Validation
    """
    require_fit(fit, whole_field=True)
    runs, rng = fit.runs, as_generator(seed)
    if folds is not None:
        require_folds(folds, runs)
    blocks, slices = matched_blocks(runs), [] if folds or blind_spot(runs) else inner_slices(runs, rng)
    if not (folds or slices) and (found := _without_refitting(fit, blocks)):
        return found
    fold_of_run = assign_folds(blocks, folds or (FIELD_FOLDS if runs.grid else DEFAULT_FOLDS), rng)
    try:
        if not slices:
            return cross_validate_on(fit, fold_of_run, rng)
        # The runs in no slice, such as the corners of a grid, are held out in two more folds.
        rest = [can_hold_out(runs, ~np.any(slices, axis=0) & (fold_of_run % 2 == half)) for half in (0, 1)]
        return _refitted(fit, [*slices, *rest], rng, is_sliced=True)
    except InputError:
        if folds or not (found := _without_refitting(fit, runs.near_copies, UNFITTABLE)):
            raise
        return found


def _without_refitting(fit: Fit, blocks: np.ndarray, blind: str | None = None) -> Validation | None:
    """From the runs that fitting held out, or in closed form, if that keeps these blocks together."""
    runs = fit.runs
    # On a few shared values, the default emulator holds out slices, which leave some runs unscored.
    is_whole = blind or not inner_slices(runs, np.random.default_rng(0))
    if is_whole and (blocks == runs.near_copies).all() and (found := fit.held_out()) is not None:
        scores = _scored(runs, runs.take(found[0]), found[1]).take(np.argsort(found[0]))
        caution = f"The weights and the width were chosen on these same runs, so {FLATTERY}"
        return _result(fit, replace(scores, worth=OWN_WORTH), "The fit's own", [caution], blind=blind)
    if (blind or (blocks == runs.groups).all()) and (left_out := fit.leave_one_out()) is not None:
        scores = replace(_scored(runs, runs, left_out), worth=1 / (1 + fit.tuned_count * TUNED_COST))
        learnt = fit.emulator.learnt_once
        cautions = [f"{learnt} on all the runs, so {FLATTERY}"] if learnt else []
        return _result(fit, scores, "Leave-one-out", cautions, blind=blind)
    return None


def _scored(runs: Runs, held: Runs, marginals: Marginals) -> Scores:
    return replace(score(runs, pd.Index(held.labels), held.y, [(slice(None), marginals)]), inputs=held.x)


def cross_validate_on(
    fit: Fit, fold_of_run: np.ndarray, rng: np.random.Generator, scored: np.ndarray | None = None
) -> Validation:
    """Refit without each of the given folds, and score the runs in it, or those marked `scored`."""
    return _refitted(fit, list(held_out_sets(fit.runs, fold_of_run)), rng, scored)


def _refitted(
    fit: Fit,
    sets: list[np.ndarray],
    rng: np.random.Generator,
    scored: np.ndarray | None = None,
    is_sliced: bool = False,
) -> Validation:
    """A run that is in several sets is scored in the first."""
    fit.require_refittable()
    runs, labels = fit.runs, pd.Index(fit.runs.labels)
    wanted = np.ones(len(runs), dtype=bool) if scored is None else scored
    earlier = np.cumsum([np.zeros_like(wanted), *sets], axis=0) > 0
    folds = [
        (held, own) for held, seen in zip(sets, earlier, strict=False) if (own := held & wanted & ~seen).any()
    ]
    if not folds:
        raise InputError(UNPREDICTABLE)

    def parts() -> Iterator[tuple[np.ndarray, Cases]]:
        for held, own in progress_bar("Cross-validating", folds):
            try:
                refit = fit.refit(runs.take(~held), rng)
            except InputError as error:
                raise InputError(
                    f"The emulator cannot be refitted without {name_runs(labels[held], 5)}. "
                    f"More folds leave more runs to fit. {error}"
                ) from error
            rows = np.flatnonzero(own)
            yield rows, Cases.of_runs(refit, runs.take(rows), len(runs))

    scores, notes = score_cases(fit, labels, parts())
    if is_sliced:
        scores, notes = replace(scores, worth=0.0), [SLICED, *notes]
    return _result(fit, scores, f"{len(folds)}-fold", notes, tuple(labels[wanted & ~earlier[-1]]))


def _result(
    fit: Fit,
    scores: Scores,
    method: str,
    notes: list[str],
    kept_in: tuple[object, ...] = (),
    blind: str | None = None,
) -> Validation:
    """`blind` is a reason why these scores cannot tell about the space, beyond any that the design has."""
    lost = ~scores.present.any(axis=1)
    if lost.all():
        raise InputError(UNPREDICTABLE)
    if unpredictable := (*kept_in, *scores.labels[lost]):
        notes = [
            *notes,
            f"Left out, since the other runs cannot predict them: {name_runs(unpredictable, 5)}.",
        ]
        scores = scores.take(~lost)
    of_field, blocks = fit.runs.grid is not None, len(np.unique(matched_blocks(fit.runs)))
    if blocks < fit.runs.point_count:
        notes = [*notes, f"Runs that lie close together were held out together, in {blocks:,} blocks."]
    # A block is one test of the intervals, however many runs it has.
    worth = scores.worth * (blocks + (len(fit.runs) - blocks) * REPEAT_WORTH) / len(fit.runs)
    return Validation(
        f"{method} cross-validation on {scores.labels.nunique() if of_field else len(scores):,} run(s)",
        scores,
        _for_the_space(judge(fit, replace(scores, worth=worth)), blind_spot(fit.runs) or blind),
        joint_reason="it needs separate test runs",
        run_notes=tuple(notes),
        failed_runs=fit.failed_runs,
        unpredictable_runs=unpredictable,
        of_field=of_field,
        trial=Trial(fit),
    )


def _for_the_space(verdict: Verdict, reason: str | None) -> Verdict:
    """Good scores among the runs are no grade for the space if the runs cannot tell. Bad ones are."""
    if reason is None or verdict.accuracy == "untested":
        return verdict
    return replace(
        verdict,
        accuracy="poor" if verdict.accuracy == "poor" else "untested",
        calibration="too narrow" if verdict.calibration == "too narrow" else "untested",
        text=f"These runs cannot tell how wrong the emulator is over the space, since {reason}. "
        f"Among the runs only: {verdict.text}",
        advice=("Add runs that fill the space, with le.extend_design, or validate on such runs.",),
        scores=None,
    )
