"""The field emulator's cost and accuracy. Run each job that reports peak memory in a process of its own."""

import resource
import time
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from harness import run, show, smallest_ess

import lightemu as le
from lightemu.simulators import plume

POLAR = le.WindPolar(release=("release_x", "release_y"), wind="wind_direction")
PAPER: dict[str, Any] = {"terms": "quadratic", "transform": None, "log_distance": False}
SCORED_CELLS = 2000


def _cost(runs: int, **options: Any) -> None:
    X = le.latin_hypercube(plume.space, runs, seed=0)
    dose = plume(X)
    start, wall = time.process_time(), time.perf_counter()
    fit = le.FieldEmulator(POLAR, **options).fit(X, dose, space=plume.space, seed=0)
    mode = time.process_time() - start
    fit = fit.sample(seed=0)
    row = {
        "cells": fit.cell_count,
        "coefficients": len(fit.coefficients()),
        "CPU s to the mode": mode,
        "CPU s in all": time.process_time() - start,
        "wall s": time.perf_counter() - wall,
        "smallest ESS": smallest_ess(fit.trace, ["B", "sigma"]),
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }
    show(f"Every downwind cell of {runs} runs, {options or 'default'}", [row])


def all_cells() -> None:
    _cost(237)


def paper_size() -> None:
    _cost(341, **PAPER)


def paper_size_default() -> None:
    _cost(341)


def _score(name: str, prediction: le.Prediction, truth: np.ndarray, seconds: float) -> dict[str, Any]:
    lower, upper = (end.to_numpy() for end in prediction.interval(0.95))
    mean, covered = prediction.mean.to_numpy(), (truth >= lower) & (truth <= upper)
    return {
        "emulator": name,
        "CRPS": sum(each.crps(truth[block]).sum() for block, each in prediction.marginals()) / truth.size,
        "RMSE": np.sqrt(np.mean((mean - truth) ** 2)),
        "negative means": (mean < 0).mean(),
        "negative lower ends": (lower < 0).mean(),
        "coverage": covered.mean(),
        "where expected": covered[prediction.cdf(0).to_numpy() < 0.5].mean(),
        "where all but sure": covered[prediction.cdf(0).to_numpy() < 0.05].mean(),
        "fit, CPU s": seconds,
    }


def _compare(title: str, emulators: dict[str, Any], space: le.Space, simulator: Any, runs: int) -> None:
    X = le.latin_hypercube(space, runs, seed=0)
    X_test = space.decode(_uniform(space, runs))
    field, truth = simulator(X), simulator(X_test).stack(cell=["x", "y"])
    cells = np.random.default_rng(0).choice(truth.sizes["cell"], SCORED_CELLS, replace=False)
    locations, truth = truth["cell"][cells].to_index().to_frame(index=False), truth[:, cells].to_numpy()
    rows = []
    for name, emulator in emulators.items():
        start = time.process_time()
        if isinstance(emulator, le.FieldEmulator):
            fit = emulator.fit(X, field, space=space, seed=0)
            print(fit)
            prediction = fit.at(locations).predict(X_test)
        else:
            table = emulator.fit(X, field.to_numpy().reshape(runs, -1), space=space, seed=0)
            picks = {str(cell): {table.outputs[cell]: 1} for cell in cells}
            prediction = table.predict(X_test).combine(picks)
        rows.append(_score(name, prediction, truth, time.process_time() - start))
    show(f"{title}: {runs} runs, tested at {SCORED_CELLS} random cells of {runs} others", rows)


def _uniform(space: le.Space, runs: int) -> np.ndarray:
    points, counts = np.random.default_rng(1).random((runs, len(space))), space.level_counts
    return np.where(counts > 0, np.floor(points * counts), points)


def accuracy() -> None:
    emulators = {
        "paper's Tobit": le.FieldEmulator(POLAR, cells=50, **PAPER),
        "default": le.FieldEmulator(POLAR),
        "principal components": le.PrincipalComponentGP(),
    }
    _compare("Plume", emulators, plume.space, plume, 237)


FLOOD = le.Space(
    {"flow": le.Continuous(20, 400), "roughness": le.Continuous(0.02, 0.08), "tide": le.Continuous(0, 2)}
)


def _flood(X: pd.DataFrame) -> xr.DataArray:
    """A made-up river in a winding valley, backed up by the tide."""
    x, y = (xr.DataArray(np.linspace(0, 1, 64), dims=name) for name in "xy")
    run = X.rename_axis("run").to_xarray()
    ground = 25 * (y - 0.5 - 0.15 * np.sin(5 * x)) ** 2 / (0.4 + x)
    level = 0.4 * (run.flow * run.roughness) ** 0.6 + run.tide * np.exp(3 * (x - 1))
    return (level - ground).clip(0).assign_coords(x=x, y=y).transpose("run", "x", "y")


def flood() -> None:
    emulators = {
        "quadratic Tobit": le.FieldEmulator(**PAPER),
        "default": le.FieldEmulator(),
        "principal components": le.PrincipalComponentGP(),
    }
    _compare("Flood", emulators, FLOOD, _flood, 60)


if __name__ == "__main__":
    run(all_cells, paper_size, paper_size_default, accuracy, flood)
