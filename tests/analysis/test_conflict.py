import numpy as np
import pandas as pd
import pytest

import lightemu as le

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPACE = le.Space({"a": le.Continuous(0, 1), "b": le.Continuous(0, 1)})
X = le.latin_hypercube(SPACE, 20, seed=0)


@pytest.fixture(scope="module")
def exact():
    Y = pd.DataFrame({"a": X.a, "b": X.b, "twice": 2 * X.a, "thrice": 3 * X.a, "half": X.a / 2})
    return le.Lightweight("linear").fit(X, Y.add_prefix("y_"), space=SPACE)


def words(result):
    return " ".join(repr(result).split())


def test_a_tiny_region_is_no_conflict(exact):
    match = le.history_match(exact, {"y_a": 0.3, "y_b": 0.6, "y_twice": 0.6}, sd=1e-5, points=100)
    assert 0 < match.retained < 1e-8 and match.conflict is None and "conflict" not in words(match)


def test_a_remnant_is_a_conflict_and_its_remedies_work(exact):
    """At best the two are 3.35 sds away, and the joint cut-off is 3.58."""
    observed = {"y_a": 0.3, "y_b": 0.5, "y_twice": 0.6 + 0.0335 * 5**0.5}
    match = le.history_match(exact, observed, sd=0.01, points=20_000)
    assert not match.empty and match.blame == ("y_a", "y_twice") and not match.conflict.unsure
    assert "The observations conflict" in words(match) and "leave out 'y_a' or 'y_twice'" in words(match)
    with pytest.warns(le.DataWarning, match="not expected to match"):
        match.propose(2, seed=0)
    assert match.conflict.discrepancy["y_b"] == 0
    assert not le.history_match(exact, observed, 0.01, discrepancy=match.conflict.discrepancy).conflict
    later = le.history_match(exact, {"y_b": 0.5}, 0.01, previous=match, points=20_000)
    assert later.blame == match.blame


def test_the_odd_one_out_is_named_with_the_least_discrepancy(exact):
    observed = {"y_a": 0.3, "y_twice": 0.6, "y_thrice": 2, "y_half": 0.15}
    conflict = le.history_match(exact, observed, sd=0.001, points=100).conflict
    assert conflict.leave_out == (("y_thrice",),) and not conflict.unreachable
    assert 1.1 / 3 < conflict.discrepancy["y_thrice"] < 1.1 / 2.4


def test_two_wrong_observations_are_left_out_together(exact):
    observed = {"y_a": 0.3, "y_b": 5, "y_twice": 0.6, "y_thrice": 2, "y_half": 0.15}
    conflict = le.history_match(exact, observed, sd=0.001, points=100).conflict
    assert conflict.outputs == ("y_b",) and conflict.leave_out == (("y_b", "y_thrice"),)


def test_a_match_only_where_the_emulator_is_unsure_is_a_conflict():
    runs = pd.DataFrame({"x": np.linspace(0, 0.96, 14)})
    Y = pd.DataFrame({"u": np.sin(14 * runs.x), "v": np.sin(14 * runs.x) + 0.3 * np.cos(20 * runs.x)})
    fit = le.GaussianProcess(covariance="separate").fit(runs, Y, space=le.Space({"x": le.Continuous(0, 1)}))
    edge = fit.predict({"x": [1.0]})
    observed = (edge.mean + [1.7, -1.7] * edge.sd).iloc[0]
    match = le.history_match(fit, observed, sd=1e-3, points=20_000)
    assert match.inside.x.min() > 0.97 and match.conflict.unsure and "unusually unsure" in words(match)
