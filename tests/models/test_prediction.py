from functools import partial

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import stats
from textbook import SPACE, linear_design, problem

import lightemu as le
from lightemu.numerics.linalg import pivoted_cholesky

X, Y = problem(30, noise=0.05)
NEW, TRUTH = problem(4, seed=1)
NEW.loc[3] = [*(NEW.iloc[0, :3] + 0.02), "a"]  # close to the first, so strongly correlated with it


@pytest.fixture(scope="module", params=["lightweight", "full", "diagonal"])
def case(request):
    """A fit, and Q, C, Ŝ and δ̂ at the new points."""
    if request.param == "lightweight":
        mean, omega, scale, df = textbook.posterior(linear_design(X), Y)
        H0 = linear_design(NEW)
        return le.Lightweight("linear").fit(X, Y), H0 @ mean, np.eye(4) + H0 @ omega @ H0.T, scale, df
    fit = le.GaussianProcess(trend="linear", covariance=request.param).fit(X, Y, space=SPACE)
    mean, rows, scale, df = textbook.process_prediction(X, Y, NEW, fit.r, fit.nugget)
    return fit, mean, rows, scale if request.param == "full" else np.diag(scale.diagonal()), df


def test_summaries_are_those_of_students_t(case):
    fit, mean, rows, scale, df = case
    prediction = fit.predict(NEW)
    expected = stats.t(df, mean, np.sqrt(np.outer(rows.diagonal(), scale.diagonal()) / df))
    close = partial(assert_allclose, rtol=1e-6, atol=1e-8)
    close(prediction.quantile(0.2), expected.ppf(0.2))
    close(prediction.interval(0.8), expected.interval(0.8))
    close(prediction.cdf(TRUTH[["y3", "y1", "y2"]]), expected.cdf(TRUTH))
    close(prediction.cdf(0.5), expected.cdf(0.5))
    close(prediction.logpdf(TRUTH), expected.logpdf(TRUTH))
    close(prediction.to_frame()["y2_upper"], expected.ppf(0.975)[:, 1])


def test_joint_draws_have_the_covariance_across_points_and_outputs(case):
    fit, mean, rows, scale, df = case
    covariance = np.kron(rows, scale) / (df - 2)
    sd = np.sqrt(covariance.diagonal())
    draws = (fit.predict(NEW).sample(40_000, seed=0) - mean).reshape(-1, 12) / sd
    assert_allclose(draws.mean(axis=0), 0, atol=0.02)
    assert_allclose(np.cov(draws.T), covariance / np.outer(sd, sd), atol=0.03)
    assert stats.kstest(draws[:, 5] * np.sqrt(df / (df - 2)), stats.t(df).cdf).pvalue > 1e-3


def test_thousands_of_points_keep_their_covariance_if_the_first_ones_fix_them(case):
    fit, _, rows, _, _ = case
    which = np.arange(3000) % 4
    draws = fit.predict(NEW.iloc[which]).combine({"first": {"y1": 1}}).sample(6000, seed=0)[:, ::75, 0]
    sd, which = np.sqrt(rows.diagonal()), which[::75]
    distinct = which[:, None] != which
    assert_allclose(
        np.corrcoef(draws.T)[distinct], (rows / np.outer(sd, sd))[np.ix_(which, which)][distinct], atol=0.06
    )


@pytest.mark.parametrize("rank", [0, 3, 6])
def test_a_pivoted_factor_has_the_rank_of_its_covariance_and_rebuilds_it(rank):
    root = np.random.default_rng(0).standard_normal((6, rank))
    order, factor = pivoted_cholesky(root @ root.T, 1e-12)
    assert factor.shape == (6, rank)
    assert_allclose(factor @ factor.T, root[order] @ root[order].T, atol=1e-12)


def test_combinations_have_the_variance_of_a_sum(case):
    fit, mean, rows, scale, df = case
    combined = fit.predict(NEW).combine({"total": [1, 1, 1], "gap": {"y3": 2, "y1": -1}})
    weights = np.array([[1, 1, 1], [-1, 0, 2]]).T
    variance = np.outer(rows.diagonal(), (weights.T @ scale @ weights).diagonal()) / (df - 2)
    assert list(combined.mean) == ["total", "gap"]
    assert_allclose(combined.mean, mean @ weights, atol=1e-7)
    assert_allclose(combined.sd**2, variance, rtol=1e-6)
    assert_allclose(combined.sample(20_000, seed=0).var(axis=0), variance, rtol=0.05)


def test_a_point_is_predicted_alike_alone_and_among_millions_of_values(case):
    def answers(points, rows):
        prediction = case[0].predict(points)
        return [table.loc[rows] for table in (prediction.mean, prediction.sd, prediction.cdf(1.0))]

    points = problem(100_000, seed=2)[0]
    rows = points.index[::4999]
    assert_allclose(answers(points, rows), answers(points.loc[rows], rows), atol=1e-8)


def test_changing_a_result_leaves_the_prediction_alone(case):
    prediction = case[0].predict(NEW)
    mean = prediction.mean
    mean.iloc[:, :] = 0.0
    assert_allclose(prediction.mean, case[1], atol=1e-7)


@pytest.mark.parametrize(
    "call",
    [
        lambda p: p.quantile(90),
        lambda p: p.interval(95),
        lambda p: p.sample(0),
        lambda p: p.cdf(Y),
        lambda p: p.combine([1, 1, 1]),
        lambda p: p.combine({"total": [1, 1]}),
        lambda p: p.combine({"total": {"y9": 1}}),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(le.InputError):
        call(le.Lightweight("linear").fit(X, Y).predict(NEW))


@pytest.mark.parametrize(
    "emulator",
    [le.GaussianProcess(), le.GaussianProcess(covariance="separate"), le.TimeInputGP()],
    ids=["shared", "separate", "time"],
)
def test_with_many_runs_the_mean_alone_is_the_same_and_needs_no_variance(emulator, monkeypatch):
    inputs = le.simulators.relief.random_inputs(400, seed=0)
    fit = emulator.fit(inputs, le.simulators.relief(inputs))
    points = le.simulators.relief.random_inputs(50, seed=1)
    expected = fit.predict(points).to_frame().filter(like="_mean")
    monkeypatch.setattr(
        type(fit.predictive), "marginals", lambda *_: pytest.fail("the variance was computed")
    )
    np.testing.assert_allclose(fit.predict(points).mean, expected, rtol=1e-9)
