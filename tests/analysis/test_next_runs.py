import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import lightemu as le
from lightemu.inputs.preparation import prepare_runs
from lightemu.predictive.predictive import Predictive

SPACE = le.Space({"a": le.Continuous(0, 1), "b": le.Continuous(0, 1), "c": le.Categorical(["u", "v"])})
X = le.latin_hypercube(SPACE, 30, seed=0)


def simulate(X, noise=0.0):
    a, b = X["a"], X["b"]
    Y = pd.DataFrame({"y1": 3 + np.sin(5 * a) * b + (X["c"] == "v") * a, "y2": 2 + np.cos(4 * b) + a**2})
    return Y + noise * np.random.default_rng(0).standard_normal(Y.shape)


EMULATORS = [
    le.Lightweight("quadratic"),
    le.GaussianProcess(),
    le.GaussianProcess(covariance="separate"),
    le.GaussianProcess(transform="log"),
    le.PrincipalComponentGP(),
    le.AveragedPolynomial(),
    le.DefaultEmulator(),
]


@pytest.mark.parametrize("emulator", EMULATORS, ids=lambda emulator: type(emulator).__name__)
def test_the_covariance_between_points_is_that_of_joint_draws(emulator):
    predictive = emulator.fit(X, simulate(X, 0.02), space=SPACE, seed=0).predictive
    x = np.array([[0.0, 0.0, 0], [0.05, 0.02, 0], [0.5, 0.5, 1], [1.0, 0.9, 1]])
    weights, rng = np.array([1.0, 3.0]), np.random.default_rng(0)
    drawn = predictive.sample(x, 20_000, rng)
    expected = sum(weight * np.cov(drawn[:, :, j].T) for j, weight in enumerate(weights))
    for found in (predictive.covariance(x, weights, rng), Predictive.covariance(predictive, x, weights, rng)):
        np.testing.assert_allclose(found, expected, atol=0.15 * expected.max())


@pytest.mark.parametrize(
    "emulator", [le.GaussianProcess(), le.DefaultEmulator(), le.TimeInputGP(times=[1, 2]), le.Tobit("linear")]
)
def test_new_runs_go_where_there_are_none(emulator):
    left = X.assign(a=X["a"] / 2)
    more = le.next_runs(emulator.fit(left, simulate(left, 0.01), space=SPACE, seed=0), 4, seed=0)
    assert list(more.columns) == list(SPACE) and list(more.index) == [30, 31, 32, 33]
    assert (more["a"] > 0.5).all()


def test_a_batch_spreads_out_and_leaves_less_variance_than_random_ones():
    def variance_after(more):
        both = pd.concat([X, more], ignore_index=True)
        predictive = type(fit)(fit.emulator, prepare_runs(both, simulate(both), SPACE), fit.theta).predictive
        return predictive.joint(grid).row_covariance.diagonal().mean()

    fit = le.GaussianProcess(r_prior="paper").fit(X, simulate(X), space=SPACE, seed=0)
    grid = SPACE.encode(le.latin_hypercube(SPACE, 200, seed=1))
    more = le.next_runs(fit, 8, seed=0)
    pd.testing.assert_frame_equal(more, le.next_runs(fit, 8, seed=0))
    assert pdist(SPACE.encode(more)).min() > 0.05
    assert variance_after(more) < min(variance_after(le.latin_hypercube(SPACE, 8, s)) for s in range(10))


def test_new_runs_keep_away_from_failed_ones_and_keep_constant_inputs():
    Y = simulate(X).mask(X["a"] > 0.6)
    with pytest.warns(le.DataWarning):
        fit = le.GaussianProcess(r_prior="paper").fit(
            X.assign(d=7.5), Y, space={**SPACE, "d": le.Continuous(0, 9)}, seed=0
        )
    more = le.next_runs(fit, 10, seed=0)
    assert more["a"].max() < 0.75 and (more["d"] == 7.5).all()


def test_with_no_variance_left_the_runs_fill_gaps():
    fit = le.Lightweight("linear").fit(X, np.ones(30), space=SPACE)
    with pytest.warns(le.DataWarning, match="no variance left"):
        assert pdist(SPACE.encode(le.next_runs(fit, 5, seed=0))).min() > 0.15


def test_bad_requests_are_refused():
    fit = le.Lightweight("linear").fit(X[["c"]], simulate(X))
    for given, n, message in [(fit, 3, "Only 2 distinct"), (fit, 501, "limit"), (X, 1, "fitted emulator")]:
        with pytest.raises(le.InputError, match=message):
            le.next_runs(given, n)
