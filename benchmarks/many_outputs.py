"""The emulators for many outputs: accuracy, time and peak memory. Memory is read as Linux reports it."""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from harness import ensemble, rmse, run, show

import lightemu as le

EMULATORS = {
    "full": le.GaussianProcess(),
    "diagonal": le.GaussianProcess(covariance="diagonal"),
    "separate": le.GaussianProcess(covariance="separate"),
    "components": le.PrincipalComponentGP(),
    "time-input": le.TimeInputGP(),
}


def plume(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """237 runs of a Gaussian puff on a 128 by 128 grid, with its place, widths and mass as inputs."""
    inputs = np.random.default_rng(seed).random((237, 5))
    east, north, length, width, mass = inputs.T[:, :, None]
    grid = np.linspace(-1, 1, 128)
    along = (1 + mass) * np.exp(-(((grid - 0.4 * (east - 0.5)) / (0.3 + 0.2 * length)) ** 2))
    across = np.exp(-(((grid - 0.4 * (north - 0.5)) / (0.2 + 0.1 * width)) ** 2))
    return inputs, (along[:, :, None] * across[:, None, :]).reshape(len(inputs), -1)


def measure(data: str, emulator: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    X, Y, X_test, Y_test = (*plume(0), *plume(1)) if data == "plume" else ensemble(data)
    start = time.process_time()
    fit = EMULATORS[emulator].fit(X, Y, seed=0)
    seconds = time.process_time() - start
    prediction, truth = fit.predict(X_test), np.asarray(Y_test)
    mean, (lower, upper) = prediction.mean.to_numpy(), prediction.interval(0.95)
    errors = np.sqrt(((mean - truth) ** 2).mean(axis=0)) / fit.runs.spread
    return {
        "data": f"{data} ({len(X)} x {Y.shape[1]})",
        "emulator": emulator,
        "components": getattr(fit, "components", np.nan),
        "RMSE": rmse(mean, truth),
        "error": errors[fit.runs.varying].mean(),
        "coverage": ((lower.to_numpy() <= truth) & (truth <= upper.to_numpy())).mean(),
        "fit, CPU s": seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
    }


def memory() -> None:
    """Each case has a new process, so that its peak is its own."""
    cases = [("sicopolis", "time-input"), ("sicopolis", "components"), ("plume", "components")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        show("Peak memory of fitting and predicting", list(pool.map(measure, *zip(*cases, strict=True))))


def accuracy() -> None:
    series = ("diamond", "sicopolis")
    rows = [
        {name: value for name, value in measure(data, emulator).items() if name != "peak MB"}
        for data in (*series, "al5083", "jules")
        for emulator in EMULATORS
        if emulator != "time-input" or data in series
    ]
    show("Plug-in fits on the test runs", rows)


if __name__ == "__main__":
    run(memory, accuracy)
