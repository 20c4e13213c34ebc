import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from textbook import SPACE

import lightemu as le


@given(st.floats(1e-9, 1e9), st.floats(1.01, 1e6), st.booleans(), st.floats(0, 1))
def test_scaling_is_linear_in_the_value_or_its_logarithm(lower, ratio, log, unit):
    kind = le.Continuous(lower, lower * ratio, log)
    value = lower * ratio**unit if log else lower + unit * lower * (ratio - 1)
    assert kind.from_unit(unit) == pytest.approx(value, rel=1e-10)
    assert le.Space({"a": kind}).encode([value])[0, 0] == pytest.approx(unit, abs=1e-10)


def test_a_space_is_read_off_the_column_types():
    table = pd.DataFrame({"n": [3, 1, 7, 3], "word": list("baab"), "flag": [True, False] * 2})
    table["kind"] = pd.Categorical([2, 1, 2, 1], categories=[2, 1])
    table["exact"] = [Decimal("0.5"), Decimal(2)] * 2
    assert dict(le.Space.from_data(table)) == {
        "n": le.Continuous(1, 7),
        "word": le.Categorical(["a", "b"]),
        "flag": le.Categorical([False, True]),
        "kind": le.Categorical([2, 1]),
        "exact": le.Continuous(0.5, 2, two_valued=True),
    }


@pytest.mark.parametrize("names", ["mass", ["mass"], ["Mass "]])
def test_a_request_for_a_log_scale_is_never_dropped(names):
    assert le.Space.from_data({"mass": [1, 10, 100]}, log=names)["mass"] == le.Continuous(1, 100, log=True)


def test_a_set_of_levels_has_a_fixed_baseline():
    assert le.Categorical(set("hgfedcba")).levels == tuple("abcdefgh")


def test_binned_columns_are_factors():
    table = pd.DataFrame({"bin": pd.cut([0.1, 0.9, 0.2], [0, 0.5, 1])})
    assert_array_equal(le.Space.from_data(table).encode(table)[:, 0], [0, 1, 0])


def test_numbered_columns_are_matched_by_name():
    space = le.Space({1: le.Continuous(0, 1), 0: le.Continuous(0, 1)})
    assert_array_equal(space.encode(pd.DataFrame([[0.25, 0.75]])), [[0.75, 0.25]])
    assert_array_equal(space.encode(np.array([[0.25, 0.75]])), [[0.25, 0.75]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: le.Continuous(1, 1), "lower < upper"),
        (lambda: le.Continuous("0", 1), "finite bounds"),
        (lambda: le.Continuous(0, 1, log=True), "positive"),
        (lambda: le.Continuous(1, 2, log="no"), "True or False"),
        (lambda: le.Categorical("ab"), "list"),
        (lambda: le.Categorical(3), "list"),
        (lambda: le.Categorical(["a", "a"]), "distinct"),
        (lambda: le.Space({"a": (0, 1)}), "'a'"),
        (lambda: le.Space({1: le.Continuous(0, 1), "1": le.Continuous(0, 2)}), "distinct names"),
        (lambda: le.Space.from_data({"a": []}), "no runs"),
        (lambda: le.Space.from_data({"a": ["u", "v"]}, log=["a"]), "'a' should hold numbers"),
        (lambda: le.Space.from_data({"a": [1, 2]}, log=["a"], categorical=["a"]), "both"),
        (lambda: le.Space.from_data({"a": [[1], [2]]}), "'a' has a list in runs 0, 1"),
        (lambda: le.Space.from_data({"a": [1.5, 2.5, "oops"]}), "'oops' in run 2"),
        (lambda: SPACE.encode({"x1": [0], "x2": [0], "x3": [0], "c": [["a"]]}), "'c' has a list"),
    ],
)
def test_bad_declarations_and_cells_are_explained(call, message):
    with pytest.raises(le.InputError, match=message):
        call()


def test_dates_do_not_become_levels_unnoticed(tmp_path):
    days = pd.DataFrame(
        {"start": pd.to_datetime(["2024-01-05", "2024-03-01"] * 2), "x": [0.1, 0.4, 0.2, 0.9]}
    )
    days.to_excel(tmp_path / "runs.xlsx", index=False)
    table = le.read_table(tmp_path / "runs.xlsx")
    with pytest.warns(le.DataWarning, match="'start' holds dates"):
        le.Space.from_data(table)
    with warnings.catch_warnings(action="error"):
        assert le.Space.from_data(table, categorical=["start"]).categorical == ("start",)


@pytest.mark.parametrize("pasted", ["**north**", "<b>north</b>", "\x1b[31mnorth\x1b[0m"])
def test_a_level_with_markup_left_on_it_is_noticed(pasted):
    with pytest.warns(le.DataWarning, match="If 'north' was meant"):
        le.Space.from_data({"site": ["north", "south"] * 3 + [pasted]})
