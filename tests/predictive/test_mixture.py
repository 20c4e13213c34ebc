import tracemalloc

import numpy as np
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lightemu as le
from lightemu.distributions.marginals import StudentT
from lightemu.distributions.t_mixture import TMixture
from lightemu.predictive.mixture import Mixture

COMPONENT = st.tuples(
    st.floats(-3, 3) | st.sampled_from([-1e4, 300.0]),
    st.floats(0.01, 10) | st.just(0.0),
    st.sampled_from([2.5, 3.0, 7.5, 60.0, 5000.0]),
    st.floats(0.02, 1),
)
MIXTURES = st.lists(COMPONENT, min_size=1, max_size=5)


class Reference:
    """A mixture from scipy's t, beside ours. Components are (location, scale, df, weight)."""

    def __init__(self, components):
        self.location, self.scale, self.df, weights = np.array(components, dtype=float).T.copy()
        self.weights = weights / weights.sum()
        self.ours = TMixture(self.location[None, None], self.scale[None, None], self.df, self.weights)
        self.smooth = stats.t(self.df, self.location, np.where(self.scale > 0, self.scale, 1))

    def cdf(self, y):
        y = np.asarray(y)[..., None]
        return np.where(self.scale > 0, self.smooth.cdf(y), y >= self.location) @ self.weights

    def crps(self, y):
        offsets = np.sinh(np.linspace(-12, 12, 49))[:, None]
        edges = np.unique(np.r_[y, (self.location + self.scale * offsets).ravel()])
        nodes, weights = np.polynomial.legendre.leggauss(12)
        start, stop = edges[:-1, None], edges[1:, None]
        values = (start + stop) / 2 + (stop - start) / 2 * nodes
        return ((self.cdf(values) - (start >= y)) ** 2 * (stop - start) / 2 * weights).sum()

    def ask(self, method, y):
        return getattr(self.ours, method)(np.array([[y]])).item()


@given(MIXTURES, st.floats(-20, 20) | st.sampled_from([-1e9, 300.0, 1e6]))
def test_cdf_density_and_score_match_scipy(components, y):
    law = Reference(components)
    assert law.ask("cdf", y) == pytest.approx(law.cdf(y), abs=1e-9)
    assert law.ask("crps", y) == pytest.approx(law.crps(y), rel=5e-4, abs=1e-12)
    if law.scale.all():
        expected = np.logaddexp.reduce(law.smooth.logpdf(y) + np.log(law.weights))
        assert law.ask("logpdf", y) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@given(MIXTURES, st.floats(0.001, 0.999) | st.sampled_from([1e-6, 0.5, 1 - 1e-6]))
def test_quantiles_invert_scipys_cdf(components, probability):
    law = Reference(components)
    y = law.ours.quantile(probability).item()
    nudge, slack = 1e-12 * (1 + abs(y)), 2e-6 * min(probability, 1 - probability)
    assert law.cdf(y - nudge) - slack <= probability <= law.cdf(y + nudge) + slack


@given(MIXTURES)
def test_moments_match_scipy(components):
    law = Reference(components)
    mean = law.weights @ law.location
    variance = law.weights @ (law.smooth.var() * (law.scale > 0) + (law.location - mean) ** 2)
    assert_allclose([law.ours.mean.item(), law.ours.sd.item()], [mean, np.sqrt(variance)], atol=1e-9)


@pytest.mark.parametrize("df", [2.5, 3, 8, 60, 5000])
def test_far_tails_keep_their_relative_accuracy(df):
    law = Reference([(0, 1, df, 1), (0.5, 2, df, 1)])
    for probability in (1e-4, 1e-9, 1e-14):
        y = law.ours.quantile(probability).item()
        assert_allclose([law.cdf(y), law.ask("cdf", y)], probability, rtol=1e-4)


@pytest.mark.parametrize("y", [-3.0, 0.0, 40.0, 100.5, 1e5])
def test_the_score_of_separated_components(y):
    law = Reference([(0, 0.1, 5, 0.6), (100, 1, 5, 0.39), (1e4, 0, 5, 0.01)])
    assert law.ask("crps", y) == pytest.approx(law.crps(y), rel=1e-4)


def test_one_component_scores_as_students_t():
    y = np.linspace(-30, 30, 41)[:, None]
    student = StudentT(np.full_like(y, 0.3), np.full_like(y, 1.7), 3.0)
    assert_allclose(TMixture.of([student], np.ones(1)).crps(y), student.crps(y), rtol=1e-6)


