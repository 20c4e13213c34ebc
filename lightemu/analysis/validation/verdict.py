"""A plain reading of the scores. Accuracy and calibration are judged apart."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from lightemu.analysis.validation.joint import JointTest
from lightemu.analysis.validation.scores import LEVEL, Scores
from lightemu.errors import listing
from lightemu.inputs.kinds import Continuous
from lightemu.models.fit import Fit
from lightemu.models.process.options import KernelEmulator

# A fault is reported only if it is both too large for chance and large enough to matter.
SIGNIFICANCE = 0.01
ACCURACY_LIMITS = {"high": 0.1, "moderate": 0.3, "low": 0.7}
SLIGHTLY_LOW_COVERAGE = 0.92
LOW_COVERAGE = 0.85
SMALL_RMSPE = 0.6
LARGE_RMSPE = 2.0
FEWEST_RUNS = 10
FEWEST_TRIALS = 15
LARGE_CHANCE_ERROR = 0.02  # between the predicted and observed shares censored, averaged over the bands
# A variance estimated from n runs moves the coverage as much as the luck of n/0.55 test runs does.
ESTIMATED_VARIANCE_NOISE = 0.55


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
    calibration, calibration_text = _calibration(scores)
    sentences = [accuracy_text, calibration_text]
    inaccurate = _inaccurate_outputs(scores) if accuracy in ("high", "moderate") else []
    overconfident = _overconfident_outputs(scores) if calibration != "too narrow" else []
    advice = _advice(fit, scores, accuracy in ("low", "poor") or bool(inaccurate), calibration)
    if inaccurate:
        sentences.append(f"Accuracy is low for {listing(inaccurate, 5)}.")
    if overconfident:
        sentences.append(f"The intervals of {listing(overconfident, 5)} are too narrow.")
        advice.append(f"Fit {listing(overconfident, 5)} apart from the other outputs.")
    if scores.chance is not None:
        trusted, chance_text = _chance_of_censoring(scores)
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


def _trials_per_output(scores: Scores) -> float:
    """How many independent trials one output's coverage is worth."""
    df = min(len(scores.training), scores.df.min())
    return scores.contested.mean() / (1 / len(scores) + ESTIMATED_VARIANCE_NOISE / df)


def _independent_outputs(scores: Scores) -> float:
    """k²/Σρ² over the correlations between outputs' errors: 1 if they move as one, k if unrelated."""
    errors = np.nan_to_num(np.clip(scores.standardised[:, scores.uncertain], -4, 4))
    errors /= np.maximum(np.linalg.norm(errors, axis=0), np.finfo(float).tiny)
    products = errors.T @ errors if len(errors) > errors.shape[1] else errors @ errors.T
    return float(np.trace(products) ** 2 / (products**2).sum()) if products.any() else 1.0


def _chance_of_coverage(coverage: np.ndarray | float, trials: np.ndarray | float) -> np.ndarray:
    """The binomial chance of a coverage this low, for a count of trials that need not be whole."""
    return special.betainc(np.maximum((1 - coverage) * trials, 1e-12), coverage * trials + 1, 1 - LEVEL)


def _calibration(scores: Scores) -> tuple[str, str]:
    if not scores.uncertain.any():
        return "untested", ""
    coverage, rmspe = scores.overall[["coverage", "rmspe"]]
    trials = _trials_per_output(scores) * _independent_outputs(scores)
    held = f"The {LEVEL:.0%} intervals hold {coverage:.1%} of the values"
    if scores.chance is not None:
        if not scores.contested.any():
            return "untested", "Every value is predicted to be censored, so there are no intervals to judge."
        coverage = scores.covered[scores.contested].mean()
        held = f"Where censoring is in doubt or unlikely, the {LEVEL:.0%} intervals hold {coverage:.1%}"
    if coverage < SLIGHTLY_LOW_COVERAGE and _chance_of_coverage(coverage, trials) < SIGNIFICANCE:
        if coverage < LOW_COVERAGE:
            return "too narrow", f"{held}: they are too narrow."
        return "slightly narrow", f"{held}: a little narrow, but a fair guide."
    if rmspe < SMALL_RMSPE and special.chdtr(trials, trials * rmspe**2) < SIGNIFICANCE:
        return "too wide", f"{held} and are wider than they need be, which errs on the safe side."
    if trials < FEWEST_TRIALS or coverage < LOW_COVERAGE:
        return "unclear", f"{held}, but there are too few runs to judge them."
    if rmspe > LARGE_RMSPE:
        return "outliers", f"{held}, but some misses are far larger than they allow."
    if coverage < SLIGHTLY_LOW_COVERAGE:
        return "good", f"{held}, which is within chance for this many runs."
    return "good", f"{held}: they are well calibrated."


