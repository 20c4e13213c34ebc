"""How often a corrupt run is named, and how often an honest one is: python benchmarks/wild_runs.py"""

import json
import os
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import lightemu as le
from lightemu.inputs.preparation import prepare_runs
from lightemu.simulators import borehole, piston

SEEDS, SIZES = 20, (20, 60, 300)
CUBE = le.Space({name: le.Continuous(0, 1) for name in "abc"})


def smooth(X):
    return np.sin(3 * X.a) + 2 * X.b * X.c


SIMULATORS = {
    "smooth": (CUBE, lambda X, rng: smooth(X)),
    "borehole": (borehole.space, lambda X, rng: borehole(X)),
    "piston": (piston.space, lambda X, rng: piston(X)),
    "skewed": (CUBE, lambda X, rng: np.exp(6 * X.a + 4 * X.b * X.c)),
    "skewed, offset": (CUBE, lambda X, rng: 50 - np.exp(4 * X.a + 3 * X.b * X.c)),
    "corner peak": (CUBE, lambda X, rng: (1 + 3 * X.a + 2 * X.b + X.c) ** -4),
    "pole": (CUBE, lambda X, rng: 1 / (0.02 + X.a) + X.b),
    "peak": (CUBE, lambda X, rng: np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1))),
    "peak on a slope": (CUBE, lambda X, rng: X.c + 3 * np.exp(-40 * ((X.a - 0.4) ** 2 + (X.b - 0.6) ** 2))),
    "resonance": (CUBE, lambda X, rng: 1 / np.hypot(1 - (0.5 + X.a) ** 2, 0.05 + 0.2 * X.b)),
    "jump": (CUBE, lambda X, rng: smooth(X) + 3 * (X.a + X.b > 1)),
    "jump in a corner": (CUBE, lambda X, rng: smooth(X) + 3 * (X.a + X.b > 1.55)),
    "floor": (CUBE, lambda X, rng: np.maximum(smooth(X) - 1, 0)),
    "noisy": (CUBE, lambda X, rng: smooth(X) + 0.2 * rng.normal(size=len(X))),
    "growing noise": (CUBE, lambda X, rng: smooth(X) + X.a**3 * rng.normal(size=len(X))),
    "log-normal noise": (CUBE, lambda X, rng: np.exp(smooth(X) + rng.normal(size=len(X)))),
    "t(4) noise": (CUBE, lambda X, rng: smooth(X) + 0.2 * rng.standard_t(4, len(X))),
    "counts": (CUBE, lambda X, rng: rng.poisson(np.exp(1.5 * smooth(X)))),
}


def named(X, y, space=None):
    return set(np.flatnonzero(prepare_runs(X, y, space).wild.any(axis=1)))


def faults(y, rng):
    """Each fault's values and runs. It changes a run that is not near zero, or two that are not alike."""
    size = np.abs(y).reshape(len(y), -1)[:, 0]
    one = rng.choice(np.flatnonzero(size >= np.median(size)))
    gaps = np.abs(y - y[one]).reshape(len(y), -1)[:, 0]
    other = rng.choice(np.flatnonzero(gaps >= np.median(gaps)))
    for name, factor in {"x100": 100, "/1000": 1e-3, "sign": -1}.items():
        changed = y.copy()
        changed[one] *= factor
        yield name, changed, {one}
    changed = y.copy()
    changed[[one, other]] = y[[other, one]]
    yield "swap", changed, {one, other}


def found(X, y, space, rng):
    return {name: bool(named(X, changed, space) & runs) for name, changed, runs in faults(y, rng)}


def simulated():
    rows = []
    for name, (space, simulate) in SIMULATORS.items():
        for size in SIZES:
            for seed in range(SEEDS):
                rng = np.random.default_rng(seed)
                X = space.decode(
                    (rng.random((size, len(space))).argsort(axis=0) + rng.random((size, len(space)))) / size
                )
                y = np.asarray(simulate(X, rng), dtype=float).ravel()
                rows.append(
                    {"": name, "runs": size, "false": bool(named(X, y, space))} | found(X, y, space, rng)
                )
    table = pd.DataFrame(rows)
    print(table.groupby(["", "runs"], sort=False).mean().unstack().to_string(float_format="{:.2f}".format))
    print(table.drop(columns="").groupby("runs").mean().round(3))


def ensembles(folder):
    for name in ("diamond", "al5083", "sicopolis", "jules"):
        reference = json.loads((folder / name / "reference.json").read_text())
        for part in ("train", "test"):
            table = pd.read_csv(folder / name / f"{part}.csv").dropna()
            X, y = table[reference["inputs"]], table[reference["outputs"]].to_numpy(float)
            runs, start = prepare_runs(X, y), time.process_time()
            count, seconds = replace(runs).wild.any(axis=1).sum(), time.process_time() - start
            power = pd.DataFrame([found(X, y, None, np.random.default_rng(seed)) for seed in range(5)]).mean()
            print(f"{name} {part}: {count} of {len(y)} named in {1000 * seconds:.0f} ms;", power.to_dict())


if __name__ == "__main__":
    warnings.simplefilter("ignore", le.DataWarning)
    simulated()
    if folder := os.environ.get("LIGHTEMU_DATA"):
        ensembles(Path(folder))
