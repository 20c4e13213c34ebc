"""`le.fit` with no options: on the shared ensembles, on standard functions, and at larger sizes."""

from pathlib import Path

import numpy as np
import pandas as pd
from harness import ensemble, rmse, run, show, timed
from made_up import Study
from peers import libkriging_gp, sklearn_gp, sklearn_gps, sklearn_predict

import lightemu as le
from lightemu import simulators

# RobustGaSP 0.6.8's ppgasp is packaged for neither Debian nor PyPI, so its errors are quoted.
ROBUST_GASP = {"diamond": 0.0437, "al5083": 1.013, "sicopolis": 0.380, "jules": 0.725}
FUNCTIONS = (
    "borehole",
    "piston",
    "otl_circuit",
    "wing_weight",
    "friedman",
    "robot_arm",
    "hartmann6",
    "relief",
)


def _scores(fit: le.Fit, Y: pd.DataFrame, X_test: pd.DataFrame, Y_test: pd.DataFrame) -> tuple[float, float]:
    """The error, with each output over its training sd, and the coverage. Constant outputs are left out."""
    varying = Y.columns[fit.runs.varying]
    prediction = fit.predict(X_test)
    lower, upper = prediction.interval()
    errors = ((prediction.mean - Y_test) / Y.std())[varying]
    return rmse(errors, 0), float(((lower <= Y_test) & (upper >= Y_test))[varying].to_numpy().mean())


def diamond() -> None:
    X, Y, X_test, Y_test = ensemble("diamond")
    theirs, models = timed(lambda: sklearn_gps(X.to_numpy(), Y.to_numpy()))
    rows = [
        {
            "": "scikit-learn",
            "seconds": theirs,
            "RMSE": rmse(sklearn_predict(models, X_test.to_numpy())[0], Y_test),
        }
    ]
    for seed in range(5):
        ours, fit = timed(lambda seed=seed: le.fit(X, Y, seed=seed), warm_up=seed == 0)
        scores = le.validate(fit, X_test, Y_test).overall
        figures = {
            "seconds": ours,
            "RMSE": scores["rmse"],
            "coverage": scores["coverage"],
            "ratio": theirs / ours,
        }
        rows.append({"": f"le.fit, seed {seed}"} | figures)
    show("DIAMOND (seed 0 is the default)", rows)


def ensembles() -> None:
    rows = []
    for name, theirs in ROBUST_GASP.items():
        X, Y, X_test, Y_test = ensemble(name)
        seconds, fit = timed(lambda X=X, Y=Y: le.fit(X, Y), 1, warm_up=not rows)
        error, coverage = _scores(fit, Y, X_test, Y_test)
        rows.append(
            {
                "": name,
                "seconds": seconds,
                "error": error,
                "of RobustGaSP's": error / theirs,
                "coverage": coverage,
            }
        )
    ratio = float(np.exp(np.mean([np.log(row["of RobustGaSP's"]) for row in rows])))
    show("Ensembles", [*rows, {"": "geometric mean", "of RobustGaSP's": ratio}])


def functions() -> None:
    rows = []
    for name in FUNCTIONS:
        simulator, found = getattr(simulators, name), []
        X_test = simulator.random_inputs(1000, 1000)
        for seed in range(100, 105):
            X = le.latin_hypercube(simulator.space, 10 * len(simulator.space), seed=seed)
            Y = simulator(X)
            fits = le.fit(X, Y), le.GaussianProcess().fit(X, Y)
            found.append([figure for fit in fits for figure in _scores(fit, Y, X_test, simulator(X_test))])
        labels = ("error", "coverage", "one GP's error", "its coverage")
        rows.append({"": name} | dict(zip(labels, np.mean(found, axis=0), strict=True)))
    show("Ten runs an input, means over five designs", rows)


def ridges() -> None:
    """The errors that go with the times of `everything.py`."""
    rows = []
    for size in ("usual", "runs", "inputs", "outputs"):
        s = Study(Path()).tenfold(size)
        x, y, new = s.X.to_numpy(), s.Y.to_numpy(), s.new.to_numpy()
        means = {
            "le.fit": le.fit(s.X, s.Y).predict(s.new).mean,
            "GaussianProcess": le.GaussianProcess().fit(s.X, s.Y).predict(s.new).mean,
            "separate kernels": le.GaussianProcess(covariance="separate").fit(s.X, s.Y).predict(s.new).mean,
            "libKriging": np.hstack(
                [libkriging_gp(x, column).predict(new, False, False, False)[0] for column in y.T]
            ),
            "scikit-learn, each output": sklearn_predict(sklearn_gps(x, y), new)[0],
            "one kernel": sklearn_gp(x, y).predict(new),
        }
        rows.append(
            {"": size} | {name: rmse((s(s.new) - mean) / s.Y.std(), 0) for name, mean in means.items()}
        )
    show("Errors on the made-up simulator", rows)


def sizes() -> None:
    rows = []
    for runs, outputs in ((200, 5), (200, 2000), (2000, 1), (2000, 5)):
        X = simulators.borehole.random_inputs(runs, 1)
        x = simulators.borehole.space.encode(X)
        along = np.linspace(0, 1, outputs)
        Y = simulators.borehole(X).to_numpy() * np.exp(-((along - x[:, [0]]) ** 2)) + np.sin(
            3 * along * x[:, [1]]
        )
        rows.append(
            {
                "runs": runs,
                "outputs": outputs,
                "seconds": timed(lambda X=X, Y=Y: le.fit(X, Y), 1, not rows)[0],
            }
        )
    show("Eight inputs", rows)


if __name__ == "__main__":
    run(diamond, ensembles, functions, ridges, sizes)
