"""Grades of accuracy: for each output, and for them all."""

import numpy as np
import pandas as pd

from lightemu.analysis.validation.scores import Scores
from lightemu.display import format_percent
from lightemu.errors import listing

ACCURACY_LIMITS = {"high": 0.1, "moderate": 0.3, "low": 0.7}
GRADES = np.array([*ACCURACY_LIMITS, "poor"])
INACCURATE = ("low", "poor")
FEWEST_RUNS = 10


def grade(error: np.ndarray | float) -> np.ndarray:
    return GRADES[np.searchsorted(list(ACCURACY_LIMITS.values()), error)]


def with_failures(error: np.ndarray | float, failed_share: float) -> np.ndarray:
    """The emulator gives a failed run a value like any other. That counts as a miss of one spread."""
    return np.fmax(error, np.sqrt((1 - failed_share) * np.square(error) + failed_share))


def output_accuracy(scores: Scores, failed_share: float = 0.0) -> pd.Series:
    """Each against its own spread, whatever its units."""
    table, varying = scores.per_output, scores.training.varying
    error = np.where(scores.exact, 0, np.where(varying, table["error"], np.inf))
    grades = np.where(scores.exact & (not failed_share), "exact", grade(with_failures(error, failed_share)))
    untested = (scores.counts == 0) | (scores.exact & ~varying)
    return pd.Series(np.where(untested, "untested", grades), table.index, name="accuracy")


def judge_accuracy(scores: Scores, run_count: int, failed: int) -> tuple[str, str]:
    """The grade and its sentence, for that many scored runs and failed ones."""
    varying = scores.training.varying
    if not varying.any():
        return "untested", "Every output is constant in the training runs."
    if not scores.counts[varying].any():
        return "untested", "These runs have no value of any output that varies."
    worst = inaccurate_outputs(scores)
    is_exact = (scores.exact | (scores.counts == 0)).all()
    if is_exact and not failed:
        return "exact", "The predictions are exact, to rounding error."
    error = scores.overall["error"]
    accuracy = str(grade(with_failures(error, failed / (failed + run_count))))
    why = "" if accuracy == grade(error) else ", counting the failed runs as misses"
    # Many good outputs must not average away a bad one.
    if accuracy == "high" and worst and not scores.of_map:
        accuracy, why = "moderate", ", since some outputs do far worse than the rest"
    text = f"Accuracy is {accuracy}{why}: errors are {format_percent(error)} of the outputs' spread"
    if not scores.worth:  # They were measured across the doubled gaps of a grid.
        text += ", and probably less at new points"
    return accuracy, text + (f", on only {run_count} run(s)." if run_count < FEWEST_RUNS else ".")


def inaccurate_outputs(scores: Scores) -> list[str]:
    """The worst first. A map's quiet cells are not among them."""
    inaccurate = output_accuracy(scores).isin(INACCURATE) & ~scores.quiet
    return scores.per_output["error"][inaccurate].sort_values(ascending=False).index.tolist()


def describe_outputs(scores: Scores) -> list[str]:
    """Sentences on the outputs that the overall grade does not speak for."""
    grades, sentences = output_accuracy(scores), []
    worst = scores.per_output["error"][inaccurate_outputs(scores)].dropna().index
    if 0 < len(worst) < scores.training.varying.sum():
        named = {each: worst[grades[worst] == each] for each in reversed(INACCURATE)}
        parts = [f"{each} for {listing(names, 5)}" for each, names in named.items() if len(names)]
        sentences.append(f"Accuracy is {', and '.join(parts)}.")
    if (missed := scores.quiet & grades.isin(INACCURATE).to_numpy()).any():
        sentences.append(
            f"{missed.sum():,} of {len(missed):,} cells hardly vary and so count for little, but are "
            f"inaccurate on their own scale: {listing(scores.names(missed), 3)}."
        )
    return sentences
