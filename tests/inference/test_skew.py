"""The change of variables that straightens a skewed posterior."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lightemu.inference.mcmc.hmc import State, Tuner, transition
from lightemu.inference.mcmc.skew import Skew


def gumbel(position):
    """The log of an exponential variable: a long tail to the left, and a wall to the right."""
    return (position - np.exp(position)).sum(), 1 - np.exp(position)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(-0.8, 0.8), st.floats(0.1, 5), st.floats(-3, 3))
def test_its_inverse_jacobian_and_gradient_agree_with_differences(amount, width, at):
    skew, u, step = Skew(np.array([-1.0]), np.array([width]), np.array([amount])), np.array([at]), 1e-6
    assert skew.straightened(skew.position(u)) == pytest.approx(u, abs=1e-9)

    def density(u):
        return skew.density(u, *gumbel(skew.position(u)))

    slope = (skew.position(u + step) - skew.position(u - step)) / (2 * step)
    assert density(u)[0] == pytest.approx(gumbel(skew.position(u))[0] + np.log(slope.item()), abs=1e-6)
    difference = (density(u + step)[0] - density(u - step)[0]) / (2 * step)
    assert density(u)[1].item() == pytest.approx(difference, rel=1e-4, abs=1e-5)


def test_a_correlated_normal_is_left_alone():
    covariance = 0.02 * np.eye(4) + 0.98
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 100)
    learnt = Skew.learnt(draws, -draws @ np.linalg.inv(covariance), np.linalg.cholesky(covariance))
    assert not learnt.skews.any()


def test_a_chain_learns_the_skew_and_keeps_its_target():
    rng, tuner, drawn = np.random.default_rng(0), Tuner(np.eye(2), 0.4, 300), []
    state = State(np.zeros(2), *gumbel(np.zeros(2)))
    for number in range(2300):
        state = (move := transition(state, gumbel, tuner, rng)).state
        if number < 300:
            tuner.learn(move)
        drawn.append(state.position)
    assert tuner.skew.skews.min() < 0 and tuner.skew.skews.max() <= 0
    assert stats.kstest(np.ravel(drawn[300::2]), stats.gumbel_l.cdf).pvalue > 0.01
