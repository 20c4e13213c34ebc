"""Errors of outputs that were fitted apart, against the complete fit and the noise that made the runs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lightemu as le
from lightemu.predictive.coupling import Coupling

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.DataWarning")

COVARIANCE = np.array([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]]) * np.outer([1, 2, 3], [1, 2, 3]) / 100
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((400, 2)), columns=["u", "v"])
FULL = pd.DataFrame(
    5 + X.to_numpy() @ [[1, 2, 0], [0, 1, 1]] + RNG.multivariate_normal(np.zeros(3), COVARIANCE, len(X)),
    columns=["a", "b", "c"],
)
NEW, SUMS = X[:4] * 0.8 + 0.1, {"total": [1, 1, 1], "contrast": [2, -1, 0]}
ONE_GAP = FULL.assign(b=FULL.b.where(X.index != 3))


@pytest.mark.parametrize("transform", [None, "log"])
def test_one_gap_leaves_sums_draws_and_covariances_as_in_the_complete_fit(transform):
    emulator = le.Lightweight("linear", transform=transform)
    whole, gapped = (emulator.fit(X, Y).predict(NEW) for Y in (FULL, ONE_GAP))
    assert_allclose(gapped.combine(SUMS).sd, whole.combine(SUMS).sd, rtol=0.06)
    expected, found = (each.predictive.moments(each.x, np.arange(3)).covariance() for each in (whole, gapped))
    assert_allclose(found, expected, rtol=0.03)
    assert_allclose(np.cov(gapped.sample(20_000, seed=0)[:, 0].T), expected[0], rtol=0.06)
    drawn = gapped.combine(SUMS).sample(20_000, seed=0)
    assert_allclose(drawn.std(axis=0), whole.combine(SUMS).sd, rtol=0.04)


def test_groups_that_share_only_some_runs_find_the_true_covariance(tmp_path):
    Y = FULL.assign(a=FULL.a.where(X.index >= 100), b=FULL.b.where(X.index < 300))
    le.Lightweight("linear").fit(X, Y).save(tmp_path / "fit.nc")
    weights = np.array(list(SUMS.values()))
    sds = le.load(tmp_path / "fit.nc").predict(NEW).combine(SUMS).sd
    # From 200 shared runs, the contrast's sd has a standard error of 6%. Independence would double it.
    assert_allclose(sds.mean(), np.sqrt(np.vecdot(weights @ COVARIANCE, weights)), rtol=0.15)


def test_coupled_draws_keep_their_limits_and_their_chance_of_them():
    Y = (ONE_GAP - ONE_GAP.median()).clip(lower=0)[:80]
    prediction = le.GaussianProcess(lower=0).fit(X[:80], Y[["a", "b"]]).predict(NEW * 0 + [0.6, 0.5])
    drawn = prediction.sample(4000, seed=0)
    assert drawn.min() == 0
    assert_allclose((drawn == 0).mean(axis=0), prediction.censored, atol=0.03)
    assert np.corrcoef(drawn[:, 0].T)[0, 1] > 0.25


def test_covariances_of_some_outputs_in_any_order_and_far_outside_the_runs():
    whole, gapped = (le.Lightweight("linear", transform="log").fit(X, Y).predictive for Y in (FULL, ONE_GAP))
    x, outputs = np.array([[0.5, 0.5], [0.5, 1e5]]), np.array([2, 1])
    expected, found = (each.moments(x, outputs) for each in (whole, gapped))
    assert np.isinf(found.variance[1]).all()
    assert_allclose(*(each.take(np.arange(1)).covariance() for each in (found, expected)), rtol=0.03)


def test_pairs_that_contradict_each_other_still_give_a_correlation_matrix():
    z, gap = np.random.default_rng(0).standard_normal((20, 1)), np.full((20, 1), np.nan)
    coupling = Coupling.learnt([np.r_[z, z, gap], np.r_[z, gap, z], np.r_[gap, z, -z]])
    assert np.linalg.eigvalsh(np.eye(3) + coupling.between)[0] == pytest.approx(0, abs=1e-12)
