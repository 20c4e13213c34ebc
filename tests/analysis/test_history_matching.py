from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist
from subprocesses import loaded_modules

import lightemu as le
from lightemu.predictive.mixture import Mixture
from lightemu.simulators import relief

SPACE = le.Space({"a": le.Continuous(0, 1), "b": le.Continuous(0, 1), "c": le.Categorical(["p", "q"])})
X = le.latin_hypercube(SPACE, 40, seed=0)


def outputs(X):
    return pd.DataFrame({"u": X.a, "v": X.b, "w": X.a + X.b, "z": X.a + 10 * (X.c == "q"), "flat": 2.0})


@pytest.fixture(scope="module")
def exact():
    """An emulator without error, so that regions have closed forms."""
    return le.Lightweight("linear").fit(X, outputs(X), space=SPACE)


@pytest.fixture(scope="module")
def rough():
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 12)
    return le.Lightweight("linear").fit(X[:12], outputs(X[:12])[["u", "v"]] + 0.1 * noise, space=SPACE)


def test_implausibility_adds_the_three_covariances(rough):
    error, observed = np.array([[0.01, -0.004], [-0.004, 0.02]]), np.array([0.5, 0.4])
    match = le.history_match(rough, observed, sd=error, discrepancy={"v": 0.2, "u": 0.1}, points=2000)
    prediction = rough.predict(X[20:])
    gaps, sds = observed - prediction.mean.to_numpy(), prediction.sd.to_numpy()
    root = rough.predictive.posterior.scale_root
    scale = root.T @ root
    correlation = scale / np.sqrt(np.outer(scale.diagonal(), scale.diagonal()))
    totals = [np.outer(sd, sd) * correlation + error + np.diag([0.01, 0.04]) for sd in sds]
    np.testing.assert_allclose(match.implausibility(X[20:]), abs(gaps) / np.sqrt(sds**2 + [0.02, 0.06]))
    joint = [np.sqrt(gap @ np.linalg.solve(total, gap)) for gap, total in zip(gaps, totals, strict=True)]
    np.testing.assert_allclose(match.joint_implausibility(X[20:]), joint, rtol=1e-6)
    np.testing.assert_allclose(match.outputs["discrepancy_sd"], [0.1, 0.2])


def test_cutoffs_suit_the_outputs_and_the_tails(exact, rough):
    normal = le.history_match(exact, {"u": 0.5, "v": 0.5}, sd=0.1, points=1000)
    assert normal.joint_cutoff == pytest.approx(np.sqrt(stats.chi2.ppf(0.995, 2)), rel=1e-4)
    assert normal.cutoff == pytest.approx(stats.norm.isf(0.005 / 4), rel=1e-4)
    heavy = le.history_match(rough, {"u": 0.5, "v": 0.5}, sd=0, points=1000)
    point = X[20:21]
    drawn = rough.predict(point).sample(100_000, seed=0)[:, 0]
    drawn -= drawn.mean(axis=0)
    distances = np.sqrt((drawn * np.linalg.solve(np.cov(drawn.T), drawn.T).T).sum(axis=1))
    assert (distances > heavy.joint_cutoff).mean() == pytest.approx(0.005, abs=0.001)
    assert (distances > normal.joint_cutoff).mean() > 0.015


def test_the_share_and_its_error_match_a_strip(exact):
    match = le.history_match(exact, {"z": 10.5}, sd=0.05)
    assert match.error == pytest.approx(np.sqrt(0.15 * 0.85 / 100_000), rel=0.03)
    assert abs(match.retained - 0.15) < 3 * match.error
    assert set(match.propose(10, seed=0).c) == {"q"}


def test_a_tiny_region_is_measured_and_filled(exact):
    match = le.history_match(exact, {"u": 0.3, "v": 0.6}, sd=1e-5, cutoff=np.inf, joint_cutoff=3)
    disc = np.pi * 3e-5**2
    assert abs(match.retained - disc) < 4 * match.error < disc
    runs = match.propose(40, seed=0)
    assert len(runs) == 40 and np.hypot(runs.a - 0.3, runs.b - 0.6).max() < 3.001e-5
    assert pdist(runs[runs.c == "p"][["a", "b"]]).min() > 5e-6
    half = le.history_match(exact, {"u": 0.6}, sd=0.1, previous=match, points=1000)
    assert half.retained == pytest.approx(match.retained / 2, rel=0.1)


