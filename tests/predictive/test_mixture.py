import tracemalloc

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal

import lightemu as le
from lightemu.models import prediction
from lightemu.numerics import blocks
from lightemu.predictive.mixture import Mixture

X, Y = textbook.problem(24, noise=0.05)
NEW = textbook.problem(3, seed=1)[0]
RATES, WEIGHTS = np.array([[1, 1, 1, 0.5], [9, 0.2, 4, 2]]), np.array([0.3, 0.7])


@pytest.fixture(scope="module")
def mixture():
    fit = le.GaussianProcess(trend="linear", nugget=0.01).fit(X, Y, space=textbook.SPACE)
    return Mixture(lambda number: fit.given(np.log(RATES[number])), WEIGHTS, 1)


@pytest.fixture(scope="module")
def moments():
    """The mean and covariance of the flattened points by outputs, from dense formulas."""
    parts = [textbook.process_prediction(X, Y, NEW, r, 0.01) for r in RATES]
    means = np.array([Q.ravel() for Q, *_ in parts])
    within = np.average([np.kron(C, S) / (df - 2) for _, C, S, df in parts], axis=0, weights=WEIGHTS)
    return WEIGHTS @ means, within + np.cov(means.T, aweights=WEIGHTS, bias=True)


def test_joint_draws_have_the_mixtures_covariance(mixture, moments):
    mean, covariance = moments
    draws = mixture.sample(textbook.SPACE.encode(NEW), 60_000, np.random.default_rng(0)).reshape(-1, 9)
    sd = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.02)
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=0.04)


def test_combinations_have_the_mixtures_variance(mixture, moments):
    weights = np.array([[1.0], [-2.0], [0.5]])
    total, each = mixture.combine(weights).marginals(textbook.SPACE.encode(NEW)), np.kron(np.eye(3), weights)
    assert_allclose(total.mean.ravel(), moments[0] @ each, rtol=1e-7)
    assert_allclose(total.sd.ravel() ** 2, (each.T @ moments[1] @ each).diagonal(), rtol=1e-7)


def test_components_without_weight_change_no_summary(mixture, moments):
    padded = Mixture(lambda number: mixture.component([1, 0, 0, 1][number]), np.array([0, 0.3, 0, 0.7]), 1)
    x, (mean, covariance) = textbook.SPACE.encode(NEW), moments
    assert_allclose(padded.mean(x).ravel(), mean, rtol=1e-7)
    assert_allclose(padded.marginals(x).sd.ravel() ** 2, covariance.diagonal(), rtol=1e-6)
    assert_allclose(padded.moments(x, np.arange(3)).covariance()[1], covariance[3:6, 3:6], rtol=1e-6)


def test_the_covariance_between_points_counts_the_components_disagreement(mixture):
    even, x = Mixture(mixture.build, np.array([0.25, 0.75]), 1), textbook.SPACE.encode(NEW)
    weights = np.array([1, 0.5, 2])
    covariance = even.covariance(x, weights, np.random.default_rng(0))
    assert_allclose(covariance.diagonal(), even.marginals(x).sd ** 2 @ weights, rtol=1e-7)


def test_components_too_large_to_keep_give_the_same_answer(mixture):
    forgetful, x = Mixture(mixture.build, WEIGHTS, 10**9), textbook.SPACE.encode(NEW)
    assert_array_equal(forgetful.marginals(x).quantile(0.9), mixture.marginals(x).quantile(0.9))
    assert not forgetful._kept


def test_memory_does_not_grow_with_the_number_of_points(mixture, monkeypatch):
    # A tenth of each budget shows the same with a tenth of the points.
    for module, name in ((blocks, "BLOCK_VALUES"), (prediction, "MOST_KEPT_VALUES")):
        monkeypatch.setattr(module, name, getattr(module, name) // 10)
    many = Mixture(lambda number: mixture.component(number % 2), np.full(32, 1 / 32), 1)
    fit, peaks = le.Lightweight("linear").fit(X, Y, space=textbook.SPACE), []
    for count in (100, 7_000, 28_000):
        x, outside = fit.runs.encode(textbook.problem(count)[0])
        tracemalloc.start()
        result = le.Prediction(many, x, fit.outputs, outside).quantile(0.9)
        peaks.append(tracemalloc.get_traced_memory()[1] - result.to_numpy().nbytes)
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_the_width_counts_every_value_held(mixture):
    held = mixture.marginals(textbook.SPACE.encode(NEW))
    assert mixture.width * len(NEW) == held.location.size + held.scale.size
