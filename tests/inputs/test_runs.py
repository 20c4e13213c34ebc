import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from textbook import SPACE, problem

import lightemu as le
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.runs import first_at_same_point

pytestmark = pytest.mark.filterwarnings("error")
X, Y = problem(12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("series"),
        lambda table: table.to_dict("records"),
        lambda table: table.to_records(index=False),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.set_axis([7] * 12),
        lambda table: table.set_axis(pd.date_range("2020", periods=12)),
        lambda table: table.set_axis(pd.MultiIndex.from_product([range(6), ["a", "b"]])),
    ],
)
def test_every_kind_of_table_gives_the_same_runs(convert):
    runs = prepare_runs(convert(X), convert(Y), SPACE)
    assert_array_equal(runs.x, np.column_stack([X.iloc[:, :3], np.arange(12) % 3]))
    assert_array_equal(runs.y, Y)


def test_labels_matter_only_where_both_tables_have_them():
    assert_array_equal(prepare_runs(X[::-1], Y[::-1].to_numpy()).y, Y[::-1])
    assert_array_equal(prepare_runs(X[::-1].to_numpy(), Y[::-1]).y, Y[::-1])
    with pytest.raises(le.InputError, match="different orders"):
        prepare_runs(X, Y[::-1])
    with pytest.warns(le.DataWarning, match="paired by position"):
        prepare_runs(X[:10], Y[2:])


def test_runs_outside_the_declared_bounds_are_named():
    with pytest.warns(le.DataWarning, match="'x2' lies outside its declared bounds in run 4"):
        prepare_runs(X.assign(x2=X.x2.mask(X.index == 4, 50)), Y, SPACE)


def test_masked_outputs_are_failed_runs():
    with pytest.warns(le.DataWarning, match="run 0"):
        assert prepare_runs(X, np.ma.masked_equal(Y.to_numpy(), Y.y1[0])).failed_labels == (0,)


def test_runs_do_not_share_memory_with_the_user():
    inputs, outputs = X.iloc[:, :3].to_numpy(copy=True), Y.to_numpy(copy=True)
    runs = prepare_runs(inputs, outputs)
    inputs[:], outputs[:] = 0, 0
    assert_array_equal(runs.y, Y)
    assert_allclose(runs.space.decode(runs.x), X.iloc[:, :3])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20))
def test_repeats_are_found_as_by_comparing_every_pair(points):
    x = np.array(points) / 2 + 1e-12 * np.random.default_rng(0).random((len(points), 2))
    assert_array_equal(first_at_same_point(x), [points.index(point) for point in points])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (None, Y, "not a table"),
        (X, Y[:5], "12 rows and the outputs 5"),
        (X[:0], Y[:0], "no runs"),
        (X, Y.assign(x1=1), "'x1' is among both"),
        (X, Y.assign(y2=np.nan), "'y2'"),
        (X, Y.astype(object) + 1j, "'y1' has a complex"),
        (X, Y.assign(y2=Y.y2 * 1e200), "'y2' varies"),
        (X, Y[["y2"]].assign(flat=1) * 1e-200, "'y2' varies"),
        (X.assign(x1=X.x1.mask(X.index == 3)), Y, "'x1' is missing or infinite in run 3"),
        (X.set_axis(list("aabc"), axis=1), Y, "more than one column named 'a'"),
    ],
)
def test_bad_tables_are_explained(inputs, outputs, message):
    with pytest.raises(le.InputError, match=message):
        prepare_runs(inputs, outputs)


def test_a_numbered_level_that_never_varies_is_still_a_level():
    space = le.Space({**SPACE, "mode": le.Categorical([1, 2])})
    with pytest.warns(le.DataWarning, match="'mode'"):
        runs = prepare_runs(X.assign(mode=1), Y, space)
    with pytest.raises(le.InputError, match="'mode' has 2"):
        runs.encode(X.assign(mode=2))
    with pytest.raises(le.InputError, match="'mode' has 7"):
        prepare_runs(X.assign(mode=7.0), Y, le.Space({**SPACE, "mode": le.Categorical([1])}))


def test_an_input_that_varies_by_rounding_alone_is_constant():
    with pytest.warns(le.DataWarning, match="'k'"):
        runs = prepare_runs(X.assign(k=[0.3, 0.1 + 0.2] * 6), Y)
    assert list(runs.encode(X[:2].assign(k=[0.1 + 0.2, 0.4]))[1]) == [False, True]


def with_units(table, units):
    table = table.copy()
    table.attrs["units"] = units
    return table


def test_units_are_saved_with_the_fit(tmp_path):
    units = {"X1": "m/s", "x2": "", "y2": "kg", "other": "K"}
    inputs = with_units(X.rename(columns={"x1": "X1"}), units)
    le.Lightweight("linear").fit(inputs, with_units(Y, units), space=SPACE).save(tmp_path / "fit.nc")
    assert le.load(tmp_path / "fit.nc").runs.units == {"x1": "m/s", "y2": "kg"}


@pytest.mark.parametrize(
    ("outputs", "units", "expected"),
    [
        (Y.y1, "kg", {"y1": "kg"}),
        (Y.y1, {"y1": "kg", "y2": "m"}, {"y1": "kg"}),
        (Y, "kg", {}),
        (Y, ["kg", "m", "s"], {}),
        (Y, {"y1": 3, "y2": None}, {}),
    ],
)
def test_units_are_taken_only_where_their_column_is_plain(outputs, units, expected):
    assert prepare_runs(X, with_units(outputs, units)).units == expected
