"""Run as a script, with a number of repeats, this prints a larger simulation-based calibration."""

import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import textbook
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lightemu as le
from lightemu.inference.process.chains import LogPosterior
from lightemu.inference.process.declaration import declare_collapsed

pytestmark = pytest.mark.filterwarnings("error")

LINE = le.Space({"x": le.Continuous(0, 1)})
PRIOR = le.ConjugatePrior(
    np.array([[1.0, -2.0], [0.5, 0.0]]), np.diag([1.0, 2.0]), np.array([[2.0, 0.6], [0.6, 1.0]]), 4.0
)
QUANTITIES = ["r", "B[0, 0]", "B[0, 1]", "B[1, 0]", "B[1, 1]", "Sigma[0, 0]", "Sigma[0, 1]", "Sigma[1, 1]"]


def calibration_ranks(repeats, draws=7, seed=0):
    """Where the truth falls among the posterior draws, for data from the prior: uniform if all is right."""
    rng = np.random.default_rng(seed)
    emulator = le.GaussianProcess(trend="linear", nugget=1e-4, prior=PRIOR, r_prior=pm.LogNormal.dist(2, 1))
    ranks = []
    for _ in range(repeats):
        X, r = pd.DataFrame({"x": rng.random(14)}), rng.lognormal(2, 1)
        sigma = stats.invwishart(PRIOR.df + 1, PRIOR.scale).rvs(random_state=rng)
        B = stats.matrix_normal(PRIOR.mean, PRIOR.covariance, sigma).rvs(random_state=rng)
        A = textbook.correlation(X, X, [r]) + 1e-4 * np.eye(14)
        Y = stats.matrix_normal(B[0] + X.to_numpy() * B[1], A, sigma).rvs(random_state=rng)
        posterior = emulator.fit(X, Y, space=LINE).sample(draws, chains=1, seed=rng).trace["posterior"]
        drawn = np.hstack([posterior[name].values.reshape(draws, -1) for name in ("r", "B", "Sigma")])
        below = (drawn < np.r_[r, B.ravel(), sigma.ravel()]).sum(axis=0)
        ranks.append(np.delete(below + rng.random(9), 7) / (draws + 1))
    return pd.DataFrame(ranks, columns=QUANTITIES)


def uniformity(ranks):
    return ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue)


def misprint_the_exponent(monkeypatch):
    """The prior's degrees of freedom in place of the posterior's, as the paper prints it."""
    for module in ("conjugate.update", "process.evidence"):
        monkeypatch.setattr(f"lightemu.inference.{module}.evidence_df", lambda prior, _: prior.evidence_df)


def test_simulation_based_calibration_passes():
    assert uniformity(calibration_ranks(24)).min() > 0.001


def test_simulation_based_calibration_fails_with_the_misprinted_exponent(monkeypatch):
    misprint_the_exponent(monkeypatch)
    assert uniformity(calibration_ranks(8))["r"] < 0.001


X = pd.DataFrame({"x": np.linspace(0.02, 0.98, 9) ** 1.3})
Y = pd.DataFrame({"y": np.sin(7 * X.x), "z": np.exp(X.x) * np.cos(4 * X.x)})


@pytest.mark.parametrize("bounded", [False, True])
def test_one_input_matches_quadrature(bounded):
    prior, density = (
        (pm.Uniform.dist(3, 9), stats.uniform(3, 6)) if bounded else ("paper", stats.halfcauchy())
    )
    fit = le.GaussianProcess(nugget=1e-3, r_prior=prior).fit(X, Y, space=LINE)
    full = fit.sample(1200, chains=1, seed=0)
    edges = np.linspace(*(np.log([3, 9]) if bounded else (-12, 12)), 801)
    grid, ones = np.exp((edges[1:] + edges[:-1]) / 2), np.ones((9, 1))
    matrices = [textbook.correlation(X, X, [r]) + 1e-3 * np.eye(9) for r in grid]
    heights = np.array([textbook.weak_evidence(ones, Y, A) for A in matrices]) + density.logpdf(grid)
    assert np.log(fit.r["x"]) == pytest.approx(np.log(grid[heights.argmax()]), abs=0.03)
    weights = np.exp(heights - heights.max()) * grid
    weights /= weights.sum()
    drawn = np.log(full.trace["posterior"]["r"].values.ravel())
    assert stats.kstest(np.interp(drawn, edges, np.r_[0, weights.cumsum()]), "uniform").statistic < 0.05

    new, means, variances = pd.DataFrame({"x": [1.1]}), [], []
    for r, A in zip(grid, matrices, strict=True):
        mean, omega, scale, df = textbook.posterior(ones, Y, A=A)
        t = textbook.correlation(X, new, [r])[:, 0]
        w = np.linalg.solve(A, t)
        means.append(mean[0] + w @ (Y.to_numpy() - mean))
        variances.append((1.001 - w @ t + (1 - w.sum()) ** 2 * omega.item()) * scale.diagonal() / (df - 2))
    mean = weights @ means
    sd, prediction = np.sqrt(weights @ (variances + (means - mean) ** 2)), full.predict(new)
    assert_allclose((prediction.mean.iloc[0] - mean) / sd, 0, atol=0.06)
    assert_allclose(prediction.sd.iloc[0], sd, rtol=0.05)


