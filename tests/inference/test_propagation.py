import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from lightemu.inference.censored.propagation import Orthant


@pytest.mark.parametrize("mean", [-300.0, -30.0, -2.0, 0.0, 3.0, 40.0])
def test_one_constraint_is_exact(mean):
    found = Orthant(np.array([mean]), np.array([[2.0]]), 1e8, 1e8).approximate()
    sigma, sd = found.sites.sigma, np.sqrt(2)
    grid = np.linspace(0, max(mean + 15, 30 / max(1, -mean)), 200_001)
    weights = np.exp((logs := stats.norm.logpdf(grid, mean / sigma, sd)) - logs.max())
    first, second = (np.trapezoid(weights * grid**k) / np.trapezoid(weights) for k in (1, 2))
    assert_allclose([found.mean[0], found.variance[0]], [first, second - first**2], rtol=2e-3)
    exact = -1e8 * (np.log(sigma) + 0.5 / sigma**2) + stats.norm.logcdf(mean / sigma / sd)
    assert found.log_evidence == pytest.approx(exact, abs=1e-3)


def test_moments_evidence_and_sigma_match_rejection_sampling():
    x, rng = np.linspace(0, 1, 6), np.random.default_rng(0)
    mean, covariance = 1.5 - 3 * x, np.exp(-np.abs(x[:, None] - x))
    found = Orthant(mean, covariance, 8.0, 8.0).approximate()
    errors = rng.multivariate_normal(np.zeros(6), covariance, 400_000)

    def log_evidence(sigma):
        return -8 * np.log(sigma) - 4 / sigma**2 + np.log((errors > -mean / sigma).all(axis=1).mean())

    sigma = found.sites.sigma
    drawn = errors + mean / sigma
    kept = drawn[(drawn > 0).all(axis=1)]
    assert_allclose(found.mean, kept.mean(axis=0), atol=0.02)
    assert_allclose(found.variance, kept.var(axis=0), rtol=0.1)
    assert found.log_evidence == pytest.approx(log_evidence(sigma), abs=0.03)
    assert sigma == pytest.approx(max(np.linspace(0.9, 1.5, 21), key=log_evidence), rel=0.04)
