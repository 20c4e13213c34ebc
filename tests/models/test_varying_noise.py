"""Gaussian processes whose noise depends on the inputs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lightemu as le
from lightemu.inference.process.chains import LogPosterior
from lightemu.inference.process.declaration import declare_collapsed

VARYING = le.GaussianProcess(noise="varying")
SPACE = {"a": le.Continuous(0, 1), "b": le.Continuous(0, 1)}
NEW = le.latin_hypercube(SPACE, 40, seed=1) * 0.8 + 0.1


def ramp(X):
    return 0.05 * 20 ** X.b.to_numpy()


def problem(points=40, replicates=8, sd=ramp):
    X = le.latin_hypercube(SPACE, points, seed=0)
    X = X.iloc[np.repeat(np.arange(points), replicates)].reset_index(drop=True)
    return X, np.sin(5 * X.a.to_numpy()) + sd(X) * np.random.default_rng(0).normal(size=len(X))


@cache
def fitted():
    return VARYING.fit(*problem(), space=SPACE)


def noise_sd(fit, X):
    return np.sqrt(fit.predict(X).sd ** 2 - fit.predict(X, noise=False).sd ** 2).to_numpy()[:, 0]


@pytest.mark.parametrize("size", [(40, 8), (300, 1)])
def test_it_finds_the_noise_with_or_without_replicates(size):
    assert_allclose(noise_sd(VARYING.fit(*problem(*size)), NEW), ramp(NEW), rtol=0.25)


def test_constant_noise_stays_constant():
    assert_allclose(noise_sd(VARYING.fit(*problem(sd=lambda X: 0.3)), NEW), 0.3, rtol=0.2)


def test_a_level_can_have_its_own_noise():
    X, _ = problem(120, 1)
    X = X.assign(kind=np.tile(["calm", "wild", "mild"], 40))
    y = X.a.to_numpy() + np.where(X.kind == "wild", 1.0, 0.1) * np.random.default_rng(0).normal(size=120)
    found = noise_sd(VARYING.fit(X, y), pd.DataFrame({"a": 0.5, "b": 0.5, "kind": ["calm", "wild"]}))
    assert_allclose(found, [0.1, 1.0], rtol=0.35)


def test_the_noise_stays_within_its_range_over_the_runs():
    far = pd.DataFrame({"a": [-3.0, 0, 1, 4], "b": [5.0, 1, 0, -2]})
    at_runs, found = noise_sd(fitted(), problem()[0]), noise_sd(fitted(), far)
    assert_allclose(found, np.clip(found, at_runs.min(), at_runs.max()))


def test_prediction_is_kriging_with_that_noise_on_the_diagonal():
    fit, (X, y) = fitted(), problem()
    process, x, new = fit.predictive.process, X.to_numpy(), NEW.to_numpy()
    inverse = np.linalg.inv(process.prior(x, x) + np.diag(process.noise_at(x)))
    cross, total = process.prior(new, x) @ inverse, inverse.sum()
    level = inverse.sum(axis=0) @ y / total
    share = 1 - (cross * process.prior(new, x)).sum(axis=1) + (1 - cross.sum(axis=1)) ** 2 / total
    variance = (share + process.noise_at(new)) * ((y - level) @ inverse @ (y - level)) / (len(y) - 3)
    assert_allclose(fit.predict(NEW).mean.squeeze(), level + cross @ (y - level), atol=1e-6)
    assert_allclose(fit.predict(NEW).sd.squeeze() ** 2, variance, rtol=1e-5)


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("kind", [le.GaussianProcess, le.TimeInputGP])
def test_the_gradient_matches_differences(kind, replicates):
    X, y = problem(20, replicates)
    fit = kind(noise="varying", noise_terms=5).fit(X, pd.DataFrame({"y1": y, "y2": y**2}))
    evidence = fit.parts[0].evidence
    theta = fit.theta.clip(-3, 3) + np.random.default_rng(0).normal(0, 0.2, len(fit.theta))
    for density in evidence.value_and_gradient, evidence.parameters.log_prior, LogPosterior(evidence):
        steps = 1e-5 * np.eye(len(theta))
        differences = [(density(theta + step)[0] - density(theta - step)[0]) / 2e-5 for step in steps]
        assert_allclose(density(theta)[1], differences, rtol=1e-4, atol=1e-5)


def test_the_sampled_density_is_that_of_the_declared_model():
    fit = fitted()
    model = declare_collapsed(evidence := fit.parts[0].learning)
    logp = model.compile_logp(mode="FAST_COMPILE")
    gaps = []
    for theta in fit.theta + np.random.default_rng(0).normal(0, 0.3, (3, len(fit.theta))):
        point, start = {}, 0
        for name, value in model.initial_point().items():
            point[name], start = theta[start : start + value.size].reshape(value.shape), start + value.size
        gaps.append(logp(point) - LogPosterior(evidence)(theta)[0])
    assert np.ptp(gaps) < 1e-6


def test_a_sampled_fit_saves_and_predicts_alike(tmp_path):
    plugged = le.GaussianProcess(noise="varying", noise_terms=5).fit(*problem(25, 6))
    fit = plugged.sample(300, 2, seed=0)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(le.load(tmp_path / "fit.nc").predict(NEW).sd, fit.predict(NEW).sd)
    assert_allclose(fit.predict(NEW).sd, plugged.predict(NEW).sd, rtol=0.25)


def test_uncertainty_averages_the_noise_over_the_given_inputs():
    rng, quiet = np.random.default_rng(0), {"a": stats.uniform(0.3, 0.01), "b": stats.uniform(0.1, 0.3)}
    prediction = fitted().predict(pd.DataFrame({name: each.rvs(2000, rng) for name, each in quiet.items()}))
    expected = (prediction.sd**2).mean() + prediction.mean.var()
    assert_allclose(le.uncertainty(fitted(), quiet, seed=0).variance, expected, rtol=0.25)


def test_other_analyses_take_it():
    fit = fitted()
    assert le.sobol(fit, seed=0).total.loc["a"].item() > 0.9
    assert len(le.next_runs(fit, 3, seed=0)) == 3
    held_out = fit.leave_one_out()
    assert 0.9 < np.std((fit.runs.y - held_out.mean) / held_out.sd) < 1.15


@pytest.mark.parametrize(
    "options", [{"noise": "some"}, {"noise": "varying", "nugget": 0}, {"noise_terms": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(le.InputError, match="noise"):
        le.GaussianProcess(**options)
