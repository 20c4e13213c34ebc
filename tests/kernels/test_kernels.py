import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import integrate
from textbook import SPACE, problem

import lightemu as le
from lightemu.kernels.levels import exchangeable
from lightemu.kernels.stationary import FAMILIES, Kernel, KernelForm
from lightemu.kernels.warping import warp

X, OTHER = (
    problem(runs, runs)[0].assign(d=np.resize(list("pqrst"), runs))[["c", "x1", "d", "x2"]]
    for runs in (11, 7)
)
MIXED = le.Space({"c": SPACE["c"], "x1": SPACE["x1"], "d": le.Categorical(list("pqrst")), "x2": SPACE["x2"]})


def kernel_and_points(family, r):
    power = 1.9 if family == "power-exponential" else 2.0
    form = KernelForm(MIXED, family, power, {"c": exchangeable(3), "d": exchangeable(5)})
    return Kernel(form, r), form.points(MIXED.encode(X)), form.points(MIXED.encode(OTHER))


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_equal_their_formulas_from_flat_to_vanishing(family):
    for r in np.exp(np.random.default_rng(0).uniform(-12, 10, (15, 4))):
        kernel, points, others = kernel_and_points(family, r)
        expected = textbook.correlation(X, OTHER, r, family)
        assert_allclose(kernel.between(points, others), expected, rtol=1e-11, atol=1e-70)
        expected = textbook.correlation(X, X, r, family) + 0.25 * np.eye(11)
        assert_allclose(np.tril(kernel.among(points, 0.25)), np.tril(expected), rtol=1e-11, atol=1e-70)


@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_gradients_equal_finite_differences(family):
    rng = np.random.default_rng(1)
    theta, weights = rng.standard_normal(4), np.asfortranarray(rng.standard_normal((11, 11)))
    kernel, points, _ = kernel_and_points(family, np.exp(theta))

    def total(theta):
        return np.tril(weights * textbook.correlation(X, X, np.exp(theta), family), -1).sum()

    assert_allclose(kernel.gradient(points, weights), textbook.slopes(total, theta), atol=1e-8)


@pytest.mark.parametrize("a", [-8, -0.5, 0, 1.5e-3, 3])
def test_a_warp_is_the_integral_of_its_slope_within_and_beyond_the_range(a):
    def inside(t):
        return np.clip(t - 0.5, -0.5, 0.5)

    x, slopes = np.array([-0.7, 0, 0.3, 0.5, 1, 1.4]), (lambda t: 1, inside)
    for found, factor in zip(warp(x[None], np.array([a], dtype=float)), slopes, strict=True):
        expected = [
            integrate.quad(lambda t, f: f(t) * np.exp(a * inside(t)), 0.5, end, (factor,), epsabs=1e-11)[0]
            for end in x
        ]
        assert_allclose(found[0], expected, atol=1e-8)
