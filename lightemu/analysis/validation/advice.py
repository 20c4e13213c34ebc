"""What to try next, once a verdict has found a fault."""

import numpy as np

from lightemu.analysis.validation.scores import Scores
from lightemu.analysis.validation.trial import Outcome
from lightemu.errors import listing
from lightemu.models.fit import Fit

USEFUL_RUNS = 50


def advise(fit: Fit, scores: Scores, inaccurate: bool, calibration: str) -> list[str]:
    """The steps that need new runs or the user's own eyes, and so cannot be tried here."""
    advice = []
    if calibration == "unclear":
        enough = f"{USEFUL_RUNS} or more" if len(scores) < USEFUL_RUNS else "only further test runs can"
        advice.append(f"Validate on more runs: {enough} make a useful check of the intervals.")
    if calibration == "uneven":
        advice.append("Do not rely on the intervals where they hold too few values.")
    if calibration == "outliers":
        worst = np.argsort(-np.fmax.reduce(np.abs(scores.standardised[:, scores.uncertain]), axis=1))[:3]
        advice.append(f"Check the runs with the largest misses, starting at {listing(scores.labels[worst])}.")
    if inaccurate or calibration == "too narrow":
        each = fit.runs.present.sum(axis=0).min() / len(fit.space)
        if each < 10:
            advice.append(f"Add runs: there are {int(each)} for each input, and ten is the usual minimum.")
        elif not advice:
            advice.append("Add runs, starting where the misses are largest.")
    return advice


def with_trial(steps: tuple[str, ...], outcome: Outcome) -> tuple[str, ...]:
    """The changes that helped come first. Each was tried alone, so they are alternatives."""
    if outcome.tried and not outcome.gains:
        return (
            *steps,
            f"Of {outcome.tried} change(s) to the fit that were tried, none helped beyond chance.",
        )
    changes = (f"{'Or else use' if rank else 'Use'} {gain}" for rank, gain in enumerate(outcome.gains))
    return (*changes, *steps)
