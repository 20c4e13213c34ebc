import numpy as np
import pandas as pd
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from textbook import linear_design, problem, proper_prior

import lightemu as le
from lightemu.inference.conjugate.priors import prior_rows
from lightemu.inference.conjugate.update import log_evidence, update

X, Y = problem(20, noise=0.1)
H, PROPER = linear_design(X), proper_prior(6, 3)


def moments(posterior):
    rows, scale = posterior.row_root, posterior.scale_root
    return posterior.mean, rows @ rows.T, scale.T @ scale, posterior.df


@pytest.mark.parametrize("prior", ["weak", "jeffreys", "paper", PROPER])
def test_the_update_equals_the_dense_formula(prior):
    found = moments(le.conjugate_posterior(H, Y, prior))
    for ours, dense in zip(found, textbook.posterior(H, Y, prior), strict=True):
        assert_allclose(ours, dense, atol=1e-10)


@given(st.integers(1, 19))
def test_updating_in_two_steps_equals_updating_at_once(cut):
    halfway = le.ConjugatePrior(*moments(le.conjugate_posterior(H[:cut], Y[:cut], PROPER)))
    found = moments(le.conjugate_posterior(H[cut:], Y[cut:], halfway))
    for ours, dense in zip(found, textbook.posterior(H, Y, PROPER), strict=True):
        assert_allclose(ours, dense, atol=1e-9)


def test_an_infinite_variance_is_the_limit_of_a_large_one_less_a_degree_of_freedom():
    flat, wide = (
        le.conjugate_posterior(H, Y, le.ConjugatePrior(1, [v, *[2] * 5], 1, 3)) for v in (np.inf, 1e12)
    )
    assert_allclose(flat.mean, wide.mean, atol=1e-9)
    assert (flat.df, wide.df) == (22, 23)


@pytest.mark.parametrize("joint", [True, False])
def test_the_proper_evidence_is_the_prior_predictive_density(joint):
    rows = prior_rows(PROPER, 6, 3, 3 if joint else 1)
    expected = textbook.proper_evidence(H, Y, PROPER, np.eye(20), joint)
    assert log_evidence(rows, update(H, Y.to_numpy(), rows), joint) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("prior", "power"), [("weak", 3 + 1), ("jeffreys", 3 + 1), ("paper", 0)])
def test_an_improper_evidence_is_likelihood_times_prior_over_posterior(prior, power):
    """The prior is |Σ|^(−power/2). The weak prior takes its evidence from Jeffreys's."""
    rows, gaps = prior_rows(prior, 6, 3, 3), []
    for seed in range(3):
        inputs, outputs = problem(20, seed, noise=0.1)
        design, y = linear_design(inputs), outputs.to_numpy()
        mean, omega, scale, df = textbook.posterior(design, y, "jeffreys" if prior == "weak" else prior)
        sigma = scale / df
        expected = (
            stats.matrix_normal(design @ mean, np.eye(20), sigma).logpdf(y)
            - power / 2 * np.linalg.slogdet(sigma)[1]
            - stats.matrix_normal(mean, omega, sigma).logpdf(mean)
            - stats.invwishart(df + 2, scale).logpdf(sigma)
        )
        gaps.append(log_evidence(rows, update(design, y, rows), True) - expected)
    assert np.ptp(gaps) < 1e-9


def test_close_fits_do_not_cancel():
    close = le.conjugate_posterior(H, H @ PROPER.mean + 1e-9 * Y.to_numpy())
    assert_allclose(close.scale_diagonal, 1e-18 * textbook.posterior(H, Y)[2].diagonal(), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: le.ConjugatePrior(mean="a"), "numbers"),
        (lambda: le.ConjugatePrior(mean=pd.Series({"b": 1, "a": 0})), "by position"),
        (lambda: le.ConjugatePrior(df=None), "one number"),
        (lambda: le.ConjugatePrior(covariance=np.nan), "NaN"),
        (lambda: le.ConjugatePrior(covariance=np.full((2, 2), np.inf)), "diagonal"),
        (lambda: le.conjugate_posterior(H, Y, le.ConjugatePrior(covariance=-1)), "positive definite"),
        (lambda: le.conjugate_posterior(H, Y, le.ConjugatePrior(mean=[1, 2])), "6 regressors by 3"),
        (lambda: le.conjugate_posterior(H, Y, "flat"), "choose from"),
        (lambda: le.conjugate_posterior(X, Y), "numbers"),
        (lambda: le.conjugate_posterior(H, Y.mask(Y.y1[2] == Y)), "Row 2"),
        (lambda: le.conjugate_posterior(H[:, [0, 1, 1]], Y), "combinations"),
        (lambda: le.conjugate_posterior(H * 0, Y), "combinations"),
        (lambda: le.conjugate_posterior(H[:4], Y[:4]), "at least 7 runs"),
        (lambda: le.conjugate_posterior(H[:12], Y[:12], "paper"), "at least 13 runs"),
    ],
)
def test_bad_priors_and_matrices_are_explained(call, message):
    with pytest.raises(le.InputError, match=message):
        call()
