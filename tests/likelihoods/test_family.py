"""A family that lightemu does not have, written as a user would write it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import lightemu as le


class Weibull(le.likelihoods.Family):
    """η is the log of the scale."""

    parameter = "shape"
    log_prior = (0.5, 1.0)
    support = (0, np.inf)

    def log_density(self, y, eta, shape):
        power = shape * (np.log(y) - eta)
        return np.log(shape / y) + power - np.exp(power)

    def tail(self, y, eta, shape, upper):
        hazard = (y / np.exp(eta)) ** shape
        return np.exp(-hazard) if upper else -np.expm1(-hazard)

    def moments(self, eta, shape):
        mean = np.exp(eta) * special.gamma(1 + 1 / shape)
        return mean, np.exp(2 * eta) * special.gamma(1 + 2 / shape) - mean**2

    def draw(self, eta, shape, rng):
        return np.exp(eta) * rng.weibull(shape, eta.shape)

    def declare(self, name, eta, shape, **observed):
        return pm.Weibull(name, shape, pm.math.exp(eta), **observed)


EMULATOR = le.GeneralizedLinear("linear", family=Weibull())


def runs(count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(count, 2)), columns=["a", "b"])
    scales = np.exp(np.c_[8 + 2 * X.a, -3 * X.b])
    return X, pd.DataFrame(scales * rng.weibull([3, 0.9], (count, 2)), columns=["life", "wait"])


@pytest.fixture(scope="module")
def fit():
    return EMULATOR.fit(*runs(150), draws=100, chains=2, seed=0)


def test_draws_follow_the_posterior_that_quadrature_gives():
    X, Y = runs(15)
    fit = le.GeneralizedLinear([], Weibull()).fit(X, Y.wait, draws=2000, chains=2, seed=0)
    axes = np.linspace(-5, 2, 400), np.linspace(-2, 1.5, 400)
    eta, log_shape = np.meshgrid(*axes, indexing="ij")
    heights = stats.weibull_min(np.exp(log_shape), scale=np.exp(eta)).logpdf(Y.wait.values[:, None, None])
    mass = special.softmax(heights.sum(axis=0) - (eta / 10) ** 2 / 2 - (log_shape - 0.5) ** 2 / 2)
    drawn = fit.trace["posterior"]["B"].values.ravel(), np.log(fit.trace["posterior"]["shape"].values.ravel())
    for axis, values, exact in zip(axes, drawn, (mass.sum(axis=1), mass.sum(axis=0)), strict=True):
        assert_allclose(
            (values[:, None] < axis + np.diff(axis)[0] / 2).mean(axis=0), exact.cumsum(), atol=0.03
        )
    best = mass.argmax()
    assert_allclose(fit.mode["estimate"], [eta.flat[best], log_shape.flat[best]], atol=0.02)


def test_the_declared_log_density_is_the_one_that_is_sampled(fit):
    logp, gaps = fit.model.compile_fn(fit.model.logp(), mode="FAST_COMPILE"), []
    for thetas in fit.modes + np.random.default_rng(0).normal(0, 0.1, (4, *fit.modes.shape)):
        ours = sum(each.log_density(theta)[0] for each, theta in zip(fit.regressions, thetas, strict=True))
        gaps.append(logp({"beta": thetas.T[:3], "shape_log__": thetas[:, 3]}) - ours)
    assert np.ptp(gaps) < 1e-8


def test_predictions_match_scipy(fit):
    (X, Y), posterior = runs(2, seed=1), fit.trace["posterior"]
    beta, shape = (np.concatenate(posterior[name].values) for name in ("B", "shape"))
    theirs, p = stats.weibull_min(shape[:, None], scale=np.exp(np.c_[np.ones(2), X] @ beta)), fit.predict(X)
    assert_allclose(p.mean, theirs.mean().mean(axis=0))
    assert_allclose(p.sd**2, theirs.var().mean(axis=0) + theirs.mean().var(axis=0))
    assert_allclose(p.logpdf(Y), np.log(theirs.pdf(Y).mean(axis=0)))
    assert (p.cdf(-1).values == 0).all() and np.isneginf(p.logpdf(-1).values).all()
    for probability in (1e-9, 0.3, 0.975):
        assert_allclose(theirs.cdf(p.quantile(probability)).mean(axis=0), probability, rtol=1e-6)
    y, shares = Y.values, np.exp(np.linspace(-14, 0, 600))[:, None, None]
    below = integrate.simpson(theirs.cdf((y * shares)[:, None]).mean(axis=1) ** 2, y * shares, axis=0)
    above = integrate.simpson(
        theirs.sf((y / shares)[::-1, None]).mean(axis=1) ** 2, (y / shares)[::-1], axis=0
    )
    assert_allclose(le.validate(fit, X, Y).scores.crps, below + above, rtol=2e-4)
    assert_allclose((p.sample(20_000, seed=0) <= y).mean(axis=0), p.cdf(Y), atol=0.015)


def test_it_validates_gives_sobol_indices_and_saves(fit, tmp_path):
    X, Y = runs(400, seed=1)
    assert le.validate(fit, X, Y).overall["coverage"] == pytest.approx(0.95, abs=0.03)
    assert_allclose(le.sobol(fit, seed=0).total, np.eye(2), atol=0.15)
    fit.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert loaded.emulator == EMULATOR and "Weibull" in repr(loaded)
    pd.testing.assert_frame_equal(loaded.predict(X).to_frame(), fit.predict(X).to_frame())


def test_values_outside_the_support_are_named(fit):
    X, Y = runs(20)
    Y.loc[7, "wait"] = 0
    for call in (EMULATOR.fit, lambda X, Y: le.validate(fit, X, Y)):
        with pytest.raises(le.InputError, match=r"'wait' is impossible in run 7.*between 0 and inf"):
            call(X, Y)
