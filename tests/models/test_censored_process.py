from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lightemu as le
from lightemu.inference.censored.process import CensoredEvidence


def uniform(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).uniform(size=(count, 2)), columns=["a", "b"])


def latent(X):
    return (np.sin(5 * X.a) + 2 * X.b**2 - 0.7).rename("y")


X, NEW = uniform(60), uniform(400, 1)
NOISY = latent(X) + np.random.default_rng(2).normal(0, 0.2, len(X))


@pytest.fixture(scope="module")
def fit():
    return le.GaussianProcess(lower=0).fit(X, NOISY.clip(0))


@pytest.mark.parametrize("options", [{}, {"trend": "linear"}, {"prior": le.ConjugatePrior(0, 4, 2, 5)}])
def test_with_nothing_censored_it_is_the_plain_process(options):
    plain, limited = (le.GaussianProcess(lower=limit, **options).fit(X, NOISY) for limit in (None, -100))
    assert_allclose(limited.predict(NEW).quantile(0.9), plain.predict(NEW).quantile(0.9), atol=1e-7)
    ours, theirs = CensoredEvidence.of(plain.parts[0].evidence, np.zeros(60, int)), plain.parts[0].evidence
    gaps = [ours.value(theta) - theirs.value(theta) for theta in (plain.theta, plain.theta + 1)]
    assert gaps[0] == pytest.approx(gaps[1])


def test_the_gradient_matches_differences(fit):
    evidence, theta = fit._evidences[0], fit.theta + 0.5
    steps = 1e-2 * np.eye(len(theta))
    differences = [(evidence.value(theta + step) - evidence.value(theta - step)) / 2e-2 for step in steps]
    assert_allclose(evidence.value_and_gradient(theta)[1], differences, atol=0.02)


def test_the_posterior_matches_gibbs_sampling_of_latent_values_and_sigma(fit):
    from scipy import special

    evidence, rng, y = fit.parts[0].evidence, np.random.default_rng(0), fit.runs.y[:, 0]
    values = evidence.parameters.values(fit.theta)
    inverse = np.linalg.inv(evidence.kernel.between(values, evidence.x, evidence.x) + fit.nugget * np.eye(60))
    precision = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    z = np.tile(y, (1000, 1))
    for _ in range(200):
        sigma = np.sqrt(np.vecdot(z @ precision, z) / rng.chisquare(59, len(z)))
        for i in np.flatnonzero(y == 0):
            mean, sd = z[:, i] - z @ precision[i] / precision[i, i], sigma / np.sqrt(precision[i, i])
            z[:, i] = mean + sd * special.ndtri(rng.random(len(z)) * special.ndtr(-mean / sd))
    assert_array_equal(fit.latent_outputs[y > 0, 0], y[y > 0])
    assert (np.abs(fit.latent_outputs[:, 0] - z.mean(axis=0))[y == 0] < 0.2 * z.std(axis=0)[y == 0]).all()
    assert fit.pseudo_runs[0].sigma == pytest.approx(np.median(sigma), rel=0.05)


def test_leaving_a_run_out_matches_propagating_without_it(fit):
    left_out, evidence = fit.leave_one_out().latent, fit._evidences[0]
    for run in range(0, 60, 6):
        rows = np.arange(60) != run
        others = replace(fit, runs=fit.runs.take(rows))
        others = replace(others, pseudo_runs=(others._evidences[0].pseudo_runs(fit.theta),))
        expected = others.predictive.latent.marginals(evidence.x[[run]])
        assert abs(left_out.mean[run] - expected.mean[0]) < 0.2 * expected.sd[0]
        assert_allclose(left_out.sd[run], expected.sd[0], rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"nugget": 0}, {"kernel": "gaussian"}])
def test_an_exact_simulator_with_most_runs_censored(options):
    X = uniform(150)
    limit = latent(X).quantile(0.8)
    prediction = le.GaussianProcess(lower=limit, **options).fit(X, latent(X).clip(limit)).predict(NEW)
    truth = latent(NEW).clip(limit)
    assert np.sqrt(((prediction.mean.y - truth) ** 2).mean()) < 0.02 * truth.std()
    assert ((prediction.censored.y > 0.5) == (truth == limit)).mean() > 0.99


def test_limits_by_output_with_a_transform_and_a_constant(tmp_path):
    def outputs(X):
        return pd.DataFrame({"u": np.exp(latent(X)).clip(1, 4), "v": np.exp(X.a - X.b), "w": 2.0})

    emulator = le.GaussianProcess(lower={"u": 1}, upper={"u": 4}, transform="log1p")
    fit = emulator.fit(X, outputs(X))
    assert_allclose(fit.predict(NEW).mean, outputs(NEW), atol=0.1)
    assert fit.latent_outputs[:, 0].min() < np.log1p(1) and fit.latent_outputs[:, 0].max() > np.log1p(4)
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(le.load(tmp_path / "fit.nc").predict(NEW).sd, fit.predict(NEW).sd)


def test_units_change_nothing(fit):
    other = le.GaussianProcess(upper=273.15).fit(X, 273.15 - 1e4 * NOISY.clip(0))
    assert_allclose((273.15 - other.predict(NEW).mean) / 1e4, fit.predict(NEW).mean, atol=1e-4)


def test_one_exact_run_is_enough_and_none_is_refused():
    limit = latent(X).nlargest(2).iloc[1]
    fit = le.GaussianProcess(lower=limit).fit(X, latent(X))
    assert fit.predict(NEW).censored.y.mean() > 0.9
    with pytest.raises(le.InputError, match="between its limits in 0 of 60 runs"):
        le.GaussianProcess(lower=0, upper=1).fit(X, 1.0 * (latent(X) > 0))
    assert (le.GaussianProcess(lower=0).fit(X, 0 * NOISY).predict(NEW).mean == 0).all(axis=None)


def test_a_median_needs_draws(fit):
    with pytest.raises(le.InputError, match="needs draws"):
        fit.plug_in("mean")
    assert_array_equal(fit.plug_in().predict(NEW).mean, fit.predict(NEW).mean)


def test_replicates_that_tie_at_the_limit_all_count():
    repeated = X[:12].loc[np.repeat(np.arange(12), 10)]
    y = (latent(repeated) + np.random.default_rng(0).normal(size=120)).clip(0)
    assert len(le.GaussianProcess(lower=0).fit(repeated, y).runs) == 120
    assert len(le.GaussianProcess(lower=0).fit(repeated, latent(repeated).clip(0)).runs) == 12
