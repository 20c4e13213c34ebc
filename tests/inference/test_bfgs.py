import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import lightemu as le
from lightemu.inference.process.bfgs import maximize


def box(size, lower, upper):
    return np.outer([lower, upper], np.ones(size))


@given(st.integers(0, 10_000), st.integers(1, 12), st.sampled_from([0.01, 1, 100]))
def test_a_bounded_quadratic_is_climbed_as_high_as_least_squares_finds(seed, size, stiffness):
    rng = np.random.default_rng(seed)
    A, b = rng.standard_normal((2 * size + 2, size)), 3 * rng.standard_normal(2 * size + 2)

    def density(x):
        return -((A @ x - b) ** 2).sum() / 2, (b - A @ x) @ A

    found = maximize(density, np.zeros(size), stiffness * np.eye(size), box(size, -0.5, 1), 1e-9)
    assert found.log_density == pytest.approx(-optimize.lsq_linear(A, b, (-0.5, 1), "bvls").cost, abs=1e-6)
    assert (np.abs(found.position - 0.25) <= 0.75).all()


def test_a_curved_valley_is_followed_past_places_with_no_density():
    def density(x):
        return (-np.inf, np.zeros(2)) if x[1] > 1.2 else (-optimize.rosen(x), -optimize.rosen_der(x))

    found = maximize(density, np.array([-1.0, 0.5]), np.eye(2), box(2, -5, 5), 1e-12)
    assert_allclose(found.position, 1, atol=1e-4)
    assert_allclose(found.curvature, optimize.rosen_hess(np.ones(2)), rtol=0.2)


@pytest.mark.parametrize("guess", [3.0, 10.0])
def test_the_curvature_along_a_step_is_learnt_from_it(guess):
    found = maximize(lambda x: (-2 * x @ x, -4 * x), np.ones(1), np.array([[guess]]), box(1, -5, 5), 1e-9)
    assert_allclose([found.position.item(), found.curvature.item()], [0, 4], atol=1e-9)


@pytest.mark.parametrize("name", ["borehole", "piston", "friedman", "relief"])
def test_scipy_finds_nothing_higher_near_a_fitted_kernel(name):
    simulator = getattr(le.simulators, name)
    X = simulator.random_inputs(60, seed=3)
    fit = le.GaussianProcess(warp=True).fit(X, simulator(X))

    def loss(theta):
        parts = fit.parts[0].learning.value_and_gradient(theta), fit.parts[0].parameters.log_prior(theta)
        return tuple(-(one + other) for one, other in zip(*parts, strict=True))

    bounds = (fit.theta + np.c_[[-0.3, 0.3]]).clip(*fit.parts[0].parameters.bounds).T
    best = optimize.minimize(loss, fit.theta, jac=True, bounds=bounds)
    assert loss(fit.theta)[0] - best.fun < 0.02
