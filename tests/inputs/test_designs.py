import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import qmc

import lightemu as le
from lightemu.errors import DataWarning, InputError
from lightemu.inputs.designs.hypercubes import latin_hypercube
from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.space import Space
from lightemu.simulators import relief


def fills_every_cell(values):
    return sorted(np.floor(np.asarray(values) * len(values))) == list(range(len(values)))


def cube(inputs, *level_counts):
    factors = {f"c{i}": Categorical(range(count)) for i, count in enumerate(level_counts)}
    return Space({f"x{i}": Continuous(0, 1) for i in range(inputs)} | factors)


def fills_every_grid(points, side):
    cells = np.floor(np.asarray(points) * side).astype(int)
    counts = [np.bincount(a * side + b, minlength=side**2) for a, b in combinations(cells.T, 2)]
    return (np.array(counts) == len(cells) // side**2).all()


@pytest.mark.filterwarnings("ignore:There are .* combinations")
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
        assert all(fills_every_cell(runs["x"]) for _, runs in X.groupby(list(factors), observed=True))


def test_each_slice_is_a_latin_hypercube_too():
    slices = latin_hypercube(relief.space, 64, seed=0).groupby(["recipient", "base"], observed=True)
    assert len(slices) == 4
    assert all(fills_every_cell((runs["planning_time"] - 36) / 24) for _, runs in slices)


def test_a_log_input_is_spread_evenly_on_the_log_scale():
    X = latin_hypercube(Space({"mass": Continuous(1, 1e4, log=True)}), 20, seed=0)
    assert fills_every_cell(np.log10(X["mass"]) / 4)


def test_factors_alone_are_enough_and_may_have_countless_combinations():
    with pytest.warns(DataWarning, match="only 10 runs.*Every level is used"):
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


@pytest.mark.parametrize("criterion", ["maximin", "maxpro"])
@pytest.mark.parametrize(
    ("n", "slices", "inputs", "coarse"),
    [(64, 4, 5, 4), (64, 4, 2, 4), (64, 2, 5, 4), (64, 4, 7, 2), (16, 4, 3, 2), (81, 9, 4, 3), (25, 5, 5, 1)],
)
def test_a_square_design_is_stratified_in_every_pair_of_inputs(n, slices, inputs, coarse, criterion):
    X = latin_hypercube(cube(inputs, slices), n, seed=n, criterion=criterion).set_index("c0")
    assert fills_every_grid(X, math.isqrt(n)) and X.apply(fills_every_cell).all()
    for _, runs in X.groupby("c0"):
        assert fills_every_grid(runs, coarse) and runs.apply(fills_every_cell).all()


@pytest.mark.parametrize(("n", "inputs", "distance"), [(64, 5, 0.503), (120, 11, 0.955)])
def test_runs_lie_further_apart_than_after_slow_annealing_in_openturns(n, inputs, distance):
    X = latin_hypercube(cube(inputs), n, seed=0)
    assert pdist(X).min() > distance and X.apply(fills_every_cell).all()


def test_maximin_leaves_curvature_distinct_from_the_intercept():
    squares = (latin_hypercube(cube(8), 80, seed=0).to_numpy() - 0.5) ** 2
    assert np.linalg.eigvalsh(np.corrcoef(squares.T))[0] > 0.4  # 0.03 if all runs lie on one sphere
    assert squares.sum(axis=1).var() < 8 / 180  # That of random points. Any more would cost distance.


def test_maxpro_keeps_runs_apart_in_projections():
    def closest_in_a_plane(criterion):
        X = latin_hypercube(cube(6), 40, seed=0, criterion=criterion).to_numpy()
        return min(pdist(X[:, pair]).min() for pair in combinations(range(6), 2))

    assert closest_in_a_plane("maxpro") > 1.5 * closest_in_a_plane("maximin")


def test_a_design_too_large_to_optimise_is_still_sliced():
    X = latin_hypercube(cube(2, 7), 50_000, seed=0)
    assert fills_every_cell(X["x0"]) and all(fills_every_cell(runs["x1"]) for _, runs in X.groupby("c0"))


@pytest.mark.parametrize("criterion", ["maximin", "maxpro"])
def test_doubling_gives_a_balanced_latin_hypercube_with_runs_well_apart(criterion):
    space = cube(3, 2, 2)
    X = latin_hypercube(space, 18, seed=0)
    both = pd.concat([X, le.extend_design(space, X, 18, seed=0, criterion=criterion)])
    points = both[list(space.continuous)]
    assert both.index.is_unique and points.apply(fills_every_cell).all()
    assert both.groupby(["c0", "c1"]).size().tolist() == [9] * 4
    plain = [pdist(qmc.LatinHypercube(3, rng=seed).random(36)).min() for seed in range(50)]
    assert pdist(points).min() > max(plain)


def test_an_extension_goes_where_the_runs_are_not():
    X = pd.DataFrame({"x0": [0.1, 0.1, 0.2, 0.3, 0.45, -0.1], "x1": 0.5, "c0": 0})
    more = le.extend_design(cube(2, 2), X, 4, seed=0)
    assert (more["x0"] > 0.5).all() and (more["c0"] == 1).all()


@pytest.mark.parametrize(
    "emulator",
    [None, le.Lightweight("quadratic"), le.Lightweight("linear", prior="jeffreys"), le.GaussianProcess()],
)
def test_the_fewest_runs_needed_are_enough_and_one_less_is_not(emulator):
    space, rng = cube(3, 2), np.random.default_rng(0)
    needed = le.runs_needed(space, emulator, outputs=2)
    fit = emulator.fit if emulator else le.fit
    X, Y = latin_hypercube(space, needed.fewest, seed=0), rng.standard_normal((needed.fewest, 2))
    assert np.isfinite(fit(X, Y, space=space).predict(X).sd.to_numpy()).all() and needed.advised == 40
    with pytest.raises(InputError, match=f"at least {needed.fewest} "):
        fit(X[1:], Y[1:], space=space)


def test_counts_need_few_runs_but_are_advised_two_for_each_coefficient():
    space, emulator = cube(8), le.GeneralizedLinear("cubic")
    assert le.runs_needed(space, emulator) == (2, 2 * 165)
    X = latin_hypercube(space, 2, seed=0)
    assert np.isfinite(emulator.fit(X, [3, 5], space=space, draws=0).predict(X).sd.to_numpy()).all()
