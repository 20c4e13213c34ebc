"""How often validation advises a change, and how often the change then helps on fresh runs.

python benchmarks/advice.py [seeds]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import lightemu as le
from lightemu.simulators import borehole, ishigami, piston

WIDE = le.Space({"a": le.Continuous(0.01, 10), "b": le.Continuous(1, 1000), "c": le.Continuous(0.1, 1)})
FRESH_RUNS = 1000

# The space, the runs, and the simulator. All the inputs of WIDE are uniform, and tempt a log scale.
STUDIES = {
    "logarithms": (WIDE, 30, lambda X, rng: np.sin(1.5 * np.log(X.a)) + 0.5 * np.log(X.b) * X.c),
    "power law": (WIDE, 30, lambda X, rng: X.a**0.5 * X.b**-0.4 * X.c**2),
    "waves": (WIDE, 30, lambda X, rng: np.sin(X.a) + np.cos(X.b / 150) * X.c),
    "jump": (WIDE, 40, lambda X, rng: (X.a / 10 + X.b / 1000 > 1) + X.c),
    "noisy plane": (WIDE, 40, lambda X, rng: 2 + X.a / 10 + X.c + 0.2 * rng.standard_normal(len(X))),
    "ishigami": (ishigami.space, 60, lambda X, rng: ishigami(X)),
    "borehole": (borehole.space, 30, lambda X, rng: borehole(X)),
    "piston": (piston.space, 40, lambda X, rng: piston(X)),
}
EMULATORS = {
    "linear": le.Lightweight("linear").fit,
    "process": le.GaussianProcess().fit,
    "default": le.fit,
}


def studied(study, emulator, seed):
    space, n, simulate = STUDIES[study]
    rng = np.random.default_rng(seed)
    X, new = le.latin_hypercube(space, n, seed), space.decode(rng.random((FRESH_RUNS, len(space))))
    Y, truth = (np.asarray(simulate(points, rng)).ravel() for points in (X, new))
    start = time.process_time()
    fit = EMULATORS[emulator](X, Y, space=space, seed=seed)
    result, middle = le.cross_validate(fit), time.process_time()
    row = {"study": study, "emulator": emulator, "advised": bool(result.gains)}
    row |= {"fit seconds": middle - start, "trial seconds": time.process_time() - middle}
    if result.gains:
        gain = result.gains[0]
        changed = gain.change.emulator.fit(X, Y, space=gain.change.space, seed=seed)
        before, after = (le.validate(each, new, truth).overall for each in (fit, changed))
        ratio = after["rmse"] / before["rmse"]
        row["helped"] = float(ratio < 1 if gain.in_accuracy else after["coverage"] > before["coverage"])
        if gain.in_accuracy:
            row |= {"stated": gain.after.overall["rmse"] / gain.before.overall["rmse"], "true": ratio}
    return row


def main(seeds=5):
    warnings.simplefilter("ignore", le.DataWarning)
    table = pd.DataFrame(
        studied(study, emulator, seed) for study in STUDIES for emulator in EMULATORS for seed in range(seeds)
    )
    counts = {"fits": ("advised", "size")} | {name: (name, "sum") for name in ("advised", "helped")}
    medians = {name: (name, "median") for name in ("stated", "true", "fit seconds", "trial seconds")}
    print("stated and true are median ratios of the error after the change to that before it.")
    for keys in (["study", "emulator"], "emulator"):
        print(table.groupby(keys, sort=False).agg(**counts, **medians).round(2).to_string(), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
