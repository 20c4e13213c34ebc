"""What to try next, once a verdict has found a fault."""

import numpy as np

from lightemu.analysis.validation.scores import Scores
from lightemu.errors import listing
from lightemu.inputs.kinds import Continuous
from lightemu.models.fit import Fit
from lightemu.models.process.options import KernelEmulator


def advise(fit: Fit, scores: Scores, inaccurate: bool, calibration: str) -> list[str]:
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
