import subprocess
import sys
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from textbook import SPACE

import lightemu as le
from lightemu.inference.process.declaration import declare_collapsed

pytestmark = pytest.mark.filterwarnings("error::lightemu.DataWarning", "error::RuntimeWarning")
TIMES = np.array([5.0, 2, 3, 10])
OTHER_TIMES = np.array([4.0, 3, 12, 7.5])
THETA = np.log([1.5, 0.7, 0.3, 0.4, 2.0, 0.05, 0.02])


def simulate(X, times=TIMES):
    x1, x2, x3 = X[["x1", "x2", "x3"]].to_numpy().T[:, :, None]
    values = np.sin(2 * x1 + times / 4) + x2 * times / 5 + x3**2 + (X[["c"]] == "b").to_numpy() / 2
    return pd.DataFrame(values, X.index, [f"day{time:g}" for time in times])


X, NEW = textbook.problem(27)[0], textbook.problem(3, seed=1)[0]
Y = simulate(X)
TRENDS = {
    "constant": lambda rows: np.ones((len(rows), 1)),
    "linear": lambda rows: np.column_stack([textbook.linear_design(rows), rows.time]),
    ("x1", "x2:time", "time^2"): lambda rows: np.column_stack(
        [np.ones(len(rows)), rows.x1, rows.x2 * rows.time, rows.time**2]
    ),
}


def stack(points, times):
    return points.iloc[np.repeat(range(len(points)), len(times))].assign(time=np.tile(times, len(points)))


def dense_correlation(points, times, others, other_times, theta, kernel):
    r = np.exp(theta)
    over_inputs = textbook.correlation(points, others, r[:4], kernel)
    over_inputs += r[6] * np.eye(len(points)) if points is others else 0
    frames = [pd.DataFrame({"time": (each - 2) / 8}) for each in (times, other_times)]
    over_time = textbook.correlation(*frames, r[4:5], kernel) * np.exp(
        -r[5] * (times[:, None] != other_times)
    )
    return np.kron(over_inputs, over_time)


def dense_evidence(theta, trend="linear", kernel="matern52", extra_df=0):
    A = dense_correlation(X, TIMES, X, TIMES, theta, kernel)
    return textbook.weak_evidence(TRENDS[trend](stack(X, TIMES)), Y.values.reshape(-1, 1), A, True, extra_df)


def dense_prediction(new, times, trend="linear", prior="weak", X=X, Y=Y):
    """The mean and covariance, point by point."""
    H, H0, y = TRENDS[trend](stack(X, TIMES)), TRENDS[trend](stack(new, times)), Y.values.reshape(-1, 1)
    A, T, A0 = (
        dense_correlation(*pair, THETA, "matern52")
        for pair in ((X, TIMES, X, TIMES), (X, TIMES, new, times), (new, times, new, times))
    )
    mean, omega, scale, df = textbook.posterior(H, y, prior, A)
    W = np.linalg.solve(A, T).T
    U = H0 - W @ H
    return (H0 @ mean + W @ (y - H @ mean)).ravel(), (A0 - W @ T + U @ omega @ U.T) * scale / (df - 2)


@cache
def fitted(**options):
    return le.TimeInputGP(**options).fit(X, Y, space=SPACE)


@pytest.fixture(scope="module")
def sampled():
    return fitted().sample(draws=20, chains=1, seed=0)


@pytest.mark.parametrize(
    ("trend", "kernel"), [*zip(TRENDS, ["gaussian", "matern52", "power-exponential"], strict=True)]
)
def test_the_evidence_and_its_gradient_equal_the_dense_ones(trend, kernel):
    evidence = fitted(trend=trend, kernel=kernel).parts[0].evidence
    thetas = THETA + np.random.default_rng(0).standard_normal((4, 7))
    assert np.ptp([evidence.value(theta) - dense_evidence(theta, trend, kernel) for theta in thetas]) < 1e-6
    slopes = textbook.slopes(lambda theta: dense_evidence(theta, trend, kernel), THETA)
    assert_allclose(evidence.value_and_gradient(THETA)[1], slopes, atol=1e-5)


