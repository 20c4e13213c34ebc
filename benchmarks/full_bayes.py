"""Fully Bayesian Gaussian processes: their speed beside stock PyMC, and what they add to plug-in fits."""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from harness import ensemble, run, show, smallest_ess, timed

import lightemu as le
from lightemu.inference.mcmc.convergence import assess
from lightemu.simulators import relief

PEER_WARM_UP, PEER_DRAWS = 250, 500
NAMES = "borehole piston otl_circuit wing_weight ishigami sobol_g friedman robot_arm branin hartmann6"
FUNCTIONS = [getattr(le.simulators, name) for name in NAMES.split()]


def _stock_model(x: np.ndarray, y: np.ndarray) -> Any:
    """Our priors on r and the nugget. The outputs share one variance, which spares the peer B and Σ."""
    import pymc as pm

    with pm.Model() as model:
        r = pm.HalfCauchy("r", 10 / x.shape[1] ** 3, shape=x.shape[1], initval=np.full(x.shape[1], 0.1))
        nugget = pm.LogNormal("nugget", -16, 10, initval=1e-3)
        sd = pm.HalfCauchy("sd", 1)
        process = pm.gp.Marginal(cov_func=sd**2 * pm.gp.cov.Matern52(x.shape[1], ls_inv=r**0.5))
        process.marginal_likelihood("y", x, ((y - y.mean(axis=0)) / y.std(axis=0)).T, sigma=sd * nugget**0.5)
    return model


def _speed(name: str, trace: Any, seconds: float, cpu_seconds: float) -> dict[str, Any]:
    ess, convergence = smallest_ess(trace, list(trace["posterior"].data_vars)), assess(trace)
    return {
        "": name,
        "seconds": seconds,
        "CPU seconds": cpu_seconds,
        "ESS": ess,
        "ESS/s": ess / seconds,
        "ESS/CPU s": ess / cpu_seconds,
        "R-hat": convergence.r_hat,
        "divergences": convergence.divergences,
    }


def _clocked(work: Any) -> tuple[Any, float, float]:
    """The result, the wall time, and the CPU time, which a busy machine disturbs less."""
    start = time.process_time()
    seconds, result = timed(work, 1, False)
    return result, seconds, time.process_time() - start


