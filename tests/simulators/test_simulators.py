import numpy as np
import pandas as pd
import pytest
from numpy import pi

from lightemu import simulators
from lightemu.errors import InputError
from lightemu.simulators import Simulator, borehole, environmental, ishigami, relief, sobol_g

ALL = [entry for entry in vars(simulators).values() if type(entry) is Simulator]


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("borehole", [0.1, 25050, 89335, 1050, 89.55, 760, 1400, 10950], 70.872913),
        ("piston", [45, 0.0125, 0.006, 3000, 100_000, 293, 350], 0.464397),
        ("otl_circuit", [100, 47.5, 1.75, 1.85, 0.725, 175], 5.310617),
        ("wing_weight", [175, 260, 8, 0, 30.5, 0.75, 0.13, 4.25, 2100, 0.0525], 267.624693),
        ("ishigami", [pi / 2, pi / 2, 2], 9.6),
        ("sobol_g", [0.25] * 8, 1),
        ("sobol_g", [0, 0] + [0.75] * 6, 3),
        ("friedman", [1, 0.5, 0, 1, 1], 30),
        ("robot_arm", [1, 0, 0, 0, 1, 1, 1, 0.5], 3.5),
        ("robot_arm", [0, pi / 2, pi / 2, 0, 0.8, 0.4, 0.25, 0.25], 0.5),
        ("branin", [-pi, 12.275], 0.397887),
        ("branin", [pi, 2.275], 0.397887),
        ("hartmann6", [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573], -3.32237),
    ],
)
def test_known_values(name, point, expected):
    assert getattr(simulators, name)(point).iloc[0, 0] == pytest.approx(expected, rel=2e-6)


def test_known_variances():
    a = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])
    for simulator, variance in [(ishigami, 13.8446), (sobol_g, np.prod(1 + 1 / (3 * (1 + a) ** 2)) - 1)]:
        outputs = simulator(simulator.random_inputs(100_000, seed=0))
        assert outputs["y"].var() == pytest.approx(variance, rel=0.02)


def test_the_second_spill_counts_only_after_it_happens():
    result = environmental([10, 0.1, 1, 30.1]).iloc[0]
    assert result["s1_t10"] == pytest.approx(10 * np.exp(-1 / 4))
    assert result["s1_t40"] == pytest.approx(5 * np.exp(-1 / 16) + 10 / np.sqrt(0.99))


@pytest.mark.parametrize("simulator", ALL, ids=lambda simulator: simulator.name)
def test_a_batch_equals_its_rows_whatever_the_column_order(simulator):
    X = simulator.random_inputs(5, seed=0)
    Y = simulator(X)
    assert tuple(Y.columns) == simulator.outputs
    assert np.isfinite(Y.to_numpy()).all()
    pd.testing.assert_frame_equal(pd.concat([simulator(X.iloc[[i], ::-1]) for i in range(5)]), Y)
    assert simulator(X.iloc[:0]).shape == (0, len(simulator.outputs))


def test_bad_inputs_are_named():
    X = relief.random_inputs(3, seed=0)
    with pytest.raises(InputError, match="base"):
        relief(X.drop(columns="base"))
    with pytest.raises(InputError, match="moon"):
        relief(X.assign(base="moon"))
    with pytest.raises(InputError, match="8 are needed"):
        borehole([1, 2])


def test_earlier_and_nearer_relief_saves_lives():
    X = relief.random_inputs(200, seed=0)
    assert (relief(X) > 0).all(axis=None)
    assert (relief(X.assign(planning_time=36)) < relief(X.assign(planning_time=60))).all(axis=None)
    assert (relief(X.assign(base="fleet")) < relief(X.assign(base="europe"))).all(axis=None)


def test_planning_recipient_and_base_matter_most_to_relief():
    X, other = relief.random_inputs(2000, seed=0), relief.random_inputs(2000, seed=1)
    Y = relief(X)
    change = pd.Series(
        {name: ((relief(X.assign(**{name: other[name]})) - Y).var() / Y.var()).mean() for name in X}
    )
    assert set(change.nlargest(3).index) == {"planning_time", "recipient", "base"}
    assert (change > 0).all()
