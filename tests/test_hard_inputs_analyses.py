"""The hard inputs that bear on what is done with a fit, for every emulator."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from every_emulator import NEW, TOBIT, TRANSFORMED, TRUTH, X, Y, at_times, base_fit, with_repeat
from numpy.testing import assert_allclose, assert_array_equal
from textbook import SPACE

import lightemu as le

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::lightemu.DataWarning")
INPUTS, OUTPUTS = ["a b/c", "a:b", "é^2 <script>", "$"], ["<script>", "=1+1", "débit/s"]
FEW = {"draws": 8}
SEARCHED = pytest.mark.parametrize(
    "polynomial",
    [le.Lightweight("linear"), le.Tobit("linear", lower=None, upper=TOBIT.upper)],
    ids=["plain", "Tobit"],
)


def rough(table):
    """Other units and awkward names for the inputs, with a constant one and a run id beside them."""
    moved = table.assign(x1=table.x1 * 1e-9, x2=table.x2 * 1e9, x3=table.x3 + 1e6).set_axis(INPUTS, axis=1)
    return moved.assign(fixed=0.1, run_id=range(len(table)))


def rough_runs():
    """The base case as `rough`, with a failed run too."""
    inputs = rough(pd.concat([X, NEW[:1]], ignore_index=True))
    return inputs, Y.reindex(inputs.index).set_axis(OUTPUTS, axis=1)


@cache
def rough_fit(emulator):
    return at_times(emulator, [1, 2, 3]).fit(*rough_runs(), seed=0)


def assert_text(result):
    assert "<script>" not in result._repr_html_()


def test_indices_and_effects_ignore_units_names_and_what_is_left_out(emulator):
    fit = rough_fit(emulator)
    found, expected = le.sobol(fit, **FEW), le.sobol(base_fit(emulator), **FEW)
    assert list(found.total.index) == INPUTS and list(found.total) == OUTPUTS
    assert_allclose(found.values, expected.values, atol=1e-3)
    assert "é^2 <script>" in repr(found)
    assert_text(found)
    if emulator not in (TOBIT, TRANSFORMED):
        effects = le.main_effects(fit, points=3)
        assert_allclose(
            effects["a:b"].mean, le.main_effects(base_fit(emulator), points=3)["x2"].mean, atol=1e-3
        )
        assert_text(effects)


def test_a_product_has_sevenths_and_a_constant_has_no_indices(emulator):
    outputs = pd.DataFrame({"y": X.x1 * X.x2, "flat": 0.1})
    found = le.sobol(at_times(emulator, [0, 1]).fit(X, outputs, space=SPACE, seed=0), **FEW)
    expected = np.array([[3, 3, 0, 0], [4, 4, 0, 0]]) / 7
    assert_allclose([found.first["y"], found.total["y"]], expected, atol=1e-3 if found.exact else 0.01)
    assert found.total["flat"].isna().all()
    first, total = found.draws("first")[..., 0], found.draws("total")[..., 0]
    assert ((first >= 0) & (total <= 1)).all() and (not found.exact or (first <= total).all())


def test_validation_ignores_them_and_knows_the_training_runs(emulator):
    found = le.validate(rough_fit(emulator), rough(NEW).iloc[:, ::-1], TRUTH.set_axis(OUTPUTS, axis=1))
    expected = le.validate(base_fit(emulator), NEW, TRUTH)
    assert list(found.per_output.index) == OUTPUTS
    assert_allclose(found.per_output["error"], expected.per_output["error"], rtol=0.02)
    assert_text(found)
    assert "mostly training runs" in " ".join(repr(le.validate(base_fit(emulator), X, Y)).split())
    assert "mostly training runs" not in " ".join(repr(expected).split())


def test_history_matching_ignores_them_and_blames_what_is_out_of_reach(emulator):
    fit, seen = rough_fit(emulator), Y.iloc[1]
    observed = dict(zip(OUTPUTS, seen, strict=True))
    found = le.history_match(fit, observed, sd=0.2, points=4000)
    assert found.retained == pytest.approx(
        le.history_match(base_fit(emulator), seen, sd=0.2, points=4000).retained, rel=0.02
    )
    assert found.retains(rough(X[1:2])).all()
    assert list(found.propose(3, seed=0)) == [*INPUTS, "fixed"]
    assert_text(found)


@pytest.mark.parametrize(
    "each", [le.AveragedPolynomial(), TOBIT, TRANSFORMED], ids=["averaged", "Tobit", "transformed"]
)
def test_an_observation_out_of_reach_leaves_an_empty_region(each):
    found = le.history_match(rough_fit(each), {"<script>": 2.5, "=1+1": 50}, sd=0.1, points=1000)
    assert found.empty and found.blame == ("=1+1",)


def test_next_runs_are_in_the_users_names_and_units(emulator):
    inputs, before = rough(X), np.random.get_state()  # noqa: NPY002
    table = le.next_runs(rough_fit(emulator), 3, seed=0)
    assert list(table) == [*INPUTS, "fixed"] and list(table.index) == [61, 62, 63]
    assert all(table[name].between(inputs[name].min(), inputs[name].max()).all() for name in INPUTS[:3])
    assert len(table.drop_duplicates()) == 3
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    "each", [le.GaussianProcess(), TOBIT, TRANSFORMED], ids=["process", "Tobit", "transformed"]
)
def test_calibration_finds_an_input_whatever_its_name_and_units(each):
    fit, truth = rough_fit(each), rough(X).loc[X.x3.sub(0.5).abs().add(X.x2.sub(0.5).abs()).idxmin()]
    observed = fit.predict(truth).mean.iloc[0]
    fixed = truth[[name for name in INPUTS if name != "a:b"]]
    found = le.calibrate(fit, observed, sd=0.02, fixed=fixed, draws=125, chains=2)
    lower, upper = found.draws["a:b"].quantile([0.025, 0.975])
    assert lower < truth["a:b"] < upper < lower + 0.4e9
    assert_text(found)


def test_one_seed_repeats_an_analysis_and_a_generator_moves_on():
    fit, rng = base_fit(TOBIT), np.random.default_rng(0)
    assert_array_equal(le.sobol(fit, seed=3, **FEW).draws(), le.sobol(fit, seed=3, **FEW).draws())
    assert (le.sobol(fit, seed=rng, **FEW).values != le.sobol(fit, seed=rng, **FEW).values).any()


@SEARCHED
def test_selected_terms_ignore_units_names_and_what_is_left_out(polynomial):
    # Noise leaves some terms in doubt, so that there are probabilities to move.
    noise = np.random.default_rng(0).normal(0, 0.3, 60)
    inputs, outputs = rough_runs()
    expected = le.select_terms(polynomial, X, Y.y1 + noise, seed=0).inclusion["posterior"]
    moved = replace(polynomial, upper=TOBIT.upper * 1e8) if isinstance(polynomial, le.Tobit) else polynomial
    found = le.select_terms(moved, inputs, (outputs["<script>"] + np.r_[noise, 0]) * 1e8, seed=0)
    assert expected.between(0.05, 0.95).any()
    assert_allclose(found.inclusion["posterior"], expected, atol=0.01)
    assert_text(found)


@SEARCHED
def test_a_search_survives_repeats_and_an_exact_fit(polynomial):
    inputs = with_repeat()[0]
    found = le.select_terms(polynomial, inputs, (4 * inputs.x1).rename("y"), seed=0).inclusion["posterior"]
    assert np.isfinite(found).all() and found["x1"] > 0.99 and found.drop("x1").max() < 0.5
