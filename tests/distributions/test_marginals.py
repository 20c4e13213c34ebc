import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from lightemu.distributions.marginals import StudentT
from lightemu.distributions.placed import EqualMixture
from lightemu.distributions.t_mixture import TMixture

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
    mixture = Reference(components)
    assert mixture.ask("cdf", y) == pytest.approx(mixture.cdf(y), abs=1e-9)
    assert mixture.ask("crps", y) == pytest.approx(mixture.crps(y), rel=5e-4, abs=1e-12)
    if mixture.scale.all():
        expected = np.logaddexp.reduce(mixture.smooth.logpdf(y) + np.log(mixture.weights))
        assert mixture.ask("logpdf", y) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@given(MIXTURES, st.floats(0.001, 0.999) | st.sampled_from([1e-6, 0.5, 1 - 1e-6]))
def test_quantiles_invert_scipys_cdf(components, probability):
    mixture = Reference(components)
    y = mixture.ours.quantile(probability).item()
    nudge, slack = 1e-12 * (1 + abs(y)), 2e-6 * min(probability, 1 - probability)
    assert mixture.cdf(y - nudge) - slack <= probability <= mixture.cdf(y + nudge) + slack


@given(MIXTURES)
def test_moments_match_scipy(components):
    mixture = Reference(components)
    mean = mixture.weights @ mixture.location
    variance = mixture.weights @ (mixture.smooth.var() * (mixture.scale > 0) + (mixture.location - mean) ** 2)
    assert_allclose([mixture.ours.mean.item(), mixture.ours.sd.item()], [mean, np.sqrt(variance)], atol=1e-9)


@pytest.mark.parametrize("df", [2.5, 3, 8, 60, 5000])
def test_far_tails_keep_their_relative_accuracy(df):
    mixture = Reference([(0, 1, df, 1), (0.5, 2, df, 1)])
    for probability in (1e-4, 1e-9, 1e-14):
        y = mixture.ours.quantile(probability).item()
        assert_allclose([mixture.cdf(y), mixture.ask("cdf", y)], probability, rtol=1e-4)


@pytest.mark.parametrize("y", [-3.0, 0.0, 40.0, 100.5, 1e5])
def test_the_score_of_separated_components(y):
    mixture = Reference([(0, 0.1, 5, 0.6), (100, 1, 5, 0.39), (1e4, 0, 5, 0.01)])
    assert mixture.ask("crps", y) == pytest.approx(mixture.crps(y), rel=1e-4)


def test_one_component_scores_as_students_t():
    y = np.linspace(-30, 30, 41)[:, None]
    student = StudentT(np.full_like(y, 0.3), np.full_like(y, 1.7), 3.0)
    assert_allclose(TMixture.of([student], np.ones(1)).crps(y), student.crps(y), rtol=1e-6)


def test_quantiles_land_exactly_on_a_point_mass():
    mixture = Reference([(0, 0, 9, 0.7), (1, 2, 9, 0.3)])
    assert [mixture.ours.quantile(probability).item() for probability in (0.2, 0.5, 0.7)] == [0, 0, 0]
    constant = Reference([(0.1, 0, 9, 1)] * 3)
    assert (constant.ours.mean, constant.ours.sd, constant.ours.quantile(0.01)) == (0.1, 0, 0.1)
    assert constant.ask("crps", 1.1) == pytest.approx(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scales", [(1, 2), (0, 2), (0, 0)])
def test_infinite_and_missing_values(scales):
    mixture = Reference([(0, scales[0], 5, 1), (1, scales[1], 5, 1)])
    for y, cdf in ((-np.inf, 0), (np.inf, 1)):
        assert [mixture.ask(method, y) for method in ("cdf", "logpdf", "crps")] == [cdf, -np.inf, np.inf]
    assert np.isnan([mixture.ask("cdf", np.nan), mixture.ask("crps", np.nan)]).all()


def test_a_cdf_alone_gives_the_quantiles_and_scores_that_a_density_does():
    rng = np.random.default_rng(0)
    parts = [
        StudentT(rng.normal(0, 3, (4, 2)), scale * rng.lognormal(size=(4, 2)), 6.0) for scale in (0, 1, 2)
    ]
    ours, theirs, y = EqualMixture(parts), TMixture.of(parts, np.full(3, 1 / 3)), rng.normal(0, 5, (4, 2))
    for probability in (0.01, 0.4, 0.9):
        assert_allclose(ours.quantile(probability), theirs.quantile(probability), atol=1e-5)
    assert_allclose(ours.crps(y), theirs.crps(y), rtol=1e-4)
    assert_allclose(ours.logpdf(y), theirs.logpdf(y))
