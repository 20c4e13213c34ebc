import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from textbook import problem

import lightemu as le
from lightemu.inputs.preparation import has_failed, prepare_runs

X, Y = problem(40, noise=0.05)
POSITIVE = np.exp(Y)
CODES = [-1, -999, -9999, 9999, -32768, 9.96921e36, float(np.float32(9.96921e36)), 1e20, 1e30, 1e6, 1e300]


def with_codes(y, codes):
    y = np.array(y, dtype=float).reshape(len(y), -1)
    for run, code in codes.items():
        y[run] = code
    return y


def failed(y):
    return np.flatnonzero(has_failed(y)).tolist()


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("runs", [[3], [3, 4, 9], list(range(25))], ids=["one", "some", "most"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_code_is_a_failed_run(code, runs, outputs):
    assert failed(with_codes(POSITIVE.iloc[:, :outputs], dict.fromkeys(runs, code))) == runs


@pytest.mark.parametrize(
    "codes", [(-999, -9999), (1e20, 1e30), (-1, 9.96921e36), (-999, [-999, -9999, -999])]
)
def test_one_code_does_not_hide_another(codes):
    assert failed(with_codes(POSITIVE, dict(enumerate(codes)))) == [0, 1]


def test_a_constant_output_may_hold_the_code_or_not():
    assert failed(with_codes(Y.assign(still=0), {2: -999, 5: [-999, -999, -999, 0]})) == [2, 5]
    assert failed(with_codes(Y.assign(still=0), {5: [-999, -999, -999, 0]})) == [5]
    assert failed(with_codes(Y.assign(still=-999), {})) == []


def test_minus_one_is_real_as_a_label_or_as_a_floor_that_outputs_reach_separately():
    assert failed(with_codes(np.sign(Y.y1 - Y.y1.median()), {2: -999})) == [2]
    assert failed(with_codes(POSITIVE, {2: -1, 5: [1, -1, 1]})) == []


def test_a_customary_code_is_found_in_one_output_and_beside_a_nan():
    outputs = with_codes(POSITIVE, {2: [1, -999, 1], 5: [np.nan, 1, 1e20], 7: -1, 8: [-1, np.nan, -1]})
    with pytest.warns(le.DataWarning, match="'y1' lacks 1, 'y2' lacks 1, 'y3' lacks 1 of 38 runs"):
        runs = prepare_runs(X, outputs, keep_partial=True)
    assert runs.failed_labels == (7, 8)
    assert np.argwhere(~runs.present).tolist() == [[2, 1], [5, 0], [5, 2]]


def test_a_code_is_then_known_in_a_run_that_failed_in_part():
    assert failed(with_codes(Y, {2: -999, 5: [1, -999, 1]})) == [2, 5]


@pytest.mark.parametrize(
    "make",
    [
        lambda z: np.where(z[:, :1] > 1, 0, 1000 + z),
        lambda z: z.clip(-1, 1),
        lambda z: np.exp(3 + z).clip(max=99),
        lambda z: np.exp(6 * z),
        lambda z: 1 / z,
        lambda z: np.floor(np.exp(2 * z)),
        lambda z: np.round(z + 1),
        lambda z: z > 1,
        lambda z: 1000 * (z > 1),
        lambda z: np.sign(z),
        lambda z: np.where(z > 1, 1, np.round(1500 + 50 * z)),
        lambda z: np.where(z > 1, 2000, np.round(np.exp(2 + z))),
        lambda z: 1e9 + z,
    ],
)
@given(seed=st.integers(0, 1000), runs=st.integers(20, 100), outputs=st.sampled_from([1, 3]))
def test_real_values_are_kept(make, seed, runs, outputs):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(runs, 1)) + 0.2 * rng.normal(size=(runs, outputs))
    assert failed(make(z).astype(float)) == []


def test_the_fit_is_that_of_the_other_runs_and_the_warning_names_the_code():
    with pytest.warns(le.DataWarning, match="failure code -999 .*runs 1, 2"):
        fit = le.Lightweight("linear").fit(X, with_codes(Y, {1: -999, 2: -999}))
    clean = le.Lightweight("linear").fit(X.drop([1, 2]), Y.drop([1, 2]))
    assert fit.failed_runs == (1, 2)
    assert_allclose(fit.predict(X).sd, clean.predict(X).sd)


@pytest.mark.parametrize(("declared", "expected"), [([], ()), ([0], (2,)), (-999, (1,))])
def test_declared_codes_replace_the_search(declared, expected):
    outputs = Y.copy()
    outputs.loc[1], outputs.loc[2], outputs.attrs["failure_codes"] = -999, 0, declared
    assert le.Lightweight("linear").fit(X, outputs).failed_runs == expected


def test_the_training_runs_tell_a_code_among_two_test_runs():
    fit, (inputs, outputs) = le.Lightweight("linear").fit(X, Y), problem(2, seed=1)
    with pytest.warns(le.DataWarning, match="-999"):
        assert le.validate(fit, inputs, with_codes(outputs, {1: -999})).failed_runs == (1,)
    with pytest.raises(le.InputError, match="Every run has the failure code -999"):
        le.validate(fit, inputs, with_codes(outputs, {0: -999, 1: -999}))


@pytest.mark.parametrize("code", [-999, 1e20])
def test_a_map_of_one_code_is_a_failed_run_though_it_covers_the_mask(code):
    maps = np.maximum(X.x1.to_numpy()[:, None, None] + 0.5 - np.add.outer(*2 * [np.linspace(0, 1, 4)]), 0)
    maps[:, 0, 0], maps[7] = np.nan, code
    emulator = le.FieldEmulator(terms="quadratic", transform=None)
    with pytest.warns(le.DataWarning, match="failure code"):
        fit = emulator.fit(X, maps, seed=0)
        notes = le.validate(fit, X[6:8], xr.DataArray(maps[6:8])).notes
    assert fit.failed_runs == (7,) and "Left out as failed: run 7." in notes


@pytest.mark.parametrize("name", ["diamond", "al5083", "sicopolis", "jules"])
def test_real_ensembles_hold_no_code_until_one_is_put_in(ensemble, name):
    y = ensemble(name)[1].dropna().to_numpy(dtype=float)
    assert not failed(y) and not any(failed(column[:, None]) for column in y.T)
    assert failed(with_codes(y, {3: -999, 40: 1e20})) == [3, 40]


@pytest.mark.parametrize("limits", [(-1, 9999), ({"y1": -1, "y2": None}, {"y2": 9999})])
def test_declared_limits_are_not_codes(limits):
    outputs = with_codes(POSITIVE, {1: -1, 2: 9999, 3: -999})
    with pytest.warns(le.DataWarning, match="failure code -999 and"):
        assert prepare_runs(X, outputs, limits=limits).failed_labels == (3,)


def test_a_test_run_may_be_at_a_limit_that_no_training_run_reached():
    fit, (inputs, outputs) = le.Tobit("linear", -1, 9999).fit(X, POSITIVE, draws=0), problem(9, seed=1)
    outputs = with_codes(np.exp(outputs), {1: -1, 2: 9999, 3: -999})
    assert le.validate(fit, inputs, outputs).failed_runs == (3,)


def test_many_runs_at_minus_one_are_a_floor_if_the_others_come_near_it():
    floored = (1000 * (Y.y1 - Y.y1.median())).clip(lower=-1)
    with pytest.warns(le.DataWarning, match="-1 in 20 of 40 runs, which is taken for a floor"):
        assert prepare_runs(X, floored).failed_labels == ()
    assert len(failed(with_codes(floored.where(floored < 0, floored + 1e5), {}))) == 20


def test_a_tobits_own_limits_are_no_codes():
    y = (50 + 100 * X.x1).mask(X.index < 2, -1).mask(X.index > len(X) - 3, 9999).rename("y")
    tobit = le.Tobit("linear", lower=-1, upper=9999)
    assert tobit.fit(X, y, draws=0).failed_runs == ()
    assert len(le.select_terms(tobit, X, y, seed=0).runs) == len(X)
    with pytest.warns(le.DataWarning, match="failure code"):
        assert len(le.Tobit("linear").fit(X, y, draws=0).failed_runs) > 0