def test_quantiles_land_exactly_on_a_point_mass():
    law = Reference([(0, 0, 9, 0.7), (1, 2, 9, 0.3)])
    assert [law.ours.quantile(probability).item() for probability in (0.2, 0.5, 0.7)] == [0, 0, 0]
    constant = Reference([(0.1, 0, 9, 1)] * 3)
    assert (constant.ours.mean, constant.ours.sd, constant.ours.quantile(0.01)) == (0.1, 0, 0.1)
    assert constant.ask("crps", 1.1) == pytest.approx(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scales", [(1, 2), (0, 2), (0, 0)])
def test_infinite_and_missing_values(scales):
    law = Reference([(0, scales[0], 5, 1), (1, scales[1], 5, 1)])
    for y, cdf in ((-np.inf, 0), (np.inf, 1)):
        assert [law.ask(method, y) for method in ("cdf", "logpdf", "crps")] == [cdf, -np.inf, np.inf]
    assert np.isnan([law.ask("cdf", np.nan), law.ask("crps", np.nan)]).all()


X, Y = textbook.problem(24, noise=0.05)
NEW = textbook.problem(3, seed=1)[0]
RATES, WEIGHTS = np.array([[1, 1, 1, 0.5], [9, 0.2, 4, 2]]), np.array([0.3, 0.7])


@pytest.fixture(scope="module")
def mixture():
    fit = le.GaussianProcess(trend="linear", nugget=0.01).fit(X, Y, space=textbook.SPACE)
    return Mixture(lambda number: fit.given(np.log(RATES[number])), WEIGHTS, 1)


@pytest.fixture(scope="module")
def moments():
    """The mean and covariance of the flattened points by outputs, from dense formulas."""
    parts = [textbook.process_prediction(X, Y, NEW, r, 0.01) for r in RATES]
    means = np.array([Q.ravel() for Q, *_ in parts])
    within = np.average([np.kron(C, S) / (df - 2) for _, C, S, df in parts], axis=0, weights=WEIGHTS)
    return WEIGHTS @ means, within + np.cov(means.T, aweights=WEIGHTS, bias=True)


def test_joint_draws_have_the_mixtures_covariance(mixture, moments):
    mean, covariance = moments
    draws = mixture.sample(textbook.SPACE.encode(NEW), 60_000, np.random.default_rng(0)).reshape(-1, 9)
    sd = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.02)
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=0.04)


def test_combinations_have_the_mixtures_variance(mixture, moments):
    weights = np.array([[1.0], [-2.0], [0.5]])
    total, each = mixture.combine(weights).marginals(textbook.SPACE.encode(NEW)), np.kron(np.eye(3), weights)
    assert_allclose(total.mean.ravel(), moments[0] @ each, rtol=1e-7)
    assert_allclose(total.sd.ravel() ** 2, (each.T @ moments[1] @ each).diagonal(), rtol=1e-7)


def test_components_without_weight_change_no_summary(mixture, moments):
    padded = Mixture(lambda number: mixture.component([1, 0, 0, 1][number]), np.array([0, 0.3, 0, 0.7]), 1)
    x, (mean, covariance) = textbook.SPACE.encode(NEW), moments
    assert_allclose(padded.mean(x).ravel(), mean, rtol=1e-7)
    assert_allclose(padded.marginals(x).sd.ravel() ** 2, covariance.diagonal(), rtol=1e-6)
    assert_allclose(padded.moments(x, np.arange(3)).covariance()[1], covariance[3:6, 3:6], rtol=1e-6)


def test_the_covariance_between_points_counts_the_components_disagreement(mixture):
    even, x = Mixture(mixture.build, np.array([0.25, 0.75]), 1), textbook.SPACE.encode(NEW)
    weights = np.array([1, 0.5, 2])
    covariance = even.covariance(x, weights, np.random.default_rng(0))
    assert_allclose(covariance.diagonal(), even.marginals(x).sd ** 2 @ weights, rtol=1e-7)


def test_components_too_large_to_keep_give_the_same_answer(mixture):
    forgetful, x = Mixture(mixture.build, WEIGHTS, 10**9), textbook.SPACE.encode(NEW)
    assert_array_equal(forgetful.marginals(x).quantile(0.9), mixture.marginals(x).quantile(0.9))
    assert not forgetful._kept


def test_memory_does_not_grow_with_the_number_of_points(mixture):
    many = Mixture(lambda number: mixture.component(number % 2), np.full(32, 1 / 32), 1)
    fit, peaks = le.Lightweight("linear").fit(X, Y, space=textbook.SPACE), []
    for count in (1_000, 70_000, 280_000):
        x, outside = fit.runs.encode(textbook.problem(count)[0])
        tracemalloc.start()
        result = le.Prediction(many, x, fit.outputs, outside).quantile(0.9)
        peaks.append(tracemalloc.get_traced_memory()[1] - result.to_numpy().nbytes)
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_the_width_counts_every_value_held(mixture):
    held = mixture.marginals(textbook.SPACE.encode(NEW))
    assert mixture.width * len(NEW) == held.location.size + held.scale.size