def test_a_proper_prior_gives_the_dense_evidence_and_prediction():
    prior = textbook.proper_prior(7, 1)
    fit = replace(fitted(prior=prior), theta=THETA)
    H, A = TRENDS["linear"](stack(X, TIMES)), dense_correlation(X, TIMES, X, TIMES, THETA, "matern52")
    assert_allclose(fit.log_evidence, textbook.proper_evidence(H, Y.values.reshape(-1, 1), prior, A, False))
    mean, covariance = dense_prediction(NEW, TIMES, prior=prior)
    assert_allclose(fit.predict(NEW).mean.values.ravel(), mean)
    assert_allclose(fit.predict(NEW).sd.values.ravel() ** 2, covariance.diagonal())


@pytest.mark.parametrize("trend", TRENDS)
@pytest.mark.parametrize("times", [None, OTHER_TIMES])
def test_predictions_and_totals_equal_the_dense_ones(trend, times):
    prediction = replace(fitted(trend=trend), theta=THETA).predict(NEW, times=times)
    mean, covariance = dense_prediction(NEW, TIMES if times is None else times, trend)
    assert_allclose(prediction.mean.values.ravel(), mean)
    assert_allclose(prediction.sd.values.ravel() ** 2, covariance.diagonal())
    total, weights = prediction.combine({"total": [1, 2, -1, 1]}), np.kron(np.eye(3), [1, 2, -1, 1])
    assert_allclose(total.mean["total"], weights @ mean)
    assert_allclose(total.sd["total"] ** 2, (weights @ covariance @ weights.T).diagonal())


@pytest.mark.parametrize("times", [TIMES, OTHER_TIMES])
def test_joint_draws_have_the_dense_covariance(times):
    new = pd.concat([NEW[:2], NEW[:1].assign(x1=NEW.x1[0] + 0.05)], ignore_index=True)
    prediction = replace(fitted(), theta=THETA).predict(new, times=times)
    mean, covariance = dense_prediction(new, times)
    errors = prediction.sample(40_000, seed=0).reshape(40_000, -1) - mean
    white = np.linalg.solve(np.linalg.cholesky(covariance), errors.T)
    assert_allclose(white.mean(axis=1), 0, atol=0.02)
    assert_allclose(np.cov(white), np.eye(12), atol=0.03)
    total = prediction.combine({"total": 1})
    assert_allclose(total.sample(40_000, seed=0).std(axis=0), total.sd, rtol=0.02)


def test_coefficients_equal_the_dense_ones():
    H, A = TRENDS["linear"](stack(X, TIMES)), dense_correlation(X, TIMES, X, TIMES, THETA, "matern52")
    mean, omega, scale, df = textbook.posterior(H, Y.values.reshape(-1, 1), A=A)
    table = replace(fitted(), theta=THETA).coefficients().loc["day3"]
    assert list(table.index) == ["Intercept", "x1", "x2", "x3", "c[b]", "c[c]", "time"]
    assert_allclose(table["mean"], mean.ravel(), atol=1e-8)
    assert_allclose(table["sd"] ** 2, omega.diagonal() * scale.item() / (df - 2))


@pytest.mark.parametrize("rows", [[3], [7, 27]])
def test_leaving_out_a_run_with_its_repeats_equals_the_dense_refit(rows):
    inputs, outputs = (
        pd.concat([X, X[7:8]], ignore_index=True),
        pd.concat([Y, Y[7:8] + 0.1], ignore_index=True),
    )
    left_out = replace(le.TimeInputGP().fit(inputs, outputs, space=SPACE), theta=THETA).leave_one_out()
    mean, covariance = dense_prediction(inputs.loc[rows], TIMES, X=inputs.drop(rows), Y=outputs.drop(rows))
    assert_allclose(left_out.mean[rows].ravel(), mean)
    assert_allclose(left_out.sd[rows].ravel() ** 2, covariance.diagonal())


