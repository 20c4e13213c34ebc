from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from textbook import SPACE, problem

import lightemu as le
from lightemu import simulators
from lightemu.inference.stacking import calibrate_censored_width, calibrate_width, loss, stacking_weights
from lightemu.inputs.preparation import prepare_runs
from lightemu.kernels.warping import warp
from lightemu.models.default import folds, members

X, Y = problem(50, noise=0.02)
NEW, TRUTH = problem(300, seed=1, noise=0.02)


@pytest.fixture(scope="module")
def fit():
    return le.fit(X, Y)


def test_weights_come_close_to_the_least_loss_on_the_simplex():
    rng = np.random.default_rng(0)
    errors = rng.standard_t(3, (4, 2000, 2)) * np.array([1, 1.3, 1.6, 1])[:, None, None] * [1, 0.05]
    errors[3] = 2 * errors[0]
    found = optimize.minimize(
        lambda w: loss(np.tensordot(w, errors, 1)),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    assert_allclose(stacking_weights(errors), found.x, atol=0.03)


def test_a_censored_width_is_recovered():
    rng = np.random.default_rng(0)
    predicted = rng.normal(0, 3, 4000)
    y = np.maximum(predicted + 2 * rng.standard_normal(4000), 0)
    factor, df = calibrate_censored_width(predicted - y, np.where(y == 0, -1, 0), np.ones(4000))
    assert factor == pytest.approx(2, rel=0.05) and df >= 20


@pytest.mark.parametrize("df", [4, 50])
def test_calibration_recovers_the_width_and_the_tails(df):
    scores = stats.t(df).rvs((5000, 2), random_state=0) * [1, 3]
    factors, found = calibrate_width(scores, by_output=True)
    assert_allclose(factors, stats.t(df).std() * np.array([1, 3]), rtol=0.05)
    assert found == pytest.approx(df, rel=0.61)


def test_the_mean_is_the_weighted_mean_of_the_members(fit):
    weights = fit.choice["weight"]
    expected = sum(weights[name] * member.predict(NEW).mean for name, member in fit.members.items())
    assert weights.sum() == pytest.approx(1)
    assert_allclose(fit.predict(NEW).mean, expected, atol=1e-9)


def test_draws_and_totals_agree_with_the_marginals(fit):
    prediction = fit.predict(NEW[:3].assign(x1=[0.5, 0.9, 1.3]))
    draws, total = prediction.sample(60_000, seed=0), prediction.combine({"total": 1})
    assert_allclose(
        np.quantile(draws - prediction.mean.values, 0.9, axis=0),
        prediction.quantile(0.9) - prediction.mean,
        rtol=0.05,
    )
    assert_allclose(total.mean["total"], prediction.mean.sum(axis=1))
    assert_allclose(total.sd["total"], draws.sum(axis=2).std(axis=0), rtol=0.06)


def test_it_says_whether_a_polynomial_is_enough():
    noise = np.random.default_rng(0).normal(0, 0.1, len(X))
    plain, wavy = le.fit(X, X.x1 + 2 * X.x2 + noise), le.fit(X, np.sin(9 * X.x1) + X.x2)
    assert plain.lightweight_is_enough and "would have been enough" in str(plain)
    assert not wavy.lightweight_is_enough and "would not have been enough" in str(wavy)


def test_intervals_cover_with_few_runs_better_than_a_plug_ins():
    simulator, covered = simulators.borehole, []
    X_test = simulator.random_inputs(200, 0)
    for seed in range(1, 13):
        inputs = simulator.random_inputs(33, seed)
        fits = le.fit(inputs, simulator(inputs)), le.GaussianProcess().fit(inputs, simulator(inputs))
        covered.append([le.validate(each, X_test, simulator(X_test)).overall["coverage"] for each in fits])
    ours, plug_in = np.mean(covered, axis=0)
    assert ours > max(0.9, plug_in)


def test_it_samples_saves_and_cross_validates(fit, tmp_path):
    full = fit.sample(100, chains=2, seed=0)
    assert full.trace["posterior"].sizes["draw"] == 100 and full.model.free_RVs
    full.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert_array_equal(loaded.predict(NEW).sd, full.predict(NEW).sd)
    assert str(loaded) == str(full)
    assert fit.coefficients().equals(fit.members[members.POLYNOMIAL].coefficients())
    assert_array_equal(full.plug_in().predict(NEW).mean, fit.predict(NEW).mean)
    assert le.cross_validate(fit).overall["error"] == pytest.approx(fit.error, rel=0.02)
    assert le.cross_validate(fit, folds=3).overall["error"] > fit.error


def test_sampling_a_process_that_leads_moves_the_prediction_a_little():
    wavy = le.fit(X, (np.sin(9 * X.x1) * X.x3 + Y.y1).rename("y"))
    fits = {"plug-in": wavy, "full": wavy.sample(100, chains=2, seed=0)}
    gap = le.compare(fits, NEW, (np.sin(9 * NEW.x1) * NEW.x3 + TRUTH.y1).rename("y")).plug_in_gap.iloc[0]
    assert 0 < gap["variance_from_r"] < 0.5 and 0 < gap["mean_shift"] < 0.5


def test_many_runs_go_to_the_members_that_a_pilot_favours():
    large = le.fit(*problem(650, noise=0.02))
    assert len(large.choice) < len(members.ALL) and len(large.runs) == 650
    assert 0.88 < le.validate(large, *problem(200, seed=1, noise=0.02)).overall["coverage"] < 0.995


@pytest.mark.parametrize("kernel", ["matern52", "matern32", "gaussian", "power-exponential"])
def test_a_warped_kernel_is_a_plain_one_on_warped_inputs_with_the_right_gradient(kernel):
    runs = prepare_runs(X, Y, SPACE)
    warped = le.GaussianProcess(kernel, warp=True).model(runs).learning
    a = np.array([1.2, -2.0, 0.3])
    theta = np.r_[0.5, -1, 0, -1, a, -4]
    moved = np.column_stack([np.exp(a * (runs.x[:, :3] - 0.5)) / a, runs.x[:, 3]])
    plain = le.GaussianProcess(kernel).model(replace(runs, x=moved)).learning
    value, gradient = warped.value_and_gradient(theta)
    assert value == pytest.approx(plain.value(np.delete(theta, [4, 5, 6])))
    steps = 1e-5 * np.eye(len(theta))
    assert_allclose(
        gradient, [(warped.value(theta + h) - warped.value(theta - h)) / 2e-5 for h in steps], atol=1e-4
    )


def test_warps_are_declared_and_sampled():
    from lightemu.inference.process.chains import LogPosterior
    from lightemu.inference.process.declaration import declare_collapsed

    y = np.sqrt(X.x1 + 0.02) + X.x2 + np.random.default_rng(0).normal(0, 0.003, len(X))
    warped = le.GaussianProcess(warp=True).fit(X, y.rename("y"))
    logp = declare_collapsed(warped.parts[0].learning).compile_logp(mode="FAST_COMPILE")
    ours = LogPosterior(warped.parts[0].learning)
    points = np.random.default_rng(1).normal(-1, 1, (4, 8))
    gaps = [logp({"r_log__": t[:4], "warp": t[4:7], "nugget_log__": t[7]}) - ours(t)[0] for t in points]
    assert np.ptp(gaps) < 1e-8
    drawn = warped.sample(150, chains=2, seed=0).trace["posterior"]["warp"].sel(input="x1")
    assert drawn.quantile(0.95) < 0


def test_it_beats_one_gaussian_process_on_diamond(ensemble):
    inputs, outputs, *test, _ = ensemble("diamond")
    ours, plain = (
        le.validate(each, *test).overall
        for each in (le.fit(inputs, outputs), le.GaussianProcess().fit(inputs, outputs))
    )
    assert ours["rmse"] < plain["rmse"] <= 305
    assert 0.93 <= ours["coverage"] <= 0.97 and 0.93 <= plain["coverage"] <= 0.98


def smooth(inputs):
    return np.sin(4 * inputs.x1) + inputs.x2**2


def test_a_noisy_output_does_not_spoil_a_smooth_one():
    noisy = X.x3 + np.random.default_rng(0).normal(size=len(X))
    prediction = le.fit(X, pd.DataFrame({"smooth": smooth(X), "noisy": noisy})).predict(NEW)
    assert (prediction.mean["smooth"] - smooth(NEW)).std() < 0.005
    assert prediction.sd["smooth"].mean() < 0.02


@pytest.mark.parametrize("transform", [None, "log1p"])
def test_an_output_that_is_zero_in_all_runs_but_one_spoils_nothing(transform):
    outputs = pd.DataFrame({"smooth": 2 + smooth(X), "spike": 1.0 * (X.x1 == X.x1.max())})
    spiked = le.fit(X, outputs, transform=transform)
    prediction = spiked.predict(NEW)
    assert members.SEPARATE in spiked.names
    assert (prediction.mean["smooth"] - 2 - smooth(NEW)).std() < 0.02
    assert np.isfinite(prediction.sd["spike"]).all()
    lower, upper = (np.log1p(end) if transform else end for end in prediction.interval(0.75))
    assert (upper - lower)["spike"].mean() < 2


@pytest.mark.parametrize("values", [3, 4, 5])
def test_intervals_cover_between_the_values_of_a_grid(values):
    grid = pd.DataFrame(product(np.linspace(0, 1, values), repeat=3), columns=["x1", "x2", "x3"])
    gridded = le.fit(grid, (smooth(grid) + grid.x3).rename("y"))
    prediction, truth = gridded.predict(NEW[grid.columns]), smooth(NEW) + NEW.x3
    lower, upper = prediction.interval(0.95)
    assert truth.between(lower["y"], upper["y"]).mean() > 0.9
    assert prediction.sd["y"].mean() < 2 * truth.std()
    assert len(set(gridded.held_rows)) == len(gridded.held_rows)


def test_one_factor_alone_needs_replicates():
    inputs = pd.DataFrame({"site": list("abcdef") * 5})
    y = (inputs.site.map(ord) + np.random.default_rng(0).normal(0, 0.3, 30)).rename("y")
    assert le.fit(inputs, y).predict(inputs).sd["y"].between(0.15, 0.6).all()
    with pytest.raises(le.InputError, match="level of 'site' to itself"):
        le.fit(inputs[:6], y[:6])


def test_many_inputs_are_not_taken_for_a_grid():
    rng = np.random.default_rng(0)
    assert not list(folds.grid_slices(prepare_runs(rng.random((200, 150)), rng.random(200)), rng))


def test_the_sd_follows_the_members_and_grows_beyond_the_runs(fit):
    points = NEW[:2].assign(x1=[0.5, X.x1.max() + 0.25 * np.ptp(X.x1)], x2=0.5, x3=0.5)
    shares = dict(zip(fit.names, fit.shares, strict=True))
    variance = sum(shares[name] * member.predict(points).sd ** 2 for name, member in fit.members.items())
    assert_allclose(fit.predict(points).sd, np.sqrt(variance.to_numpy()) * np.outer([1, 2.5], fit.factors))
    assert shares.get(members.SEPARATE, 0) == 0 and sum(shares.values()) == pytest.approx(1)


def test_heavy_tails_are_not_taken_for_too_few_runs(fit):
    assert le.validate(replace(fit, df=4.0), NEW, TRUTH).calibration != "unclear"


def test_a_warp_goes_on_straight_beyond_the_range():
    a, x = np.array(2.0), np.array([-1.0, 0.0, 1.0, 2.0])
    assert_allclose(np.diff(warp(x[None], np.atleast_1d(a))[0][0]), [np.exp(-1), np.sinh(1), np.exp(1)])


def test_sampling_samples_every_member_in_use_and_can_be_undone(tmp_path):
    inputs = X[:14]
    plain = le.fit(inputs, np.exp(smooth(inputs) / 2), transform="log")
    full = plain.sample(7, chains=1, seed=0)
    assert all(full.members[name].trace is not None for name in full.in_use)
    assert "Fully Bayesian" not in str(full) and not np.allclose(full.held_sd, plain.held_sd)
    # The density of an output is that of its log, over the output.
    gap = full.members[full.lead].trace["log_likelihood"]["Y"] - full.trace["log_likelihood"]["Y"]
    assert np.allclose(gap, smooth(inputs).to_numpy() / 2)
    full.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert loaded.predict(NEW).sd.equals(full.predict(NEW).sd)
    assert loaded.plug_in().predict(NEW).sd.equals(plain.predict(NEW).sd)
    with pytest.warns(le.DataWarning, match="not converged"):
        assert plain.with_trace(full.trace).lead == full.lead
