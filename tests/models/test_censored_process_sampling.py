import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lightemu as le

pytestmark = pytest.mark.filterwarnings("ignore:.*runs say little")

X = pd.DataFrame({"x": np.linspace(0, 1, 12)})
NEW = pd.DataFrame({"x": [0.05, 0.42, 0.7]})
Z = (np.sin(7 * X.x) + 0.2 + np.random.default_rng(0).normal(0, 0.2, 12)).rename("y")
LIMITS = np.resize([0.0, -0.2], 12)
FREE = Z > LIMITS
PRIOR = le.ConjugatePrior(0.5, 2, 4, 6)


@pytest.fixture(scope="module")
def fit():
    emulator = le.GaussianProcess("gaussian", prior=PRIOR, upper=5)
    return emulator.fit(X, np.maximum(Z, LIMITS), lower=LIMITS)


@pytest.fixture(scope="module")
def sampled(fit):
    return fit.sample(60, 1, seed=0)


def draws(fit):
    """Each with the completed values, and their covariance and then the new points' as a share of σ²."""
    posterior, x = fit.trace["posterior"].to_dataset().isel(chain=0), np.r_[X.x, NEW.x]
    for number in range(posterior.sizes["draw"]):
        one, z = posterior.isel(draw=number), Z.to_numpy(copy=True)
        z[~FREE] = one["latent"]
        correlation = np.exp(-one["r"].item() * np.subtract.outer(x, x) ** 2)
        yield one, z, correlation + one["nugget"].item() * np.eye(len(x))


def student(z, correlation, given, wanted):
    """Of some values given others, with B and σ integrated out."""
    covariance, errors = correlation + 2, z[given] - 0.5
    inverse, cross = np.linalg.inv(covariance[np.ix_(given, given)]), covariance[np.ix_(wanted, given)]
    left, df = covariance[wanted, wanted] - np.vecdot(cross @ inverse, cross), 6 + len(given)
    return stats.t(df, 0.5 + cross @ inverse @ errors, np.sqrt(left * (4 + errors @ inverse @ errors) / df))


def test_predictions_mix_the_process_over_kernels_and_latent_values(sampled):
    assert (sampled.trace["posterior"]["latent"] < LIMITS[~FREE]).all()
    each = [student(z, correlation, range(12), [12, 13, 14]) for _, z, correlation in draws(sampled)]
    expected = np.mean([one.cdf(0.1) for one in each], axis=0)
    assert_allclose(sampled.predict(NEW).cdf(np.full((3, 1), 0.1)).y, expected, rtol=1e-5)
    assert_allclose(sampled.latent_outputs[:, 0], np.mean([z for _, z, _ in draws(sampled)], axis=0))


