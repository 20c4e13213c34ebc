"""Each law's covariance between outputs, against its own marginals and joint draws."""

import numpy as np
import pytest

import lightemu as le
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
    moments = fit.law.moments(prediction.x, outputs)
    np.testing.assert_allclose(moments.mean, prediction.mean.to_numpy()[:, outputs], rtol=1e-4)
    np.testing.assert_allclose(np.sqrt(moments.variance), prediction.sd.to_numpy()[:, outputs], rtol=1e-4)
    np.testing.assert_allclose(fit.law.mean(prediction.x), fit.law.marginals(prediction.x).mean, rtol=1e-12)
    assert fit.law.mean(prediction.x[:0]).shape == (0, 5)
    draws, sd = prediction.sample(40_000, seed=0)[:, 1, outputs], np.sqrt(moments.variance[1])
    np.testing.assert_allclose(moments.covariance()[1] / np.outer(sd, sd), np.corrcoef(draws.T), atol=0.04)