@pytest.mark.parametrize(("inputs", "observed"), [(8, 6), (25, 4)])
def test_a_tiny_ball_among_many_inputs_has_its_volume(inputs, observed):
    x = np.random.default_rng(0).random((60, inputs))
    fit = le.Lightweight("linear").fit(x, x[:, :observed])
    match = le.history_match(fit, [0.4] * observed, sd=0.01, cutoff=np.inf, joint_cutoff=3, points=10)
    ball = np.pi ** (observed / 2) / special.gamma(observed / 2 + 1) * 0.03**observed
    assert match.retained == pytest.approx(ball / np.ptp(x, axis=0)[:observed].prod(), rel=0.4)


def test_a_far_corner_among_many_inputs_has_its_volume():
    x = np.vstack([np.random.default_rng(0).random((60, 20)), np.zeros(20), np.ones(20)])
    match = le.history_match(le.Lightweight("linear").fit(x, x.sum(axis=1)), [0], sd=1, cutoff=3, points=10)
    volume = (3**20 - 20 * 2**20 + 190) / special.factorial(20)  # Irwin and Hall's
    assert match.retained == pytest.approx(volume, rel=0.5)


def test_more_runs_can_be_proposed_than_the_sweep_found(exact):
    match = le.history_match(exact, {"u": 0.5}, sd=0.02, points=1000)
    runs = match.propose(200, seed=0)
    assert len(match.inside) < 200 == len(runs.drop_duplicates()) and abs(runs.a - 0.5).max() < 0.0601


def test_waves_intersect_even_if_a_later_fit_has_a_narrower_space(exact):
    first = le.history_match(exact, {"z": 10.5}, sd=0.05)
    runs = first.propose(20, seed=0)
    with pytest.warns(le.DataWarning, match="'c' is the same"):
        later = le.Lightweight("linear").fit(runs, outputs(runs))
    second = le.history_match(later, {"v": 0.5}, sd=0.05, previous=first)
    assert abs(second.retained - 0.15 * 0.3) < 3 * second.error
    assert second.history["retained"].tolist() == [first.retained, second.retained]
    assert first.retains(second.propose(20, seed=0)).all()
    clash = le.history_match(later, {"u": 0.9}, sd=0.01, previous=second, points=2000)
    assert clash.empty and clash.blame == ("u",)


@pytest.mark.parametrize(
    ("observed", "blame", "words"),
    [
        ({"u": 0.5, "v": 7}, {"v"}, "reach"),
        ({"u": 0.5, "flat": 3}, {"flat"}, "reach"),
        ({"u": 0.2, "z": 0.8, "v": 0.5}, {"u", "z"}, "together"),
    ],
)
def test_an_empty_region_names_the_outputs_to_blame(exact, observed, blame, words):
    match = le.history_match(exact, observed, sd=0.01, points=2000)
    assert match.retained == 0 and set(match.blame) == blame and words in repr(match)
    with pytest.warns(le.DataWarning, match="empty"):
        assert match.propose(5).shape == (0, 3)


def test_constant_and_dependent_outputs_need_no_error():
    Y = np.sin(3 * X[["a", "b"]]).set_axis(["u", "v"], axis=1).assign(w=lambda Y: Y.u + Y.v, flat=0.0)
    fit = le.Lightweight("quadratic").fit(X[1:], Y[1:], space=SPACE)
    match = le.history_match(fit, Y.iloc[0], sd=0, points=5000)
    assert 0 < match.retained < 0.5 and match.retains(X[:1]).item()


@pytest.fixture(scope="module")
def many():
    """Enough runs for points to be ruled out with a bound on the variance first."""
    x = le.latin_hypercube(SPACE, 240, seed=0)
    Y = pd.DataFrame({"u": np.sin(14 * x.a * x.b), "v": abs(x.a - 0.4) + np.cos(9 * x.b) * (x.c == "q")})
    return le.fit(x, Y, space=SPACE, seed=0)


def test_the_overstated_variance_is_a_bound_and_leaves_the_mean(many):
    x, both = SPACE.from_cube(np.random.default_rng(0).random((500, 3))), np.arange(2)
    for predictive in (many.predictive, Mixture(many.predictive.members[-1:].__getitem__, np.ones(1), 1)):
        bound, exact = predictive.overstated().moments(x, both), predictive.moments(x, both)
        np.testing.assert_array_equal(bound.mean, exact.mean)
        assert (bound.variance > exact.variance).all()
        assert np.linalg.eigvalsh(bound.covariance() - exact.covariance()).min() > -1e-12


def test_the_bound_changes_neither_the_region_nor_what_each_output_rules_out(many, monkeypatch):
    match = partial(le.history_match, many, {"u": 0.5, "v": 0.2}, sd=0.02, points=30_000)
    quick = match()
    monkeypatch.setattr(type(many.predictive), "overstated", lambda predictive: predictive)
    plain = match()
    assert quick.retained == plain.retained and quick.inside.equals(plain.inside)
    np.testing.assert_allclose(quick.outputs["ruled_out"], plain.outputs["ruled_out"], atol=0.02)


