import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from textbook import linear_design, problem

import lightemu as le

X, Y = problem(24, noise=0.1)
H = linear_design(X)
QUIETLY = {"cores": 1, "random_seed": 0, "progressbar": False, "compute_convergence_checks": False}


@pytest.fixture(autouse=True, scope="module")
def _skip_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="module")
def sampled():
    return le.Lightweight("linear").fit(X, Y).sample(1500, chains=2, seed=0)


def test_draws_follow_the_closed_form(sampled):
    mean, omega, scale, df = textbook.posterior(H, Y)
    B = sampled.trace["posterior"]["B"].values.reshape(-1, 6, 3)
    sigma = sampled.trace["posterior"]["Sigma"].values.reshape(-1, 3, 3)
    for direction in [*np.eye(3), np.array([1.0, -2.0, 1.0])]:
        expected = stats.invgamma(df / 2, scale=direction @ scale @ direction / 2)
        assert stats.kstest(sigma @ direction @ direction, expected.cdf).pvalue > 1e-3
    # Given its own Σ, each B whitens to independent standard normals.
    white = np.linalg.solve(np.linalg.cholesky(omega), B - mean) @ np.linalg.inv(np.linalg.cholesky(sigma)).mT
    assert stats.kstest(white.ravel(), "norm").pvalue > 1e-3
    assert_allclose(np.cov(white.reshape(-1, 18).T), np.eye(18), atol=0.1)
    traces = np.trace(scale @ np.linalg.inv(sigma), axis1=1, axis2=2)
    assert stats.kstest(traces, stats.chi2(3 * (df + 2)).cdf).pvalue > 1e-3
    assert stats.kstest(traces, stats.chi2(3 * (df + 1)).cdf).pvalue < 1e-6


def test_draws_of_a_large_covariance_follow_the_closed_form():
    x, y = np.split(np.random.default_rng(0).standard_normal((40, 22)).cumsum(axis=1), [2], axis=1)
    trace = le.Lightweight("linear").fit(x, y).sample(300, chains=3, seed=0).trace
    design = np.c_[np.ones(40), x]
    _, _, scale, df = textbook.posterior(design, y)
    B, sigma = trace["posterior"]["B"].values, trace["posterior"]["Sigma"].values
    assert sigma.shape == (3, 300, 20, 20) and len(np.unique(sigma[..., 0, 0])) == 900
    traces = np.trace(scale @ np.linalg.inv(sigma), axis1=2, axis2=3).ravel()
    assert stats.kstest(traces, stats.chi2(20 * (df + 19)).cdf).pvalue > 1e-3
    expected = stats.multivariate_normal(cov=sigma[2, 7]).logpdf(y - design @ B[2, 7])
    assert_allclose(trace["log_likelihood"]["Y"][2, 7], expected)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_the_trace(sampled):
    summary = az.summary(sampled.trace, var_names=["B"], round_to="none")
    assert "B[c[b], y2]" in summary.index
    assert summary["r_hat"].max() < 1.01
    assert summary["ess_bulk"].min() > 2000
    exact = 0.0
    for run in range(24):
        mean, omega, scale, df = textbook.posterior(np.delete(H, run, 0), Y.drop(run))
        shape = (1 + H[run] @ omega @ H[run]) * scale / df
        exact += stats.multivariate_t(H[run] @ mean, shape, df=df).logpdf(Y.loc[run])
    # Importance sampling is optimistic when each run has this much leverage.
    assert az.loo(sampled.trace).elpd == pytest.approx(exact, abs=4)


@pytest.mark.parametrize("outputs", [Y, Y.assign(total=Y.sum(axis=1))], ids=["full", "diagonal"])
def test_the_log_likelihood_equals_pymcs(outputs):
    fit = le.Lightweight("linear").fit(X, outputs).sample(5, chains=2, seed=0)
    expected = pm.compute_log_likelihood(
        fit.trace, model=fit.model, extend_inferencedata=False, progressbar=False
    )["Y"]
    by_run = expected.values.reshape(2, 5, 24, -1).sum(axis=3)
    assert_allclose(fit.trace["log_likelihood"]["Y"], by_run, atol=1e-9)


def test_a_seed_fixes_the_draws_and_chains_differ():
    fit = le.Lightweight("linear").fit(X, Y)
    first, second = (fit.sample(5, chains=2, seed=3).trace["posterior"]["B"].values for _ in range(2))
    assert_array_equal(first, second)
    assert not np.isin(first[0], first[1]).any()


def test_it_is_a_gibbs_block_in_a_users_model():
    """y = Hb + shift·z + noise, where the marginal of the shift is one integral."""
    z, y = np.random.default_rng(1).standard_normal(24), Y.y1.to_numpy()
    design, prior = H[:, :2], le.ConjugatePrior(np.zeros((2, 1)), 4 * np.eye(2), np.eye(1), 5)
    with pm.Model():
        shift = pm.Normal("shift", 0.3, 0.2)
        # The step brings the prior on these two, and the other block needs only their values.
        sd, b = pm.HalfFlat("sd"), pm.Flat("b", shape=2)
        pm.Normal("y", design @ b + shift * z, sd, observed=y)
        block = le.ConjugateStep(
            [b, sd], lambda point: le.conjugate_posterior(design, (y - point["shift"] * z)[:, None], prior)
        )
        steps = [block, pm.Metropolis([shift], scaling=0.25)]
        draws = pm.sample(2000, tune=50, chains=1, step=steps, **QUIETLY)["posterior"]
    grid = np.linspace(-1, 1, 201)
    errors = stats.multivariate_t(np.zeros(24), (np.eye(24) + 4 * design @ design.T) / 5, df=5)
    weights = errors.pdf(y - grid[:, None] * z) * stats.norm(0.3, 0.2).pdf(grid)
    weights /= weights.sum()
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert float(draws["shift"].mean()) == pytest.approx(mean, abs=0.2 * sd)
    assert float(draws["shift"].std()) == pytest.approx(sd, rel=0.12)
    variances = [textbook.posterior(design, (y - value * z)[:, None], prior)[2].item() / 27 for value in grid]
    assert float((draws["sd"] ** 2).mean()) == pytest.approx(weights @ variances, rel=0.03)


@pytest.mark.parametrize(("shape", "spreads"), [((3, 6), 3), ((6, 2), 2), ((6, 3), 1)])
def test_variables_of_the_wrong_shape_are_refused(shape, spreads):
    with pm.Model() as model:
        variables = [pm.Flat("B", shape=shape), pm.HalfFlat("sd", shape=spreads)]
        step = le.ConjugateStep(variables, le.conjugate_posterior(H, Y))
    with pytest.raises(le.InputError, match="regressors by outputs"):
        step.step(model.initial_point())


def test_wrong_arguments_are_refused():
    with pm.Model():
        B, sd = pm.Flat("B", shape=(6, 3)), pm.HalfFlat("sd", shape=3)
        for variables in ([sd, B], B):
            with pytest.raises(le.InputError, match="B with no transform"):
                le.ConjugateStep(variables, le.conjugate_posterior(H, Y))
        with pytest.raises(le.InputError, match="conjugate_posterior"):
            le.ConjugateStep([B, sd], "weak")