def _chance_of_censoring(scores: Scores) -> tuple[bool, str]:
    """Whether the chances can be trusted, by a chi-squared test over their bands."""
    bands = scores.reliability
    predicted, observed, count = (bands[name].to_numpy() for name in ("predicted", "observed", "count"))
    gap = np.average(np.abs(observed - predicted), weights=count)
    # The chances were themselves estimated, and outputs that move together repeat their evidence.
    trials = count * _independent_outputs(scores) / len(scores.training.outputs)
    trials /= 1 + len(scores) / len(scores.training)
    statistic = ((trials * (observed - predicted)) ** 2 / (trials * predicted * (1 - predicted) + 0.5)).sum()
    if gap > LARGE_CHANCE_ERROR and special.chdtrc(len(bands), statistic) < SIGNIFICANCE:
        return False, f"The chance of censoring is off by {100 * gap:.0f} percentage points on average."
    return True, "The chance of censoring agrees with how often it happened."


def _inaccurate_outputs(scores: Scores) -> list[str]:
    error = scores.per_output["error"].sort_values(ascending=False)
    return error.index[error > ACCURACY_LIMITS["moderate"]].tolist()


def _overconfident_outputs(scores: Scores) -> list[str]:
    coverage = 1 - (scores.contested & ~scores.covered).sum(axis=0) / scores.contested.sum(axis=0).clip(1)
    # Among many outputs some cover badly by luck, so the threshold is shared between them.
    trials = _trials_per_output(scores) * scores.counts / scores.counts.mean()
    chance = _chance_of_coverage(coverage, trials) * scores.uncertain.sum()
    return scores.names(scores.uncertain & (coverage < LOW_COVERAGE) & (chance < SIGNIFICANCE))


def _advice(fit: Fit, scores: Scores, inaccurate: bool, calibration: str) -> list[str]:
    advice = []
    if calibration == "unclear":
        advice.append("Validate on more runs: 50 or more make a useful check of the intervals.")
    if calibration == "outliers":
        worst = np.argsort(-np.fmax.reduce(np.abs(scores.standardised[:, scores.uncertain]), axis=1))[:3]
        advice.append(f"Check the runs with the largest misses, starting at {listing(scores.labels[worst])}.")
    narrow = calibration in ("too narrow", "slightly narrow")
    if narrow and isinstance(fit.emulator, KernelEmulator) and fit.trace is None:
        advice.append("Try fit.sample() (--full-bayes): these intervals take the kernel as known.")
    if inaccurate or narrow:
        advice += fit.emulator.remedies(inaccurate)
    if inaccurate or calibration == "too narrow":
        wide_ranging = [
            name
            for name, kind in fit.space.items()
            if isinstance(kind, Continuous) and not kind.log and 0 < 100 * kind.lower <= kind.upper
        ]
        if wide_ranging:
            advice.append(f"Try log=True (--log) for {listing(wide_ranging, 5)}, spanning 100-fold or more.")
        each = fit.runs.present.sum(axis=0).min() / len(fit.space)
        if each < 10:
            advice.append(f"Add runs: there are {int(each)} for each input, and ten is the usual minimum.")
        elif not advice:
            advice.append("Add runs, starting where the misses are largest.")
    return advice
