from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

import lightemu as le
from lightemu.analysis.validation.joint import beta_product_tails, joint_test
from lightemu.inputs.folds import assign_folds
from lightemu.models.lightweight import LightweightFit

LINEAR = le.Lightweight("linear")
MIXING = np.array([[1.0, 0.8, 0.5], [0, 0.6, 0.5], [0, 0, 0.7]])


def linear_runs(count, rng, noise=0.05):
    X = pd.DataFrame(rng.uniform(size=(count, 3)), columns=["a", "b", "c"])
    y = 5 + X.to_numpy() @ (MIXING + 2) + noise * rng.standard_normal((count, 3)) @ MIXING
    return X, pd.DataFrame(y, columns=["u", "v", "w"])


def smooth_runs(count, rng):
    X = pd.DataFrame(rng.uniform(size=(count, 2)), columns=["a", "b"])
    return X, pd.DataFrame({"u": np.sin(6 * X.a) + X.b, "v": np.cos(4 * X.a * X.b)})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def fit(rng):
    return LINEAR.fit(*linear_runs(60, rng))


def test_measures_follow_their_definitions(fit, rng):
    X, Y = linear_runs(40, rng)
    result, prediction = le.validate(fit, X, Y), fit.predict(X)
    errors, (lower, upper) = Y - prediction.mean, prediction.interval()
    terms = {
        "rmse": errors**2,
        "error": errors**2 / fit.runs.y.var(axis=0),
        "rmspe": (errors / prediction.sd) ** 2,
        "coverage": (lower <= Y) & (upper >= Y),
        "width": upper - lower,
        "relative_width": (upper - lower) / Y.abs(),
        "relative_mse": (errors / Y) ** 2,
    }
    for name, values in terms.items():
        power = 0.5 if name in ("rmse", "error", "rmspe") else 1
        np.testing.assert_allclose(result.per_output[name], values.mean() ** power)
        assert result.overall[name] == pytest.approx(values.to_numpy().mean() ** power)
    assert result.qq_df == 56
    np.testing.assert_allclose(result.qq, np.sort(errors / prediction.sd, axis=0) * np.sqrt(56 / 54))
    np.testing.assert_allclose(special.stdtr(56, result.qq.index.to_numpy()), (np.arange(40) + 0.5) / 40)


def test_crps_matches_quadrature(rng):
    fit = LINEAR.fit(*linear_runs(9, rng))
    X, Y = linear_runs(1, rng)
    ((_, predictive),) = fit.predict(X).marginals()
    y = Y.iloc[0, 0]
    below = integrate.quad(lambda t: predictive.cdf(t)[0, 0] ** 2, -np.inf, y)[0]
    above = integrate.quad(lambda t: (1 - predictive.cdf(t)[0, 0]) ** 2, y, np.inf)[0]
    assert le.validate(fit, X, Y).per_output.crps["u"] == pytest.approx(below + above, rel=1e-5)


@pytest.mark.filterwarnings("ignore::lightemu.errors.DataWarning")
@pytest.mark.parametrize("name", ["diamond", "jules", "al5083", "sicopolis"])
def test_a_linear_fit_reproduces_the_reference_regression(ensemble, name):
    X, Y, X_test, Y_test, reference = ensemble(name)
    result, baseline = le.validate(LINEAR.fit(X, Y), X_test, Y_test), reference["linear_baseline"]
    assert len(result.observed) == baseline["n_test_used"]
    for ours, theirs in {
        "rmse": "test_rmse",
        "coverage": "test_coverage_95",
        "width": "test_mean_width_95",
    }.items():
        expected = pd.Series(baseline[theirs], dtype=float).dropna()
        np.testing.assert_allclose(result.per_output[ours][expected.index], expected, rtol=1e-6)
    assert len(repr(result).splitlines()) < 40


def test_columns_are_matched_by_name(fit, rng):
    X, Y = linear_runs(20, rng)
    table = pd.concat([X, Y], axis=1).iloc[:, ::-1].assign(comment="text", unused=np.nan)
    assert le.validate(fit, table, table).per_output.equals(le.validate(fit, X, Y).per_output)
    with pytest.raises(le.InputError, match="no column 'v'"):
        le.validate(fit, X, Y.drop(columns="v"))
    with pytest.raises(le.InputError, match="fitted emulator"):
        le.validate(LINEAR, X, Y)


def test_failed_and_extrapolated_runs_are_named(fit, rng):
    X, Y = linear_runs(20, rng)
    Y.loc[3, "u"], X.loc[3, "a"], X.loc[5, "a"] = np.inf, np.nan, 2.0
    with pytest.warns(le.DataWarning, match="run 3") as caught:
        result = le.validate(fit, X, Y)
    assert len(caught) == 1 and result.failed_runs == (3,) and 5 in result.extrapolated_runs
    assert result.overall.equals(le.validate(fit, X.drop(3), Y.drop(3)).overall)


