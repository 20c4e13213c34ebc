"""Predicting the mean response, and not one more run."""

import numpy as np
import pandas as pd
import pytest
from every_emulator import EMULATORS, NAMES, NEW, X, Y
from numpy.testing import assert_allclose

import lightemu as le

LINE = pd.DataFrame({"a": np.linspace(0, 1, 60)})
AT = pd.DataFrame({"a": [0.1, 0.5, 0.9]})
NOISY = 2 * LINE.a.to_numpy() + np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize("emulator", EMULATORS, ids=lambda each: NAMES.get(id(each), type(each).__name__))
def test_every_emulator_is_surer_of_the_mean_and_its_draws_agree(emulator):
    fit = emulator.fit(X, Y + np.random.default_rng(0).normal(0, 0.15, Y.shape), seed=0)
    run, mean = fit.predict(NEW[:5]), fit.predict(NEW[:5], noise=False)
    assert_allclose(mean.quantile(0.5), run.quantile(0.5), atol=0.03)
    assert mean.sd.to_numpy().mean() < 0.95 * run.sd.to_numpy().mean()
    assert_allclose(np.std(np.asarray(mean.sample(4000, seed=0)), axis=0), mean.sd, rtol=0.1, atol=0.005)


def test_a_regression_gives_the_confidence_interval_for_its_line():
    fit = le.Lightweight("linear").fit(LINE, NOISY)
    design, new = np.c_[np.ones(60), LINE], np.c_[np.ones(3), AT]
    leverage = np.diag(new @ np.linalg.inv(design.T @ design) @ new.T)
    ratio = fit.predict(AT, noise=False).sd / fit.predict(AT).sd
    assert_allclose(ratio.squeeze() ** 2, leverage / (1 + leverage))


def test_a_process_loses_its_nugget_and_its_paths_are_continuous():
    fit = le.GaussianProcess().fit(LINE, NOISY)
    mean = fit.predict(AT.iloc[[0, 0, 1]], noise=False)
    assert_allclose(fit.predict(AT[:1]).sd ** 2 - mean.sd[:1] ** 2, [fit.predictive.noise()])
    draws = np.asarray(mean.sample(5, seed=0))
    assert_allclose(draws[:, 0], draws[:, 1], atol=1e-5)


def test_other_times_lose_the_nugget_too():
    fit = le.TimeInputGP().fit(X, Y + np.random.default_rng(0).normal(0, 0.15, Y.shape))
    assert_allclose(fit.predict(NEW, times=[2], noise=False).sd, fit.predict(NEW, noise=False).sd[["y2"]])


@pytest.mark.parametrize(
    ("emulator", "y", "response"),
    [
        (le.Tobit("linear", lower=0.5), np.maximum(NOISY, 0.5), lambda eta: np.maximum(eta, 0.5)),
        (le.GeneralizedLinear("linear"), np.random.default_rng(0).poisson(np.exp(LINE.a)), np.exp),
    ],
)
def test_a_sampled_polynomial_follows_its_coefficients(emulator, y, response):
    fit = emulator.fit(LINE, y, draws=500, chains=2, seed=0)
    expected = response(fit.trace["posterior"]["B"].values.reshape(-1, 2) @ np.c_[np.ones(3), AT].T)
    mean = fit.predict(AT, noise=False)
    assert_allclose(mean.mean.squeeze(), expected.mean(axis=0), rtol=0.03)
    assert_allclose(mean.sd.squeeze(), expected.std(axis=0), rtol=0.15, atol=0.003)
    assert_allclose(mean.quantile(0.9).squeeze(), np.quantile(expected, 0.9, axis=0), rtol=0.05)
