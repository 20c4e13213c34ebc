import numpy as np
import pandas as pd
import pytest
from every_emulator import TOBIT, TRANSFORMED, base_fit
from scipy import stats

import lightemu as le
from lightemu.inference.smc.importance import adapted, search, weighted_points

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPACE = le.Space({"a": le.Continuous(-7, 7), "b": le.Continuous(-7, 7), "c": le.Categorical(["p", "q", "r"])})
X = le.latin_hypercube(SPACE, 40, seed=0)
NORMAL = {"a": stats.norm(), "b": stats.norm()}


@pytest.fixture(scope="module")
def exact():
    Y = pd.DataFrame({"sum": X.a + X.b, "square": X.a**2, "level": X.a + 20 * (X.c == "q")})
    return le.Lightweight("quadratic").fit(X, Y, space=SPACE)


def exceedance(result):
    return result.to_frame().xs("exceedance", level="quantity")


def test_chances_near_zero_and_one_match_their_formulas(exact):
    given = NORMAL | {"c": {"p": 0.5, "q": 1e-6, "r": 0.5 - 1e-6}}
    result = le.uncertainty(exact, given, threshold={"sum": -7, "square": 32, "level": 10})
    truth = np.array([stats.norm.sf(7 / 2**0.5), stats.chi2.sf(32, 1), 1e-6])
    table = exceedance(result)
    np.testing.assert_allclose(abs(table["value"] - [1, 0, 0]), truth, rtol=0.08)
    assert pd.Series(abs(truth - [1, 0, 0]), table.index).between(table["lower"], table["upper"]).all()
    assert (table["upper"] - table["lower"] < 0.3 * truth).all()
    assert "'sum' is at or below its threshold is 3." in " ".join(repr(result).split()) and not result.notes


@pytest.mark.parametrize(
    ("size", "margin"),
    [
        (20, lambda z: stats.norm.isf(1e-8 / 2) - abs(z.sum(axis=1)) / 20**0.5),
        (4, lambda z: np.minimum(stats.norm.isf(1e-9) - z[:, 0], 20 * (stats.norm.isf(9e-9) - z[:, 1]))),
    ],
    ids=["two sides", "a slope that leads to the lesser part"],
)
def test_every_part_of_an_event_is_found(size, margin):
    rng = np.random.default_rng(0)
    proposals = adapted(search(size, margin, rng)[0], lambda z: margin(z) < 0, rng)
    positions, weights = weighted_points(proposals, size, 8000, rng)
    assert np.mean(weights * (margin(positions) < 0)) == pytest.approx(1e-8, rel=0.1)


def test_an_impossible_event_gets_a_bound(exact):
    result = le.uncertainty(exact, threshold={"sum": 15}, draws=50)
    assert 0 < exceedance(result).loc["sum", "upper"] < 1e-10 and "only a bound" in result.notes[0]


def test_a_sample_is_counted_whole_and_bounds_what_it_lacks(exact):
    sample = pd.DataFrame({"a": np.r_[np.zeros(29_999), 6], "b": 0.0, "c": "p"})
    result = le.uncertainty(exact, sample, threshold={"sum": 5, "level": 7})
    assert result.exceedance["sum"] == pytest.approx(1 / 30_000)
    assert exceedance(result).loc["level", "upper"] == pytest.approx(-np.log(0.025) / 30_000, rel=0.05)


def test_a_chance_from_the_noise_has_the_interval_of_the_regression():
    y = 0.3 * X.a + np.random.default_rng(0).standard_normal(len(X))
    fit = le.Lightweight(["a"]).fit(X, y.rename("y"), space=SPACE)
    row = exceedance(le.uncertainty(fit, NORMAL, threshold=4.5)).loc["y"]
    design, rng = np.column_stack([np.ones(len(X)), X.a]), np.random.default_rng(1)
    best, squares = np.linalg.lstsq(design, y)[:2]
    variance = squares / rng.chisquare(len(X) - 2, 200_000)
    errors = rng.multivariate_normal([0, 0], np.linalg.inv(design.T @ design), len(variance))
    level, slope = (best + np.sqrt(variance)[:, None] * errors).T
    chances = stats.norm.sf((4.5 - level) / np.sqrt(variance + slope**2))
    assert row["value"] == pytest.approx(chances.mean(), rel=0.1)
    np.testing.assert_allclose(
        np.log10(row[["lower", "upper"]]), np.log10(np.quantile(chances, [0.025, 0.975])), atol=0.4
    )


@pytest.mark.parametrize("emulator", [TOBIT, TRANSFORMED], ids=["Tobit", "transformed"])
def test_other_likelihoods_agree_with_many_plain_points(emulator):
    fit = base_fit(emulator)
    x = fit.space.from_cube(stats.qmc.Sobol(len(fit.space), seed=0).random(2**15))
    each = fit.predictive.marginals(x)
    threshold = np.quantile(each.mean[:, 0], 0.005)
    row = exceedance(le.uncertainty(fit, threshold={"y1": threshold}, draws=40)).loc["y1"]
    assert 1 - row["value"] == pytest.approx(each.cdf(np.full(each.shape, threshold))[:, 0].mean(), rel=0.1)


def test_outputs_beyond_those_searched_share_their_points(monkeypatch):
    monkeypatch.setattr("lightemu.sensitivity.small_chances.MOST_SEARCHED", 1)
    fit = le.Lightweight("linear").fit(X, pd.DataFrame({"u": X.a, "v": 1.1 * X.a, "w": -X.a}), space=SPACE)
    table, truth = exceedance(le.uncertainty(fit, NORMAL, threshold=5)), stats.norm.sf([5, 5 / 1.1, 5])
    assert table.loc["v", "value"] == pytest.approx(truth[1], rel=0.2)
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()


def test_a_count_exceeds_a_fraction_when_it_exceeds_the_whole_number_below():
    counts = pd.DataFrame({"n": np.random.default_rng(0).poisson(3, len(X))})
    fit = le.GeneralizedLinear(["a"], family="poisson").fit(X, counts, space=SPACE, draws=0)
    each = fit.predictive.marginals(SPACE.from_cube(stats.qmc.Sobol(3, seed=0).random(1024)))
    found = le.uncertainty(fit, threshold=12.9, draws=20).exceedance["n"]
    assert found == pytest.approx(1 - each.cdf(np.full(each.shape, 12.0)).mean(), rel=0.05)
