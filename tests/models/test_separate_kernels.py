import tracemalloc
from dataclasses import replace

import joblib
import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import block_diag
from textbook import SPACE

import lightemu as le

X, Y = textbook.problem(30, noise=0.05)
NEW, _ = textbook.problem(6, seed=1)
SEPARATE = le.GaussianProcess(trend="linear", covariance="separate", nugget=0.01)


@pytest.fixture(scope="module")
def fit():
    return SEPARATE.fit(X, Y, space=SPACE)


def dense(fit, output, rows=slice(None), new=NEW, prior="weak"):
    """The mean, the covariance and the degrees of freedom of one output."""
    r = fit.r.loc[output]
    mean, C, scale, df = textbook.process_prediction(X[rows], Y[[output]][rows], new, r, 0.01, prior)
    return mean[:, 0], C * scale / (df - 2), df


def test_each_output_has_the_textbook_law_under_its_own_kernel(fit):
    for output in Y:
        mean, covariance, df = dense(fit, output)
        expected = stats.t(df, mean, np.sqrt(covariance.diagonal() * (df - 2) / df)).ppf(0.9)
        assert_allclose(fit.predict(NEW).quantile(0.9)[output], expected, atol=1e-6)


def test_it_equals_one_fit_for_each_output(fit):
    alone = [replace(SEPARATE, covariance="full").fit(X, Y[output], space=SPACE) for output in Y]
    assert_allclose(fit.r, [each.r for each in alone], rtol=1e-2, atol=1e-4)
    assert_allclose(fit.log_evidence, sum(each.log_evidence for each in alone), atol=1e-3)
    assert_allclose(fit.coefficients(), np.vstack([each.coefficients() for each in alone]), atol=1e-3)


def test_each_output_takes_its_own_part_of_a_proper_prior():
    prior = textbook.proper_prior(6, 3)
    fit = replace(SEPARATE, prior=prior).fit(X, Y, space=SPACE)
    own = le.ConjugatePrior(prior.mean[:, [1]], prior.covariance, prior.scale[1:2, 1:2], prior.df)
    mean, covariance, _ = dense(fit, "y2", prior=own)
    assert_allclose(fit.predict(NEW).mean["y2"], mean, atol=1e-6)
    assert_allclose(fit.predict(NEW).sd["y2"] ** 2, covariance.diagonal(), rtol=1e-5)


def test_draws_are_correlated_between_points_and_not_between_outputs(fit):
    expected = block_diag(*(dense(fit, output)[1] for output in Y))
    draws = fit.predict(NEW).sample(40_000, seed=0).swapaxes(1, 2).reshape(40_000, -1)
    sds = np.sqrt(expected.diagonal())
    assert_allclose((np.cov(draws.T) - expected) / np.outer(sds, sds), 0, atol=0.035)


def test_a_combination_adds_variances(fit):
    prediction, weights = fit.predict(NEW), np.array([1.0, -2.0, 0.5])
    total = prediction.combine({"total": weights})
    assert_allclose(total.mean["total"], prediction.mean @ weights)
    assert_allclose(total.sd["total"] ** 2, prediction.sd**2 @ weights**2)
    assert_allclose(total.sample(20_000, seed=0).std(axis=0), total.sd, rtol=0.03)


def test_leaving_a_run_out_equals_predicting_it_from_the_rest(fit):
    left_out = fit.leave_one_out()
    for column, output in enumerate(Y):
        mean, covariance, _ = dense(fit, output, X.index != 4, X[4:5])
        assert_allclose(left_out.mean[4, column], mean[0], atol=1e-6)
        assert_allclose(left_out.sd[4, column] ** 2, covariance[0, 0], rtol=1e-5)


def test_a_constant_output_needs_no_kernel(fit):
    wider = SEPARATE.fit(X, Y.assign(flat=0.1)[["flat", *Y]], space=SPACE)
    prediction = wider.predict(NEW)
    assert list(wider.r.index) == list(Y)
    assert (prediction.quantile(0.9)["flat"] == 0.1).all()
    assert (prediction.sample(2, seed=0)[:, :, 0] == 0.1).all()
    assert_allclose(prediction.mean[list(Y)], fit.predict(NEW).mean)


def test_no_matrix_of_outputs_by_outputs_is_built():
    outputs = np.zeros((30, 4000))
    outputs[:, :3] = Y
    SEPARATE.fit(X, Y).predict(NEW).sample()
    tracemalloc.start()
    try:
        SEPARATE.fit(X, outputs).predict(NEW).sample(2, seed=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 4000**2 / 4


def test_the_evidence_is_the_sum_of_the_outputs():
    fit = replace(SEPARATE, nugget="estimate").fit(X, Y, space=SPACE)
    H = textbook.linear_design(X)

    def textbook_evidence(theta, off):
        total = 0
        for output, row in zip(Y, np.exp(theta), strict=True):
            A = textbook.correlation(X, X, row[:4]) + row[4] * np.eye(len(X))
            total += textbook.weak_evidence(H, Y[[output]], A, extra_df=off)
        return total

    gaps = [
        [replace(fit, theta=t).log_evidence - textbook_evidence(t, off) for off in (0, 1)]
        for t in np.random.default_rng(0).normal(-1, 1, (6, 3, 5))
    ]
    right, wrong = np.ptp(gaps, axis=0)
    assert right < 1e-7
    assert wrong > 0.1


def test_sampling_stacks_the_kernels_and_does_not_depend_on_the_workers(tmp_path):
    outputs = Y[["y1", "y2"]].assign(exact=2 * X.x1, flat=1.0)
    full = SEPARATE.fit(X, outputs, space=SPACE).sample(7, 2, seed=0)
    with joblib.parallel_config(n_jobs=2):
        again = SEPARATE.fit(X, outputs, space=SPACE)
    with joblib.parallel_config("threading", n_jobs=2):  # Each process would spend seconds importing PyMC.
        again = again.sample(7, 2, seed=0)
    posterior = full.trace["posterior"]
    assert_array_equal(again.theta, full.theta)
    assert_array_equal(again.trace["posterior"]["r"], posterior["r"])
    assert posterior["r"].dims == ("chain", "draw", "kernel", "parameter")
    assert list(posterior["kernel"]) == ["y1", "y2", "exact"]
    assert list(posterior["output"]) == ["y1", "y2"]
    assert full.trace["sample_stats"]["diverging"].shape == (2, 7)
    assert full.plug_in("median").r.shape == (3, 4)

    draws = posterior["r"].sel(kernel="y2").values.reshape(-1, 4)
    means = [textbook.process_prediction(X, Y[["y2"]], NEW, r, 0.01)[0][:, 0] for r in draws]
    full.save(tmp_path / "fit.nc")
    prediction = le.load(tmp_path / "fit.nc").predict(NEW)
    assert_allclose(prediction.mean["y2"], np.mean(means, axis=0), atol=1e-6)
    assert_allclose(prediction.mean["exact"], 2 * NEW.x1, atol=1e-6)