R_PRIORS = {
    "default": lambda: None,
    "unbounded": lambda: pm.Gamma.dist([2, 3, 1.5, 1], 1),
    "lower bound": lambda: pm.Pareto.dist(1.5, 0.2),
    "two bounds": lambda: pm.Uniform.dist(0.1, [5, 6, 7, 8]),
    "truncated": lambda: pm.TruncatedNormal.dist(1, 2, lower=0.3, upper=4),
    "whole line": lambda: pm.Normal.dist(2, 1),
}


@pytest.mark.parametrize("name", R_PRIORS)
def test_the_steps_density_is_the_declared_models(name):
    fit = le.GaussianProcess(r_prior=R_PRIORS[name]()).fit(*textbook.problem(24, noise=0.05))
    density = LogPosterior(fit.parts[0].learning)
    model = declare_collapsed(fit.parts[0].learning)
    logp = model.compile_logp(jacobian=True, mode="FAST_COMPILE")
    r, nugget = (variable.name for variable in model.value_vars)
    points = np.random.default_rng(0).normal(-1, 1.5, (6, 5))
    assert np.ptp([logp({r: free[:4], nugget: free[4]}) - density(free)[0] for free in points]) < 1e-8
    expected = textbook.slopes(lambda free: density(free)[0], points[0])
    assert_allclose(density(points[0])[1], expected, atol=1e-5)


@pytest.fixture(scope="module")
def sampled():
    emulator = le.GaussianProcess(r_prior=pm.LogNormal.dist(np.log(200), 0.05))
    return emulator.fit(X, Y, space=LINE).sample(60, chains=2, seed=0)


def test_a_users_prior_moves_the_mode_and_the_draws(sampled):
    assert le.GaussianProcess().fit(X, Y, space=LINE).r["x"] < 20
    assert sampled.r["x"] == pytest.approx(200, rel=0.05)
    draws = np.log(sampled.trace["posterior"]["r"].values)
    assert (draws.mean(), draws.std()) == pytest.approx((np.log(200), 0.05), abs=0.02)


def test_a_sampled_fit_saves_and_loads_whole(sampled, tmp_path):
    sampled.save(tmp_path / "fit.nc")
    loaded, new = le.load(tmp_path / "fit.nc"), X + 0.01
    xr.testing.assert_equal(loaded.trace, sampled.trace)
    assert repr(loaded) == repr(sampled)
    pd.testing.assert_frame_equal(loaded.predict(new).to_frame(), sampled.predict(new).to_frame())
    assert_array_equal(loaded.emulator.fit(X, Y, space=LINE).theta, sampled.theta)


@pytest.mark.parametrize("name", list(R_PRIORS)[1:])
def test_a_users_prior_survives_saving(name, tmp_path):
    le.GaussianProcess(r_prior=R_PRIORS[name]()).fit(*textbook.problem(18)).save(tmp_path / "fit.nc")
    predictives = le.load(tmp_path / "fit.nc").emulator.r_prior.distribution(), R_PRIORS[name]()
    assert_allclose(
        *(pm.logp(predictive, np.full(4, 0.7)).eval(mode="FAST_COMPILE") for predictive in predictives)
    )


def test_plug_in_fixes_the_kernel_at_each_estimate(sampled):
    draws = sampled.trace["posterior"]["r"].values.ravel()
    assert sampled.plug_in("median").r["x"] == pytest.approx(np.median(draws), rel=1e-4)
    assert sampled.plug_in("mean").r["x"] == pytest.approx(stats.gmean(draws))
    for fit in (sampled, sampled.plug_in("mean")):
        assert fit.plug_in("mode").trace is None
        assert_array_equal(fit.plug_in("mode").theta, sampled.theta)
    with pytest.raises(le.InputError, match="needs draws"):
        sampled.plug_in("mode").plug_in("median")
    with pytest.raises(le.InputError, match="choose from"):
        sampled.plug_in("average")


@pytest.mark.parametrize(
    "make", [lambda: "gamma", lambda: pm.Poisson.dist(2), lambda: pm.Uniform.dist(-2, -1)]
)
def test_unusable_priors_are_refused(make):
    with pytest.raises(le.InputError, match="r_prior"):
        le.GaussianProcess(r_prior=make()).fit(X, Y)


if __name__ == "__main__":
    for label, share in (("right", 1), ("misprinted", 5)):
        ranks = calibration_ranks(int(sys.argv[1]) // share, draws=39, seed=1)
        summary = {"p of uniformity": uniformity(ranks), "90% coverage": (abs(ranks - 0.5) < 0.45).mean()}
        print(f"{label}: {len(ranks)} repeats", pd.DataFrame(summary).to_string(), sep="\n", flush=True)
        misprint_the_exponent(pytest.MonkeyPatch())


def test_the_few_kernels_that_are_mixed_stand_for_the_whole_trace():
    piston = le.simulators.piston
    inputs, points = piston.random_inputs(50, seed=0), piston.random_inputs(30, seed=1)
    full = le.GaussianProcess().fit(inputs, piston(inputs)).sample(300, chains=2, seed=0)
    x = full.runs.encode(points)[0]
    predictives = [full.given(theta).marginals(x) for theta in np.concatenate(full.theta_draws)]
    means = np.array([predictive.mean for predictive in predictives])
    sd = np.sqrt(np.mean([predictive.sd**2 for predictive in predictives], axis=0) + means.var(axis=0))
    found = full.predict(points)
    assert len(full.predictive.used) < len(predictives) / 8
    assert np.sqrt(np.mean(((found.mean.to_numpy() - means.mean(axis=0)) / sd) ** 2)) < 0.02
    assert np.sqrt(np.mean((found.sd.to_numpy() / sd - 1) ** 2)) < 0.03
