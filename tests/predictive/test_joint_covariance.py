import numpy as np
import pytest
from every_emulator import EMULATORS, NAMES, NEW, X, Y, base_fit
from numpy.testing import assert_allclose

import lightemu as le

FITS = {NAMES.get(id(each), type(each).__name__): lambda each=each: base_fit(each) for each in EMULATORS} | {
    "counts": lambda: le.GeneralizedLinear("linear", family="poisson").fit(X, (3 * Y).round(), draws=0),
    "missing": lambda: le.GaussianProcess().fit(X, Y.assign(y2=Y.y2.where(X.x1 < 0.6))),
}


@pytest.mark.filterwarnings("ignore:.*missing or infinite outputs:lightemu.DataWarning")
@pytest.mark.parametrize("name", FITS)
def test_the_covariance_between_points_is_that_of_joint_draws(name):
    fit, outputs = FITS[name](), np.array([2, 1])
    x = fit.space.encode(NEW[:2])
    near = x + 0.04 * (fit.space.level_counts == 0)
    sets = np.array([[x[0], near[0], x[1]], [near[1], x[1], x[0]]])
    found = fit.predictive.joint_covariance(sets, outputs)
    for points, matrix in zip(sets, found, strict=True):
        own = fit.predictive.moments(points, outputs).covariance()
        assert_allclose(np.einsum("iaib->iab", matrix), own, rtol=1e-3, atol=1e-6 * own.max())
        drawn = fit.predictive.sample(points, 20_000, np.random.default_rng(0))[..., outputs]
        drawn, matrix = drawn.reshape(-1, 6), matrix.reshape(6, 6)
        moves = (drawn != drawn.max(axis=0)).mean(axis=0) > 0.5  # At a limit, latent correlations stand in.
        matrix, sds = matrix[moves][:, moves], np.sqrt(matrix.diagonal()[moves])
        assert_allclose(matrix / np.outer(sds, sds), np.corrcoef(drawn[:, moves].T), atol=0.05)


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_an_output_with_no_runs_at_a_level_has_one_error_there():
    inputs = X[["x1"]].assign(c=np.resize(["p", "q", "r"], len(X)))
    fit = le.Lightweight("linear").fit(inputs, Y[["y1", "y2"]].assign(y2=Y.y2.where(inputs.c != "r")))
    x = fit.space.encode({"x1": [0.2, 0.3, 0.4, 0.9], "c": ["q", "q", "r", "r"]})
    found = fit.predictive.joint_covariance(x[None], np.array([1])).reshape(4, 4)
    assert_allclose(found.diagonal(), fit.predictive.marginals(x).sd[:, 1] ** 2)
    drawn = fit.predictive.sample(x, 20_000, np.random.default_rng(0))[..., 1]
    sds = np.sqrt(found.diagonal())
    assert_allclose(found / np.outer(sds, sds), np.corrcoef(drawn.T), atol=0.05)
