import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from textbook import problem

import lightemu as le
from lightemu.distributions.marginals import StudentT
from lightemu.likelihoods import Gaussian
from lightemu.predictive.simulated import Empirical

X, Y = problem(40, noise=0.1)
Y = Y - Y.min() + 0.2
NEW = problem(5, seed=1)[0]
EMULATORS = [le.Lightweight, le.GaussianProcess, le.PrincipalComponentGP, le.TimeInputGP]
CURVES = {
    "log": (np.log, np.exp),
    "log1p": (np.log1p, np.expm1),
    "sqrt": (np.sqrt, lambda z: np.maximum(z, 0) ** 2),
}


def transformed(name, df=12.0):
    return Gaussian(name).observed(StudentT(np.array([[0.6]]), np.array([[0.4]]), df))


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("emulator", EMULATORS)
def test_a_transform_is_a_fit_to_the_transformed_outputs_mapped_back(emulator, name):
    forward, inverse = CURVES[name]
    ours = emulator(transform=name).fit(X, Y).predict(NEW)
    by_hand = emulator().fit(X, forward(Y)).predict(NEW)
    assert_allclose(ours.quantile(0.9), inverse(by_hand.quantile(0.9)), rtol=1e-6)
    assert_allclose(ours.cdf(ours.quantile(0.9)), 0.9)
    assert_allclose(ours.sample(3, seed=0), inverse(by_hand.sample(3, seed=0)), rtol=1e-5)


@pytest.mark.parametrize("name", CURVES)
def test_moments_are_those_of_the_matching_normal(name):
    normal, inverse = stats.norm(0.6, 0.4 * np.sqrt(12 / 10)), CURVES[name][1]
    mean = normal.expect(inverse, lb=-8, ub=8)
    assert_allclose(transformed(name).mean, mean, rtol=1e-6)
    assert_allclose(
        transformed(name).sd ** 2, normal.expect(lambda z: (inverse(z) - mean) ** 2, lb=-8, ub=8), rtol=1e-6
    )


@pytest.mark.parametrize("name", CURVES)
def test_density_and_score_follow_from_the_cdf(name):
    def cdf(y):
        return transformed(name).cdf(np.array([[y]])).item()

    y = np.array([[1.3]])
    assert_allclose(np.exp(transformed(name).logpdf(y)), (cdf(1.30001) - cdf(1.29999)) / 2e-5, rtol=1e-6)
    below, above = (
        integrate.quad(lambda v: cdf(v) ** 2, -1, 1.3),
        integrate.quad(lambda v: (1 - cdf(v)) ** 2, 1.3, 99),
    )
    assert_allclose(transformed(name).crps(y), below[0] + above[0], rtol=5e-3)
    assert cdf(-2.0) == 0


def test_a_total_has_the_spread_of_summed_draws():
    prediction = le.Lightweight("linear", transform="log").fit(X, Y).predict(NEW)
    total, draws = prediction.combine({"total": 1}), prediction.sample(40_000, seed=1).sum(axis=2)
    assert_allclose(total.mean["total"], prediction.mean.sum(axis=1))
    assert_allclose(total.sd["total"], draws.std(axis=0), rtol=0.08)
    assert_allclose(total.quantile(0.9)["total"], np.quantile(draws, 0.9, axis=0), rtol=0.02)


def test_a_transformed_fit_samples_validates_and_saves(tmp_path):
    fit = le.GaussianProcess(transform="log").fit(X, Y).sample(50, chains=2, seed=0)
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(le.load(tmp_path / "fit.nc").predict(NEW).mean, fit.predict(NEW).mean)
    assert list(fit.r.index) == list(X)
    for folds in (None, 3):
        assert_allclose(le.cross_validate(fit.plug_in(), folds=folds).observed, Y)


def test_outputs_outside_the_domain_are_named():
    with pytest.raises(le.InputError, match=r"above 0.*'y2'.*run 7"):
        le.Lightweight(transform="log").fit(X, Y.assign(y2=Y.y2.where(Y.index != 7, 0)))


def test_the_distribution_of_simulated_values_is_that_of_their_source():
    draws = stats.norm(1, 2).ppf((np.arange(4000) + 0.5) / 4000).reshape(-1, 1, 1)
    ours, y = Empirical(draws, np.ones((1, 1))), np.array([[2.2]])
    exact = StudentT(np.ones((1, 1)), np.full((1, 1), 2.0), 1e6)
    for measure in ("cdf", "crps", "logpdf"):
        assert_allclose(getattr(ours, measure)(y), getattr(exact, measure)(y), rtol=0.01)
