from itertools import product

import numpy as np
import pandas as pd
import pytest
import textbook
from numpy.testing import assert_allclose

import lightemu as le
from lightemu.kernels.levels import level_correlation

LEVELS = ["a", "b", "c", "d"]
GROUPS = [["a", "c"], ["b", "d"]]
# Each form, its number of parameters, and its correlation between two different levels.
FORMS = {
    "exchangeable": ("exchangeable", 1, lambda r, a, b: np.exp(-r[0])),
    "multiplicative": ("multiplicative", 4, lambda r, a, b: np.exp(-r[a] - r[b])),
    "group": (GROUPS, 2, lambda r, a, b: np.exp(-r[0] - r[1] * (a % 2 != b % 2))),
    "ordinal": ("ordinal", 3, lambda r, a, b: np.exp(-((np.sqrt(r[:a]).sum() - np.sqrt(r[:b]).sum()) ** 2))),
}
every_form = pytest.mark.parametrize(("form", "count", "formula"), FORMS.values(), ids=FORMS)


def runs(levels):
    X = pd.DataFrame({"c": np.resize(levels, 28), "x": np.random.default_rng(0).random(28)})
    shift = np.resize([0.0, 0.6, 0.1, 0.9][: len(levels)], 28)
    space = le.Space({"c": le.Categorical(levels), "x": le.Continuous(0, 1)})
    return X, pd.DataFrame({"y": np.sin(5 * X.x + shift), "z": X.x**2 * (1 + shift)}), space


def table(formula, r):
    return np.reshape([1 if a == b else formula(r, a, b) for a, b in product(range(4), repeat=2)], (4, 4))


@every_form
def test_tables_follow_their_formulas(form, count, formula):
    r = np.random.default_rng(1).uniform(0.1, 2, count)
    levels = level_correlation("c", le.Categorical(LEVELS), form)
    assert len(set(levels.labels)) == count
    assert_allclose(np.exp(-levels.exponents(r)), table(formula, r))
    assert np.linalg.eigvalsh(table(formula, r))[0] > 0
    expected = textbook.slopes(lambda theta: -np.log(table(formula, np.exp(theta))), np.log(r))
    assert_allclose(levels.derivatives(r), expected, atol=1e-7)


@every_form
def test_the_evidence_and_its_gradient_match_dense_formulas(form, count, formula):
    X, Y, space = runs(LEVELS)
    prior, codes = textbook.proper_prior(1, 2), np.arange(28) % 4
    fit = le.GaussianProcess(levels={"c": form}, prior=prior, nugget=0.01).fit(X, Y, space=space)

    def dense(theta):
        r = np.exp(theta)
        A = table(formula, r[:-1])[np.ix_(codes, codes)] * textbook.correlation(X[["x"]], X, r[-1:])
        return textbook.proper_evidence(np.ones((28, 1)), Y, prior, A + 0.01 * np.eye(28))

    theta = np.random.default_rng(2).normal(-1, 1, count + 1)
    value, gradient = fit.parts[0].learning.value_and_gradient(theta)
    assert value == pytest.approx(dense(theta), abs=1e-6)
    assert_allclose(gradient, textbook.slopes(dense, theta), atol=1e-5)


@pytest.mark.parametrize("form", ["multiplicative", "ordinal", [["a"], ["b"]], [["a", "b"]]], ids=str)
def test_all_forms_agree_at_two_levels(form):
    X, Y, space = runs(["a", "b"])
    usual, other = (
        le.GaussianProcess(levels={"c": each}).fit(X, Y, space=space) for each in ("exchangeable", form)
    )
    pd.testing.assert_series_equal(other.r, usual.r)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ("ordered", "choose from"),
        (GROUPS, "by input"),
        ({"c": ["a", "b"]}, "as lists"),
        ({"c": [["a", "b"], ["c"]]}, "'d' of input 'c'"),
        ({"c": [["a", "b"], ["b", "c", "d"]]}, "'b' of input 'c'"),
        ({"x": "ordinal"}, "names 'x'"),
    ],
)
def test_bad_forms_are_refused(levels, message):
    X, Y, space = runs(LEVELS)
    with pytest.raises(le.InputError, match=message):
        le.GaussianProcess(levels=levels).fit(X, Y, space=space)
