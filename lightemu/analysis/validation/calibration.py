"""Whether the intervals, and any chances of censoring, can be trusted."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from lightemu.analysis.validation.scores import LEVEL, Scores
from lightemu.inputs.kinds import Categorical

# A fault is reported only if it is both too large for chance and large enough to matter.
SIGNIFICANCE = 0.01
SLIGHTLY_LOW_COVERAGE = 0.92
LOW_COVERAGE = 0.85
SMALL_RMSPE = 0.6
LARGE_RMSPE = 2.0
FEWEST_TRIALS = 15
DOUBT, LUCK = 0.025, 0.02  # intervals are good if the chance that they cover under LOW_COVERAGE is so small
BAND, BAND_SIGNIFICANCE = (
    0.25,
    0.05,
)  # the share of the runs in a band, and the chance of a false alarm in any
LARGE_CHANCE_ERROR = 0.02  # between the predicted and observed shares censored, averaged over the bands
# A variance estimated from n runs moves the coverage as much as the luck of n/0.55 test runs does.
ESTIMATED_VARIANCE_NOISE = 0.55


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


def _chance_of_low_coverage(coverage: float, trials: float) -> float:
    """The posterior chance that the true coverage is under LOW_COVERAGE, from Jeffreys's prior.

    Holding more than the level is luck or excess width, and no further evidence.
    """
    held = min(coverage, LEVEL + LUCK) * trials
    return float(special.betainc(held + 0.5, trials - held + 0.5, LOW_COVERAGE))


def _bands(scores: Scores) -> Iterator[tuple[str, np.ndarray]]:
    """Parts of the values, by size of prediction and by region, each with the words that say where."""
    quantities = {"the prediction": scores.mean}
    if scores.inputs is not None:
        for (name, kind), values in zip(scores.training.space.items(), scores.inputs.T, strict=True):
            if isinstance(kind, Categorical):
                for code, level in enumerate(kind.levels):
                    yield f"where {name!r} is {level!r}", (values == code)[:, None]
            else:
                quantities[repr(name)] = values[:, None]
    for subject, values in quantities.items():
        low, high = np.nanquantile(
            np.where(np.isnan(values).all(axis=0), 0, values), [BAND, 1 - BAND], axis=0
        )
        yield f"where {subject} is lowest", values <= low
        yield f"where {subject} is highest", values >= high


def _weakest_band(scores: Scores, trials: float) -> tuple[float, str] | None:
    """The coverage and the place of a band that is too low for chance, given how many were looked at."""
    judged, found = scores.contested & scores.uncertain, []
    for place, band in _bands(scores):
        if (chosen := judged & band).any():
            coverage = float(scores.covered[chosen].mean())
            found.append(
                (_chance_of_coverage(coverage, trials * chosen.sum() / judged.sum()), coverage, place)
            )
    faults = [each for each in found if each[1] < LOW_COVERAGE and each[0] * len(found) < BAND_SIGNIFICANCE]
    return min(faults)[1:] if faults else None


def judge_calibration(scores: Scores) -> tuple[str, str]:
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
    if not scores.worth:
        return "unclear", f"{held}, but across doubled gaps, which says little about the fit to all the runs."
    if coverage < SLIGHTLY_LOW_COVERAGE and _chance_of_coverage(coverage, trials) < SIGNIFICANCE:
        if coverage < LOW_COVERAGE:
            return "too narrow", f"{held}: they are too narrow."
        return "slightly narrow", f"{held}: a little narrow, but a fair guide."
    if rmspe < SMALL_RMSPE and special.chdtr(trials, trials * rmspe**2) < SIGNIFICANCE:
        return "too wide", f"{held} and are wider than they need be, which errs on the safe side."
    if (weakest := _weakest_band(scores, trials)) is not None:
        return "uneven", f"{held}, but only {weakest[0]:.0%} {weakest[1]}."
    if rmspe > LARGE_RMSPE and trials >= FEWEST_TRIALS and coverage >= LOW_COVERAGE:
        return "outliers", f"{held}, but some misses are far larger than they allow."
    if _chance_of_low_coverage(coverage, trials * scores.worth) > DOUBT:
        return "unclear", f"{held}, but these runs are too few to show that new ones will do as well."
    if coverage < SLIGHTLY_LOW_COVERAGE:
        return "good", f"{held}, which is within chance for this many runs."
    return "good", f"{held}: they are well calibrated."


def judge_censoring(scores: Scores) -> tuple[bool, str]:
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


def overconfident_outputs(scores: Scores) -> list[str]:
    coverage = 1 - (scores.contested & ~scores.covered).sum(axis=0) / scores.contested.sum(axis=0).clip(1)
    # Among many outputs some cover badly by luck, so the threshold is shared between them.
    trials = _trials_per_output(scores) * scores.counts / scores.counts.mean()
    chance = _chance_of_coverage(coverage, trials) * scores.uncertain.sum()
    return scores.names(scores.uncertain & (coverage < LOW_COVERAGE) & (chance < SIGNIFICANCE))
