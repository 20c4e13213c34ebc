import json
import re
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from every_emulator import (
    COMPONENTS,
    DEFAULT,
    EMULATORS,
    NEW,
    TIME_INPUT,
    TOBIT,
    TRANSFORMED,
    TRUTH,
    X,
    Y,
    assert_unchanged,
    at_times,
    base_fit,
    error,
    with_repeat,
)
from numpy.testing import assert_allclose, assert_array_equal
from textbook import SPACE

import lightemu as le

pytestmark = pytest.mark.filterwarnings("error::lightemu.DataWarning", "error::RuntimeWarning")


def test_the_limit_censors_some_runs():
    assert 0.05 < (Y["y1"] > TOBIT.upper).mean() < 0.5


@pytest.mark.parametrize("move", [0, 1e-12])
def test_a_repeated_run_costs_no_accuracy(emulator, move):
    assert error(emulator.fit(*with_repeat(move), seed=0)) < 1.05 * error(base_fit(emulator))


def test_conflicting_repeats_are_noise(emulator):
    fit = emulator.fit(*with_repeat(change=0.02), seed=0)
    assert error(fit) < error(base_fit(emulator)) + 0.02
    assert (fit.predict(X[7:8]).sd > 1e-3).all(axis=None)


def test_conflicting_repeats_cannot_be_interpolated():
    with pytest.raises(le.InputError, match="runs 7, 60"):
        le.GaussianProcess(nugget=0).fit(*with_repeat(change=0.02))


def test_repeats_are_left_out_together():
    inputs, outputs = with_repeat(change=0.02)
    left_out = le.Lightweight().fit(inputs, outputs).leave_one_out()
    expected = le.Lightweight().fit(X.drop(7), Y.drop(7)).predict(inputs.loc[[7, 60]])
    assert_allclose(left_out.mean[[7, 60]], expected.mean)
    assert_allclose(left_out.sd[[7, 60]], expected.sd)


@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_output_is_predicted_exactly_and_changes_nothing(emulator, value):
    outputs = Y.assign(flat=value)[["flat", *Y]]
    prediction = at_times(emulator, range(4)).fit(X, outputs, seed=0).predict(NEW)
    assert (prediction.mean["flat"] == value).all()
    assert_unchanged(prediction, emulator, tolerance=1e-2)
    assert (prediction.sd["flat"] == 0).all()
    assert (prediction.sample(3, seed=0)[:, :, 0] == value).all()


def test_a_vanishing_output_is_named_and_constant_beside_the_others(emulator):
    with pytest.warns(le.DataWarning, match="'y4' varies by less"):
        prediction = emulator.fit(X, Y.assign(y4=1e-262 * X.x1), seed=0).predict(NEW)
    assert prediction.mean["y4"].between(0, 1e-262).all()
    assert_unchanged(prediction, emulator, tolerance=1e-2)


def test_every_output_may_be_constant(emulator):
    assert (emulator.fit(X, np.full(60, 0.1), seed=0).predict(NEW).quantile(0.9) == 0.1).all(axis=None)


@pytest.mark.parametrize("value", [0.1, 3, "on", True])
def test_a_constant_input_is_named_and_ignored(emulator, value):
    with pytest.warns(le.DataWarning, match="'fixed'"):
        fit = emulator.fit(X.assign(fixed=value), Y, seed=0)
    assert_unchanged(fit.predict(NEW.assign(fixed=value)), emulator)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_the_units_of_inputs_do_not_matter(emulator, scale, shift):
    inputs, new = (table.assign(**table.iloc[:, :3] * scale + shift) for table in (X, NEW))
    assert_unchanged(emulator.fit(inputs, Y, seed=0).predict(new), emulator, tolerance=1e-2)


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e7), (np.array([1e-8, 1, 1e8]), 0)])
def test_predictions_follow_the_units_of_outputs(emulator, scale, shift):
    if emulator is TIME_INPUT and np.ndim(scale):
        pytest.skip("its outputs are one quantity, with one unit and one variance")
    if emulator is TRANSFORMED and shift:
        pytest.skip("a transform depends on where zero lies")
    moved = emulator
    if emulator is TOBIT:
        moved = replace(emulator, upper=dict(zip(Y, np.full(3, emulator.upper) * scale + shift, strict=True)))
    assert_unchanged(moved.fit(X, Y * scale + shift, seed=0).predict(NEW), emulator, scale, shift, 1e-2)


def test_failed_runs_are_named_once_and_left_out(emulator):
    failed = pd.DataFrame([[np.nan] * 3, [1, np.inf, 1], [np.inf, -np.inf, np.nan]], [70, 71, 72], list(Y))
    inputs = NEW[:3].set_axis(failed.index).assign(x1=[5, np.nan, 0.5], c=["a", "b", "z"])
    with pytest.warns(le.DataWarning, match="runs 70, 71, 72") as caught:
        fit = emulator.fit(pd.concat([inputs, X]), pd.concat([failed, Y]), seed=0)
    assert len(caught) == 1
    assert fit.failed_runs == (70, 71, 72)
    assert_unchanged(fit.predict(NEW), emulator)


