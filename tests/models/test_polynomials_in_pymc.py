"""What a user does with PyMC and ArviZ, on every emulator that is a polynomial."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pymc.blocking import DictToArrayBijection
from scipy import stats

import lightemu as le
from lightemu.models.default.chaos import SparseChaos

rng = np.random.default_rng(0)
# Far from zero and of unlike sizes, so that coefficients in these units are all but collinear.
SPACE = le.Space({"a": le.Continuous(1000, 1010), "b": le.Continuous(0, 0.01)})
X, NEW = (
    pd.DataFrame(rng.random((count, 2)) * [10, 0.01] + [1000, 0], columns=["a", "b"]) for count in (60, 4)
)
LEVEL = (X.a - 1005) / 5 + (100 * X.b) ** 2
NOISE = rng.standard_normal((60, 2)) @ [[0.2, 0.24], [0, 0.18]]
Y = pd.DataFrame({"y": LEVEL, "z": 1 - LEVEL}) + NOISE
GAPS = Y.assign(z=Y.z.mask(X.index % 4 == 0), flat=1.0)[["z", "flat", "y"]]
COUNTS = pd.Series(rng.poisson(np.exp(1 + LEVEL)), name="count")
AXIS = np.linspace(0, 1, 6)
MAPS = xr.DataArray(
    (LEVEL.to_numpy()[:, None] - AXIS + 0.2 * rng.standard_normal((60, 6))).clip(0),
    {"run": X.index, "east": AXIS},
)
FIELD = le.FieldEmulator(terms="linear", transform=None)
MODE = {"space": SPACE, "draws": 0}
FITS = {
    "lightweight": lambda: le.Lightweight().fit(X, Y.assign(flat=2.0), space=SPACE),
    "chaos": lambda: SparseChaos().fit(X, Y.y, space=SPACE),
    "average": lambda: le.AveragedPolynomial().fit(X, Y, space=SPACE, seed=0),
    "tobit": lambda: le.Tobit().fit(X, Y.clip(0), **MODE),
    "limits by run": lambda: le.Tobit().fit(X, Y.y, lower=X.b * 50 - 0.5, **MODE),
    "tobit average": lambda: le.select_terms(le.Tobit(), X, Y.y.clip(0), space=SPACE, seed=0).average(4),
    "counts": lambda: le.GeneralizedLinear(family="negative-binomial").fit(X, COUNTS, **MODE),
    "field": lambda: FIELD.fit(X, MAPS, space=SPACE, seed=0),
    "locations": lambda: FIELD.fit(X, MAPS, space=SPACE, seed=0).at({"east": [0.1, 0.7]}),
    "groups": lambda: le.Lightweight().fit(X, GAPS, space=SPACE),
}
every_fit = pytest.mark.parametrize("name", FITS)


@pytest.fixture(autouse=True)
def _skip_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@cache
def sampled(name):
    return FITS[name]().sample(250, 2, seed=0)


def drawn(fit, model):
    found = pm.sample_posterior_predictive(fit.trace, model=model, random_seed=0, progressbar=False)
    return np.concatenate(found["posterior_predictive"]["Y"].values)


def assert_pymc_predicts_as(fit):
    values, ours = drawn(fit, fit.model_at(NEW)), fit.predict(NEW)
    mean, sd = (np.asarray(each).reshape(len(NEW), -1)[:, fit.runs.varying] for each in (ours.mean, ours.sd))
    assert_allclose((values.mean(axis=0) - mean) / (sd + 0.02), 0, atol=0.2)
    assert_allclose(values.std(axis=0), sd, rtol=0.2, atol=0.02)


@every_fit
def test_predictive_checks_comparison_and_prior_sensitivity(name):
    fit = sampled(name)
    assert [each.name for each in fit.model.observed_RVs] == ["Y"]
    observed, again = fit.trace["observed_data"]["Y"].values, drawn(fit, fit.model)
    assert 0.9 < np.mean(np.abs(observed - again.mean(axis=0)) <= 2 * again.std(axis=0) + 1e-9) <= 1
    assert_pymc_predicts_as(fit)
    loo = az.loo(fit.trace)
    assert loo.n_data_points == 60 and 1 < loo.p < 25
    assert az.psense(fit.trace, group="likelihood")["B"].max() > 0.02
    assert np.isfinite(az.psense(fit.trace, group="prior")["B"].max())


@every_fit
def test_predictions_come_from_the_users_draws(name, tmp_path):
    fit = sampled(name)
    mine = fit.trace.copy(deep=True)
    for variable in fit.model.free_RVs:
        if variable.name.split("_")[0] in ("B", "beta"):
            mine["posterior"][variable.name].values[:, :, 0] += 0.7
    moved = fit.with_trace(mine)
    assert np.mean(np.asarray(moved.predict(NEW).mean) - np.asarray(fit.predict(NEW).mean)) > 0.2
    assert_pymc_predicts_as(moved)
    assert moved.trace["log_likelihood"]["Y"].mean() < fit.trace["log_likelihood"]["Y"].mean() - 0.5
    moved.save(tmp_path / "fit.nc")
    assert_allclose(le.load(tmp_path / "fit.nc").predict(NEW).mean, moved.predict(NEW).mean)


@pytest.mark.parametrize("name", ["lightweight", "average", "tobit", "tobit average", "groups"])
def test_a_stock_sampler_sees_coefficients_that_are_standard_normal(name):
    """NUTS's diagonal metric then suffices. In the user's units these curvatures span 20 orders."""
    model = sampled(name).model
    start, values = model.initial_point(), [each for each in model.value_vars if each.name[0] == "B"]
    gradient = model.compile_fn(pytensor.grad(model.logp(), values), inputs=model.value_vars)
    flat = DictToArrayBijection.map({each.name: start[each.name] for each in values})

    def slope(step):
        moved = DictToArrayBijection.rmap(flat._replace(data=flat.data + step), start)
        return np.concatenate([each.ravel() for each in gradient(moved)])

    curvatures = np.linalg.eigvalsh([slope(0) - slope(step) for step in np.eye(len(flat.data))])
    assert curvatures.min() > 0.3 and curvatures.max() < 8


@pytest.mark.parametrize("name", ["average", "tobit average"])
def test_a_stock_sampler_can_change_the_polynomial_alone(name):
    """With the rest held, each one's chance is nearly its weight. A wrong Jacobian would be far off."""
    fit = sampled(name)
    logp, start = fit.model.compile_logp(), fit.model.initial_point()
    point = {name: value + 0.7 * (name[0] == "B") for name, value in start.items()}
    found = [logp(point | {"polynomial": np.array(number)}) for number in range(len(fit.weights))]
    assert len(found) > 3 and np.ptp(found - np.log(fit.weights)) < 0.3


