"""The draws that Monte Carlo analyses use, against each output's own distribution and joint draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lightemu as le
from lightemu.predictive.blend import Blend
from lightemu.predictive.local_width import LocalWidth

RNG = np.random.default_rng(0)
X = RNG.random((40, 2))
Y = np.sin(X @ RNG.normal(0, 5, (2, 14))) + 0.05 * RNG.standard_normal((40, 14))
POINTS = np.array([[0.5, 0.5], [0.52, 0.5], [1.1, 0.2], [1.15, 0.25]])


def blend():
    emulators = le.GaussianProcess(), le.PrincipalComponentGP(3), le.GaussianProcess(covariance="diagonal")
    members, shares = tuple(each.fit(X, Y).latent for each in emulators), np.array([0.5, 0.3, 0.2])
    local = LocalWidth(X, 3 * X[:, 0], np.ones(2), np.zeros(2, dtype=int), 8, 0.1)
    return Blend(members, shares, shares, np.linspace(1, 2, 14), 20, np.array([[0, 0], [1, 1]]), 2, local)


@pytest.mark.parametrize("make", [blend, lambda: le.Lightweight(transform="sqrt").fit(X, Y + 9).predictive])
def test_few_directions_keep_each_outputs_mean_and_covariance_between_points(make):
    predictive, rng = make(), np.random.default_rng(1)
    drawn, each = np.array(list(predictive.functions(POINTS, 6000, rng))), predictive.marginals(POINTS)
    z, joint = ((values - each.mean) / each.sd for values in (drawn, predictive.sample(POINTS, 6000, rng)))
    assert_allclose(z.mean(axis=0), 0, atol=0.06)
    assert_allclose(z.std(axis=0), 1, atol=0.07)
    assert_allclose(*(np.einsum("dpk,dqk->pqk", own, own) / 6000 for own in (z, joint)), atol=0.15)