def sampler() -> None:
    import nutpie

    X, Y, _, _ = ensemble("diamond")
    le.GaussianProcess().fit(X[:30], Y[:30]).sample(8, 1)  # Neither side's imports are timed.
    fit, *ours = _clocked(lambda: le.GaussianProcess().fit(X, Y).sample(seed=0))
    compiled, *compiling = _clocked(lambda: nutpie.compile_pymc_model(_stock_model(fit.runs.x, fit.runs.y)))
    options = {"tune": PEER_WARM_UP, "draws": PEER_DRAWS, "chains": 4, "cores": 1, "seed": 0}
    trace, *theirs = _clocked(lambda: nutpie.sample(compiled, progress_bar=False, **options))
    # A short run spends much of its time warming up, so the peer is also shown without that share.
    kept, warm_up = (
        float(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats")
    )
    rows = [
        _speed("lightemu, whole call", fit.trace, *ours),
        _speed("pm.gp with nutpie, sampling", trace, *theirs),
        _speed("the same, less its warm-up", trace, *np.multiply(theirs, kept / (kept + warm_up))),
    ]
    rows += [{"": "its compiling", "seconds": compiling[0], "CPU seconds": compiling[1]}]
    for row in rows[1:3]:
        row["CPU ratio"] = rows[0]["ESS/CPU s"] / row["ESS/CPU s"]
    show("Full Bayes on DIAMOND: smallest bulk ESS over all parameters", rows)


def _table_1(title: str, X: Any, Y: Any, X_test: Any, Y_test: Any, space: le.Space) -> None:
    paper = {"kernel": "gaussian", "trend": "linear"}
    fits = {
        "lightweight, quadratic": le.Lightweight("quadratic").fit(X, Y, space=space),
        "lightweight, linear": le.Lightweight("linear").fit(X, Y, space=space),
    }
    for name, emulator in {
        "multi-output, paper's": le.GaussianProcess(**paper),
        "multi-output, default": le.GaussianProcess(),
        "time-input, paper's": le.TimeInputGP(**paper),
    }.items():
        fits[f"{name}, plug-in"] = emulator.fit(X, Y, space=space, seed=0)
        fits[f"{name}, full Bayes"] = fits[f"{name}, plug-in"].sample(seed=0)
    comparison = le.compare(fits, X_test, Y_test)
    table = comparison.table[["rmse", "rmspe", "coverage", "relative_width", "relative_mse", "seconds"]]
    table.insert(0, "m", [_regressors(fit) for fit in fits.values()])
    table["R-hat"] = [np.nan if fit.trace is None else fit.convergence.r_hat for fit in fits.values()]
    table["thinning"] = [
        np.nan if fit.trace is None else fit.trace["posterior"].thinning for fit in fits.values()
    ]
    show(title, table.reset_index().to_dict("records"))
    show("Plug-in against full Bayes", comparison.plug_in_gap.reset_index(0).to_dict("records"))


def _regressors(fit: le.Fit) -> int:
    return fit.coefficients().index.get_level_values("term").nunique()


def table_1() -> None:
    X, X_test = le.latin_hypercube(relief.space, 64, seed=0), relief.random_inputs(64, seed=1)
    _table_1("Relief stand-in, 64 + 64 runs", X, relief(X), X_test, relief(X_test), relief.space)
    diamond = ensemble("diamond")
    _table_1("DIAMOND, 120 + 120 runs", *diamond, le.Space.from_data(diamond[0], categorical=["aid", "loc"]))


def _studies(each: int, seed: int) -> Iterator[tuple[str, Any, Any, Any, Any, le.Space]]:
    """Runs and test runs of each function, and a part of DIAMOND, with so many runs an input."""
    for simulator in FUNCTIONS:
        space = simulator.space
        X = le.latin_hypercube(space, max(each * len(space), len(space) + 4), seed=seed)
        X_test = simulator.random_inputs(150, 1000 + seed)
        yield simulator.name, X, simulator(X), X_test, simulator(X_test), space
    X, Y, X_test, Y_test = ensemble("diamond")
    rows = np.random.default_rng(seed).permutation(len(X))[: each * X.shape[1]]
    yield "DIAMOND", X.iloc[rows], Y.iloc[rows], X_test, Y_test, le.Space.from_data(pd.concat([X, X_test]))


def _sampling_gain(emulator: Any, designs: int, draws: int) -> None:
    rows = []
    for each, seed in product((3, 5, 10), range(designs)):
        for name, X, Y, X_test, Y_test, space in _studies(each, seed):
            fit = emulator.fit(X, Y, space=space, seed=seed)
            plain, full = (
                le.validate(own, X_test, Y_test).overall for own in (fit, fit.sample(draws, 1, seed))
            )
            rows.append(
                (each, name, np.log(full["crps"] / plain["crps"]), plain["coverage"], full["coverage"])
            )
    table = pd.DataFrame(
        rows, columns=["runs an input", "study", "ratio", "plug-in covers", "sampled covers"]
    )
    for by in "runs an input", "study":
        grouped = table.drop(columns={"runs an input", "study"} - {by}).groupby(by)
        means = grouped.mean().assign(ratio=np.exp(grouped["ratio"].mean()), error=grouped["ratio"].sem())
        show(f"CRPS sampled over plug-in, {designs} designs each", means.reset_index().to_dict("records"))


def few_runs() -> None:
    _sampling_gain(le.GaussianProcess(), designs=5, draws=250)


def few_runs_default() -> None:
    _sampling_gain(le.DefaultEmulator(), designs=2, draws=60)


if __name__ == "__main__":
    run(sampler, table_1, few_runs, few_runs_default)