@pytest.mark.filterwarnings("error")
def test_constant_exact_and_zero_outputs_do_not_spoil_the_figures(rng):
    (X, Y), (X_test, Y_test) = linear_runs(60, rng), linear_runs(60, rng)
    plain = le.validate(LINEAR.fit(X, Y), X_test, Y_test)
    fit = LINEAR.fit(X, Y.assign(flat=0.0, exact=X.a + 1e6))
    Y_test = Y_test.assign(flat=0.0, exact=X_test.a + 1e6)
    result = le.validate(fit, X_test, Y_test)
    np.testing.assert_allclose(result.overall[["rmspe", "coverage"]], plain.overall[["rmspe", "coverage"]])
    assert result.calibration == "good" and result.joint.outputs == ("u", "v", "w")
    Y_test.loc[0, ["flat", "u"]] = 1e-12, 0.0
    changed = le.validate(fit, X_test, Y_test)
    assert "'flat' was constant" in changed.verdict and np.isfinite(changed.overall).all()
    assert le.cross_validate(LINEAR.fit(X, X.a.rename("y"))).accuracy == "exact"
    assert "constant" in repr(le.cross_validate(LINEAR.fit(X, np.ones(60))))


def test_training_runs_are_recognised(rng):
    X, Y = smooth_runs(25, rng)
    fit = le.GaussianProcess(nugget=0).fit(X, Y)
    with pytest.warns(le.DataWarning, match="training runs"):
        result = le.validate(fit, X, Y)
    assert "training runs" in result.verdict and result.joint is None and "training" in result.joint_reason
    X_new, Y_new = smooth_runs(10, rng)
    result = le.validate(fit, pd.concat([X_new, X_new, X + 1e-8]), pd.concat([Y_new, Y_new, Y]))
    assert result.joint.run_count <= 10 and np.isfinite(result.joint.log_statistic)


def test_the_result_is_immutable_and_escapes_names(rng):
    X, Y = linear_runs(30, rng)
    result = le.cross_validate(LINEAR.fit(X, Y.assign(**{"<script>": 1.0})))
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    table = result.per_output
    table.iloc[:] = 0
    assert result.per_output.rmse["u"] > 0
    with pytest.raises(FrozenInstanceError):
        result.joint = None


@pytest.mark.parametrize(
    ("noise", "count", "calibration"),
    [(0.05, 200, "good"), (0.15, 200, "too narrow"), (0.01, 200, "too wide"), (0.05, 4, "unclear")],
)
def test_the_verdict_tells_calibration_from_accuracy(fit, rng, noise, count, calibration):
    result = le.validate(fit, *linear_runs(count, rng, noise))
    assert result.calibration == calibration and result.accuracy in ("high", "moderate")


def test_a_right_model_is_seldom_blamed_when_its_outputs_move_as_one(rng):
    blamed = 0
    for _ in range(40):
        X, Y = linear_runs(50, rng)
        copies = np.outer(Y.u, np.arange(1, 41))
        result = le.validate(LINEAR.fit(X[:30], copies[:30]), X[30:], copies[30:])
        blamed += "narrow" in result.verdict
    assert blamed <= 2


def test_a_poor_polynomial_is_pointed_to_the_gaussian_process(rng):
    result = le.cross_validate(LINEAR.fit(*smooth_runs(50, rng)))
    assert result.accuracy in ("low", "poor") and "GaussianProcess" in result.advice[0]


@pytest.mark.parametrize(("k", "df", "runs"), [(1, 5, 3), (2, 3, 1), (5, 26, 40), (20, 30, 1000)])
def test_beta_product_tails_match_simulation(rng, k, df, runs):
    a = (k + df - np.arange(1, k + 1)) / 2
    draws = np.log(rng.beta(a, runs / 2, (40_000, k))).sum(axis=1)
    for log_u in [*np.quantile(draws, [0.005, 0.05, 0.5, 0.95]), draws.mean()]:
        share = (draws <= log_u).mean()
        assert beta_product_tails(log_u, a, runs / 2) == pytest.approx((share, 1 - share), abs=0.01)
    assert beta_product_tails(0.0, a, runs / 2) == (1, 0)
    assert beta_product_tails(-1e5, a, runs / 2) == pytest.approx((0, 1))


