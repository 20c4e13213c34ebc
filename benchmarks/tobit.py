"""The Tobit emulator on the stand-in plume, beside MCMCtobit (R's MCMCpack) and `pm.Censored` with nutpie.

Then the censored Gaussian process's sampler: its calibration, its speed, and what it buys.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from harness import run, show, smallest_ess
from peers import in_r

import lightemu as le
from lightemu.inputs.basis import Basis
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import Runs
from lightemu.models.search.candidates import SearchSettings
from lightemu.models.selection import search_terms
from lightemu.simulators.plume import CELLS, REPORTING_LIMIT, plume

RUNS, CELLS_PER_RUN = 237, 50
OPTIONS = {"lower": REPORTING_LIMIT, "transform": "log"}
KEPT = ["cloud_cover", "temperature", "wind_speed", "mass", "material"]
SPACE = le.Space(
    {name: plume.space[name] for name in KEPT}
    | {"distance": le.Continuous(0, 182), "angle": le.Continuous(-np.pi / 2, np.pi / 2)}
)


def _downwind_cells(runs: int, per_run: int | None) -> Runs:
    """One row for each downwind cell, or for `per_run` of them from each run."""
    X, rng = le.latin_hypercube(plume.space, runs, seed=0), np.random.default_rng(0)
    xs, ys = [], []
    for (_, inputs), doses in zip(X.iterrows(), plume(X).values, strict=True):
        offsets = ((CELLS[:, None] - inputs.release_x) + 1j * (CELLS - inputs.release_y)).ravel()
        angles = np.angle(-offsets * np.exp(-1j * inputs.wind_direction))
        cells = np.flatnonzero(np.abs(angles) <= np.pi / 2)
        cells = rng.choice(cells, per_run, replace=len(cells) < per_run) if per_run else cells
        table = pd.DataFrame({**inputs[KEPT], "distance": np.abs(offsets[cells]), "angle": angles[cells]})
        xs.append(table if per_run else SPACE.encode(table))
        ys.append(doses.ravel()[cells])
    y = np.concatenate(ys)[:, None]
    if per_run:
        return prepare_runs(pd.concat(xs, ignore_index=True), pd.DataFrame(y, columns=["dose"]), SPACE)
    return Runs(SPACE, np.concatenate(xs), y, ("dose",), (), tuple(SPACE), {}, np.empty((0, len(SPACE))), ())


def _cpu(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def _fit(runs: Runs, terms: Any = "quadratic", draws: int = 1000, **options: Any) -> Any:
    rng = np.random.default_rng(0)
    return le.Tobit(terms, **OPTIONS | options).fit_prepared(runs, rng).sample(draws, 4, rng)


def _row(name: str, ess: float, seconds: float) -> dict[str, Any]:
    return {"": name, "CPU seconds": seconds, "ESS": ess, "ESS/s": ess / seconds}


def _peer_data() -> tuple[np.ndarray, np.ndarray]:
    """Peers get the centred and scaled regressors, and the log dose measured from its limit."""
    runs = _downwind_cells(RUNS, CELLS_PER_RUN)
    y = np.log(np.maximum(runs.y[:, 0] / REPORTING_LIMIT, 1))
    return Basis(runs.space, runs.resolve("quadratic")).design(runs.x), y


def ours() -> None:
    import pymc as pm

    runs, rows = _downwind_cells(RUNS, CELLS_PER_RUN), []
    for name, options in (("first call", {}), ("again", {}), ("raw doses", {"transform": None})):
        fit, seconds = _cpu(lambda options=options: _fit(runs, **options))
        accepted = float(fit.trace["sample_stats"]["acceptance_rate"].mean())
        rows.append(_row(name, smallest_ess(fit.trace, ["B", "sigma"]), seconds) | {"accepted": accepted})
    show(f"{len(runs):,} x {len(fit.basis)}, {(runs.y == 0).mean():.0%} censored", rows)

    design, y = _peer_data()
    with pm.Model():
        variables = [pm.Flat("B", shape=design.shape[1]), pm.HalfFlat("sigma")]
        options = {"tune": 5000, "chains": 1, "quiet": True, "compute_convergence_checks": False}
        _, seconds = _cpu(lambda: pm.sample(10_000, step=le.ChibStep(variables, design, y), **options))
    show("ChibStep through pm.sample", [{"CPU seconds": seconds, "sweeps/s": 15_000 / seconds}])


def mcmctobit() -> None:
    import arviz as az

    design, y = _peer_data()
    seconds, draws = in_r(
        "MCMCpack", "MCMCtobit(y ~ H - 1, below = 0, burnin = 5000, mcmc = 10000, seed = 1)", design, y
    )
    trace = az.from_dict({"posterior": {"all": draws[None]}})
    show("MCMCtobit", [_row("", smallest_ess(trace, ["all"]), seconds) | {"sweeps/s": 15_000 / seconds}])


def nutpie() -> None:
    import nutpie
    import pymc as pm

    design, y = _peer_data()
    with pm.Model() as model:
        mean, sigma = design @ pm.Flat("B", shape=design.shape[1]), pm.HalfFlat("sigma")
        pm.Censored("y", pm.Normal.dist(mean, sigma), 0, None, observed=y)
    compiled, compiling = _cpu(lambda: nutpie.compile_pymc_model(model))
    for adaptation, tune, draws in (("low_rank", 300, 1000), ("diag", 200, 200)):
        options = {"tune": tune, "draws": draws, "adaptation": adaptation, "chains": 1, "progress_bar": False}
        trace, seconds = _cpu(lambda options=options: nutpie.sample(compiled, seed=0, **options))
        ess = smallest_ess(trace, ["B", "sigma"])
        rows = [_row("with compiling", ess, seconds + compiling), _row("without", ess, seconds)]
        show(f"nutpie, {adaptation}, {tune} + {draws} draws", rows)


def selection() -> None:
    """Both searches at a fixed length, and how far apart their inclusion probabilities are."""
    runs, rows, found = _downwind_cells(RUNS, CELLS_PER_RUN), [], []
    for method in ("mc3", "gibbs"):
        settings = SearchSettings(method=method, force=["distance:angle"], iterations=7000)
        tobit, rng = le.Tobit("quadratic", **OPTIONS), np.random.default_rng(0)
        search, seconds = _cpu(partial(search_terms, tobit, runs, settings, rng))
        judged, best = search.convergence, len(search.terms)
        rows.append(_row(method, judged.ess_bulk, seconds) | {"R-hat": judged.r_hat, "best terms": best})
        found.append(search.posterior)
    gaps = np.abs(found[0].inclusion - found[1].inclusion)
    errors = np.maximum(np.hypot(found[0].inclusion_error, found[1].inclusion_error), 1e-3)
    show(f"Term selection: largest gap {gaps.max():.3f}, at most {(gaps / errors).max():.1f} errors", rows)


def _scale(terms: Any) -> None:
    runs = _downwind_cells(340, None)
    fit, seconds = _cpu(lambda: _fit(runs, terms, draws=250))
    _, predicting = _cpu(
        lambda: le.Prediction(fit.predictive, runs.x, fit.outputs, pd.Series(runs.y[:, 0])).mean
    )
    row = _row("", smallest_ess(fit.trace, ["B", "sigma"]), seconds) | {
        "accepted": float(fit.trace["sample_stats"]["acceptance_rate"].mean()),
        "seconds to predict all": predicting,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    show(f"{len(runs):,} x {len(fit.basis)}, {(runs.y == 0).mean():.0%} censored", [row])


def all_cells() -> None:
    _scale("quadratic")


def all_cells_cubic() -> None:
    _scale("cubic")


def process_calibration(replicates: int = 250, kept: int = 19) -> None:
    """Simulation-based calibration: where the truth ranks among its posterior draws."""
    import pymc as pm
    from scipy import stats

    X = le.latin_hypercube(le.simulators.branin.space, 16, seed=0)
    proper = le.ConjugatePrior(0, 1, 4, 6)
    unlimited = le.GaussianProcess(lower=-1e9, prior=proper).fit(X, X.x1 * X.x2)
    prior, ranks = pm.sample_prior_predictive(replicates, unlimited.model, random_seed=0), []
    for number, z in enumerate(prior["prior_predictive"]["Y"].values[0, :, :, 0]):
        if (z > 0).all() or (z <= 0).all():  # A choice by the data leaves the ranks uniform.
            continue
        fit = le.GaussianProcess(lower=0, prior=proper).fit(X, z.clip(0))
        drawn = fit.sample(5 * kept, 1, seed=number).trace["posterior"].to_dataset().isel(chain=0)
        truth = prior["prior"].to_dataset().isel(chain=0, draw=number)
        below = {name: drawn[name].values < truth[name].values for name in truth.data_vars}
        below["first latent"] = drawn["latent"].values[:, 0] < z[z <= 0][0]
        below["lowest latent"] = drawn["latent"].values.min(axis=1) < z.min()
        ranks.append({name: each[::5].sum(axis=0).flat[0] for name, each in below.items()})
    rows = []
    for name, own in pd.DataFrame(ranks).items():
        counts = np.bincount(own * 10 // (kept + 1), minlength=10)
        rows.append({"": name, "p of uniform ranks": stats.chisquare(counts).pvalue, "tenths": counts})
    show(f"{len(ranks)} data sets of {len(X)} runs", rows)


def process_sampling(designs: int = 3) -> None:
    """Exact simulators censored at their median. Each figure is a mean over designs."""
    rows = []
    for name, count in (("branin", 30), ("borehole", 40), ("ishigami", 60), ("ishigami", 150)):
        simulator, found = getattr(le.simulators, name), []
        test = le.latin_hypercube(simulator.space, 1000, seed=100)
        limit = float(np.median(truth := simulator(test)))
        for seed in range(designs):
            X = le.latin_hypercube(simulator.space, count, seed=seed)
            fit = le.GaussianProcess(lower=limit).fit(X, simulator(X), space=simulator.space)
            sampled, seconds = _cpu(partial(fit.sample, 500, 2, seed))
            row = _row("", sampled.convergence.ess_bulk, seconds) | {"R-hat": sampled.convergence.r_hat}
            for label, each in (("plug-in", fit), ("sampled", sampled)):
                scores = le.validate(each, test, np.maximum(truth, limit)).per_output.iloc[0]
                row |= {f"{label} CRPS": scores["crps"], f"{label} coverage": scores["coverage_expected"]}
            found.append(row)
        rows.append({"": f"{name}, {count}", **pd.DataFrame(found).mean(numeric_only=True)})
    show("Censored Gaussian process, 2 chains of 500 draws", rows)


if __name__ == "__main__":
    run(ours, mcmctobit, nutpie, selection, all_cells, all_cells_cubic, process_calibration, process_sampling)
