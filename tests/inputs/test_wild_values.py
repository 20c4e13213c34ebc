import warnings

import numpy as np
import pandas as pd
import pytest
from every_emulator import X as SHARED_X
from every_emulator import Y as SHARED_Y

import lightemu as le
from lightemu.inputs.preparation import prepare_runs
from lightemu.inputs.wild_values import robust_spread

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.errors.DataWarning")
LINEAR = le.Lightweight("linear")


def design(count, seed=0):
    rng = np.random.default_rng(seed)
    cells = rng.random((count, 3)).argsort(axis=0) + rng.random((count, 3))
    return pd.DataFrame(cells / count, columns=list("abc"))


def smooth(X):
    return (np.sin(3 * X.a) + 2 * X.b * X.c).rename("y")


def wild_runs(X, Y):
    return np.flatnonzero(prepare_runs(X, Y).wild.any(axis=1)).tolist()


@pytest.mark.parametrize("count", [30, 60, 1000])
@pytest.mark.parametrize("factor", [100, 1e30, 1e-3, -1])
def test_a_wrong_unit_or_sign_is_found(count, factor):
    X = design(count)
    y = 1 + smooth(X)
    y[17] *= factor
    assert wild_runs(X, y) == [17]


def test_swapped_rows_are_found_though_neither_value_is_extreme():
    X = design(60)
    y = smooth(X)
    rows = sorted(y.sort_values().index[[10, 50]])
    y[rows] = y[rows[::-1]].to_numpy()
    assert wild_runs(X, y) == rows


def test_corrupt_runs_do_not_hide_each_other():
    X = design(60)
    y = 1 + smooth(X)
    y[:6] *= 1000
    assert wild_runs(X, y) == list(range(6))


def test_it_is_found_beside_levels_gaps_a_floor_and_many_outputs():
    X = design(80).assign(kind=["p", "q"] * 40)
    y = smooth(X) + 2 * (X.kind == "p")
    many = pd.DataFrame({f"y{at}": y + at * X.a / 100 for at in range(200)})
    for Y in (y.to_frame(), (y - 2).clip(lower=0).to_frame(), many):
        Y.iloc[y.argmax(), Y.shape[1] // 3] *= 100
        assert wild_runs(X, Y) == [y.argmax()]
    gappy = pd.DataFrame({"u": y.where(X.a > 0.3), "v": y.where(X.index != 5, -y)})
    with pytest.warns(le.DataWarning, match="run 5 disagrees wildly with the other runs in output 'v'"):
        LINEAR.fit(X, gappy)


@pytest.mark.parametrize(
    "simulate",
    [
        lambda X, rng: np.exp(6 * X.a + 4 * X.b * X.c),
        lambda X, rng: np.exp(-20 * ((X - 0.5) ** 2).sum(axis=1)),
        lambda X, rng: smooth(X) + 3 * (X.a + X.b > 1),
        lambda X, rng: np.exp(smooth(X) + rng.normal(size=len(X))),
        lambda X, rng: smooth(X) + X.a**2 * rng.normal(size=len(X)),
    ],
    ids=["skewed", "peaked", "jumpy", "log-normal noise", "growing noise"],
)
def test_honest_simulators_are_seldom_doubted(simulate):
    designs = [design(60, seed) for seed in range(20)]
    rng = np.random.default_rng(0)
    assert sum(bool(wild_runs(X, simulate(X, rng))) for X in designs) <= 2


def test_a_few_zeros_among_noisy_values_are_not_doubted():
    for seed in range(10):
        X, noise = design(60, seed), np.random.default_rng(seed).normal(0, 0.1, (60, 32))
        assert wild_runs(X, np.maximum(X[["a"]].to_numpy() - 0.05 + noise, 0)) == []


@pytest.mark.parametrize("name", ["diamond", "sicopolis", "jules"])
def test_real_ensembles_are_not_doubted(ensemble, name):
    assert wild_runs(*ensemble(name)[:2]) == []


def test_every_emulator_warns_once_by_the_runs_label(emulator, monkeypatch):
    class Prepared(Exception):
        pass

    def stop(*_):
        raise Prepared

    monkeypatch.setattr(le.Emulator, "fit_prepared", stop)
    X, Y = (table.rename(index="job-{}".format) for table in (SHARED_X, SHARED_Y))
    Y.iloc[7] *= 100
    with pytest.warns(le.DataWarning, match="run 'job-7' disagrees") as caught, pytest.raises(Prepared):
        emulator.fit(X, Y)
    assert len(caught) == 1


def test_refits_do_not_warn_again():
    X = design(40)
    fit = LINEAR.fit(X, smooth(X).mask(X.index == 3, 500))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "run 3 disagrees" in le.cross_validate(fit, folds=4).verdict


def test_the_spread_is_the_sd_unless_one_value_stands_alone():
    y = np.exp(np.linspace(0, [1, 8], 60))
    np.testing.assert_allclose(robust_spread(y), y.std(axis=0))
    np.testing.assert_allclose(robust_spread(np.eye(60)[:, :1]), np.eye(60)[0].std())
    corrupt = np.vstack([y, 1000 * y[-1:]])
    assert (robust_spread(corrupt) < 1.5 * y.std(axis=0)).all()
