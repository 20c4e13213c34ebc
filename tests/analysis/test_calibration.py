import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from subprocesses import run_python

import lightemu as le

SPACE = le.Space(
    {"a": le.Continuous(2, 4), "m/s": le.Continuous(1, 100, log=True), "c": le.Categorical(["p", "q"])}
)
X = le.latin_hypercube(SPACE, 30, seed=0)
Y = pd.DataFrame({"u": (X.a - 3) ** 2 + 0.3 * (X.c == "q"), "v": np.log(X["m/s"]) + np.sin(3 * X.a)})
OBSERVED = {"u": 0.5, "v": 2.0}


@pytest.fixture(scope="module")
def fit():
    return le.Lightweight("quadratic").fit(
        X, Y + np.random.default_rng(0).normal(0, 0.03, Y.shape), space=SPACE
    )


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_the_posterior_matches_quadrature_over_four_peaks(fit):
    """With no observation error, one output's likelihood is the emulator's own density."""
    result = le.calibrate(fit, {"u": 0.5}, sd=0, fixed={"m/s": 10}, priors={"c": {"p": 3, "q": 1}})
    grid = pd.DataFrame(
        {"a": np.tile(np.linspace(2, 4, 2000), 2), "m/s": 10, "c": np.repeat(["p", "q"], 2000)}
    )
    weights = np.exp(fit.predict(grid).logpdf(0.5)["u"]) * np.where(grid.c == "p", 3, 1)
    weights /= weights.sum()
    assert result.convergence.ok
    assert result.levels["c", "q"] == pytest.approx(weights[grid.c == "q"].sum(), abs=0.035)
    for cut in (2.3, 2.5, 3, 3.6, 3.7):
        assert (result.draws.a < cut).mean() == pytest.approx(weights[grid.a < cut].sum(), abs=0.035)


def test_normal_priors_and_a_linear_simulator_give_the_conjugate_posterior():
    inputs = pd.DataFrame(np.random.default_rng(0).uniform(-10, 10, (20, 3)), columns=["p", "q", "draw"])
    slopes = np.array([[1.0, 1.0], [2.0, -1.0], [0.0, 0.5]])
    linear = le.Lightweight("linear").fit(inputs, inputs.to_numpy() @ slopes)
    error, prior = np.array([[0.04, 0.01], [0.01, 0.02]]), pm.Normal.dist(1, 2)
    result = le.calibrate(linear, [3, 1], sd=error, discrepancy=0.1, priors=dict.fromkeys(inputs, prior))
    gain = slopes @ np.linalg.inv(error + 0.01 * np.eye(2))
    covariance = np.linalg.inv(gain @ slopes.T + np.eye(3) / 4)
    whitened = np.linalg.solve(
        np.linalg.cholesky(covariance), (result.draws - covariance @ (gain @ [3, 1] + 0.25)).T
    )
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.1)
    assert len(set(result.model.free_RVs)) == 3


def test_inputs_that_the_observations_ignore_keep_their_spread_among_many():
    x = np.random.default_rng(0).random((120, 40))
    linear = le.Lightweight("linear").fit(x, x[:, :20])
    sds = le.calibrate(linear, [0.4] * 20, sd=0.01, draws=500, chains=2).draws.std().to_numpy()
    assert sds[:20].mean() == pytest.approx(0.01, rel=0.04)
    assert (sds / np.ptp(x, axis=0))[20:].mean() == pytest.approx(12**-0.5, rel=0.04)


def test_the_model_is_the_density_that_was_sampled(fit):
    result = le.calibrate(fit, OBSERVED, sd=0.1, emulator_variance=False, draws=200, chains=2)
    assert [variable.name for variable in result.model.free_RVs] == list(result.trace["posterior"].data_vars)
    logp, gaps = result.model.compile_logp(jacobian=False), []
    for _, row in result.draws[::80].iterrows():
        point = {
            "a_interval__": np.log((row.a - 2) / (4 - row.a)),
            "m∕s_interval__": np.log((row["m/s"] - 1) / (100 - row["m/s"])),
            "c": int(row.c == "q"),
        }
        closed = stats.norm.logpdf([0.5, 2], fit.predict(row).mean, 0.1).sum() - np.log(row["m/s"])
        gaps.append(logp(point) - closed)
    assert np.ptp(gaps) < 1e-4