@pytest.mark.parametrize("nugget", ["estimate", 0.05])
def test_the_declaration_is_the_dense_posterior(nugget):
    import pytensor

    estimated = nugget == "estimate"

    def dense(theta, off=0):
        whole = theta if estimated else np.r_[theta, np.log(nugget)]
        return textbook.log_prior(np.exp(theta), 6, len(SPACE)) + dense_evidence(whole, extra_df=off)

    def point(theta):
        return {"r_log__": theta[:6]} | ({"nugget_log__": np.array(theta[6])} if estimated else {})

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = declare_collapsed(fitted(nugget=nugget).parts[0].learning)
        logp, dlogp = model.compile_logp(jacobian=False), model.compile_dlogp(jacobian=False)
    thetas = np.random.default_rng(0).normal(-1, 1, (6, 6 + estimated))
    right, *wrong = np.ptp([[logp(point(t)) - dense(t, off) for off in (0, -1, 1)] for t in thetas], axis=0)
    assert right < 1e-7
    assert min(wrong) > 0.1
    assert_allclose(dlogp(point(thetas[0])), textbook.slopes(dense, thetas[0]), atol=1e-5)


def test_a_sampled_fit_mixes_its_draws_at_unseen_times(sampled):
    parts = [replace(fitted(), theta=t).predict(NEW, times=OTHER_TIMES) for t in sampled.theta_draws[0]]
    means, sds = np.array([[part.mean, part.sd] for part in parts]).swapaxes(0, 1)
    prediction = sampled.predict(NEW, times=OTHER_TIMES)
    assert_allclose(prediction.mean, means.mean(axis=0))
    assert_allclose(prediction.sd**2, (sds**2).mean(axis=0) + means.var(axis=0))
    assert prediction.sample(5, seed=0).shape == (5, 3, 4)
    assert sampled.plug_in("median").predict(NEW, times=[4]).mean.shape == (3, 1)
    table = sampled.coefficients().loc["day2"]
    assert (abs(sampled.trace["posterior"]["B"].values[0].mean(axis=0) - table["mean"]) < table["sd"]).all()


