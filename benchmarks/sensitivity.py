"""Sobol indices and small chances: speed, and how often the intervals hold the truth. In CPU seconds."""

import time
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from harness import ensemble, run, show
from peers import salib_indices, sklearn_gp
from rare_events import small_chances, small_chances_emulated
from scipy.special import roots_sh_legendre
from scipy.stats import qmc

import lightemu as le
from lightemu.simulators import Simulator, friedman, ishigami, piston, sobol_g

DESIGNS, SAMPLED_DESIGNS = 4, 1
RUNS_AN_INPUT = (3, 5, 10, 25)
ROUNDING = 1e-6  # of the draws, which are in single precision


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


def _by_quadrature(simulator: Simulator, count: int) -> np.ndarray:
    inputs, (nodes, weights) = len(simulator.space), roots_sh_legendre(count)
    lattice = np.stack(np.meshgrid(*[nodes] * inputs, indexing="ij"), axis=-1)
    y = simulator(simulator.space.decode(lattice.reshape(-1, inputs))).to_numpy().reshape(lattice.shape[:-1])

    def average(values: np.ndarray, times: int) -> np.ndarray:
        return average(values @ weights, times - 1) if times else values

    y = y - average(y, inputs)
    first = [average(np.moveaxis(y, at, 0), inputs - 1) ** 2 @ weights for at in range(inputs)]
    rest = [average((np.moveaxis(y, at, -1) @ weights) ** 2, inputs - 1) for at in range(inputs)]
    whole = average(y**2, inputs)
    return np.r_[first, whole - np.array(rest)] / whole


def _truths() -> list[tuple[Simulator, np.ndarray]]:
    """First-order, then total indices."""
    one, two, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
    parts = 1 / (3 * (1 + np.array([0, 1, 4.5, 9, 99, 99, 99, 99])) ** 2)
    whole = np.prod(1 + parts)
    return [
        (ishigami, np.array([one, two, 0, one + both, two, both]) / (one + two + both)),
        (sobol_g, np.r_[parts, parts * whole / (1 + parts)] / (whole - 1)),
        (friedman, _by_quadrature(friedman, 12)),
        (piston, _by_quadrature(piston, 7)),
    ]


def _design(space: le.Space, runs: int, seed: int) -> pd.DataFrame:
    """Optimised and random Latin hypercubes in turn."""
    if seed % 2:
        return le.latin_hypercube(space, runs, seed=seed)
    return space.decode(qmc.LatinHypercube(len(space), seed=seed).random(runs))


def _coverage(fitters: dict[str, Callable[..., le.Fit]], designs: int) -> None:
    rows = []
    for (simulator, truth), name, size, seed in product(_truths(), fitters, RUNS_AN_INPUT, range(designs)):
        X = _design(simulator.space, size * len(simulator.space), 100 + size + seed)
        try:
            s = le.sobol(fitters[name](X, simulator(X), space=simulator.space, seed=seed), draws=256)
        except le.InputError as error:  # Too few runs for the polynomial, or chains that do not converge.
            if "converged" in str(error):
                print(f"{name}, {simulator.name}, {len(X)} runs: {error}")
            continue
        row = {"emulator": name, "function": simulator.name, "runs an input": size}
        for widen in (False, True):
            ends = zip(s.interval(widen=widen), s.interval(order="total", widen=widen), strict=True)
            lower, upper = (np.vstack(end)[:, 0] for end in ends)
            holds = np.maximum(lower - truth, truth - upper) <= ROUNDING
            row["held" if widen else "held, widen=False"] = holds.mean()
        rows.append(row | {"held, over 0.01": holds[truth > 0.01].mean(), "width": (upper - lower).mean()})
    table, title = (
        pd.DataFrame(rows),
        f"95% intervals of first-order and total indices, over {designs} designs",
    )
    for keys in (["function", "runs an input"], ["function"], ["runs an input"]):
        means = table.groupby(["emulator", *keys], sort=False)[list(table.columns[3:])].mean()
        show(title, means.reset_index().to_dict("records"))


def coverage() -> None:
    _coverage(
        {"default": le.fit, "GP": le.GaussianProcess().fit, "quadratic": le.Lightweight("quadratic").fit},
        DESIGNS,
    )


def sampled_coverage() -> None:
    def sampled(X: pd.DataFrame, Y: pd.DataFrame, space: le.Space, seed: int) -> le.Fit:
        return le.GaussianProcess().fit(X, Y, space=space).sample(draws=500, chains=2, seed=seed)

    _coverage({"sampled GP": sampled}, SAMPLED_DESIGNS)


if __name__ == "__main__":
    run(diamond, ensembles, coverage, sampled_coverage, small_chances, small_chances_emulated)
