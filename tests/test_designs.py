import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from lightemu.errors import InputError
from lightemu.inputs.designs import latin_hypercube
from lightemu.inputs.space import Categorical, Continuous, Space
from lightemu.simulators import relief


def fills_every_cell(values):
    return sorted(np.floor(np.asarray(values) * len(values))) == list(range(len(values)))


@given(n=st.integers(1, 70), level_counts=st.lists(st.integers(2, 4), max_size=3))
def test_any_size_gives_a_balanced_latin_hypercube(n, level_counts):
    factors = {f"c{i}": Categorical(list("abcd"[:count])) for i, count in enumerate(level_counts)}
    X = latin_hypercube(Space({"x": Continuous(0, 1), **factors, "z": Continuous(0, 1)}), n, seed=n)
    assert len(X) == n
    assert fills_every_cell(X["x"]) and fills_every_cell(X["z"])
    for name, factor in factors.items():
        assert np.ptp([(X[name] == level).sum() for level in factor.levels]) <= 1
    if factors:
        sizes = X.groupby(list(factors), observed=True).size()
        assert len(sizes) == min(n, math.prod(level_counts))
        assert sizes.max() - sizes.min() <= 1


def test_each_slice_is_a_latin_hypercube_too():
    slices = latin_hypercube(relief.space, 64, seed=0).groupby(["recipient", "base"], observed=True)
    assert len(slices) == 4
    assert all(fills_every_cell((runs["planning_time"] - 36) / 24) for _, runs in slices)


def test_a_log_input_is_spread_evenly_on_the_log_scale():
    X = latin_hypercube(Space({"mass": Continuous(1, 1e4, log=True)}), 20, seed=0)
    assert fills_every_cell(np.log10(X["mass"]) / 4)


def test_factors_alone_are_enough_and_may_have_countless_combinations():
    X = latin_hypercube(Space({f"c{i}": Categorical(["a", "b"]) for i in range(70)}), 10, seed=0)
    assert ((X == "a").sum() == 5).all()


def test_runs_lie_further_apart_than_in_most_latin_hypercubes():
    X = latin_hypercube(Space({name: Continuous(0, 1) for name in "abc"}), 30, seed=0)
    plain = [pdist(qmc.LatinHypercube(3, rng=seed).random(30)).min() for seed in range(50)]
    assert pdist(X).min() > np.quantile(plain, 0.8)


def test_a_seed_repeats_and_a_generator_moves_on():
    pd.testing.assert_frame_equal(*(latin_hypercube(relief.space, 9, seed=1) for _ in range(2)))
    rng = np.random.default_rng(1)
    assert not latin_hypercube(relief.space, 9, rng).equals(latin_hypercube(relief.space, 9, rng))


@pytest.mark.parametrize("n", [0, -1, 2.5, "8"])
def test_a_bad_size_is_refused(n):
    with pytest.raises(InputError, match="whole number"):
        latin_hypercube(relief.space, n)