def test_files_keep_predictions_and_need_no_pymc(sampled, tmp_path):
    sampled.save(tmp_path / "fit.nc")
    NEW.to_json(tmp_path / "new.json", double_precision=15)
    script = """
import sys, numpy as np, pandas as pd, lightemu as le
fit = le.load("fit.nc")
np.save("sd.npy", fit.predict(pd.read_json("new.json"), times=[4, 5]).sd)
fit.parts[0].find_mode()
assert not {"pymc", "arviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "sd.npy"), sampled.predict(NEW, times=[4, 5]).sd, rtol=1e-5)


def test_unseen_times_are_named_marked_and_accurate():
    inside = fitted().predict(X[:5], times=[2.5, 3, 4])
    assert list(inside.mean) == ["day2.5", "day3", "day4"]
    errors = abs(inside.mean - simulate(X[:5], np.array([2.5, 3, 4])))
    assert (errors < np.minimum(3 * inside.sd, 0.05)).all(axis=None)
    assert not inside.extrapolated.any()
    assert fitted().predict(X[:5], times=[3, 11]).extrapolated.all()
    lettered = le.TimeInputGP(TIMES).fit(X, Y.set_axis(list("pqrs"), axis=1))
    assert list(lettered.predict(NEW, times=[4, 3]).mean) == ["time=4", "r"]


@pytest.mark.parametrize(
    ("pattern", "times"),
    [("y{}", [1840, 1850, 1845, 1900]), ("co2_day-{}", [1, 2, 3, 4]), ("t={} s", [-1.5, 0, 2, 1])],
)
def test_times_are_read_off_names(pattern, times):
    assert_array_equal(le.TimeInputGP().fit(X, Y.set_axis(map(pattern.format, times), axis=1)).times, times)


def test_the_order_and_units_of_times_do_not_matter():
    order, expected = np.argsort(TIMES), fitted().predict(NEW)
    found = le.TimeInputGP(TIMES[order] * 1e3 + 1e6).fit(X, Y.iloc[:, order], space=SPACE).predict(NEW)
    assert_allclose((found.mean - expected.mean) / expected.sd, 0, atol=0.02)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 2, 3], "'2' is repeated"),
        ([1, 2, 3], "3 times for 4 outputs"),
        ([1, 2, np.nan, 4], "finite numbers"),
        (list("abcd"), "finite numbers"),
        ([[1, 2], [3]], "finite numbers"),
        (None, "cannot be read"),
    ],
)
def test_unusable_times_are_refused(times, message):
    with pytest.raises(le.InputError, match=message):
        le.TimeInputGP(times).fit(X, Y.set_axis(["a1", "b2", "c3", "d4"], axis=1))


def test_many_times_do_not_make_up_for_few_runs():
    with pytest.raises(le.InputError, match="at least 13 distinct runs"):
        le.TimeInputGP().fit(X[:12], simulate(X[:12], np.arange(50.0)))


def test_a_constant_output_is_that_constant_and_changes_nothing():
    fit = le.TimeInputGP().fit(X, Y.assign(day1=0.1)[["day1", *Y]], space=SPACE)
    prediction, expected = fit.predict(NEW, times=[1, 4, 5]), fitted().predict(NEW, times=[4, 5])
    assert (prediction.sample(3, seed=0)[:, :, 0] == 0.1).all()
    assert (prediction.sd["day1"] == 0).all()
    assert_allclose(prediction.mean.iloc[:, 1:], expected.mean)
    assert_allclose(prediction.sd.iloc[:, 1:], expected.sd)
    assert_allclose(fit.leave_one_out().mean, np.column_stack([[0.1] * 27, fitted().leave_one_out().mean]))


def test_one_time_is_an_ordinary_process_and_says_nothing_of_others():
    fit = le.TimeInputGP().fit(X, Y["day3"])
    expected = le.GaussianProcess(trend="linear").fit(X, Y["day3"]).predict(NEW)
    assert_allclose((fit.predict(NEW).mean - expected.mean) / expected.sd, 0, atol=0.05)
    with pytest.raises(le.InputError, match="at least two outputs"):
        fit.predict(NEW, times=[4])


def test_an_input_may_be_called_time():
    fit = le.TimeInputGP().fit(X.rename(columns={"x1": "time"}), Y)
    assert list(fit.r.index) == ["time", "x2", "x3", "c", "output_time", "output_time[jump]"]


def test_memory_is_bounded_in_the_points():
    fit, points = fitted(), NEW.iloc[np.arange(200_000) % 3]
    tracemalloc.start()
    try:
        sd = fit.predict(points, times=[4, 5]).sd
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 160 * len(points)
    assert_allclose(sd[-5:-2], fit.predict(NEW, times=[4, 5]).sd, rtol=1e-4)


def test_it_predicts_the_relief_simulator(ensemble):
    inputs, outputs, new, truth, _ = ensemble("diamond")
    prediction = le.TimeInputGP().fit(inputs, outputs).predict(new)
    lower, upper = prediction.interval(0.95)
    assert np.sqrt(((prediction.mean - truth) ** 2).to_numpy().mean()) < 0.1 * truth.std().mean()
    assert ((lower <= truth) & (truth <= upper)).to_numpy().mean() > 0.9


def test_new_times_pass_through_a_transform():
    inputs = np.random.default_rng(0).random((30, 2))
    logs = np.sin(2 * inputs[:, :1] + np.array([2, 3, 5]) / 4) + inputs[:, 1:]
    plain = le.TimeInputGP([2, 3, 5]).fit(inputs, logs).predict(inputs[:4] / 2, times=[2.5, 4])
    fit = le.TimeInputGP([2, 3, 5], transform="log").fit(inputs, np.exp(logs))
    for prediction in fit.predict(inputs[:4] / 2, times=[2.5, 4]), fit.predict(inputs[:4] / 2, [2.5, 4]):
        assert prediction.outputs == plain.outputs
        assert_allclose(np.log(prediction.quantile(0.9)), plain.quantile(0.9), atol=1e-3)