@pytest.mark.parametrize(("level", "shown"), [("z", "'z'"), (None, "missing"), (np.nan, "missing"), (0, "0")])
def test_an_unknown_level_is_an_error(emulator, level, shown):
    with pytest.raises(le.InputError, match=f"'c' has .*{shown}.*'a', 'b', 'c'"):
        base_fit(emulator).predict(NEW.assign(c=level))


def test_a_declared_level_without_runs_is_not_taken_for_the_baseline(emulator):
    fit = emulator.fit(X[X.c != "c"], Y[X.c != "c"], space=SPACE, seed=0)
    with pytest.raises(le.InputError, match=r"'c' has 'c'.*'a', 'b'"):
        fit.predict(NEW)


def test_points_outside_the_runs_are_marked(emulator):
    prediction = base_fit(emulator).predict(X[:3].assign(x2=[-1, 0.5, 3]))
    assert list(prediction.extrapolated) == [True, False, True]
    at_limit = (prediction.mean.loc[2] > TOBIT.upper - 1e-6) & (emulator is TOBIT)
    assert ((prediction.sd.loc[2] > prediction.sd.loc[1]) | at_limit).all()


def test_columns_are_matched_by_name(emulator):
    fit = base_fit(emulator)
    assert_unchanged(fit.predict(NEW.assign(run=range(40)).iloc[:, ::-1]), emulator)
    with pytest.raises(le.InputError, match="no column 'x2'"):
        fit.predict(NEW.drop(columns="x2"))


@pytest.mark.parametrize(
    "ids", [{"run_id": range(60)}, {"Unnamed: 0": range(60)}, {"tag": [f"r{i}" for i in range(60)]}]
)
def test_a_run_id_is_not_an_input(emulator, ids):
    with pytest.warns(le.DataWarning, match=next(iter(ids))):
        fit = emulator.fit(X.assign(**ids), Y, seed=0)
    assert_unchanged(fit.predict(NEW), emulator)


def test_a_row_number_under_another_name_is_pointed_out(emulator):
    with pytest.warns(le.DataWarning, match="'k' .* row number"):
        emulator.fit(X.assign(k=range(60)), Y, seed=0)


@pytest.mark.parametrize("outputs", [Y, Y.y2], ids=["three", "one"])
def test_results_are_always_points_by_outputs(emulator, outputs):
    fit = emulator.fit(X, outputs, seed=0)
    for points in (0, 1, 3):
        prediction, shape = fit.predict(NEW[:points]), (points, len(fit.outputs))
        assert prediction.mean.shape == prediction.sd.shape == prediction.cdf(0).shape == shape
        assert prediction.sample(2, seed=0).shape == (2, *shape)
    rows = [fit.predict(NEW.iloc[row]) for row in range(3)]
    assert_allclose(pd.concat([row.mean for row in rows]), prediction.mean, atol=1e-7)
    assert_allclose(pd.concat([row.sd for row in rows]), prediction.sd, rtol=1e-4)


@pytest.mark.parametrize("formula", ["x1", "x1 * x2"])
def test_an_exact_polynomial_has_a_finite_variance_at_and_beside_runs(emulator, formula):
    if emulator is TRANSFORMED:
        formula = f"({formula}) ** 2"  # so that it is exact on the scale that is modelled
    points = pd.concat([X, X.assign(x1=X.x1 + 1e-10), NEW], ignore_index=True)
    prediction = at_times(emulator, [0]).fit(X, X.eval(formula).rename("y"), seed=0).predict(points)
    assert prediction.sd["y"].between(0, 0.01).all()
    assert_allclose(prediction.mean["y"], points.eval(formula), atol=1e-3)
    assert np.isfinite(prediction.sample(2, seed=0)).all()


def test_memory_is_bounded(emulator):
    """Correlations to the runs, all at once, would take 480 bytes a point."""
    # Distributions that are twice the size are kept up to a fixed budget, which more points go beyond.
    count = 2_100_000 if emulator in (TOBIT, TRANSFORMED) else 200_000
    fit, points = base_fit(emulator), NEW.iloc[np.arange(count) % 40]
    expected = fit.predict(NEW).sd
    _ = fit.predict(points[:40_000]).sd  # What several blocks import or compile must not be counted.
    tracemalloc.start()
    try:
        sd = fit.predict(points).sd
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 160 * len(points)
    assert_allclose(sd[-40:], expected, rtol=1e-4)


def test_draws_keep_a_constraint_among_outputs(emulator):
    if emulator is TOBIT:
        pytest.skip("its outputs are independent by definition")
    if emulator is TRANSFORMED:
        pytest.skip("the constraint is not linear on the scale that it models")
    if emulator is TIME_INPUT:
        pytest.skip("its outputs are one quantity over time, correlated by a kernel")
    fit = emulator.fit(X, Y.assign(y4=Y.sum(axis=1)), seed=0)
    prediction = fit.predict(NEW)
    draws = prediction.sample(20, seed=0)
    assert_allclose(draws[:, :, :3].sum(axis=2), draws[:, :, 3], atol=1e-9)
    if emulator in (COMPONENTS, DEFAULT):  # An added output changes the principal components.
        assert error(fit) < 1.5 * error(base_fit(emulator))
    else:
        assert_unchanged(prediction, emulator, tolerance=1e-2)


