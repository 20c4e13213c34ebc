import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lightemu as le
from lightemu.cli import main
from lightemu.simulators import plume

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.errors.DataWarning")
LINEAR = le.Lightweight("linear")


def design(count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, 3)), columns=list("abc"))


def plane(X, noise=0.01):
    return (3 + X.a + X.b + noise * np.random.default_rng(len(X)).normal(size=len(X))).rename("y")


X, NEW = design(60), design(200, 1)


@pytest.mark.parametrize("corrupt", [[17], [3, 17, 40]])
def test_corrupt_runs_do_not_flatter(corrupt):
    y = plane(X)
    y[corrupt] *= 100
    result = le.validate(LINEAR.fit(X, y), NEW, plane(NEW))
    assert result.overall["error"] == pytest.approx(result.overall["rmse"] / y.drop(corrupt).std(ddof=0))
    assert result.accuracy == "poor" and "17" in result.verdict and "disagree" in result.advice[0]


def test_corrupt_runs_flatter_none_of_many_outputs():
    Y, truth = (np.outer(plane(each), np.arange(1, 101)) for each in (X, NEW))
    Y[[3, 17]] *= 100
    assert (le.validate(LINEAR.fit(X, Y), NEW, truth).per_output["error"] > 1).all()


def test_a_skewed_output_keeps_its_sd():
    y, truth = (np.exp(4 * plane(each)) for each in (X, NEW))
    result = le.validate(le.Lightweight("linear", transform="log").fit(X, y), NEW, truth)
    assert result.overall["error"] == pytest.approx(result.overall["rmse"] / y.std(ddof=0), rel=0.1)
    assert result.accuracy == "high"


def cells(X):
    loud = np.outer(plane(X), np.linspace(1, 2, 300))
    return np.column_stack([loud, 1e-6 * np.sin(20 * X.c)])


def test_a_quiet_cell_counts_for_little_but_is_named(tmp_path):
    maps, truth = (xr.DataArray(cells(each), dims=["run", "cell"]) for each in (X, NEW))
    LINEAR.fit(X, maps).save(tmp_path / "fit.nc")
    fit = le.load(tmp_path / "fit.nc")
    result = le.validate(fit, NEW, truth)
    squares = ((fit.predict(NEW).mean.to_numpy() - cells(NEW)) ** 2).mean()
    assert result.overall["error"] == pytest.approx(np.sqrt(squares / cells(X).var(axis=0).mean()))
    assert result.accuracy == le.cross_validate(fit).accuracy == "high" and "'y301'" in result.verdict


@pytest.mark.parametrize("table", [np.asarray, lambda values: xr.DataArray(values, dims=["run", "output"])])
def test_an_output_in_small_units_is_not_hidden(table):
    result = le.validate(LINEAR.fit(X, table(cells(X))), NEW, table(cells(NEW)))
    assert result.overall["error"] < 0.1
    assert result.accuracy == "moderate" and "poor for 'y301'" in result.verdict


def test_each_output_is_graded_as_if_alone():
    def outputs(X, noise):
        Y = pd.DataFrame({"good": plane(X), "rough": plane(X, 0.2), "sure": plane(X, noise)})
        return Y.assign(exact=X.a, flat=1.0)

    Y, truth = outputs(X, 0.01), outputs(NEW, 0.07)
    result = le.validate(LINEAR.fit(X, Y), NEW, truth)
    assert result.grades.accuracy.tolist() == ["high", "low", "moderate", "exact", "untested"]
    assert result.grades.calibration["sure"] == "too narrow" and "too narrow" in repr(result)
    for name in ("good", "rough", "sure"):
        alone = le.validate(LINEAR.fit(X, Y[name]), NEW, truth)
        assert result.grades.loc[name].tolist() == [alone.accuracy, alone.calibration]


@pytest.mark.parametrize(("failed", "accuracy"), [(1, "high"), (10, "moderate"), (60, "low"), (150, "poor")])
def test_failed_test_runs_count_against_the_verdict(failed, accuracy):
    result = le.validate(LINEAR.fit(X, plane(X)), NEW, plane(NEW).mask(NEW.index < failed))
    assert result.accuracy == result.grades.accuracy["y"] == accuracy
    assert f"{failed} of 200 test runs failed" in result.verdict


def test_a_field_gets_a_verdict():
    train, test = le.latin_hypercube(plume.space, 60, seed=0), plume.random_inputs(30, seed=1)
    polar = le.WindPolar(release=("release_x", "release_y"), wind="wind_direction")
    fit = le.FieldEmulator(polar, terms="quadratic", cells=100).fit(train, plume(train), seed=0)
    honest, shifted = (le.validate(fit, test, factor * plume(test)) for factor in (1, 1000))
    assert honest.calibration in ("good", "unclear") and "Verdict: Accuracy is" in repr(honest)
    assert (shifted.accuracy, shifted.calibration) == ("poor", "too narrow")
    assert le.validate(fit, test[:3], plume(test[:3])).calibration != "good"


@pytest.mark.parametrize("ids", [np.arange(260) + 1000, [f"job-{row}" for row in range(260)]])
def test_runs_are_named_by_their_ids(ids, tmp_path, capsys):
    train, test = X.assign(y=plane(X), run_id=ids[:60]), NEW.assign(y=plane(NEW), run_id=ids[60:])
    train.loc[4, "y"], train.loc[9, "y"], test.loc[2, "y"] = np.nan, 437.2, np.nan
    fit = LINEAR.fit(train.drop(columns="y"), train.y)
    result = le.validate(fit, test, test)
    assert fit.failed_runs == (ids[4],) and result.failed_runs == (ids[62],)
    assert str(ids[9]) in result.verdict and result.per_run.index[0] == ids[60]

    for column, options in {"run_id": [], "tag": ["--id", "tag"]}.items():
        for name, table in {"train.csv": train, "test.csv": test}.items():
            table.rename(columns={"run_id": column}).to_csv(tmp_path / name, index=False)
        arguments = ["fit", str(tmp_path / "train.csv"), "--test", str(tmp_path / "test.csv"), *options]
        main([*arguments, "--inputs", "a,b,c", "--outputs", "y", "--model", "linear"])
        printed = capsys.readouterr().out
        assert all(str(ids[row]) in printed for row in (4, 9, 62))