def test_the_emulators_variance_widens_the_posterior(fit):
    sds = [
        le.calibrate(fit, {"v": 2}, sd=0.01, fixed={"a": 3, "c": "p"}, emulator_variance=on)
        .summary()["sd"]
        .item()
        for on in (True, False)
    ]
    assert sds[0] > 10 * sds[1]


@pytest.mark.parametrize(
    "emulator", [le.Lightweight("quadratic"), le.GaussianProcess(), le.DefaultEmulator()]
)
def test_the_term_has_the_predictions_values_and_slopes(emulator):
    fitted, values = emulator.fit(X, Y, space=SPACE, seed=0), pt.dvector()
    term = le.emulator_term(fitted, {"a": values[0], "m/s": values[1], "c": "q"})
    total = term.mean @ np.array([1.0, 2.0]) + 30 * term.sd.sum()
    value, slopes = pytensor.function([values], [total, pytensor.grad(total, values)])([2.7, 20.0])

    def expected(a, speed):
        prediction = fitted.predict({"a": a, "m/s": speed, "c": "q"})
        return (prediction.mean.to_numpy() @ [1, 2]).item() + 30 * prediction.sd.to_numpy().sum()

    assert value == pytest.approx(expected(2.7, 20), rel=1e-6)
    differences = [expected(2.71, 20) - expected(2.69, 20), expected(2.7, 20.3) - expected(2.7, 19.7)]
    np.testing.assert_allclose(slopes, np.divide(differences, [0.02, 0.6]), rtol=3e-3)


def test_the_term_takes_vectors_and_codes(fit):
    term = le.emulator_term(fit, {"a": pt.as_tensor(3.3), "m/s": [5, 50], "c": pt.as_tensor([1, 0])}, "v")
    prediction = fit.predict({"a": [3.3, 3.3], "m/s": [5, 50], "c": ["q", "p"]})
    np.testing.assert_allclose(term.mean.eval(), prediction.mean[["v"]], rtol=1e-6)
    np.testing.assert_allclose(term.sd.eval(), prediction.sd[["v"]], rtol=1e-6)


def test_nuts_on_the_model_agrees(fit):
    result = le.calibrate(fit, {"v": 2}, sd=0.2, fixed={"a": 3, "c": "p"})
    trace = pm.sample(
        500, tune=150, chains=1, model=result.model, nuts_sampler="pymc", random_seed=0, progressbar=False
    )
    ours, theirs = (np.log(each["posterior"]["m∕s"].values) for each in (result.trace, trace))
    assert theirs.mean() == pytest.approx(ours.mean(), abs=0.25 * ours.std())
    assert theirs.std() == pytest.approx(ours.std(), rel=0.2)


def test_worker_processes_change_nothing(fit):
    assert fit.model.free_RVs  # a model that the fit has cached must not stop it travelling
    options = {"sd": 0.2, "draws": 250, "chains": 2, "priors": {"a": pm.Uniform.dist(3, 4)}}
    serial = le.calibrate(fit, OBSERVED, **options)
    with joblib.parallel_config("loky", n_jobs=2):
        assert le.calibrate(fit, OBSERVED, **options).draws.equals(serial.draws)
    assert serial.draws.a.min() > 3


def test_the_trace_can_be_saved_and_the_summary_keeps_the_names(fit, tmp_path):
    result = le.calibrate(fit, OBSERVED, sd=0.2, draws=250, chains=2)
    result.trace.to_netcdf(tmp_path / "trace.nc")
    assert list(result.summary().index) == ["a", "m/s"] and "m/s" in repr(result)
    np.testing.assert_array_equal(result.trace["posterior"]["a"].values.ravel(), result.draws.a)


