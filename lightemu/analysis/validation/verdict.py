"""A plain reading of the scores. Accuracy and calibration are judged apart."""

from dataclasses import dataclass, replace

import numpy as np

from lightemu.analysis.validation.advice import advise
from lightemu.analysis.validation.calibration import (
    SIGNIFICANCE,
    judge_calibration,
    judge_censoring,
    overconfident_outputs,
)
from lightemu.analysis.validation.joint import JointTest
from lightemu.analysis.validation.scores import Scores
from lightemu.errors import listing
from lightemu.models.fit import Fit

ACCURACY_LIMITS = {"high": 0.1, "moderate": 0.3, "low": 0.7}
FEWEST_RUNS = 10


@dataclass(frozen=True)
class Verdict:
    accuracy: str
    calibration: str
    text: str
    advice: tuple[str, ...]


def judge(fit: Fit, scores: Scores, joint: JointTest | None = None, mostly_seen: bool = False) -> Verdict:
    """`mostly_seen` says that most of the scored runs were used in fitting."""
    if mostly_seen:
        text = "These are mostly training runs, so the figures say little about new inputs."
        return Verdict("untested", "untested", text, ("Validate on fresh runs, or cross-validate.",))
    if fit.runs.grid:
        text = "The cells of a run err together, so a whole field is not graded."
        return Verdict("untested", "untested", text, ("Validate fit.at(locations) for a verdict.",))
    if fit.held_out() is not None:
        # Its degrees of freedom describe the tails, not how well the variance is known.
        scores = replace(scores, df=np.full(len(scores), np.inf))
    contradicted = scores.names(~fit.runs.varying & ~scores.exact & (scores.counts > 0))
    accuracy, accuracy_text = _accuracy(scores)
    calibration, calibration_text = judge_calibration(scores)
    sentences = [accuracy_text, calibration_text]
    inaccurate = _inaccurate_outputs(scores) if accuracy in ("high", "moderate") else []
    overconfident = overconfident_outputs(scores) if calibration != "too narrow" else []
    advice = advise(fit, scores, accuracy in ("low", "poor") or bool(inaccurate), calibration)
    if inaccurate:
        sentences.append(f"Accuracy is low for {listing(inaccurate, 5)}.")
    if overconfident:
        sentences.append(f"The intervals of {listing(overconfident, 5)} are too narrow.")
        advice.append(f"Fit {listing(overconfident, 5)} apart from the other outputs.")
    if scores.chance is not None:
        trusted, chance_text = judge_censoring(scores)
        sentences.append(chance_text)
        if not trusted:
            advice.append("See where the chances are off in .reliability, and try more terms or a transform.")
    if unscored := scores.names(scores.counts == 0):
        sentences.append(f"Output {listing(unscored, 5)} is untested, since none of these runs has it.")
        advice.append(f"Validate on runs that have {listing(unscored, 5)}.")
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
    if accuracy == "moderate" and not advice:
        advice.append("If you need smaller errors, add runs.")
    return Verdict(accuracy, calibration, " ".join(filter(None, sentences)), tuple(advice))


def _accuracy(scores: Scores) -> tuple[str, str]:
    if not scores.training.varying.any():
        return "untested", "Every output is constant in the training runs."
    if not scores.counts[scores.training.varying].any():
        return "untested", "These runs have no value of any output that varies."
    if not scores.uncertain.any():
        return "exact", "The predictions are exact, to rounding error."
    error = scores.overall["error"]
    grade = next((grade for grade, limit in ACCURACY_LIMITS.items() if error <= limit), "poor")
    percent = f"{100 * error:.2g}" if error < 0.1 else f"{100 * error:,.0f}"
    text = f"Accuracy is {grade}: errors are {percent}% of the outputs' spread"
    return grade, text + (f", on only {len(scores)} run(s)." if len(scores) < FEWEST_RUNS else ".")


def _inaccurate_outputs(scores: Scores) -> list[str]:
    error = scores.per_output["error"].sort_values(ascending=False)
    return error.index[error > ACCURACY_LIMITS["moderate"]].tolist()
