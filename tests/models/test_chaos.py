"""The sparse polynomial chaos member, and its Legendre regressors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import lightemu as le
from lightemu.inputs.legendre import LegendreBasis
from lightemu.models.default.chaos import SparseChaos
from lightemu.models.default.members import CHAOS

SPACE = le.Space({name: le.Continuous(0, 1) for name in "abcd"})


def design(runs, seed=0):
    return pd.DataFrame(stats.qmc.LatinHypercube(4, seed=seed).random(runs), columns=list("abcd"))


def legendre(degree, x):
    return special.eval_legendre(degree, 2 * x - 1)


def sparse(X):
    return (2 * legendre(6, X.a) + legendre(3, X.b) * legendre(1, X.c) + legendre(1, X.b)).rename("y")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 14), min_size=4, max_size=4))
def test_regressors_are_products_of_legendre_polynomials(orders):
    x, basis = design(7).to_numpy(), LegendreBasis.of(SPACE, np.array([[0] * 4, orders]))
    expected = legendre(np.array(orders), x).prod(axis=1)
    assert np.allclose(basis.design(x)[:, 1], expected)
    assert np.allclose(np.prod([basis.along(basis.columns[1], at, x[:, at]) for at in range(4)], 0), expected)


def test_beyond_the_range_a_regressor_follows_its_tangent():
    basis, step = LegendreBasis.of(SPACE, np.array([[0] * 4, [5, 0, 0, 0]])), 1e-6
    for end, out in (0, -0.5), (1, 0.5):
        slope = (legendre(5, end + step) - legendre(5, end - step)) / (2 * step)
        assert basis.design(np.full((1, 4), end + out))[0, 1] == pytest.approx(legendre(5, end) + out * slope)


def test_it_finds_terms_without_their_parents_and_has_exact_indices():
    X = design(60)
    fit = SparseChaos().fit(X, sparse(X), space=SPACE)
    assert set(fit.terms) == {"P6(a)", "P3(b):P1(c)", "P1(b)"}
    variances = np.array([4 / 13, 1 / 3, 0, 0])
    assert np.allclose(le.sobol(fit).first["y"], variances / (variances.sum() + 1 / 21), atol=1e-4)


def test_it_finds_a_level_that_changes_a_slope():
    X = design(90).assign(kind=list("pqr") * 30)
    fit = SparseChaos().fit(X, (X.kind == "r") * legendre(2, X.a) + X.b, space=None)
    assert "P2(a):kind[r]" in fit.terms
    assert np.abs(fit.predict(X).mean.iloc[:, 0] - (X.kind == "r") * legendre(2, X.a) - X.b).max() < 0.02


def test_pure_noise_gets_few_terms():
    X, rng = design(200), np.random.default_rng(0)
    assert np.mean([len(SparseChaos().fit(X, rng.normal(size=200)).terms) for _ in range(20)]) < 1.5


def test_the_default_emulator_leans_on_it_where_it_is_right(tmp_path):
    X, new = design(200), design(200, seed=1)
    fit = le.fit(X, sparse(X) + np.random.default_rng(0).normal(0, 0.25, 200), space=SPACE)
    assert fit.choice.index[0] == CHAOS
    assert (fit.predict(new).mean["y"] - sparse(new)).std() < 0.07
    fit.save(tmp_path / "fit.nc")
    assert le.load(tmp_path / "fit.nc").predict(new).sd.equals(fit.predict(new).sd)
