"""PyMC's log density less the closed-form log posterior is the same at every point."""

import numpy as np
import pytensor
import pytest
import textbook
from declared import in_user_units
from numpy.testing import assert_allclose
from scipy import stats
from textbook import SPACE, linear_design, problem, proper_prior

import lightemu as le
from lightemu.inference.process.declaration import declare_collapsed

X, Y = problem(24, noise=0.1)
H = linear_design(X)


@pytest.fixture(autouse=True)
def _skip_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize("prior", ["weak", "jeffreys", "paper", proper_prior(6, 3)])
def test_the_lightweight_declaration_with_a_full_covariance(prior):
    logp = in_user_units(le.Lightweight("linear", prior).fit(X, Y).model).compile_logp(jacobian=False)
    mean, omega, scale, df = textbook.posterior(H, Y, prior)
    rng, gaps = np.random.default_rng(0), []
    for _ in range(6):
        B, sigma = mean + 0.1 * rng.standard_normal(mean.shape), textbook.positive_definite(3, rng)
        lower = np.linalg.cholesky(sigma)
        np.fill_diagonal(lower, np.log(lower.diagonal()))
        gap = logp({"B": B, "Sigma_cholesky-cov__": lower[np.tril_indices(3)]})
        gap = gap - stats.matrix_normal(mean, omega, sigma).logpdf(B)
        gaps.append([gap - stats.invwishart(df + 2 + off, scale).logpdf(sigma) for off in (0, -1, 1)])
    right, *wrong = np.ptp(gaps, axis=0)
    assert right < 1e-9
    assert min(wrong) > 0.1


@pytest.mark.parametrize("prior", ["weak", proper_prior(6, 52)])
def test_the_lightweight_declaration_with_too_many_outputs_for_a_full_covariance(prior):
    rng, gaps = np.random.default_rng(0), []
    outputs = rng.standard_normal((24, 52))
    logp = in_user_units(le.Lightweight("linear", prior).fit(X, outputs).model).compile_logp(jacobian=False)
    mean, omega, scale, df = textbook.posterior(H, outputs, prior)
    for _ in range(6):
        B, sd = mean + 0.1 * rng.standard_normal(mean.shape), rng.uniform(0.5, 2, 52)
        gap = logp({"B": B, "sigma_log__": np.log(sd)}) - np.log(2 * sd).sum()
        gap -= stats.matrix_normal(mean, omega, np.diag(sd**2)).logpdf(B)
        predictives = [stats.invgamma((df + off) / 2, scale=scale.diagonal() / 2) for off in (0, -1, 1)]
        gaps.append([gap - predictive.logpdf(sd**2).sum() for predictive in predictives])
    right, *wrong = np.ptp(gaps, axis=0)
    assert right < 1e-9
    assert min(wrong) > 0.1


@pytest.mark.parametrize(("covariance", "nugget"), [("full", "estimate"), ("diagonal", 0.05)])
def test_the_gaussian_process_declaration_and_its_gradient(covariance, nugget):
    fit = le.GaussianProcess(trend="linear", covariance=covariance, nugget=nugget).fit(X, Y, space=SPACE)
    model = declare_collapsed(fit.parts[0].learning)
    estimated = nugget == "estimate"

    def dense(theta, off=0):
        r = np.exp(theta)
        A = textbook.correlation(X, X, r[:4]) + (r[4] if estimated else nugget) * np.eye(24)
        return textbook.log_prior(r, 4, 4) + textbook.weak_evidence(H, Y, A, covariance == "full", off)

    def point(theta):
        return {"r_log__": theta[:4]} | ({"nugget_log__": np.array(theta[4])} if estimated else {})

    logp, thetas = (
        model.compile_logp(jacobian=False),
        np.random.default_rng(0).normal(-1, 1, (6, 4 + estimated)),
    )
    right, *wrong = np.ptp([[logp(point(t)) - dense(t, off) for off in (0, -1, 1)] for t in thetas], axis=0)
    assert right < 1e-7  # the jitter on the diagonal of A is the only difference
    assert min(wrong) > 0.1
    gradient = model.compile_dlogp(jacobian=False)(point(thetas[0]))
    assert_allclose(gradient, textbook.slopes(dense, thetas[0]), atol=1e-5)