def test_the_log_likelihood_is_of_each_run_given_the_others(sampled):
    _, z, correlation = next(draws(sampled))
    for run, found in enumerate(sampled.trace["log_likelihood"]["Y"].values[0, 0]):
        own = student(z, correlation, np.delete(np.arange(12), run), [run])
        assert_allclose(found, own.logpdf(z[run]) if FREE[run] else own.logcdf(LIMITS[run]), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_prefers_it_to_a_line(sampled):
    line = le.Tobit("linear").fit(X, np.maximum(Z, LIMITS), lower=LIMITS, draws=60, chains=1, seed=0)
    assert az.loo(sampled.trace).elpd > az.loo(line.trace).elpd + 2


def test_the_model_has_the_density_of_the_exact_and_latent_values(fit, sampled):
    model, gaps = fit.model, []
    variables = [model[name] for name in ("Y", "B", "sigma", "latent")]
    density = model.compile_logp(variables, mode="FAST_COMPILE")
    for one, z, correlation in list(draws(sampled))[::20]:
        b, sigma, depths = one["B"].item(), one["sigma"].item(), np.log((LIMITS - z)[~FREE])
        point = {f"{name}_log__": np.log(one[name].values) for name in ("r", "nugget", "sigma")}
        expected = (
            stats.multivariate_normal.logpdf(z - b, cov=sigma**2 * correlation[:12, :12])
            + stats.norm.logpdf(b, 0.5, sigma * np.sqrt(2))
            + stats.invgamma.logpdf(sigma**2, 3, scale=2)
            + 2 * np.log(sigma)
            + depths.sum()
        )
        point["B_whitened__"] = model.rvs_to_transforms[model["B"]].forward(one["B"].values)
        gaps.append(density(point | {"latent_beyond__": depths}) - expected)
    assert np.ptp(gaps) < 1e-6


def test_predictive_draws_from_the_models(fit, sampled):
    options = {"random_seed": 0, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    prior = pm.sample_prior_predictive(20, fit.model, **options)["prior_predictive"]["Y"][..., 0]
    assert_array_equal(prior.min(("chain", "draw")), LIMITS)
    trace, prediction = (
        sampled.trace.isel(draw=np.arange(300) % 60, missing_dims="ignore"),
        sampled.predict(NEW),
    )
    new = pm.sample_posterior_predictive(trace, fit.model_at(NEW), progressbar=False, **options)
    scores = (new["posterior_predictive"]["Y"].values[0] - prediction.mean.values) / prediction.sd.values
    assert np.abs(scores.mean(axis=0)).max() < 0.25 and scores.std() == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("ignore:These chains have not converged")
def test_it_saves_and_takes_a_trace_back(fit, sampled, tmp_path):
    sampled.save(tmp_path / "fit.nc")
    for again in (le.load(tmp_path / "fit.nc"), fit.with_trace(sampled.trace)):
        assert_array_equal(again.predict(NEW).sd, sampled.predict(NEW).sd)
        assert_allclose(again.trace["log_likelihood"]["Y"], sampled.trace["log_likelihood"]["Y"])


def test_plugging_in_propagates_at_the_new_kernel(fit, sampled):
    median = sampled.plug_in("median")
    assert median.trace is None and median.r.item() == pytest.approx(
        np.median(sampled.trace["posterior"]["r"]), 0.01
    )
    assert median.pseudo_runs[0].sigma == pytest.approx(
        fit._evidences[0].pseudo_runs(median.theta).sigma, 0.01
    )
    assert_allclose(median.plug_in("mode").predict(NEW).mean, fit.predict(NEW).mean)
    assert_allclose(sampled.plug_in("mode").predict(NEW).mean, fit.predict(NEW).mean)


def test_several_outputs_with_a_transform_and_a_constant():
    Y = pd.DataFrame({"w": 2.0, "u": np.exp(Z).clip(1, 2.5), "v": np.exp(-Z)})
    emulator = le.GaussianProcess(lower={"u": 1}, upper={"u": 2.5}, transform="log", nugget=0.05)
    sampled = emulator.fit(X, Y).sample(6, 1, seed=0)
    latent, u = sampled.trace["posterior"]["latent"], Y.u[(Y.u == 1) | (Y.u == 2.5)]
    assert list(latent["censored"]) == [f"u in {run}" for run in u.index]
    assert np.where(u == 1, latent < 0, latent > np.log(2.5)).all()
    assert_allclose(sampled.predict(X).quantile(0.5)[["w", "v"]], Y[["w", "v"]], rtol=0.4)
    assert np.isfinite(sampled.leave_one_out().mean).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_takes_runs_that_are_censored_for_certain():
    x = np.linspace(0, 1, 16)
    y = np.maximum(np.sin(4 * x) - 0.2, 0)
    emulator = le.GaussianProcess("gaussian", lower=0, nugget=1e-8)
    trace = emulator.fit(x[:, None], y, seed=0).sample(60, chains=2, seed=0).trace
    certain = (np.exp(trace["log_likelihood"]["Y"]) == 1).all(["chain", "draw"]).values
    assert certain.any() and not y[certain].any()
    np.testing.assert_allclose(az.loo(trace, pointwise=True).elpd_i[certain], 0, atol=1e-12)
