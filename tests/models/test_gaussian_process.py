import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import optimize
from textbook import SPACE, linear_design, problem, proper_prior

import lightemu as le
from lightemu.inputs.preparation import prepare_runs
from lightemu.kernels.stationary import FAMILIES

X, Y = problem(30, noise=0.05)
NEW = problem(5, seed=1)[0]
H, PROPER = linear_design(X), proper_prior(6, 3)
THETA = np.log([2.0, 0.7, 0.3, 0.4, 0.02])


def dense_correlation(theta, kernel="matern52"):
    return textbook.correlation(X, X, np.exp(theta[:4]), kernel) + np.exp(theta[4]) * np.eye(30)


@pytest.mark.parametrize("kernel", FAMILIES)
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(("trend", "prior"), [("constant", "weak"), ("linear", "weak"), ("linear", PROPER)])
def test_the_evidence_and_its_gradient_follow_the_dense_formula(kernel, covariance, trend, prior):
    emulator = le.GaussianProcess(kernel=kernel, trend=trend, covariance=covariance, prior=prior)
    evidence = emulator.model(prepare_runs(X, Y, SPACE)).learning

    def dense(theta):
        A, joint = dense_correlation(theta, kernel), covariance == "full"
        if prior is PROPER:
            return textbook.proper_evidence(H, Y, prior, A, joint)
        return textbook.weak_evidence(H if trend == "linear" else H[:, :1], Y, A, joint)

    value, gradient = evidence.value_and_gradient(THETA)
    constant = 0 if prior is PROPER else evidence.value(THETA + 1) - dense(THETA + 1)
    assert value == pytest.approx(dense(THETA) + constant, abs=1e-6)
    assert_allclose(gradient, textbook.slopes(dense, THETA), atol=1e-5)


def test_no_independent_search_finds_a_higher_mode():
    def depth(theta):
        prior = textbook.log_prior(np.exp(theta), 4, 4) + theta.sum()  # The mode is that of the logarithms.
        return -prior - textbook.weak_evidence(H[:, :1], Y, dense_correlation(theta))

    fit = le.GaussianProcess().fit(X, Y, space=SPACE)
    best = min(optimize.minimize(depth, start, bounds=[(-12, 6)] * 5).fun for start in (THETA, THETA - 3))
    assert depth(np.log([*fit.r, fit.nugget])) < best + 1e-3


@pytest.mark.parametrize("kernel", FAMILIES)
@pytest.mark.parametrize(("prior", "nugget"), [("weak", "estimate"), ("paper", 0.01), (PROPER, 0.01)])
def test_prediction_equals_the_dense_formula(kernel, prior, nugget):
    fit = le.GaussianProcess(kernel=kernel, trend="linear", prior=prior, nugget=nugget).fit(X, Y, space=SPACE)
    mean, rows, scale, df = textbook.process_prediction(X, Y, NEW, fit.r, fit.nugget, prior, kernel)
    prediction = fit.predict(NEW)
    assert_allclose(prediction.mean, mean, atol=1e-7)
    assert_allclose(prediction.sd**2, np.outer(rows.diagonal(), scale.diagonal()) / (df - 2), rtol=1e-6)


@pytest.mark.parametrize("kernel", FAMILIES)
def test_without_a_nugget_it_interpolates(kernel):
    prediction = le.GaussianProcess(kernel=kernel, nugget=0).fit(X, Y).predict(X)
    assert_allclose(prediction.mean, Y, atol=1e-6)
    assert prediction.sd.to_numpy().max() < 1e-4


@pytest.mark.parametrize("option", [{"kernel": "rbf"}, {"nugget": -1}, {"power": 3}, {"covariance": "none"}])
def test_bad_options_are_named(option):
    with pytest.raises(le.InputError, match=next(iter(option))):
        le.GaussianProcess(**option)
