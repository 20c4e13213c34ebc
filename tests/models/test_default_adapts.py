"""`le.fit` on simulators that are not smooth and stationary."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lightemu as le


def uniform(count, seed, inputs="abcd"):
    return pd.DataFrame(np.random.default_rng(seed).random((count, len(inputs))), columns=list(inputs))


X, NEW = uniform(70, 0), uniform(500, 1)
SIMULATORS = {
    "ridge": lambda X: np.tanh(6 * (X.a + X.b - X.c - 0.5 * X.d - 0.3)),
    "additive": lambda X: np.sin(9 * X).sum(axis=1),
    "skewed": lambda X: 5 - np.exp(3 * X.a + 2 * np.sin(3 * X.b) + X.c * X.d),
    "floor": lambda X: (np.sin(2 * X.a) + X.b * X.c - 0.9).clip(lower=0) ** 2,
    "ceiling": lambda X: (X.a + np.exp(X.b) * X.c).clip(upper=1.5),
}


@cache
def fitted(name):
    return le.fit(X, SIMULATORS[name](X).rename("y"))


def error(fit, truth):
    return np.abs(fit.predict(NEW).mean["y"] - truth).mean()


@pytest.mark.parametrize("name", SIMULATORS)
def test_it_halves_the_error_of_one_process_and_covers(name):
    fit, truth = fitted(name), SIMULATORS[name](NEW)
    plain = le.GaussianProcess().fit(X, SIMULATORS[name](X).rename("y"))
    lower, upper = fit.predict(NEW).interval()
    assert error(fit, truth) < 0.5 * error(plain, truth)
    assert truth.between(lower["y"], upper["y"]).mean() > 0.85


@pytest.mark.parametrize("name", ["skewed", "floor"])
def test_units_and_origins_change_nothing(name):
    y = SIMULATORS[name](X).rename("y")
    plain, other = fitted(name).predict(NEW), le.fit(3 * X + 1, 273 - 40 * y).predict(3 * NEW + 1)
    assert_allclose((273 - other.mean) / 40, plain.mean, atol=0.01 * y.std())


@pytest.mark.parametrize("name", ["ridge", "skewed", "floor"])
def test_it_saves_and_gives_the_simulators_indices(name, tmp_path):
    fit, simulator = fitted(name), SIMULATORS[name]
    fit.save(tmp_path / "fit.nc")
    assert_array_equal(le.load(tmp_path / "fit.nc").predict(NEW).sd, fit.predict(NEW).sd)
    first, second = (X.min() + (X.max() - X.min()) * uniform(50_000, seed) for seed in (2, 3))
    y = simulator(first)
    totals = [((simulator(first.assign(**{x: second[x]})) - y) ** 2).mean() / (2 * y.var()) for x in X]
    assert_allclose(le.sobol(fit, draws=16).total["y"], totals, atol=0.06)


def test_indices_stay_exact_where_the_kernels_allow():
    assert le.sobol(fitted("additive"), draws=16).exact


def test_a_learnt_scale_is_named_and_leaves_the_coefficients_alone():
    fit, y = fitted("skewed"), SIMULATORS["skewed"](X).rename("y")
    assert fit.scale.centre - 1 / fit.scale.rate == pytest.approx(5, abs=0.1)
    assert "scale that was learnt" in str(fit)
    as_given = le.DefaultEmulator(adapt_outputs=False).fit(X, y, seed=0)
    assert as_given.scale is None
    assert_allclose(
        *(each.members["averaged polynomial"].predict(NEW).mean for each in (fit, as_given)),
        atol=0.1 * y.std(),
    )


def test_a_pile_is_named_and_gets_its_chance():
    fit, is_zero = fitted("floor"), SIMULATORS["floor"](NEW) == 0
    prediction = fit.predict(NEW)
    assert "pile up there: y at 0" in str(fit) and prediction.quantile(0.001)["y"].min() == 0
    assert np.abs(prediction.cdf(0)["y"] - is_zero).mean() < 0.08
    truth_error = (prediction.mean["y"] - SIMULATORS["floor"](NEW)).std() / SIMULATORS["floor"](X).std()
    assert le.cross_validate(fit).overall["error"] > truth_error / 3


def test_a_sampled_fit_keeps_its_limit():
    prediction, is_zero = (
        fitted("floor").sample(7, chains=1, seed=0).predict(NEW),
        SIMULATORS["floor"](NEW) == 0,
    )
    assert prediction.quantile(0.001)["y"].min() == 0
    assert np.abs(prediction.cdf(0)["y"] - is_zero).mean() < 0.08


def test_a_pile_in_one_output_leaves_the_others_alone():
    Y = pd.DataFrame({name: SIMULATORS[name](X) for name in ("ceiling", "additive")})
    fit = le.fit(X, Y)
    prediction = fit.predict(NEW)
    assert_array_equal(fit.limits[1], [1.5, np.inf])
    assert prediction.quantile(0.999)["ceiling"].max() == 1.5
    assert np.abs(prediction.mean["additive"] - SIMULATORS["additive"](NEW)).mean() < 0.01


@pytest.mark.parametrize("formula", ["floor(8 * a + 4 * b)", "1.0 * (a > 0.5)", "floor(3 * a)"])
def test_values_that_repeat_everywhere_are_no_pile(formula):
    assert le.fit(X, X.eval(formula).rename("y")).limits is None


def test_widths_follow_the_local_error():
    def simulator(X):
        return (X.b + (X.a > 0.7) * np.sin(40 * X.a * X.b)).rename("y")

    inputs, new = uniform(320, 0, "ab"), uniform(2000, 1, "ab")
    prediction, rough = le.fit(inputs, simulator(inputs)).predict(new), new.a > 0.7
    lower, upper = prediction.interval()
    assert prediction.sd["y"][new.a < 0.4].median() < 0.1 * prediction.sd["y"][rough].median()
    assert simulator(new).between(lower["y"], upper["y"]).groupby(rough).mean().min() > 0.85


def test_noise_that_varies_is_followed():
    rng, inputs = np.random.default_rng(0), uniform(30, 0, "ab").loc[np.arange(30).repeat(8)]
    y = np.sin(3 * inputs.a) + 0.02 * 20**inputs.b * rng.standard_normal(len(inputs))
    new = pd.DataFrame({"a": 0.5, "b": [0.1, 0.9]})
    sd = le.fit(inputs.reset_index(drop=True), y.to_numpy()).predict(new).sd.iloc[:, 0]
    assert_allclose(sd, 0.02 * 20**new.b, rtol=0.6)


@pytest.mark.parametrize(
    "formula", ["(a > 0.4) * (4 + b)", "((a > b) * (a - b)) ** 0.5", "(a + b > 1.1) * (1 + a)"]
)
def test_a_steep_rise_from_a_pile_leaves_the_pile_alone(formula):
    inputs, new = uniform(80, 2, "ab"), uniform(500, 3, "ab")
    mean, truth = le.fit(inputs, inputs.eval(formula).rename("y")).predict(new).mean["y"], new.eval(formula)
    assert (mean - truth).std() < 0.5 * truth.std() and mean.max() < 1.5 * truth.max()


def test_the_face_of_a_grid_is_no_pile():
    grid = pd.MultiIndex.from_product([np.linspace(0, 1, 5)] * 2, names=["a", "b"]).to_frame(index=False)
    assert le.fit(grid, grid.eval("a * b * (1 + b)").rename("y")).limits is None


@pytest.mark.parametrize("kind", ["skewed", "piled"])
def test_without_noise_it_predicts_the_mean_and_not_the_median(kind):
    inputs = uniform(300, 0, "a")
    noisy = 3 * inputs.a + np.random.default_rng(1).normal(size=300)
    y, expected = (np.exp(noisy), np.exp(2)) if kind == "skewed" else ((noisy - 1.5).clip(lower=0), 0.399)
    fit = le.fit(inputs, y.rename("y"))
    lower, upper = (end["y"].item() for end in fit.predict([[0.5]], noise=False).interval(0.99))
    assert fit.scale or fit.limits is not None
    assert 0.6 * expected < lower < expected < upper < 1.5 * expected


def test_a_total_holds_despite_a_few_gaps():
    Y = pd.DataFrame({"p": SIMULATORS["floor"](X), "q": np.sin(3 * X.a) + X.b}).eval("t = p + q")
    mean = le.fit(X, Y.assign(q=Y.q.where(Y.index > 2))).predict(NEW).mean
    assert_allclose(mean.p + mean.q, mean.t, atol=1e-5)
