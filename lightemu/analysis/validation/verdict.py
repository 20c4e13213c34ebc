"""A plain reading of the scores. Accuracy and calibration are judged apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lightemu.analysis.validation.advice import advise
from lightemu.analysis.validation.calibration import (
    SIGNIFICANCE,
    judge_calibration,
    judge_censoring,
    overconfident_outputs,
)
from lightemu.analysis.validation.field_calibration import judge_field_calibration
from lightemu.analysis.validation.grades import (
    describe_outputs,
    inaccurate_outputs,
    judge_accuracy,
    output_accuracy,
)
from lightemu.analysis.validation.joint import JointTest
from lightemu.analysis.validation.scores import Scores
from lightemu.errors import listing
from lightemu.inputs.columns import name_runs
from lightemu.inputs.preparation import describe_gaps, describe_wild
from lightemu.models.field.fit import FieldFit
from lightemu.models.fit import Fit


@dataclass(frozen=True, eq=False)
class Verdict:
    accuracy: str
    calibration: str
    text: str
    advice: tuple[str, ...]
    scores: Scores | None = None  # those that were judged, if any could be
    failed_share: float = 0.0
    of_field: bool = False
    checks: tuple[str, ...] = ()  # of doubtful runs, which come before any change to the fit

    def of_outputs(self, names: pd.Index) -> pd.DataFrame:
        """Those outputs' grades, each judged as if it were the only one."""
        table = pd.DataFrame("untested", names, ["accuracy", "calibration"])
        if (scores := self.scores) is None:
            return table
        if self.of_field:
            return table.assign(accuracy=self.accuracy, calibration=self.calibration)
        calibration = [
            judge_calibration(scores.of_output(at))[0] if scores.uncertain[at] else "untested"
            for at in scores.per_output.index.get_indexer(names)
        ]
        return table.assign(accuracy=output_accuracy(scores, self.failed_share), calibration=calibration)


def judge(
    fit: Fit,
    scores: Scores,
    joint: JointTest | None = None,
    mostly_seen: bool = False,
    failed: Sequence[object] = (),
) -> Verdict:
    """`mostly_seen` says that most of the scored runs were used in fitting. `failed` names test runs."""
    if mostly_seen:
        text = "These are mostly training runs, so the figures say little about new inputs."
        return Verdict("untested", "untested", text, ("Validate on fresh runs, or cross-validate.",))
    if fit.held_out() is not None:
        # Its degrees of freedom describe the tails, not how well the variance is known.
        scores = replace(scores, df=np.full(len(scores), np.inf))
    contradicted = scores.names(~scores.training.varying & ~scores.exact & (scores.counts > 0))
    of_field = isinstance(fit, FieldFit)
    run_count = scores.labels.nunique() if of_field else len(scores)
    accuracy, accuracy_text = judge_accuracy(scores, run_count, len(failed))
    calibration, calibration_text = (judge_field_calibration if of_field else judge_calibration)(scores)
    sentences = [accuracy_text, calibration_text, *describe_outputs(scores)]
    is_open = calibration != "too narrow" and scores.worth and not of_field
    overconfident = overconfident_outputs(scores) if is_open else []
    advice = advise(fit, scores, bool(inaccurate_outputs(scores)), calibration)
    doubts = dict(_doubts_about_runs(fit, failed, run_count))
    sentences += doubts
    if overconfident:
        sentences.append(f"The intervals of {listing(overconfident, 5)} are too narrow.")
        advice.append(f"Do not rely on the intervals of {listing(overconfident, 5)}.")
    if scores.chance is not None and not of_field:
        trusted, chance_text = judge_censoring(scores)
        sentences.append(chance_text)
        if not trusted:
            advice.append("See where the chances are off in .reliability.")
    if unscored := scores.names(scores.counts == 0):
        sentences.append(f"Output {listing(unscored, 5)} is untested, since none of these runs has it.")
        advice.append(f"Validate on runs that have {listing(unscored, 5)}.")
    if (gaps := ~scores.present & (scores.counts > 0)).any():
        sentences.append(
            f"{describe_gaps(scores.training.outputs, gaps, 3)}, and the grades leave those values out."
        )
    if contradicted:
        sentences.append(
            f"Output {listing(contradicted, 5)} was constant in training, but the test runs contradict that."
        )
        advice.append(f"Add training runs in which {listing(contradicted, 5)} varies.")
    if joint and joint.p_too_large < SIGNIFICANCE and calibration not in ("too narrow", "slightly narrow"):
        sentences.append(
            "The stricter joint test finds the errors too large, so trust single intervals more than "
            "joint draws or combinations of outputs."
        )
    if accuracy == "moderate" and not (advice or doubts):
        advice.append("If you need smaller errors, add runs.")
    text, share = " ".join(filter(None, sentences)), len(failed) / (len(failed) + run_count)
    return Verdict(accuracy, calibration, text, tuple(advice), scores, share, of_field, (*doubts.values(),))


def _doubts_about_runs(fit: Fit, failed: Sequence[object], run_count: int) -> Iterator[tuple[str, str]]:
    """A sentence and a step for each."""
    if wild := describe_wild(fit.runs):
        yield (
            wild,
            "Check the runs that disagree. If they are corrupt, mend them or leave them out, and fit again.",
        )
    if failed:
        yield (
            f"{len(failed):,} of {len(failed) + run_count:,} test runs failed, which counts against every "
            f"grade of accuracy, since the emulator does not predict failure: {name_runs(failed, 5)}.",
            "Find where the simulator fails, and do not rely on predictions there.",
        )