def test_there_may_be_more_outputs_than_runs(emulator, request):
    def field(inputs):
        times = np.linspace(0, 1, 200)
        return np.sin(2 * np.outer(inputs.x1, times) + inputs[["x2"]].to_numpy()) + np.outer(inputs.x3, times)

    prediction = emulator.fit(X, field(X), seed=0).predict(NEW)
    lower, upper = prediction.interval(0.95)
    assert np.sqrt(((prediction.mean - field(NEW)) ** 2).to_numpy().mean()) < 0.05
    assert prediction.sample(2, seed=0).shape == (2, 40, 200)
    if emulator is TIME_INPUT:
        reason = "one variance serves all times, and this field's errors grow with time"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    assert ((lower <= field(NEW)) & (field(NEW) <= upper)).to_numpy().mean() > 0.8


def named_as_tied():
    return pytest.warns(le.DataWarning, match="move together in the runs: 'x2' with")


@pytest.mark.parametrize("polynomial", [le.Lightweight("linear"), le.GaussianProcess(trend="linear")])
def test_aliased_terms_are_named(polynomial):
    with named_as_tied(), pytest.raises(le.InputError, match="'x3' follows from 'x2'"):
        polynomial.fit(X.assign(x3=X.x2), Y)


def test_a_censored_regression_names_aliased_terms():
    with named_as_tied(), pytest.raises(le.InputError, match="'x2', 'x3' are aliased"):
        le.Tobit("linear").fit(X.assign(x3=X.x2), Y)


def test_a_process_without_a_trend_accepts_two_equal_inputs():
    with named_as_tied():
        fit = le.GaussianProcess().fit(X.assign(copy=X.x2), Y)
    errors = fit.predict(NEW.assign(copy=NEW.x2)).mean - TRUTH
    assert np.sqrt((errors**2).to_numpy().mean()) < 1.5 * error(base_fit(le.GaussianProcess()))


def test_a_model_too_large_says_how_many_runs_it_needs():
    with pytest.raises(le.InputError, match="at least 21 runs"):
        le.Lightweight().fit(X[:20], Y[:20])
    assert np.isfinite(le.Lightweight().fit(X[:21], Y[:21]).predict(NEW).sd).all(axis=None)


def test_five_runs_of_eight_inputs_are_refused_or_covered(emulator):
    inputs = np.random.default_rng(0).random((505, 8))
    outputs = np.sin(inputs).sum(axis=1)
    try:
        fit = emulator.fit(inputs[:5], outputs[:5], seed=0)
    except le.InputError as refusal:
        assert re.search(r"at least \d+", str(refusal))
    else:
        lower, upper = (end.to_numpy().ravel() for end in fit.predict(inputs[5:]).interval(0.95))
        assert ((lower <= outputs[5:]) & (outputs[5:] <= upper)).mean() > 0.85


def test_a_new_process_gives_identical_results_without_importing_pymc(tmp_path):
    for number, emulator in enumerate(EMULATORS):
        base_fit(emulator).save(tmp_path / f"{number}.nc")
    (tmp_path / "new.json").write_text(json.dumps(NEW.to_dict("list")))
    script = f"""
import json, pathlib, sys, numpy as np, lightemu as le
new = json.loads(pathlib.Path("new.json").read_text())
for number in range({len(EMULATORS)}):
    p = le.load(f"{{number}}.nc").predict(new)
    np.save(f"{{number}}.npy", [p.mean, p.sd, *p.sample(2, seed=5)])
assert not {{"pymc", "arviz"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for number, emulator in enumerate(EMULATORS):
        here = base_fit(emulator).predict(NEW)
        assert_array_equal(np.load(tmp_path / f"{number}.npy"), [here.mean, here.sd, *here.sample(2, seed=5)])


def test_a_generator_moves_on_and_the_global_state_does_not(emulator):
    before, rng = np.random.get_state(), np.random.default_rng(0)  # noqa: NPY002
    prediction = emulator.fit(X, Y, seed=rng).predict(NEW)
    one, other = prediction.sample(2, seed=rng), prediction.sample(2, seed=rng)
    assert (one != other)[one != TOBIT.upper].all()
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_awkward_names_survive_a_file_and_stay_text_in_html(emulator, tmp_path):
    inputs, outputs = ["a b/c", "a:b", "é^2", "$"], ["<script>", "=1+1", "débit/s"]
    fit = at_times(emulator, [1, 2, 3]).fit(X.set_axis(inputs, axis=1), Y.set_axis(outputs, axis=1), seed=0)
    fit.save(tmp_path / "fit.nc")
    prediction = le.load(tmp_path / "fit.nc").predict(NEW.set_axis(inputs, axis=1))
    assert list(prediction.mean) == outputs
    assert_allclose(prediction.mean, base_fit(emulator).predict(NEW).mean, atol=1e-12)
    assert "<script>" not in prediction._repr_html_()
