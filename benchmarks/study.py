"""History matching and calibration: how often they keep the truth, and what they cost."""

import resource
import time

import numpy as np
import pandas as pd
from harness import ensemble, run, show

import lightemu as le
from lightemu.simulators import relief

SD = 500.0


def diamond() -> tuple[le.Fit, pd.DataFrame, dict[str, pd.DataFrame]]:
    """The default fit, the held-out inputs, and their outputs as they are and with the stated error added."""
    X, Y, X_test, Y_test = ensemble("diamond")
    levels = {name: le.Categorical([0, 1]) for name in ("aid", "loc")}
    space = le.Space({name: levels.get(name, le.Continuous(0, 1)) for name in X})
    noisy = Y_test + np.random.default_rng(0).normal(0, SD, Y_test.shape)
    return le.fit(X, Y, space=space), X_test, {"exact": Y_test, "noisy": noisy}


def survival() -> None:
    """Each held-out run is the observation in turn. The share retained is that of 2,000 random points."""
    from lightemu.analysis.matching.observations import read_observations
    from lightemu.analysis.matching.waves import Wave

    fit, X, observed = diamond()
    x, rows = fit.space.encode(X), []
    anywhere = fit.space.from_cube(np.random.default_rng(0).random((2000, len(fit.space))))
    for kind, sd in (("exact", SD), ("noisy", SD), ("exact", 0.0)):
        kept, shares = [], []
        for row, (_, values) in enumerate(observed[kind].iterrows()):
            wave = Wave.of(fit, read_observations(fit, values, sd, 0), fit.space, 0.99, None, None)
            kept.append(wave.excess(x[[row]])[0] <= 1)
            shares.append((wave.excess(anywhere) <= 1).mean())
        rows.append(
            {"observed": kind, "sd": sd, "truth kept": sum(kept), "median retained": np.median(shares)}
        )
    show(f"History matching on DIAMOND, {len(X)} held-out runs", rows)


def coverage() -> None:
    """Short chains: one of 1,000 draws for each held-out run."""
    fit, X, observed = diamond()
    rows = []
    for kind in ("noisy", "exact"):
        held, widths = [], []
        for row, (label, values) in enumerate(observed[kind].iterrows()):
            table = le.calibrate(fit, values, sd=SD, draws=1000, chains=1, seed=row).summary(0.9)
            truth = X.loc[label, table.index]
            held.append((table["lower"] <= truth) & (truth <= table["upper"]))
            widths.append(table.loc["foodC", "upper"] - table.loc["foodC", "lower"])
        cover = pd.DataFrame(held).mean()
        rows.append(
            {"observed": kind, "foodC": cover["foodC"], "width": np.mean(widths), "all": cover.mean()}
        )
        show("Calibration on DIAMOND: coverage of 90% intervals", rows[-1:])


def default_calls() -> None:
    fit, _, observed = diamond()
    rows = []
    for row in range(5):
        start = time.process_time()
        match = le.history_match(fit, observed["noisy"].iloc[row], sd=SD)
        middle = time.process_time()
        report = le.calibrate(fit, observed["noisy"].iloc[row], sd=SD).convergence
        seconds = {"match CPU s": middle - start, "calibrate CPU s": time.process_time() - middle}
        rows.append({"retained": match.retained, **seconds, "R-hat": report.r_hat, "ESS": report.ess_bulk})
    show("Default calls on DIAMOND", rows)


def waves() -> None:
    rows = []
    for seed in range(5):
        truth, X, match = relief.random_inputs(1, seed), le.latin_hypercube(relief.space, 24, seed=seed), None
        row = {"seed": seed}
        for wave in (1, 2, 3):
            fit = le.fit(X, relief(X), space=relief.space)
            match = le.history_match(fit, relief(truth), sd=10, previous=match)
            X = pd.concat([X, match.propose(24, seed=seed)], ignore_index=True)
            row[f"wave {wave}"] = match.retained
        rows.append(row | {"error": match.error, "truth kept": match.retains(truth).item()})
    show("Three waves of 24 runs on the relief stand-in: the share retained", rows)


def sweep() -> None:
    """Run it alone, since peak memory is the whole process's."""
    X = le.latin_hypercube(relief.space, 64, seed=0)
    fit, rows = le.Lightweight("linear").fit(X, relief(X), space=relief.space), []
    for points in (100_000, 10_000_000):
        start = time.process_time()
        match = le.history_match(fit, relief(X[:1]), sd=100, points=points)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        seconds = time.process_time() - start
        rows.append(
            {
                "points": points,
                "retained": match.retained,
                "error": match.error,
                "CPU s": seconds,
                "peak MB": peak,
            }
        )
    show("A sweep of a linear emulator with five outputs", rows)


if __name__ == "__main__":
    run(sweep, survival, waves, default_calls, coverage)