def test_workers_change_nothing(rough):
    serial = le.history_match(rough, {"u": 0.5}, sd=0.01, points=120_000)
    with joblib.parallel_config("threading", n_jobs=2):
        shared = le.history_match(rough, {"u": 0.5}, sd=0.01, points=120_000)
    assert shared.retained == serial.retained and shared.inside.equals(serial.inside)


def test_three_waves_shrink_the_region_and_keep_the_truth():
    truth, runs, match = relief.random_inputs(1, seed=3), le.latin_hypercube(relief.space, 32, seed=0), None
    for _ in range(3):
        fit = le.GaussianProcess().fit(runs, relief(runs), space=relief.space)
        match = le.history_match(fit, relief(truth), sd=10, previous=match, points=30_000)
        runs = pd.concat([runs, match.propose(24, seed=0)], ignore_index=True)
    assert (np.diff(match.history["retained"]) < 0).all() and match.retains(truth).item()


def test_names_stay_text_and_missing_observations_are_left_out():
    fit = le.Lightweight("linear").fit(X, outputs(X).rename(columns={"u": "<script>"}), space=SPACE)
    with pytest.warns(le.DataWarning, match="'v' has no observed value"):
        match = le.history_match(fit, {"<script>": 9, "v": np.nan}, sd={"<script>": 0.1}, points=1000)
    assert match.blame == ("<script>",) and "<script>" not in match._repr_html_()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"observed": {"nope": 1}}, "no output 'nope'"),
        ({"observed": {}}, "one output or more"),
        ({"observed": [1, 2]}, "one finite value"),
        ({"observed": {"u": "high"}}, "must be numbers"),
        ({"sd": -1}, "0 or more"),
        ({"sd": None}, "finite"),
        ({"sd": {"u": 1}}, "no value for 'v'"),
        ({"sd": [1, 2, 3]}, "shape"),
        ({"discrepancy": [[1, 2], [2, 1]]}, "semi-definite"),
        ({"cutoff": 0}, "above 0"),
        ({"level": 99}, "probability"),
        ({"points": 0}, "whole number"),
        ({"previous": 1}, "wave before"),
        ({"space": {"a": le.Continuous(0, 1)}}, "'b', 'c'"),
    ],
)
def test_bad_input_is_named(exact, options, words):
    with pytest.raises(le.InputError, match=words):
        le.history_match(exact, **{"observed": {"u": 0.5, "v": 0.5}, "sd": 0.1} | options)


def test_neither_pymc_nor_arviz_is_loaded(tmp_path):
    code = """
import lightemu as le
fit = le.Lightweight("linear").fit({"x": range(0, 80, 10)}, {"y": [0, 1, 2, 3, 4, 5, 6, 7]})
print(le.history_match(fit, {"y": 3}, sd=1e-4, points=100).propose(5))
"""
    assert not loaded_modules(code, tmp_path) & {"pymc", "pytensor", "arviz", "arviz_stats"}


def test_new_runs_never_repeat_a_label():
    first = X.set_axis(range(1, 41))
    fit = le.GaussianProcess().fit(first, np.sin(4 * first.a + first.b).rename("u"), space=SPACE)
    match = le.history_match(fit, {"u": 0.5}, sd=0.2, points=2000)
    runs = match.propose(20, seed=0)
    for new in (runs, le.next_runs(fit, 2, seed=0), le.extend_design(SPACE, first, 2, seed=0)):
        assert list(new.index[:2]) == [41, 42]
    later = le.Lightweight("linear").fit(runs, outputs(runs), space=SPACE)
    assert le.history_match(later, {"v": 0.5}, sd=0.1, previous=match, points=2000).propose(1).index == [61]


def test_an_input_that_never_varied_rules_nothing_out_at_other_values(exact):
    first, held = le.history_match(exact, {"u": 0.5}, sd=0.05, points=2000), X.assign(b=0.1)
    with pytest.warns(le.DataWarning):
        later = le.Lightweight("linear").fit(held, outputs(held)["w"])
    with pytest.warns(le.DataWarning, match="'b' never varies"):
        second = le.history_match(later, {"w": 1.3}, sd=0.01, previous=first, points=2000)
    assert second.retains({"a": [0.5, 0.5], "b": [0.8, 0.1], "c": ["p", "p"]}).tolist() == [True, False]


def test_a_match_shows_only_its_results(exact):
    match = le.history_match(exact, {"u": 7, "v": 7}, sd=0.01, points=500)
    assert "the simulator cannot reach the observed 'u', 'v'." in " ".join(repr(match).split())
    assert not {"found", "reached", "failures", "region"} & set(dir(match))
