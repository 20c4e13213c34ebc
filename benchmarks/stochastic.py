"""Stochastic simulators: noise that varies with the inputs, beside hetgpy. Times are CPU seconds."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from harness import run, show
from scipy import stats

import lightemu as le

type Simulator = Callable[[np.ndarray, np.random.Generator], np.ndarray]

SIZES = [(40, 10), (200, 10), (400, 1)]  # points, and replicates at each
DESIGNS = 3
TEST_RUNS = 6000
POPULATION = 2000


def outbreak(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The final size of an SIR epidemic, from R₀, the share immune and the first cases.

    By Sellke's construction: a person falls ill once the summed infectious periods pass their resistance.
    """
    sizes = np.empty(len(x))
    for row, (spread, immune, first) in enumerate(x):
        cases = round(5 + 15 * first)
        susceptible = int(POPULATION * (1 - 0.6 * immune)) - cases
        periods = np.cumsum(rng.exponential(size=cases + susceptible))[cases - 1 : -1]
        escapes = np.sort(rng.exponential(size=susceptible)) > (0.8 + 2.7 * spread) * periods / POPULATION
        sizes[row] = np.r_[escapes, True].argmax()
    return sizes


def _noisy(sd: Callable[[np.ndarray], Any]) -> Simulator:
    def simulator(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.sin(5 * x[:, 0]) + 2 * x[:, 1] * x[:, 2] + sd(x) * rng.standard_normal(len(x))

    return simulator


PATTERNS = {
    "constant": _noisy(lambda x: 0.3),
    "ramp": _noisy(lambda x: 0.03 * 30 ** x[:, 1]),
    "patch": _noisy(lambda x: 0.1 + np.exp(-((x[:, :2] - [0.3, 0.6]) ** 2).sum(axis=1) / 0.08)),
}


def _ours(fit: Callable[..., Any]) -> Callable[..., Any]:
    def fitted(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], Any]:
        emulator = fit(x, y, seed=0)
        return lambda new: emulator.predictive.marginals(emulator.runs.encode(new)[0])

    return fitted


def _hetgpy(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], Any]:
    from hetgpy import hetGP

    from lightemu.distributions.marginals import StudentT

    model = hetGP()
    model.mle(x, y, covtype="Matern5_2")

    def predict(new: np.ndarray) -> StudentT:
        found = model.predict(new)
        return StudentT(found["mean"][:, None], np.sqrt(found["sd2"] + found["nugs"])[:, None], 1e6)

    return predict


METHODS = {
    "hetgpy": _hetgpy,
    "varying": _ours(le.GaussianProcess(noise="varying").fit),
    "varying, ridge": _ours(le.GaussianProcess(le.kernels.Ridges(count=1), noise="varying").fit),
    "constant": _ours(le.GaussianProcess().fit),
    "le.fit": _ours(le.fit),
}


def compare(simulator: Simulator, points: int, replicates: int, methods: dict[str, Any]) -> pd.DataFrame:
    """Means over a few designs, of scores on new runs."""
    rng, rows = np.random.default_rng(100), []
    new = rng.random((TEST_RUNS, 3))
    truth = simulator(new, rng)[:, None]
    for seed in range(DESIGNS):
        x = stats.qmc.LatinHypercube(3, seed=seed).random(points).repeat(replicates, axis=0)
        y = simulator(x, np.random.default_rng(seed))
        for name, method in methods.items():
            if not seed:
                method(x[::10], y[::10])  # Imports and compilation are not timed.
            start = time.process_time()
            predict = method(x, y)
            seconds, found = time.process_time() - start, predict(new)
            inside = np.abs(found.cdf(truth) - 0.5) < 0.475
            rows.append((name, found.crps(truth).mean(), inside.mean(), seconds))
    table = pd.DataFrame(rows, columns=["method", "CRPS", "coverage", "seconds"])
    return table.groupby("method", sort=False, as_index=False).mean()


def epidemic() -> None:
    for size in SIZES:
        show("Epidemic, {} points × {}".format(*size), compare(outbreak, *size, METHODS).to_dict("records"))


def patterns() -> None:
    for name, simulator in PATTERNS.items():
        for size in (40, 10), (150, 1):
            rows = compare(simulator, *size, METHODS).to_dict("records")
            show("Noise: {}, {} points × {}".format(name, *size), rows)


if __name__ == "__main__":
    run(epidemic, patterns)
