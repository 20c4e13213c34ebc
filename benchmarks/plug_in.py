"""Fitting and predicting with a Gaussian process, and the conjugate step, beside their peers."""

import tracemalloc

import numpy as np
from harness import ensemble, rmse, run, show, smallest_ess, timed
from peers import libkriging_gp, sklearn_gp, sklearn_gps, sklearn_predict

import lightemu as le
from lightemu.simulators import Simulator, borehole, otl_circuit, piston, wing_weight


def diamond() -> None:
    X, Y, X_test, Y_test = ensemble("diamond")
    ours, fit = timed(lambda: le.GaussianProcess().fit(X, Y))
    theirs, models = timed(lambda: sklearn_gps(X.to_numpy(), Y.to_numpy()))
    scores = le.validate(fit, X_test, Y_test).overall
    mean, sd = sklearn_predict(models, X_test.to_numpy())
    covered = np.mean(np.abs(mean - Y_test.to_numpy()) <= 1.96 * sd)
    rows = [
        {"": "lightemu", "seconds": ours, "RMSE": scores["rmse"], "coverage": scores["coverage"]},
        {
            "": "scikit-learn",
            "seconds": theirs,
            "RMSE": rmse(mean, Y_test),
            "coverage": covered,
            "ratio": theirs / ours,
        },
    ]
    show("DIAMOND", rows)


def _beside_libkriging(simulator: Simulator, runs: int, seed: int) -> dict[str, object]:
    X, X_test = simulator.random_inputs(runs, seed), simulator.random_inputs(5000, 100)
    Y, truth = simulator(X), simulator(X_test).to_numpy()
    x, x_test = (np.asfortranarray(simulator.space.encode(table)) for table in (X, X_test))
    ours, fit = timed(lambda: le.GaussianProcess().fit(X, Y), warm_up=False)
    theirs, model = timed(lambda: libkriging_gp(x, Y.to_numpy()[:, 0]), 1, False)
    return {
        "function": simulator.name,
        "design": seed,
        "seconds": ours,
        "libKriging": theirs,
        "ratio": theirs / ours,
        "error/sd": rmse(fit.predict(X_test).mean, truth) / truth.std(),
        "libKriging error/sd": rmse(model.predict(x_test, False, False, False)[0], truth) / truth.std(),
    }


def thousand_runs() -> None:
    functions = (borehole, piston, otl_circuit, wing_weight)
    show(
        "1,000 runs", [_beside_libkriging(function, 1000, seed) for function in functions for seed in (1, 2)]
    )


def prediction() -> None:
    X, points = borehole.random_inputs(200, 1), borehole.random_inputs(100_000, 2)
    fit = le.GaussianProcess().fit(X, borehole(X))
    model = sklearn_gp(borehole.space.encode(X), borehole(X).to_numpy()[:, 0], noise=False)
    x = borehole.space.encode(points)

    def moments(table: object) -> tuple[object, object]:
        predicted = fit.predict(table)
        return predicted.mean, predicted.sd

    ours = timed(lambda: moments(points), 5)[0]
    rows = [{"": "lightemu", "seconds": ours}]
    for size in (250, 1000, 4000, len(x)):
        chunks = np.split(x, len(x) // size)
        theirs = timed(lambda chunks=chunks: [model.predict(chunk, return_std=True) for chunk in chunks])[0]
        rows.append({"": f"scikit-learn, chunks of {size}", "seconds": theirs, "ratio": theirs / ours})
    show("Mean and sd at 100,000 points, 200 runs", rows)

    million = borehole.random_inputs(1_000_000, 3)
    chunks = np.split(borehole.space.encode(million), 1000)
    ours = timed(lambda: moments(million), 3, False)[0]
    theirs = timed(lambda: [model.predict(chunk, return_std=True) for chunk in chunks], 3, False)[0]
    tracemalloc.start()
    moments(million)
    beyond = tracemalloc.get_traced_memory()[1] / 1e6 - 2 * 8
    tracemalloc.stop()
    row = {"seconds": ours, "scikit-learn, chunks of 1000": theirs, "ratio": theirs / ours}
    show("A million points", [row | {"MB beyond the result": beyond}])


def conjugate_step() -> None:
    import pymc as pm

    X, Y, _, _ = ensemble("diamond")
    ours, fit = timed(lambda: le.Lightweight("linear").fit(X, Y).sample(seed=0))
    rate = smallest_ess(fit.trace, ["B", "Sigma"]) / ours
    rows = [{"": "conjugate step", "seconds": ours, "ESS/s": rate}]
    for sampler in ("pymc", "nutpie"):
        options = {"model": fit.model, "nuts_sampler": sampler, "chains": 4, "cores": 1, "random_seed": 0}
        options |= {"quiet": True, "progressbar": False, "compute_convergence_checks": False}
        pm.sample(10, tune=10, **options)  # fills the compiler's cache
        theirs, trace = timed(lambda options=options: pm.sample(1000, **options), 1, False)
        their_rate = smallest_ess(trace, ["B", "Sigma"]) / theirs
        rows.append(
            {"": f"NUTS, {sampler}", "seconds": theirs, "ESS/s": their_rate, "ratio": rate / their_rate}
        )
    show("Linear emulator of DIAMOND, 4 chains of 1,000 draws, whole call", rows)


if __name__ == "__main__":
    run(diamond, thousand_runs, prediction, conjugate_step)
