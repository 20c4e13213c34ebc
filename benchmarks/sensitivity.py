"""Sobol indices: speed beside SALib, and how often the intervals hold the truth. Times are CPU seconds."""

import time
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from harness import ensemble, run, show
from peers import salib_indices, sklearn_gp
from scipy.stats import qmc

import lightemu as le
from lightemu.simulators import ishigami, sobol_g

DESIGNS, SAMPLED_DESIGNS = 20, 6


def _cpu(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def diamond() -> None:
    X, Y, _, _ = ensemble("diamond")
    fit = le.GaussianProcess().fit(X, Y)
    le.sobol(fit, draws=2)
    ours, s = _cpu(le.sobol, fit)
    theirs, _ = _cpu(salib_indices, fit.space, sklearn_gp(fit.runs.x, fit.runs.y[:, -1]).predict)
    check = salib_indices(fit.space, lambda x: fit.predictive.mean(x)[:, -1])
    found = np.r_[check["S1"], check["ST"], check["S2"][np.triu_indices(len(fit.space), 1)]]
    row = {"ours, 5 outputs": ours, "SALib, 1 output": theirs, "ratio": theirs / ours}
    show("DIAMOND", [row | {"largest gap to SALib on our mean": np.abs(found - s.values[:, -1]).max()}])


def ensembles() -> None:
    rows = []
    for name in ("diamond", "sicopolis", "jules"):
        fitting, fit = _cpu(le.fit, *ensemble(name)[:2])
        seconds, s = _cpu(le.sobol, fit)
        rows.append({"": name, "le.fit": fitting, "le.sobol": seconds, "error": np.nanmax(s.errors)})
    show("The default emulator", rows)


def _truths() -> dict[str, np.ndarray]:
    """First-order, then total indices."""
    one, two, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
    parts = 1 / (3 * (1 + np.array([0, 1, 4.5, 9, 99, 99, 99, 99])) ** 2)
    whole = np.prod(1 + parts)
    return {
        "ishigami": np.array([one, two, 0, one + both, two, both]) / (one + two + both),
        "sobol_g": np.r_[parts, parts * whole / (1 + parts)] / (whole - 1),
    }


LATIN_HYPERCUBES = {
    "random": lambda space, runs, seed: space.decode(qmc.LatinHypercube(len(space), seed=seed).random(runs)),
    "optimised": le.latin_hypercube,
}


def _coverage(fitters: dict[str, Callable[..., le.Fit]], designs: int) -> None:
    rows = []
    for simulator, size in ((ishigami, 50), (ishigami, 100), (sobol_g, 80), (sobol_g, 160)):
        truth = _truths()[simulator.name]
        for (name, fitter), (kind, design) in product(fitters.items(), LATIN_HYPERCUBES.items()):
            found = []
            for seed in range(designs):
                X = design(simulator.space, size, seed)
                s = le.sobol(fitter(X, simulator(X), space=simulator.space, seed=seed), draws=400)
                ends = [pd.concat(end) for end in zip(s.interval(), s.interval(order="total"), strict=True)]
                found.append(np.hstack([*ends, s.values[: len(truth)]]).T)
            lower, upper, value = np.swapaxes(found, 0, 1)
            misses = np.maximum(lower - truth, truth - upper)
            rows.append(
                {
                    "function": simulator.name,
                    "runs": size,
                    "emulator": name,
                    "design": kind,
                    "indices over 0.001": (misses <= 0)[:, truth > 0.001].mean(),
                    "all, to 0.005": (misses <= 0.005).mean(),
                    "all": (misses <= 0).mean(),
                    "RMSE": np.sqrt(((value - truth) ** 2).mean()),
                }
            )
    show(f"Coverage of 95% intervals of first-order and total indices, over {designs} designs", rows)


def coverage() -> None:
    _coverage({"default": le.fit, "GP": le.GaussianProcess().fit}, DESIGNS)


def sampled_coverage() -> None:
    def sampled(X: pd.DataFrame, Y: pd.DataFrame, space: le.Space, seed: int) -> le.Fit:
        return le.GaussianProcess().fit(X, Y, space=space).sample(draws=50, chains=2, seed=seed)

    _coverage({"sampled GP": sampled}, SAMPLED_DESIGNS)


if __name__ == "__main__":
    run(diamond, ensembles, coverage, sampled_coverage)