@pytest.mark.parametrize("case", ["weak", "many outputs", "proper"])
def test_joint_p_values_are_uniform_under_the_model(rng, case):
    X, k = linear_runs(24, rng)[0], 30 if case == "many outputs" else 3
    prior = le.ConjugatePrior(scale=1.0, df=4) if case == "proper" else "weak"
    template = le.Lightweight("linear", prior).fit(X[:12], rng.standard_normal((12, k)))
    x, p_values = template.predict(X[12:]).x, []
    for _ in range(300):
        y = rng.standard_normal((24, k))
        if case == "proper":
            root = rng.standard_normal((4 + k - 1, k))
            y = y @ np.linalg.cholesky(np.linalg.inv(root.T @ root)).T
        predictive = replace(template, runs=replace(template.runs, y=y[:12])).predictive
        p_values.append(joint_test(predictive, x, y[12:], template.outputs, np.ones(k, bool)).p_too_large)
    assert np.abs(np.sort(p_values) - np.linspace(0, 1, 300)).max() < 1.63 / np.sqrt(300)


def test_the_joint_test_sees_wrong_correlation_that_coverage_misses(fit, rng):
    X, Y = linear_runs(1200, rng, noise=0)
    result = le.validate(fit, X, Y + 0.05 * rng.standard_normal(Y.shape))
    assert result.overall.coverage > 0.92 and result.joint.p_too_large < 0.01
    assert result.joint.run_count == 1000 and "joint test" in result.verdict
    assert le.validate(fit, *linear_runs(50, rng, noise=0.01)).joint.p_too_small < 0.001


def test_the_joint_test_drops_collinear_outputs_and_needs_a_joint_distribution(rng):
    (X, Y), (X_test, Y_test) = linear_runs(30, rng), linear_runs(30, rng)
    plain = le.validate(LINEAR.fit(X, Y), X_test, Y_test).joint
    fit = LINEAR.fit(X, Y.assign(total=Y.sum(axis=1)))
    joint = le.validate(fit, X_test, Y_test.assign(total=Y_test.sum(axis=1))).joint
    assert joint.statistic == pytest.approx(plain.statistic) and joint.notes
    result = le.validate(le.GaussianProcess(covariance="diagonal").fit(X, Y), X_test, Y_test)
    assert result.joint is None and "joint distribution" in repr(result)


@pytest.mark.parametrize("emulator", [le.Lightweight("quadratic"), le.GaussianProcess(trend="linear")])
@pytest.mark.parametrize("repeats", [[], [0, 0, 5]])
def test_leave_one_out_matches_refitting(rng, emulator, repeats):
    X, Y = (table.iloc[[*range(20), *repeats]].reset_index(drop=True) for table in smooth_runs(20, rng))
    fit = emulator.fit(X, Y + 0.05 * rng.standard_normal(Y.shape))
    result, groups = le.cross_validate(fit), fit.runs.groups
    for group in np.unique(groups):
        held = groups == group
        prediction = replace(fit, runs=fit.runs.take(~held)).predict(X[held])
        np.testing.assert_allclose(result.mean[held], prediction.mean, atol=1e-7)
        np.testing.assert_allclose(result.upper[held], prediction.interval()[1], atol=1e-7)
    assert np.isfinite(result.qq).all(axis=None) and np.isinf(result.qq_df) == bool(repeats)
    assert ("flatter" in repr(result)) == isinstance(emulator, le.GaussianProcess)


def test_folds_are_seeded_and_keep_repeats_together(rng):
    X, Y = linear_runs(24, rng)
    fit = LINEAR.fit(pd.concat([X[:12]] * 2, ignore_index=True), Y)
    folds = assign_folds(fit.runs.groups, 4, rng)
    assert (folds[:12] == folds[12:]).all() and (np.bincount(folds) == 6).all()
    np.testing.assert_allclose(le.cross_validate(fit, 12).overall, le.cross_validate(fit).overall)
    first, again, other = (le.cross_validate(fit, 4, seed).mean for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    for bad in (1, 2.5, 13):
        with pytest.raises(le.InputError, match="folds"):
            le.cross_validate(fit, bad)


@pytest.mark.parametrize("folds", [None, 5])
def test_the_only_run_at_a_level_is_left_out(rng, folds):
    X, Y = linear_runs(31, rng)
    result = le.cross_validate(LINEAR.fit(X.assign(kind=["p", "q"] * 15 + ["rare"]), Y), folds)
    assert result.unpredictable_runs == (30,) and "run 30" in repr(result)
    assert np.isfinite(result.overall).all()


def test_without_a_closed_form_it_refits(fit, monkeypatch):
    monkeypatch.setattr(LightweightFit, "leave_one_out", lambda self: None)
    assert le.cross_validate(fit).overall.equals(le.cross_validate(fit, folds=10).overall)
