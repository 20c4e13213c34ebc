"""Cross-validation on designs whose runs are nearer to each other than new points are to them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats

import lightemu as le
from lightemu.inputs.spacing import Spacing

NAMES = list("abcd")
SPACE = le.Space({name: le.Continuous(0, 1) for name in NAMES})


def table(x):
    return pd.DataFrame(x, columns=NAMES[: x.shape[1]])


def hypercube(runs, seed=0, inputs=4):
    return stats.qmc.LatinHypercube(inputs, seed=seed).random(runs)


def rough(X):
    return (np.sin(7 * X.a * X.b) + np.abs(X.c - X.d)).rename("y")


def gathered(centres, each, sd):
    x = hypercube(centres).repeat(each, axis=0)
    return np.clip(x + np.random.default_rng(0).normal(0, sd, x.shape), 0, 1)


NEW = table(hypercube(400, seed=9))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(30, 200), st.integers(1, 12), st.integers(0, 999))
def test_an_even_design_is_held_out_run_by_run_and_few_points_are_far(runs, inputs, seed):
    spacing = Spacing(hypercube(runs, seed, inputs), np.zeros(inputs, dtype=int))
    assert np.array_equal(spacing.matched_blocks, np.arange(runs))
    assert spacing.is_far(hypercube(300, seed + 1, inputs)).mean() < 0.02


def test_far_points_are_those_that_a_search_of_every_run_finds():
    x = np.vstack([hypercube(100) * 0.4, 1 - hypercube(100, 1) * 0.4])
    spacing = Spacing(x, np.zeros(4, dtype=int))
    far, distances = spacing.is_far(NEW.to_numpy()), spatial.KDTree(x).query(NEW)[0]
    assert 0.2 < far.mean() < 0.9 and not spacing.is_far(x).any()
    assert distances[far].min() > 0.75 * distances[~far].max()


def test_near_copies_share_a_block_with_each_other_alone():
    blocks = Spacing(gathered(15, 4, 1e-3), np.zeros(4, dtype=int)).matched_blocks.reshape(15, 4)
    assert (blocks == blocks[:, :1]).all() and len(set(blocks[:, 0])) == 15


@pytest.mark.parametrize(
    ("emulator", "x"),
    [
        (le.DefaultEmulator(), gathered(15, 4, 1e-3)),
        (le.GaussianProcess(), gathered(15, 4, 1e-3)),
        (le.GaussianProcess(), gathered(10, 8, 0.04)),
        (le.GaussianProcess(), np.array(list(product([0, 1 / 3, 2 / 3, 1], repeat=4)))),
    ],
    ids=["near copies, default", "near copies", "clusters", "grid"],
)
def test_the_error_is_not_understated_and_every_run_is_scored(emulator, x):
    fit = emulator.fit(table(x), rough(table(x)), space=SPACE, seed=0)
    result = le.cross_validate(fit)
    assert len(result.observed) == len(x)
    assert ("probably less" in result.verdict) == any("overstated" in note for note in result.notes)
    assert result.overall["error"] > le.validate(fit, NEW, rough(NEW)).overall["error"] / 2


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (np.array([np.where(axis, v, 0.45) for axis in np.eye(4) for v in np.linspace(0, 1, 9)]), "together"),
        (np.array(list(product([0.0, 1.0], repeat=4))), "between the two values"),
        (hypercube(40) * [0.5, 1, 1, 1], "of the range of 'a'"),
        (np.vstack([np.eye(4), 1 - np.eye(4), 0.3 + 0.4 * hypercube(200)]), "times as far"),
        (hypercube(40)[:, [0, 1, 2, 2]], "move together"),
    ],
    ids=["one at a time", "two levels", "half a range", "a cloud", "a tie"],
)
@pytest.mark.filterwarnings("ignore:Some inputs move together")
def test_the_verdict_says_when_the_runs_cannot_tell(x, reason):
    X = table(x)
    result = le.cross_validate(le.GaussianProcess().fit(X, np.exp(X.sum(axis=1) / 4), space=SPACE))
    assert result.accuracy == "untested" and result.calibration != "good"
    assert "cannot tell" in result.verdict and reason in result.verdict


def test_intervals_that_fail_in_one_region_are_not_good_on_average():
    rng, X = np.random.default_rng(0), table(hypercube(600))
    y = X.b.to_numpy() + np.where(X.a > 0.8, 0.25, 0.05) * rng.normal(size=600)
    result = le.cross_validate(le.Lightweight("linear").fit(X, y))
    assert result.overall["coverage"] > 0.92
    assert result.calibration == "uneven" and "'a' is highest" in result.verdict


def test_right_intervals_are_good_with_many_runs_and_unclear_with_few():
    def labels(runs):
        X = table(hypercube(runs))
        fits = (
            le.Lightweight("linear").fit(X, X.b.to_numpy() + np.random.default_rng(seed).normal(size=runs))
            for seed in range(20)
        )
        return [le.cross_validate(fit).calibration for fit in fits]

    assert labels(300).count("good") >= 18
    assert "good" not in labels(20)


def test_an_emulator_that_needs_every_value_of_a_grid_is_scored_but_not_graded():
    X = table(np.array(list(product([0, 0.5, 1], repeat=3))))
    result = le.cross_validate(le.Lightweight(["a", "b", "c", "a^2"]).fit(X, np.exp(X.sum(axis=1) / 4)))
    assert len(result.observed) == 27 and result.accuracy == "untested"


def test_near_copies_do_not_vouch_for_each_others_widths():
    X = table(gathered(15, 4, 1e-3))
    assert le.validate(le.fit(X, rough(X), space=SPACE), NEW, rough(NEW)).overall["coverage"] > 0.85


def test_intervals_across_doubled_gaps_are_not_called_too_narrow():
    X = table(np.array(list(product([0, 0.5, 1], repeat=3))))
    result = le.cross_validate(le.Lightweight("linear").fit(X, X.b + X.c + (X.a == 0.5)))
    assert result.overall["coverage"] < 0.7
    assert result.calibration == "unclear" and "too narrow" not in result.verdict


def test_one_input_at_a_time_scores_every_run_and_cautions_on_sobol_indices():
    X = table(np.array([np.where(axis, v, 0.45) for axis in np.eye(3) for v in np.linspace(0, 1, 6)]))
    fit = le.fit(X, np.exp(X.sum(axis=1)))
    assert len(le.cross_validate(fit).observed) == 18
    assert "cannot check these indices" in str(le.sobol(fit))
