"""The peers, set up as their own documentation suggests. Each is imported only by the job that uses it."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def sklearn_gp(x: np.ndarray, y: np.ndarray, noise: bool = True) -> Any:
    """Matérn 5/2 with a range for each input. Several outputs share the kernel."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), nu=2.5)
    model = GaussianProcessRegressor(kernel + WhiteKernel(1e-2) if noise else kernel, normalize_y=True)
    return model.fit(x, y)


def sklearn_gps(x: np.ndarray, y: np.ndarray) -> list[Any]:
    return [sklearn_gp(x, column) for column in y.T]


def sklearn_predict(models: list[Any], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, sds = zip(*(model.predict(x, return_std=True) for model in models), strict=True)
    return np.column_stack(means), np.column_stack(sds)


def libkriging_gp(x: np.ndarray, y: np.ndarray) -> Any:
    import pylibkriging

    return pylibkriging.Kriging(y.copy(), np.asfortranarray(x), "matern5_2")


def salib_indices(space: Any, predict: Callable[[np.ndarray], np.ndarray]) -> Any:
    from SALib.analyze import sobol as analyze
    from SALib.sample import sobol as sample

    problem = {"num_vars": len(space), "names": list(space), "bounds": [[0, 1]] * len(space)}
    x = space.from_cube(sample.sample(problem, 2**14, seed=0))
    y = np.concatenate([predict(part) for part in np.array_split(x, 400)])
    return analyze.analyze(problem, y, seed=0)


def openturns_design(n: int, inputs: int, iterations: int) -> np.ndarray:
    """Annealing on φ₅₀, cooled over the whole of the iterations."""
    import openturns as ot

    ot.RandomGenerator.SetSeed(0)
    start = ot.LHSExperiment(ot.JointDistribution([ot.Uniform(0, 1)] * inputs), n, True, True)
    profile = ot.GeometricProfile(10.0, 1 - 20 / iterations, iterations)
    return np.array(ot.SimulatedAnnealingLHS(start, ot.SpaceFillingPhiP(50), profile).generate())


def in_r(package: str, call: str, H: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The CPU seconds of an R call on `H` and `y`, without R's start-up, and its draws if it gives any."""
    script = f"""
    suppressMessages(library({package})); set.seed(0)
    d <- as.matrix(read.table("data")); y <- d[, 1]; H <- d[, -1]
    t <- system.time(fit <- {call})
    write.table(if (is.matrix(fit)) fit else 0, "draws", row.names = FALSE, col.names = FALSE)
    cat("", t[1] + t[2])
    """
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder) / "data", np.c_[y, H])
        Path(folder, "job.R").write_text(script)
        printed = subprocess.check_output(["Rscript", "job.R"], cwd=folder, text=True)
        return float(printed.split()[-1]), np.loadtxt(Path(folder) / "draws")
