"""Runs that lack some outputs, against separate fits to the runs that have each."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import problem

import lightemu as le
from lightemu.cli import main
from lightemu.inputs.output_groups import group_outputs

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.DataWarning")

X, FULL = problem(60, noise=0.02)
NEW, TRUTH = problem(40, seed=1, noise=0.02)
FULL, TRUTH = FULL + 2, TRUTH + 2
HAS = X.x1 > X.x1.quantile(0.3)
Y = FULL.assign(y2=FULL.y2.where(HAS))
GP, LINEAR = le.GaussianProcess(), le.Lightweight("linear")
SHORT = {"draws": 50, "chains": 2, "seed": 0}


def by_hand(emulator, **options):
    space = le.Space.from_data(X)
    return [
        emulator.fit(X, Y[["y1", "y3"]], space=space, **options),
        emulator.fit(X[HAS], Y.loc[HAS, ["y2"]], space=space, **options),
    ]


def beside(tables):
    return pd.concat(tables, axis=1)[list(Y)]


@pytest.fixture(scope="module")
def fit():
    return GP.fit(X, Y)


@pytest.fixture(scope="module")
def apart():
    return by_hand(GP)


@pytest.mark.parametrize(
    "emulator",
    [LINEAR, GP, le.GaussianProcess(covariance="separate", transform="sqrt"), le.PrincipalComponentGP()],
)
def test_each_output_is_fitted_to_the_runs_that_have_it(emulator):
    with pytest.warns(le.DataWarning, match="'y2' lacks 18 of 60 runs") as caught:
        fit = emulator.fit(X, Y)
    assert len(caught) == 1 and fit.failed_runs == ()
    whole, parts = fit.predict(NEW), [each.predict(NEW) for each in by_hand(emulator)]
    for measure in (lambda p: p.mean, lambda p: p.sd, lambda p: p.quantile(0.1), lambda p: p.cdf(3.0)):
        assert_allclose(measure(whole), beside(map(measure, parts)), atol=1e-6)
    assert fit.predict(NEW[:0]).mean.shape == (0, 3)


def test_options_by_output_reach_their_groups():
    tobit = le.Tobit("linear", None, {"y1": 3.6, "y2": 3.4}).fit(X, Y, draws=0)
    alone = le.Tobit("linear", None, 3.4).fit(X[HAS], Y.y2[HAS], space=tobit.space, draws=0)
    assert_allclose(tobit.predict(NEW).mean.y2, alone.predict(NEW).mean.y2)
    assert_allclose(tobit.mode.loc["y2"], alone.mode.loc["y2"])
    scored = le.validate(tobit, X, Y).per_output.loc["y2", ["rmse", "brier", "censored"]]
    assert_allclose(scored, le.validate(alone, X[HAS], Y[HAS]).per_output.loc["y2", scored.index])

    def lightweight(scale):
        return le.Lightweight("linear", le.ConjugatePrior(0, 1, scale, 4))

    sd = lightweight([1, 5, 9]).fit(X, Y).predict(NEW).sd.y2
    assert_allclose(sd, lightweight(5).fit(X[HAS], Y.y2[HAS]).predict(NEW).sd.y2)


def test_counts():
    counts = (3 * Y).round()
    fit = le.GeneralizedLinear("linear", "binomial", dict.fromkeys(Y, 30)).fit(X, counts, draws=0)
    assert le.cross_validate(fit, 3).per_output.notna().all(axis=None)


def test_validation_scores_each_output_on_its_own_runs(fit, apart):
    test = TRUTH.assign(y1=TRUTH.y1.mask(TRUTH.index < 9), y2=TRUTH.y2.mask(TRUTH.index > 30, -999))
    result = le.validate(fit, NEW, test)
    for name, own, rows in [("y1", 0, slice(9, None)), ("y2", 1, slice(31)), ("y3", 0, slice(None))]:
        expected = le.validate(apart[own], NEW[rows], TRUTH[rows]).per_output.loc[name]
        assert_allclose(result.per_output.loc[name], expected, rtol=1e-5)
    assert result.qq.count().tolist() == [31, 31, 40] and result.joint.outputs == ("y1", "y3")
    expected = pd.concat([le.cross_validate(each).per_output for each in apart]).sort_index()
    assert_allclose(le.cross_validate(fit).per_output, expected, rtol=1e-5)
    compared = le.compare({"gp": fit, "linear": LINEAR.fit(X, Y)}, folds=3)
    assert compared.validations["gp"].mean.count().tolist() == [60, 42, 60]


def test_an_output_that_no_test_run_has_is_untested(fit):
    result = le.validate(fit, NEW, TRUTH.assign(y3=np.nan))
    assert "'y3' is untested" in result.verdict and result.per_output.loc["y3"].isna().all()
    assert np.isfinite(result.overall).all()
    for kind in ("predicted", "qq", "coverage"):
        le.plot(result, kind)


def test_sensitivity_stays_exact(fit, apart):
    indices, expected = le.sobol(fit), [le.sobol(each, draws=2) for each in apart]
    assert fit.predictive.as_linear()
    assert_allclose(indices.total, beside(each.total for each in expected), atol=1e-3)
    assert_allclose(
        le.main_effects(fit)["x1"].sd, beside(le.main_effects(each)["x1"].sd for each in apart), 1e-4
    )


def test_sums_draws_and_moments(fit, apart):
    prediction = fit.predict(NEW[:3])
    total, draws = prediction.combine({"total": [1, 1, 1]}), prediction.sample(20_000, seed=0)
    assert_allclose(total.sd.total, draws.sum(axis=2).std(axis=0), rtol=0.05)
    assert_allclose(total.mean.total, prediction.mean.sum(axis=1))
    covariance = fit.predictive.moments(prediction.x, np.array([2, 1, 0])).covariance()
    own = apart[0].predictive.moments(prediction.x, np.array([1, 0])).covariance()
    assert_allclose(covariance[:, ::2, ::2], own, rtol=1e-5)
    assert_allclose(covariance.sum(axis=(1, 2)), total.sd.total**2)


def test_calibration_finds_the_inputs(fit):
    truth = NEW[NEW.x1 > X.x1.median()].iloc[0]
    fixed = truth.drop("x1").to_dict()
    found = le.calibrate(fit, TRUTH.loc[truth.name].to_dict(), 0.02, fixed=fixed, seed=0)
    assert abs(found.trace["posterior"]["x1"].mean() - truth.x1) < 0.2 * X.x1.std()


def test_next_runs_do_not_chase_an_output_to_where_it_is_undefined(fit):
    assert (le.next_runs(fit, 10, seed=0).x1 > X.x1.quantile(0.3)).sum() >= 5


def test_the_attributes_of_an_ordinary_fit_answer(fit, apart):
    assert_allclose(fit.r, apart[0].r, rtol=1e-5)
    assert fit.log_evidence == pytest.approx(sum(each.log_evidence for each in apart))
    assert le.GaussianProcess(covariance="separate").fit(X, Y).r.index.tolist() == list(Y)
    expected = pd.concat([each.coefficients() for each in by_hand(LINEAR)]).loc[list(Y)]
    pd.testing.assert_frame_equal(LINEAR.fit(X, Y).coefficients(), expected)
    assert not hasattr(fit, "choice")


@pytest.mark.parametrize("emulator", [LINEAR, GP, le.GaussianProcess(covariance="separate")])
def test_sampling_and_saving(emulator, tmp_path):
    fit = emulator.fit(X, Y).sample(**SHORT)
    assert all(each.trace is not None for each in fit.fits)
    draws, alone = fit.trace["posterior"]["B"], fit.fits[0].trace["posterior"]["B"]
    assert draws["output"].values.tolist() == list(Y)
    assert_allclose(draws.sel(output=alone["output"]), alone)
    assert draws["term"].equals(alone["term"])
    assert len(fit.convergence.table) == sum(len(each.convergence.table) for each in fit.fits)
    assert {each.name for each in fit.model.free_RVs} <= set(fit.trace["posterior"])
    assert fit.plug_in().trace is None
    fit.save(tmp_path / "fit.nc")
    for again in (le.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(again.predict(NEW).sd, fit.predict(NEW).sd)


def test_an_output_with_too_few_runs_is_named():
    for count, message in [(0, "'y2' has no value"), (1, "'y2' has values in 1 of"), (3, "in 3 of 60")]:
        with pytest.raises(le.InputError, match=message):
            LINEAR.fit(X, FULL.assign(y2=FULL.y2[:count]))


@pytest.mark.parametrize("levels", [["a"], ["a", "b"]])
def test_an_output_that_some_levels_lack(levels):
    has, inside = ~X.c.isin(levels), ~NEW.c.isin(levels)
    fit = LINEAR.fit(X, FULL.assign(y2=FULL.y2.where(has)))
    with pytest.warns(le.DataWarning, match="no run with output 'y2'"):
        prediction = fit.predict(NEW)
    assert_allclose(prediction.sd.y1, LINEAR.fit(X, FULL).predict(NEW).sd.y1)
    assert_allclose(prediction.mean.y2[inside], LINEAR.fit(X[has], FULL[has]).predict(NEW[inside]).mean.y2)
    assert (prediction.sd.y2[~inside] > FULL.y2[has].std()).all()
    assert le.cross_validate(fit).mean.y2.count() == has.sum()
    assert le.sobol(fit, draws=4).total.notna().all(axis=None)


def test_copies_of_a_run_are_scored_once():
    fit = GP.fit(pd.concat([X[:5], X], ignore_index=True), pd.concat([Y[:5], Y], ignore_index=True))
    assert_allclose(le.cross_validate(fit).per_output, le.cross_validate(GP.fit(X, Y)).per_output)


def test_emulators_of_whole_runs_leave_the_run_out():
    with pytest.warns(le.DataWarning, match="some only in 'y2'"):
        assert len(le.TimeInputGP().fit(X, Y).failed_runs) == 18
    assert len(le.select_terms(LINEAR, X, Y, seed=0).runs) == 42


def test_no_output_gives_up_many_runs():
    present = np.random.default_rng(0).random((200, 40)) > 0.005
    present[:100, 0] = False
    groups = group_outputs(present)
    assert len(groups) <= 6 and sorted(np.concatenate(groups)) == list(range(40))
    for group in groups:
        assert present[:, group].all(axis=1).sum() >= 0.9 * present[:, group].sum(axis=0).max()


def test_scattered_gaps_in_hundreds_of_outputs_are_imputed():
    def curves(x):
        t = np.linspace(0, 1, 200)
        return np.sin(3 * x[:, :1] * (1 + t)) + x[:, 1:2] * np.exp(-t * x[:, 2:])

    rng = np.random.default_rng(0)
    x, new = rng.random((50, 3)), rng.random((200, 3))
    gappy = np.where(rng.random((50, 200)) < 0.05, np.nan, curves(x))
    fit, full = GP.fit(x, gappy), GP.fit(x, curves(x))
    errors = [np.std(each.predict(new).mean.to_numpy() - curves(new)) for each in (fit, full)]
    assert len(fit.fits) == 1 and errors[0] < 1.1 * errors[1]
    for folds in (None, 3):
        assert np.array_equal(le.cross_validate(fit, folds).mean.isna(), np.isnan(gappy))


def test_the_default_emulator_from_the_command_line(tmp_path, capsys):
    pd.concat([X, Y], axis=1).to_csv(table := tmp_path / "runs.csv", index=False)
    saved, report = tmp_path / "fit.nc", tmp_path / "report.html"
    main(["fit", str(table), "--outputs", "y*", "--save", str(saved), "--report", str(report)])
    assert "'y2', on 42 runs" in capsys.readouterr().out and "lacks 18 of 60" in report.read_text()
    fit = le.load(saved)
    assert fit.choice.equals(fit.main.choice) and fit.coefficients().index.levels[0].tolist() == list(Y)
