"""Cross-validation's verdict beside the truth, on many kinds of study.

A verdict is falsely reassuring if the true error is over twice the one that it grades, or if it calls
intervals good that cover under 0.85. It is needlessly alarming if it gives no grade, a worse grade than the
truth's with over twice the error, or calls intervals narrow or uneven that cover 0.92.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import run, show
from scipy import stats

import lightemu as le
from lightemu.simulators import borehole, branin, friedman, ishigami, otl_circuit, piston

type Array = np.ndarray
type Rng = np.random.Generator

SEEDS, TEST_RUNS = 10, 1000
GRADES = ["exact", "high", "moderate", "low", "poor"]


def _on_unit_cube(simulator: le.simulators.Simulator) -> Callable[[Array], Array]:
    return lambda x: simulator(simulator.space.decode(x)).to_numpy()[:, 0]


def _kinked(x: Array) -> Array:
    return np.sin(7 * x[:, 0] * x[:, 1]) + np.abs(x[:, 2] - x[:, 3]) * x[:, 4]


def _jump(x: Array) -> Array:
    return 2.0 * (x[:, 0] + x[:, 1] ** 2 > 0.8) + np.sin(3 * x[:, 2])


def _peak(x: Array) -> Array:
    return np.exp(-30 * ((x[:, :2] - 0.7) ** 2).sum(axis=1)) + 0.2 * x[:, 2]


def _hypercube(runs: int, inputs: int) -> Callable[[Rng], Array]:
    return lambda rng: stats.qmc.LatinHypercube(inputs, rng=rng).random(runs)


def _one_at_a_time(rng: Rng) -> Array:
    base = rng.uniform(0.3, 0.7, 7)
    return np.array([np.where(axis, value, base) for axis in np.eye(7) for value in np.linspace(0, 1, 10)])


def _grid(rng: Rng) -> Array:
    return np.array(list(product(*(np.linspace(0, 1, count) for count in rng.integers(3, 6, 3)))))


def _morris(rng: Rng) -> Array:
    rows = []
    for _ in range(8):
        rows.append(rng.integers(4, size=6))
        for axis in rng.permutation(6):
            rows.append((rows[-1] + 2 * (np.arange(6) == axis)) % 4)
    return np.array(rows) / 3


def _gathered(centres: int, each: int, inputs: int, sd: float) -> Callable[[Rng], Array]:
    def design(rng: Rng) -> Array:
        x = _hypercube(centres, inputs)(rng).repeat(each, axis=0)
        return np.clip(x + rng.normal(0, sd, x.shape), 0, 1)

    return design


def _around_an_optimum(rng: Rng) -> Array:
    return np.vstack([_hypercube(20, 5)(rng), rng.uniform(0.2, 0.8, 5) + rng.normal(0, 0.03, (50, 5))])


class Study(NamedTuple):
    function: Callable[[Array], Array]
    design: Callable[[Rng], Array]
    noise: Callable[[Array], Array | float] = lambda x: 0.0  # its sd
    corrupt: bool = False


PLAIN = {
    f"{each.name}, ten runs an input": Study(
        _on_unit_cube(each), _hypercube(10 * len(each.space), len(each.space))
    )
    for each in (borehole, piston, otl_circuit, friedman, ishigami, branin)
}
AWKWARD = {
    "one input at a time": Study(_on_unit_cube(piston), _one_at_a_time),
    "grid": Study(_on_unit_cube(ishigami), _grid),
    "two-level screening": Study(_on_unit_cube(otl_circuit), lambda rng: rng.integers(2, size=(32, 6)) * 1.0),
    "Morris screening": Study(_on_unit_cube(otl_circuit), _morris),
    "near copies": Study(_kinked, _gathered(12, 4, 5, 1e-3)),
    "clusters": Study(_on_unit_cube(friedman), _gathered(8, 8, 5, 0.05)),
    "around an optimum": Study(_kinked, _around_an_optimum),
    "normal sample": Study(_on_unit_cube(piston), lambda rng: rng.normal(0.5, 0.15, (70, 7)).clip(0, 1)),
    "half of the space": Study(_peak, lambda rng: _hypercube(40, 3)(rng) * [0.5, 1, 1]),
    "repeats with noise": Study(_on_unit_cube(ishigami), _gathered(20, 5, 3, 0), lambda x: 1.0),
    "noise": Study(_on_unit_cube(friedman), _hypercube(80, 5), lambda x: 1.0),
    "noise that varies": Study(_on_unit_cube(branin), _hypercube(100, 2), lambda x: 30 ** x[:, 0]),
    "jump": Study(_jump, _hypercube(60, 3)),
    "narrow peak": Study(_peak, _hypercube(40, 3)),
    "corrupt run": Study(_on_unit_cube(friedman), _hypercube(60, 5), corrupt=True),
    "three runs an input": Study(_on_unit_cube(borehole), _hypercube(24, 8)),
}


def _trial(emulator: le.Emulator, study: Study, seed: int) -> dict[str, object]:
    rng = np.random.default_rng(seed)
    x = study.design(rng)
    new = rng.random((TEST_RUNS, x.shape[1]))
    y, truth = (study.function(at) + study.noise(at) * rng.standard_normal(len(at)) for at in (x, new))
    y[rng.integers(len(y))] *= 100 if study.corrupt else 1
    space = le.Space({f"x{number + 1}": le.Continuous(0, 1) for number in range(x.shape[1])})
    with warnings.catch_warnings(action="ignore", category=le.DataWarning):
        fit = emulator.fit(x, y, space=space, seed=seed)
        stated, true = le.cross_validate(fit), le.validate(fit, new, truth)
    ratio, coverage = true.overall["error"] / stated.overall["error"], true.overall["coverage"]
    is_graded = stated.accuracy in GRADES
    is_worse = not is_graded or (ratio < 0.5 and GRADES.index(stated.accuracy) > GRADES.index(true.accuracy))
    is_narrow = stated.calibration in ("too narrow", "slightly narrow", "uneven")
    return {
        "true over stated error": ratio,
        "true coverage": coverage,
        "cannot tell": not is_graded,
        "called good": stated.calibration == "good",
        "error understated": is_graded and ratio > 2,
        "falsely good": stated.calibration == "good" and coverage < 0.85,
        "alarming": is_worse or (is_narrow and coverage >= 0.92),
    }


def _verdicts(emulator: le.Emulator) -> None:
    trials = {
        (name, seed): _trial(emulator, study, seed)
        for name, study in (PLAIN | AWKWARD).items()
        for seed in range(SEEDS)
    }
    table = pd.DataFrame(trials.values(), pd.MultiIndex.from_tuples(trials, names=["study", "seed"]))
    by_study = table.groupby("study", sort=False)
    summary = by_study[list(table)[:2]].median().join(by_study[list(table)[2:]].sum())
    show(f"Medians, and counts out of {SEEDS}", summary.reset_index().to_dict("records"))
    shares = {
        "falsely reassuring, of all": (table["error understated"] | table["falsely good"]).mean(),
        "needlessly alarming, of plain": table.loc[list(PLAIN), "alarming"].mean(),
    }
    show(f"Shares of {len(table)} verdicts", [shares])


def default() -> None:
    _verdicts(le.DefaultEmulator())


def process() -> None:
    _verdicts(le.GaussianProcess())


if __name__ == "__main__":
    run(default, process)
