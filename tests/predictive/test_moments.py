"""Each emulator's covariance between outputs, against its own marginals and joint draws."""

import numpy as np
import pytest

import lightemu as le
from lightemu.predictive.moments import Moments
from lightemu.simulators import relief

X = le.latin_hypercube(relief.space, 48, seed=0)


@pytest.mark.parametrize(
    "emulator",
    [
        le.Lightweight("linear"),
        le.Lightweight("linear", transform="log"),
        le.AveragedPolynomial("linear"),
        le.GaussianProcess(),
        le.GaussianProcess(covariance="diagonal"),
        le.GaussianProcess(covariance="separate"),
        le.PrincipalComponentGP(),
        le.TimeInputGP(times=[2, 3, 4, 5, 6]),
        le.DefaultEmulator(),
    ],
    ids=lambda emulator: type(emulator).__name__,
)
def test_moments_agree_with_marginals_and_draws(emulator):
    fit = emulator.fit(X, relief(X), space=relief.space, seed=0)
    prediction, outputs = fit.predict(relief.random_inputs(2, seed=1)), np.array([3, 0, 2])
    moments = fit.predictive.moments(prediction.x, outputs)
    np.testing.assert_allclose(moments.mean, prediction.mean.to_numpy()[:, outputs], rtol=1e-4)
    np.testing.assert_allclose(np.sqrt(moments.variance), prediction.sd.to_numpy()[:, outputs], rtol=1e-4)
    np.testing.assert_allclose(
        fit.predictive.mean(prediction.x), fit.predictive.marginals(prediction.x).mean, rtol=1e-12
    )
    assert fit.predictive.mean(prediction.x[:0]).shape == (0, 5)
    draws, sd = prediction.sample(40_000, seed=0)[:, 1, outputs], np.sqrt(moments.variance[1])
    np.testing.assert_allclose(moments.covariance()[1] / np.outer(sd, sd), np.corrcoef(draws.T), atol=0.04)


def test_sums_stretches_and_subsets_agree_with_dense_matrices():
    rng, mean = np.random.default_rng(0), np.zeros((5, 3))
    parts, expected, shares = [], np.zeros((5, 3, 3)), [0.2, 3.0]
    for share in shares:
        weight, root, loading = rng.random(5), rng.standard_normal((2, 3)), rng.standard_normal((5, 4, 3))
        dense = weight[:, None, None] * (root.T @ root) + loading.mT @ loading
        parts.append(Moments(mean, dense.diagonal(axis1=1, axis2=2), 9.0, [(weight, root)], [loading]))
        expected += share * dense
    total, stretch, rows = Moments.of_sum(mean, parts, shares), rng.random((5, 3)), np.array([4, 1])
    np.testing.assert_allclose(total.covariance(), expected)
    stretched = total.with_variance(total.variance * stretch**2).take(rows).covariance()
    np.testing.assert_allclose(stretched, (expected * stretch[:, None] * stretch[:, :, None])[rows])