def test_doubtful_posteriors_warn(fit):
    with pytest.warns(le.DataWarning, match="No inputs match.*'u'"):
        result = le.calibrate(fit, {"u": 50, "v": 2}, sd=0.1, emulator_variance=False, draws=250, chains=1)
    assert result.conflict.unreachable and result.conflict.leave_out == (("u",),)
    with pytest.warns(le.DataWarning, match="'a' is beyond its bounds"):
        le.calibrate(fit, {"v": 2}, sd=10, priors={"a": pm.Normal.dist(4, 0.2)}, draws=250, chains=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fixed": {"nope": 1}}, "'nope'"),
        ({"fixed": {"c": "r"}}, "known levels"),
        ({"fixed": {"a": 3, "m/s": 3, "c": "p"}}, "nothing to calibrate"),
        ({"fixed": {"c": "p"}, "priors": {"c": {"p": 1}}}, "both fixed"),
        ({"priors": {"a": 3}}, "use fixed="),
        ({"priors": {"a": pm.Flat.dist()}}, "proper"),
        ({"priors": {"a": stats.gamma}}, "its parameters"),
        ({"priors": {"a": stats.norm(3, -1)}}, "its parameters"),
        ({"priors": {"a": stats.norm([3, 4], 1)}}, "its parameters"),
        ({"priors": {"m/s": stats.uniform(-2, 1)}}, "Check their units"),
        ({"priors": {"c": {"r": 1}}}, "chances"),
        ({"priors": {"m/s": pm.Uniform.dist(-2, -1)}}, "Check their units"),
        ({"sd": 0, "emulator_variance": False}, "no variance"),
    ],
)
def test_bad_input_is_named(fit, options, words):
    with pytest.raises(le.InputError, match=words):
        le.calibrate(fit, OBSERVED, **{"sd": 0.1} | options)


def test_an_input_fixed_beyond_its_bounds_is_named(fit):
    with pytest.warns(le.DataWarning, match="'a' is fixed beyond its bounds"):
        le.calibrate(fit, {"v": 2}, sd=1, fixed={"a": 4.5, "c": "p"}, draws=125, chains=2)


def test_scipy_priors_come_back_when_the_observations_say_nothing(fit):
    priors = {"a": stats.Normal(mu=3, sigma=0.2), "m/s": stats.lognorm(0.5, scale=10)}
    result = le.calibrate(fit, OBSERVED, sd=1e4, priors=priors, fixed={"c": "p"})
    intervals = result.summary()[["lower", "upper"]]
    np.testing.assert_allclose(intervals.loc["a"], [2.608, 3.392], atol=0.04)
    np.testing.assert_allclose(intervals.loc["m/s"], priors["m/s"].interval(0.95), rtol=0.1)
    assert "95% intervals" in repr(result) and "95% intervals" in le.plot(result).get_suptitle()
    score, speed = result.model["normal score of m∕s"], result.model["m∕s"]
    assert speed.eval({score: 1.001}) == pytest.approx(10 * np.exp(0.5005), rel=1e-5)
    assert np.isfinite(result.model.compile_dlogp()(result.model.initial_point())).all()


def test_the_term_compiles_with_numba_and_no_warning(fit, tmp_path):
    """In a process of its own, since pytest sets the warning filters of an import aside."""
    fit.save(tmp_path / "fit.nc")
    script = """
import numpy as np, pytensor.tensor, lightemu as le
a = pytensor.tensor.dscalar()
mean = le.emulator_term(le.load("fit.nc"), {"a": a, "m/s": 5, "c": "p"}).mean
compiled = pytensor.function([a], mean, mode="NUMBA")
np.testing.assert_allclose(compiled(3.3), mean.eval({a: 3.3}, mode="FAST_COMPILE"))
"""
    assert b"Warning" not in run_python(script, tmp_path).stderr


def test_a_switch_coded_as_numbers_stays_at_one_of_its_two_values():
    inputs = X[["a"]].assign(switch=np.where(X.c == "q", 5, 2))
    noise = np.random.default_rng(0).normal(0, 0.01, (len(X), 2))
    fit = le.Lightweight("linear").fit(inputs, inputs.to_numpy() + noise)
    found = le.calibrate(fit, {"y1": 3.0, "y2": 4.9}, sd=0.1, draws=300, chains=2, seed=0)
    assert (found.draws["switch"] == 5).all() and found.convergence.ok
    assert "switch" in found.model.named_vars
