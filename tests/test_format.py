"""Files written by each released format still open, and predict as they did.

The files under `formats/` are never rewritten. Running this file adds those that the current format lacks.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from textbook import SPACE, problem

import lightemu as le
from lightemu.storage.netcdf import FORMAT_VERSION

FOLDER = Path(__file__).parent / "formats"
X, Y = problem(24, noise=0.05)
NEW = problem(3, seed=1)[0]
CENSORED = (Y - Y.quantile(0.3)).clip(lower=0)
SHORT = {"draws": 20, "chains": 2, "seed": 0}
LONG = {"draws": 200, "chains": 2, "seed": 0}  # more draws than a prediction mixes
POSITIVE, COUNTS = np.exp(Y), (5 * CENSORED).round()
MORE_X, MORE_Y = problem(48, seed=2, noise=0.05)


def with_own_priors():
    import pymc as pm

    prior = le.ConjugatePrior(covariance=100, scale=1, df=3)
    return le.GaussianProcess("matern32", prior=prior, r_prior=pm.Gamma.dist(2, 1), levels="ordinal").fit(
        X, Y
    )


def field():
    cells = np.add.outer(np.linspace(0, 1, 6), np.linspace(0, 1, 6))
    depth = np.maximum((X.x1 + X.x2**2).to_numpy()[:, None, None] + 0.3 - cells**1.5, 0)
    return le.FieldEmulator().fit(X, depth, seed=0)


@dataclass(frozen=True)
class Drifting(le.Coordinates):
    inputs = ("x3",)

    def from_grid(self, position, run):
        return {"along": position["x"] - 2 * run["x3"], "across": position["y"] + 0 * run["x3"]}


def plume(coordinates, **options):
    """Released at (1 + 2·x3, 4), under a west wind, with one cell masked."""
    x, y = (xr.DataArray(np.arange(9.0), coords={name: np.arange(9.0)}) for name in "xy")
    x1, x3 = (xr.DataArray(X[name].to_numpy(), dims="run") for name in ("x1", "x3"))
    along = x - 1 - 2 * x3
    dose = (1 + x1) * np.exp(-((y - 4) ** 2) / (1 + along.clip(0)) - along / 4)
    dose = dose.where((along > 0) & (dose > 0.05), 0).where((x < 8) | (y < 8)).transpose("run", "x", "y")
    inputs = X.assign(east=1 + 2 * X.x3).drop(columns="x3") if isinstance(coordinates, le.WindPolar) else X
    return le.FieldEmulator(coordinates, **options).fit(inputs, dose.rename("dose"), seed=0)


def awkward_runs():
    """A declared space, a failed run, a repeated one, a constant input, a constant output and a total."""
    space = le.Space(dict(SPACE) | {"x1": le.Continuous(1e-3, 1, log=True), "k": le.Continuous(0, 2)})
    labels = [f"run {number}" for number in range(len(MORE_X))]
    inputs, outputs = MORE_X.assign(k=1.0), MORE_Y.assign(total=MORE_Y.sum(axis=1), still=3.0)
    outputs.iloc[5], inputs.iloc[9] = np.nan, inputs.iloc[6]
    return {"X": inputs.set_axis(labels), "Y": outputs.set_axis(labels), "space": space, "seed": 0}


def with_a_prior_for_each_r():
    import pymc as pm

    return le.GaussianProcess(r_prior=pm.Uniform.dist(0.01, [5, 5, 3, 2]), prior="jeffreys").fit(X, Y)


def replicated():
    inputs, outputs = (table.loc[table.index.repeat(4)].reset_index(drop=True) for table in (X, Y))
    return inputs, outputs.y1 + 0.02 * 20**inputs.x2 * np.random.default_rng(0).standard_normal(len(inputs))


def tobit_search(**options):
    return le.select_terms(le.Tobit("linear", **options), MORE_X, MORE_Y.clip(0.3).iloc[:, :2], seed=0)


WEST_WIND = le.WindPolar(release=("east", 4), wind=np.pi)
PROPER = le.ConjugatePrior(mean=0.5, covariance=100, scale=1, df=4)
GROUPS = {"c": [["a", "b"], ["c"]]}

FITS = {
    "default": lambda: le.fit(X, Y),
    "lightweight": lambda: le.Lightweight("linear", transform="sqrt").fit(X, CENSORED).sample(**SHORT),
    "process": lambda: le.GaussianProcess(warp=True).fit(X, Y).sample(**SHORT),
    "priors": with_own_priors,
    "separate": lambda: le.GaussianProcess(covariance="separate").fit(X, Y),
    "components": lambda: le.PrincipalComponentGP(components=2).fit(X, Y),
    "time-input": lambda: le.TimeInputGP().fit(X, Y),
    "averaged": lambda: le.AveragedPolynomial(components=8).fit(X, Y, seed=0),
    "tobit": lambda: le.Tobit("linear").fit(X, CENSORED, **SHORT),
    "tobit-mode": lambda: le.Tobit("linear").fit(X, CENSORED, draws=0, seed=0),
    "counts": lambda: le.GeneralizedLinear("linear").fit(X, (5 * CENSORED).round(), **SHORT),
    "field": field,
    "default-sampled": lambda: le.fit(MORE_X, MORE_Y).sample(**LONG),
    "default-sampled-process": lambda: le.fit(*problem(40, seed=3)).sample(**LONG),
    "default-log": lambda: le.fit(X, POSITIVE, transform="log"),
    "default-awkward": lambda: le.fit(**awkward_runs()),
    "lightweight-prior": lambda: le.Lightweight(["x1", "c", "x1:c", "x2^2"], prior=PROPER).fit(X, Y),
    "lightweight-paper": lambda: le.Lightweight("quadratic", prior="paper").fit(**awkward_runs()),
    "process-long": lambda: le.GaussianProcess().fit(X, Y).sample(**LONG),
    "process-few-runs": lambda: le.GaussianProcess().fit(X[:12], Y[:12]).sample(**LONG),
    "process-median": lambda: le.GaussianProcess("gaussian").fit(X, Y).sample(**SHORT).plug_in("median"),
    "process-log1p": lambda: le.GaussianProcess(transform="log1p").fit(X, POSITIVE).sample(**LONG),
    "process-diagonal": lambda: le.GaussianProcess(
        "power-exponential", "diagonal", power=1.5, nugget=0, levels="multiplicative", trend="linear"
    ).fit(X, Y),
    "process-groups": lambda: le.GaussianProcess(levels=GROUPS, nugget=1e-3).fit(**awkward_runs()),
    "process-bounded-prior": with_a_prior_for_each_r,
    "separate-long": lambda: le.GaussianProcess(covariance="separate", warp=True).fit(X, Y).sample(**LONG),
    "separate-total": lambda: le.GaussianProcess(covariance="separate").fit(**awkward_runs()),
    "components-long": lambda: le.PrincipalComponentGP(components=2).fit(X, Y).sample(**LONG),
    "components-common": lambda: le.PrincipalComponentGP(scale="common", transform="sqrt").fit(X, POSITIVE),
    "time-input-long": lambda: le.TimeInputGP(times=[1, 2, 4]).fit(X, Y).sample(**LONG),
    "time-input-log": lambda: le.TimeInputGP(trend=["x1", "x1:time"], transform="log").fit(X, POSITIVE),
    "averaged-long": lambda: (
        le.AveragedPolynomial("linear", g="n", force=["x1"]).fit(X, Y, seed=0).sample(**LONG)
    ),
    "averaged-search": lambda: le.select_terms(
        le.Lightweight(transform="log"), X, POSITIVE, seed=0
    ).average(),
    "tobit-long": lambda: le.Tobit("linear").fit(X, CENSORED, draws=600, chains=2, seed=0),
    "tobit-limits": lambda: le.Tobit(
        "linear", lower={"y1": 0.3}, upper=1.5, prior=PROPER, sampler="gibbs"
    ).fit(MORE_X, MORE_Y, **LONG),
    "tobit-log": lambda: le.Tobit("linear", lower=1.2, transform="log").fit(MORE_X, np.exp(MORE_Y), **LONG),
    "tobit-median": lambda: le.Tobit("linear").fit(X, CENSORED, **SHORT).plug_in("median"),
    "tobit-averaged": lambda: tobit_search(lower=0.3).average(),
    "tobit-averaged-long": lambda: tobit_search(lower=0.3, transform="sqrt").average().sample(**LONG),
    "counts-dispersed": lambda: le.GeneralizedLinear("linear", family="negative-binomial").fit(
        X, COUNTS, **LONG
    ),
    "counts-binomial": lambda: le.GeneralizedLinear("linear", family="binomial", trials=20).fit(
        X, COUNTS, draws=0, seed=0
    ),
    "field-polar": lambda: plume(WEST_WIND),
    "field-compass": lambda: plume(
        le.WindPolar(("east", 4), 270, upwind="model", compass=True),
        terms="quadratic",
        transform=None,
        cells=40,
    ).sample(**SHORT),
    "field-own-coordinates": lambda: plume(Drifting(), terms="quadratic"),
    "field-at-cells": lambda: plume(WEST_WIND).at({"school": {"x": 5, "y": 4}, "farm": {"x": 7, "y": 2}}),
    "field-at-distances": lambda: (
        plume(WEST_WIND).sample(**SHORT).at({"distance": [2, 4], "angle": [0, 0.2]})
    ),
}
FORMAT_1 = set(FITS)

KERNEL = (le.kernels.Additive("gaussian") + le.kernels.Radial()) * le.kernels.Product(inputs=["x1"])
GAPS = MORE_Y.mask(np.arange(48)[:, None] % 8 == [0, 9, 1])
LIMITS = pd.Series(np.resize([0.2, 0.6], 48))
FITS |= {
    "kernel-combination": lambda: le.GaussianProcess(KERNEL).fit(MORE_X, MORE_Y).sample(**SHORT),
    "kernel-anova": lambda: le.GaussianProcess(le.kernels.Anova(), warp=True).fit(MORE_X, MORE_Y),
    "kernel-ridges": lambda: le.GaussianProcess(le.kernels.Ridges(count=1)).fit(MORE_X, MORE_Y),
    "process-varying-noise": lambda: le.GaussianProcess(noise="varying").fit(*replicated()),
    "process-censored": lambda: le.GaussianProcess(lower=0).fit(X, CENSORED),
    "process-censored-sampled": lambda: le.GaussianProcess(lower=0).fit(X, CENSORED).sample(**SHORT),
    "process-gaps": lambda: le.GaussianProcess().fit(MORE_X, GAPS).sample(**SHORT),
    "tobit-limits-by-run": lambda: le.Tobit("linear").fit(
        MORE_X, np.maximum(MORE_Y.y1, LIMITS), lower=LIMITS, **SHORT
    ),
    "default-replicates": lambda: le.fit(*replicated()),
    "default-chaos-resampled": lambda: le.fit(
        MORE_X, MORE_X.eval("(2 * x1 - 1) ** 5 + x2") + 0.01 * np.sin(1e3 * np.arange(len(MORE_X)))
    ).sample(7, chains=1, seed=0),
    "default-scale": lambda: le.fit(MORE_X, np.exp(MORE_X.eval("3 * x1 + 2 * sin(4 * x2)")) + 7),
    "default-piles": lambda: le.fit(
        MORE_X, problem(48, seed=2)[1].iloc[:, :2].clip(lower={"y1": 0.8, "y2": -9})
    ),
}


def predicted(fit):
    return fit.predict(NEW.assign(east=1 + 2 * NEW.x3, k=1.0))


def moments(fit):
    prediction = predicted(fit)
    return np.array([prediction.mean, prediction.sd])


def answers(fit):
    """What else a user can ask of a fit that involves no random numbers."""
    prediction = predicted(fit)
    found = {"lower": prediction.quantile(0.05), "upper": prediction.quantile(0.9)}
    if hasattr(fit, "grid"):
        found["exceedance"] = prediction.exceedance(0.5)
    else:
        found["cdf"] = prediction.cdf(1.0)
        found["total"] = prediction.combine({"total": 1}).mean
    if hasattr(fit, "times"):
        between = fit.predict(NEW, times=[1.5, 2.5])
        found["between"] = [between.mean, between.sd]
    if hasattr(fit, "r"):
        found["r"], found["nugget"] = fit.r, fit.nugget
    if fit.trace is not None:
        found |= {f"trace {name}": draws.mean() for name, draws in fit.trace["posterior"].data_vars.items()}
    with suppress(le.InputError):  # Not every fit has one set.
        found["coefficients"] = fit.coefficients()[["mean", "sd"]]
    found["failed"] = len(fit.failed_runs)
    return {name: np.asarray(values, dtype=float) for name, values in found.items()}


def recorded(path, suffix):
    return json.loads(path.with_suffix(suffix).read_text())


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.nc")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_saved_emulator_predicts_as_it_did(path, tmp_path):
    """And again once it is saved in the current format."""
    le.load(path).save(tmp_path / "again.nc")
    for fit in map(le.load, (path, tmp_path / "again.nc")):
        assert_allclose(moments(fit), recorded(path, ".json"), rtol=1e-5, atol=1e-8)
        found = answers(fit)
        for name, expected in recorded(path, ".answers.json").items():
            assert_allclose(found[name], expected, rtol=1e-5, atol=1e-8, err_msg=name)


def test_each_format_has_a_file_for_each_of_its_emulators():
    stems = [{path.stem for path in (FOLDER / str(each)).glob("*.nc")} for each in (1, FORMAT_VERSION)]
    assert stems == [FORMAT_1, set(FITS)]


def record(path, suffix, values):
    if not path.with_suffix(suffix).exists():
        text = json.dumps(values, default=lambda array: np.round(array, 12).tolist())
        path.with_suffix(suffix).write_text(text + "\n")


if __name__ == "__main__":
    for name, make in FITS.items():
        target = FOLDER / str(FORMAT_VERSION) / f"{name}.nc"
        if target.exists():
            fit = le.load(target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            fit = make()
            fit.save(target)
        record(target, ".json", moments(fit))
        record(target, ".answers.json", answers(fit))
