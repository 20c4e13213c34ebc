"""Inputs that move together are named, and their indices are joint."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lightemu as le
from lightemu.inputs.ties import find_ties
from lightemu.sensitivity.distributions import read_distribution


def cube(names):
    return le.Space({name: le.Continuous(0, 1) for name in names})


def ties_of(X):
    space = le.Space.from_data(X)
    return find_ties(space, space.encode(X))


X = le.latin_hypercube(cube("abcde"), 40, seed=0)
SHARES = pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1, 1], 40), columns=list("abc")).join(
    X[["d", "e"]]
)
NOISE = np.random.default_rng(1).standard_normal(40)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (X.assign(b=1.8 * X.a + 32), ["ab"]),
        (X.assign(b=np.exp(9 * X.a)), ["ab"]),
        (X.assign(a=np.sin(7 * X.b)), ["ab"]),
        (X.assign(b=X.a + 0.1 * NOISE), ["ab"]),
        (X.assign(c=X.a * X.b), ["abc"]),
        (SHARES, ["abc"]),
        (SHARES.assign(e=-X.d), ["abc", "de"]),
        (X.assign(a=list("wxyz") * 10, b=[3.0, 9.0, 1.0, 4.0] * 10), ["ab"]),
        (X.assign(b=X.a)[["a", "b"]][:12], ["ab"]),
        (X.assign(b=X.a + 0.5 * NOISE), []),
        (X[:7].loc[X.index[:7].repeat(6)] + 1e-4 * np.random.default_rng(0).random((42, 5)), []),
        (pd.DataFrame(product([0.0, 0.5, 1.0], repeat=3), columns=list("abc")), []),
        (
            pd.DataFrame(0.5 + np.kron(np.eye(4), np.linspace(-0.5, 0.5, 8)[:, None]), columns=list("abcd")),
            [],
        ),
    ],
)
def test_ties_are_found(table, expected):
    assert ["".join(names) for names in ties_of(table)] == expected


def test_clusters_are_no_further_evidence_of_a_tie():
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = stats.qmc.LatinHypercube(4, seed=rng).random(8).repeat(8, axis=0) + rng.normal(0, 0.03, (64, 4))
        assert not find_ties(cube("abcd"), x)


def test_small_latin_hypercubes_raise_no_alarm():
    rng = np.random.default_rng(0)
    for n, count, _ in product([4, 6, 8, 12, 20], [2, 3, 5, 10], range(10)):
        x = (rng.random((n, count)).argsort(axis=0) + 0.5) / n
        assert not find_ties(cube(map(str, range(count))), x)


def fitted(table, y):
    with pytest.warns(le.DataWarning, match="move together in the runs: 'a' with 'b'"):
        return le.GaussianProcess().fit(table, y, space=cube(table), seed=0)


@pytest.fixture(scope="module")
def copies():
    return fitted(X.assign(b=1 - X.a)[["a", "b", "d"]], 2 * X.a + X.d)


def test_a_copy_takes_nothing_from_its_original(copies):
    indices = le.sobol(copies, draws=20)
    assert indices.first.iloc[:, 0].to_dict() == pytest.approx({"a + b": 0.8, "d": 0.2}, abs=0.01)
    assert "'a' with 'b'" in indices.distribution
    parted = le.sobol(copies, independent=True, draws=20)
    assert list(parted.groups) == ["a", "b", "d"] and "guess" in parted.distribution


def test_a_distribution_for_one_leads_the_other(copies):
    indices = le.sobol(copies, distribution={"a": stats.uniform(0.25, 0.5)}, draws=20)
    assert indices.first.loc["a + b"].item() == pytest.approx(0.5, abs=0.01)
    both = dict.fromkeys("ab", stats.uniform())
    assert list(le.sobol(copies, distribution=both, draws=20).groups) == ["a", "b", "d"]


def test_groups_take_in_what_is_tied(copies):
    assert le.sobol(copies, {"heat": ["b"]}, draws=2).groups == {"heat": ("b", "a"), "d": ("d",)}
    with pytest.raises(le.InputError, match="independent=True"):
        le.sobol(copies, {"one": ["a"], "other": ["b"]})


@pytest.mark.parametrize("given", [None, {"a": stats.uniform(0.1, 0.3)}, {"a": [0.2, 0.3], "c": 0.1}])
def test_shares_still_add_to_one(given):
    fit = fitted(SHARES, SHARES.a + SHARES.d)
    for x in read_distribution(fit, given, keep_ties=True).points(64, np.random.default_rng(0), sets=2):
        assert x[:, :3].sum(axis=1) == pytest.approx(1)