def test_the_groups_model_is_the_product_of_theirs():
    fit = sampled("groups")
    point, total = {name: value + 0.1 for name, value in fit.model.initial_point().items()}, 0
    for number, own in enumerate(fit.fits, 1):
        if own.trace is not None:
            names = {each.name: each.name.replace("_", f"_{number}_", 1) for each in own.model.value_vars}
            total += own.model.compile_logp()({name: point[theirs] for name, theirs in names.items()})
    assert fit.model.compile_logp()(point) == pytest.approx(total)


def test_own_draws_keep_the_correlation_between_outputs():
    fit = sampled("lightweight")
    own = fit.with_trace(fit.trace)
    values = own.predictive.sample(own.runs.x[:1], 2000, np.random.default_rng(0))[:, 0]
    assert np.corrcoef(values[:, :2].T)[0, 1] == pytest.approx(np.corrcoef(NOISE.T)[0, 1], abs=0.07)
    assert_allclose(values[:, 2], 2)
    assert_allclose(own.plug_in().predict(NEW).sd, fit.predict(NEW).sd)
    assert_allclose(own.sample(10, 1, seed=0).predict(NEW).sd, fit.predict(NEW).sd)


def test_arviz_compares_a_polynomial_with_an_average():
    fits = {"line": le.Lightweight(["a"]).fit(X, Y).sample(250, 2, seed=0), "curve": sampled("average")}
    assert az.compare({name: fit.trace for name, fit in fits.items()}).index[0] == "curve"


@pytest.mark.parametrize("kind", [le.Lightweight, le.Tobit])
def test_prior_draws_follow_a_proper_prior(kind):
    mean, variances = np.array([1.0, -2.0, 3.0]), np.array([4.0, 1e-6, 9.0])
    options = MODE if kind is le.Tobit else {}
    fit = kind("linear", prior=le.ConjugatePrior(mean, variances, 3.0, 5.0)).fit(X, Y, **options)
    prior = pm.sample_prior_predictive(400, model=fit.model, random_seed=0)
    scores = (prior["prior"]["B"].values[0] - mean[:, None]) / np.sqrt(variances[:, None] * 3 / 5)
    assert stats.kstest(scores, stats.t(5).cdf).pvalue.min() > 1e-3
    assert prior["prior_predictive"]["Y"].shape == (1, 400, 60, 2)


@pytest.mark.parametrize("name", [name for name in FITS if name != "counts"])
def test_an_improper_prior_has_no_draws(name):
    with pytest.raises(le.InputError, match="improper"):
        pm.sample_prior_predictive(1, model=sampled(name).model)


def test_the_prior_of_counts_is_proper():
    prior = pm.sample_prior_predictive(20, model=sampled("counts").model, random_seed=0)
    assert prior["prior_predictive"]["Y"].min() >= 0
