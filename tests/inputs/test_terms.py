import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lightemu as le
from lightemu.inputs.basis import Basis
from lightemu.inputs.terms import check_terms, resolve_terms, term_names

MIXED = le.Space(
    {"a": le.Continuous(2, 5), "b": le.Continuous(1, 30, log=True), "c": le.Categorical(list("uvw"))}
)


@pytest.mark.parametrize(("continuous", "levels", "columns"), [(5, [2, 2], 34), (6, [5], 56)])
def test_the_full_quadratic_has_the_published_size(continuous, levels, columns):
    inputs = [le.Continuous(0, 1)] * continuous + [le.Categorical(range(count)) for count in levels]
    space = le.Space(dict(enumerate(inputs)))
    basis = Basis(space, resolve_terms("quadratic", space))
    assert len(basis) == len(set(basis.names)) == columns


@given(st.lists(st.sampled_from(["a", "b", "c", "a:b", "a^2", "a:c", "b^3", "a^2:b", "a:b:c"]), unique=True))
def test_any_list_of_terms_spans_the_columns_that_its_names_say(terms):
    x = np.column_stack([np.random.default_rng(0).random((9, 2)), np.arange(9) % 3])
    X = MIXED.decode(x)
    values = {
        "Intercept": np.ones(9),
        "a": X.a,
        "log(b)": np.log(X.b),
        "c[v]": X.c == "v",
        "c[w]": X.c == "w",
    }

    def column(name):
        factors = [factor.partition("^") for factor in name.split(":")]
        return np.prod([(1.0 * values[base]) ** int(power or 1) for base, _, power in factors], axis=0)

    basis = Basis(MIXED, resolve_terms(terms, MIXED))
    raw = np.column_stack([column(name) for name in basis.names])
    assert_allclose(raw @ basis.to_user_units, basis.design(x), atol=1e-10)


@given(st.lists(st.text("ab :^/[é", min_size=1, max_size=4), min_size=1, max_size=3, unique=True))
@example(["a", "b", "a:b", "a^2"])
def test_names_of_terms_read_back_as_the_same_terms(names):
    space = le.Space(dict.fromkeys(names, le.Continuous(0, 1)))
    terms = resolve_terms(2, space)
    assert resolve_terms(term_names(terms, space), space) == terms


def test_spellings_of_one_term_count_once():
    assert resolve_terms(["b:a", "a : b", "a:a", "a^2", "Intercept"], MIXED) == ((0, 1), (0, 0))
    assert check_terms(set("fedcba")) == tuple("abcdef")
    assert check_terms(np.array(2)) == 2


@pytest.mark.parametrize(
    "terms", [["d"], ["a*b"], ["a:"], [""], ["a^0"], ["c^2"], "square", -1, 1.5, None, 500]
)
def test_bad_terms_are_refused(terms):
    with pytest.raises(le.InputError):
        resolve_terms(check_terms(terms), MIXED)


def test_a_degree_leaves_out_powers_that_the_runs_cannot_support():
    rng = np.random.default_rng(0)
    X = {"two": rng.integers(2, size=60), "three": rng.integers(3, size=60), "many": rng.random(60)}
    y = rng.random(60)
    terms = set(le.Lightweight("cubic").fit(X, y).terms)
    assert {"two:three^2", "many^3"} <= terms
    assert not {"two^2", "two^2:many", "three^3"} & terms
    with pytest.raises(le.InputError, match="aliased"):
        le.Lightweight(["two", "two^2"]).fit(X, y)


@pytest.mark.filterwarnings("error::lightemu.DataWarning")
def test_the_quadratic_takes_diamond_as_it_is_read(ensemble):
    X, Y, *_ = ensemble("diamond")
    assert len(le.Lightweight("quadratic").fit(X, Y).coefficients()) == 103 * 5
    assert not le.select_terms(le.Lightweight("quadratic"), X, Y, seed=0).aliased
