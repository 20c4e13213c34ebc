import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lightemu as le
from lightemu.cli import main
from lightemu.simulators import plume, relief

FIT = ["fit", "train.csv", "--model", "linear"]
DAYS = ["--outputs", "day*"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The training runs, in a working folder that holds train.csv and test.csv."""
    monkeypatch.chdir(tmp_path)
    for name, seed in (("test.csv", 1), ("train.csv", 0)):
        X = le.latin_hypercube(relief.space, 32, seed=seed)
        table = X.join(relief(X))
        table.to_csv(name, index=False)
    return table


@pytest.fixture
def run(runs, capsys):
    def run_command(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run_command


def test_the_demo_says_that_its_simulator_is_a_stand_in(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    assert "stand-in" in out and "day6" in out


@pytest.mark.parametrize("options", [[], ["--model", "linear"], ["--kernel", "matern32", "--nugget", "0"]])
def test_fit_then_predict_agrees_with_the_library(run, options):
    assert run("fit", "train.csv", *DAYS, *options, "--test", "test.csv", "--save", "e.nc")[0] == 0
    status, out, _ = run("predict", "e.nc", "test.csv", "--level", "0.8")
    table = pd.read_csv(io.StringIO(out))
    expected = le.load("e.nc").predict(pd.read_csv("test.csv"))
    assert status == 0
    assert list(table)[:4] == ["day2_mean", "day2_sd", "day2_lower", "day2_upper"]
    assert list(table)[-1] == "extrapolated"
    np.testing.assert_allclose(table["day6_upper"], expected.interval(0.8)[1]["day6"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--model separate", lambda: le.GaussianProcess(covariance="separate")),
        (
            "--model diagonal --trend linear",
            lambda: le.GaussianProcess(covariance="diagonal", trend="linear"),
        ),
        ("--model time-input", lambda: le.TimeInputGP()),
        ("--model time-input --times 1,2 4, 8 16", lambda: le.TimeInputGP(times=[1, 2, 4, 8, 16])),
        ("--model principal-components --components 2", lambda: le.PrincipalComponentGP(components=2)),
    ],
)
@pytest.mark.filterwarnings("ignore:32 runs say little")
def test_each_model_is_the_library_s(run, runs, options, expected):
    assert run("fit", "train.csv", *DAYS, *options.split(), "--test", "test.csv", "--save", "e.nc")[0] == 0
    fit = expected().fit(runs[list(relief.space)], runs.filter(like="day"))
    predicted = pd.read_csv(io.StringIO(run("predict", "e.nc", "test.csv")[1])).filter(like="_mean")
    np.testing.assert_allclose(predicted, fit.predict(pd.read_csv("test.csv")).mean, rtol=1e-3)


def test_a_fully_bayesian_fit_reports_convergence_then_saves_and_predicts(run):
    status, out, _ = run(
        "fit", "train.csv", *DAYS, "--inputs", "plan*,base", "--model", "gp", "--full-bayes", "--save", "e.nc"
    )
    assert status == 0 and "R-hat" in out
    fit = le.load("e.nc")
    predicted = pd.read_csv(io.StringIO(run("predict", "e.nc", "test.csv")[1]))
    assert "r" in fit.trace["posterior"]
    np.testing.assert_allclose(predicted["day2_sd"], fit.predict(pd.read_csv("test.csv")).sd["day2"])


def test_folds_replace_leaving_one_out(run):
    assert "4-fold" in run(*FIT, *DAYS, "--folds", "4")[1]


def test_rows_outside_the_training_range_are_marked(run, runs):
    run(*FIT, *DAYS, "--save", "e.nc")
    runs.head(2).assign(planning_time=[48, 90]).to_csv("new.csv")
    assert run("predict", "e.nc", "new.csv", "--output", "out.csv")[:2] == (0, "")
    assert pd.read_csv("out.csv")["extrapolated"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        (["--outputs", "DAY*", "--ignore", "day[4-6]"], ["day2", "day3"]),
        (["--outputs", "day2, Day3", "day4", "--outputs", "day6"], ["day2", "day3", "day4", "day6"]),
    ],
)
def test_outputs_are_chosen_by_name_or_pattern(run, options, outputs):
    assert run(*FIT, *options, "--inputs", "plan*,base", "--save", "e.nc")[0] == 0
    fit = le.load("e.nc")
    assert (list(fit.space), list(fit.outputs)) == (["planning_time", "base"], outputs)


def test_an_exact_name_wins_over_a_pattern_or_a_list(run, runs):
    runs.rename(columns={"day2": "day[3]", "day4": "a,b"}).to_csv("train.csv", index=False)
    assert run(*FIT, "--outputs", "day[3]", "a,b", "--inputs", "plan*", "--save", "e.nc")[0] == 0
    assert list(le.load("e.nc").outputs) == ["day[3]", "a,b"]


def test_inputs_can_be_declared_categorical_or_logarithmic(run, runs):
    runs.assign(base=(runs["base"] == "fleet") * 1).to_csv("train.csv", index=False)
    assert run(*FIT, *DAYS, "--categorical", "base", "--log", "plan*", "--save", "e.nc")[0] == 0
    space = le.load("e.nc").space
    assert "base" in space.categorical and space["planning_time"].log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", *DAYS], "absent.csv: No such file"),
        (FIT, "--outputs"),
        ([*FIT, "--outputs", "night*"], "no column matches 'night*'"),
        ([*FIT, "--outputs", "*"], "No column is left"),
        ([*FIT, *DAYS, "--ignore", "day*"], "every column of --outputs"),
        ([*FIT, *DAYS, "--inputs", "day2"], "both --inputs and --outputs"),
        ([*FIT, *DAYS, "--log", "day2"], "no input matches"),
        ([*FIT, *DAYS, "--nugget", "0"], "--nugget is for --model gp"),
        (["fit", "train.csv", *DAYS, "--times", "1,2"], "--times is for --model time-input"),
        (["fit", "train.csv", *DAYS, "--model", "time-input", "--times", "1,2"], "times"),
        (["fit", "train.csv", *DAYS, "--model", "time-input", "--times", "noon"], "such as 2,3,4"),
        (["fit", "train.csv", *DAYS, "--model", "principal-components", "--components", "0"], "1 or more"),
        ([*FIT, *DAYS, "--folds", "4", "--test", "test.csv"], "not allowed with"),
        ([*FIT, *DAYS, "--seed", "-1"], "0 or more"),
        (["fit", "train.csv", *DAYS, "--kernel", "square"], "square"),
        (["fit", "train.csv", *DAYS, "--nugget", "-1"], "0 or more"),
        ([*FIT, *DAYS, "--save", "./train.csv"], "would overwrite"),
        ([*FIT, *DAYS, "--test", "test.csv", "--save", "test.csv"], "would overwrite"),
        ([*FIT, *DAYS, "--save", "absent/e.nc"], "does not exist"),
        ([*FIT, *DAYS, "--save", "."], "is a folder"),
        ([*FIT, *DAYS, "--test", "absent.csv"], "absent.csv"),
        (["predict", "absent.nc", "test.csv"], "absent.nc"),
        (["predict", "train.csv", "test.csv"], "train.csv"),
        (["predict", "e.nc", "test.csv", "--level", "95"], "such as 0.95"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("column", ["base", "day3"])
def test_a_bad_test_file_is_found_before_the_fit(run, runs, column, monkeypatch):
    monkeypatch.setattr(le, "fit", lambda *_, **__: pytest.fail("the fit was started"))
    runs.drop(columns=column).to_csv("test.csv", index=False)
    status, _, err = run("fit", "train.csv", *DAYS, "--test", "test.csv")
    assert status == 2
    assert "test.csv" in err and column in err


def test_a_warning_is_one_plain_line(run, runs):
    runs.assign(day2=runs["day2"].mask(np.arange(32) == 6)).to_csv("train.csv", index=False)
    status, _, err = run(*FIT, *DAYS)
    assert (status, err.count("\n")) == (0, 1)
    assert err.startswith("lightemu: warning:") and "7" in err


def test_a_failed_run_changes_nothing(run, runs):
    run(*FIT, *DAYS, "--save", "clean.nc")
    failed = runs.head(1).assign(planning_time=500, engineer_speed=np.nan, day4=np.inf)
    pd.concat([runs, failed]).to_csv("train.csv", index=False)
    assert run(*FIT, *DAYS, "--save", "e.nc")[0] == 0
    assert run("predict", "e.nc", "test.csv") == run("predict", "clean.nc", "test.csv")


def test_no_noise_predicts_the_mean_response(run):
    run(*FIT, *DAYS, "--save", "e.nc")
    table = pd.read_csv(io.StringIO(run("predict", "e.nc", "test.csv", "--no-noise")[1]))
    expected = le.load("e.nc").predict(pd.read_csv("test.csv"), noise=False)
    np.testing.assert_allclose(table["day2_sd"], expected.sd["day2"])


def test_a_failed_write_leaves_the_old_predictions(run, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    run(*FIT, *DAYS, "--save", "e.nc")
    Path("old.csv").write_text("older")
    monkeypatch.setattr(os, "fsync", full_disk)
    assert run("predict", "e.nc", "test.csv", "--output", "old.csv")[0] == 2
    assert Path("old.csv").read_text() == "older"


def test_a_closed_pipe_gives_no_traceback(run):
    run(*FIT, *DAYS, "--save", "e.nc")
    command = [sys.executable, "-m", "lightemu", "predict", "e.nc", "train.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        err = process.stderr.read()
    assert (process.returncode, err) == (141, "")


def test_the_real_relief_runs(run, data_folder):
    train, test = (str(data_folder / "diamond" / name) for name in ("train.csv", "test.csv"))
    assert run("fit", train, *DAYS, "--test", test, "--save", "e.nc")[0] == 0
    predicted = pd.read_csv(io.StringIO(run("predict", "e.nc", test)[1])).filter(like="_mean")
    errors = predicted.to_numpy() - pd.read_csv(test).filter(like="day").to_numpy()
    assert np.sqrt(np.mean(errors**2)) <= 305


@pytest.mark.parametrize(
    ("options", "emulator"),
    [
        (
            "--model tobit --terms linear --lower 1 --transform log",
            le.Tobit("linear", lower=1, transform="log"),
        ),
        ("--model gp --lower 1 --upper 3e4", le.GaussianProcess(lower=1, upper=3e4)),
        ("--model averaged --terms linear", le.AveragedPolynomial("linear")),
        ("--model linear --transform sqrt", le.Lightweight("linear", transform="sqrt")),
    ],
)
def test_options_reach_the_emulator(run, options, emulator):
    assert (
        run(
            "fit", "train.csv", "--outputs", "day6", *options.split(), "--test", "test.csv", "--save", "e.nc"
        )[0]
        == 0
    )
    assert le.load("e.nc").emulator == emulator


def test_fields_go_in_and_come_out_as_netcdf(run):
    for name, seed in (("train", 0), ("test", 1)):
        X = plume.random_inputs(40, seed)
        X.to_csv(f"{name}.csv", index=False)
        plume(X)[:, ::8, ::8].to_netcdf(f"{name}.nc")
    fit = "fit train.csv --field train.nc --release release_x release_y --wind wind_direction --log mass"
    status, out, _ = run(*f"{fit} --terms linear --test test.csv --test-field test.nc --save e.nc".split())
    assert status == 0 and "coverage_expected" in out
    assert run("predict", "e.nc", "test.csv", "--exceed", "1", "5", "--output", "maps.nc")[0] == 0
    maps, expected = xr.load_dataset("maps.nc"), le.load("e.nc").predict(X)
    np.testing.assert_allclose(maps["mean"], expected.mean, atol=1e-9)
    np.testing.assert_allclose(maps["exceedance"].sel(threshold=5), expected.exceedance(5), atol=1e-9)
    xr.load_dataarray("train.nc")[::-1].to_netcdf("reversed.nc")
    for command, message in {
        "fit train.csv --field reversed.nc": "out of order",
        "predict e.nc test.csv": "--output",
        f"{fit} --test test.csv": "--test-field",
        f"{fit} --kernel gaussian": "does nothing",
        f"{fit} --variable depth": "'dose'",
        "fit train.csv --field test.csv": "not netCDF",
        "fit train.csv --outputs mass --wind 3": "is for fields",
    }.items():
        status, _, err = run(*command.split())
        assert status == 2 and message in err


def test_workbooks_and_windows_text_give_the_plain_result(run, runs):
    runs = runs.rename(columns={"day2": "day2 °"})
    runs.to_csv("train.csv", index=False)
    runs.to_csv("windows.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    with pd.ExcelWriter("train.xlsx") as writer:
        runs[:3].to_excel(writer, sheet_name="old")
        runs.to_excel(writer, sheet_name="new")
    plain = run(*FIT, *DAYS)
    assert run("fit", "windows.csv", *FIT[2:], *DAYS) == plain
    assert run("fit", "train.xlsx", *FIT[2:], *DAYS, "--sheet", "new") == plain
    assert "--sheet" in run("fit", "train.xlsx", *DAYS)[2]


@pytest.mark.parametrize(
    ("cell", "warning", "levels"),
    [("Ko\u0308ln", "as one level", 2), ("Köln.", "only in run 1,", 3), ("site 2", "", 3), ("Bonn", "", 3)],
)
def test_a_slip_in_one_cell_does_not_become_a_level_unnoticed(run, runs, cell, warning, levels):
    runs.assign(city=[cell, *["site 1"] * 15, *["Köln"] * 16]).to_csv("train.csv", index=False)
    status, _, err = run(*FIT, *DAYS, "--save", "e.nc")
    assert status == 0 and warning in err and bool(err) == bool(warning)
    assert len(le.load("e.nc").space["city"].levels) == levels


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="it needs /dev/stdout")
def test_redirected_standard_output_is_added_to_and_not_replaced(run):
    run(*FIT, *DAYS, "--save", "e.nc")
    command = [sys.executable, "-m", "lightemu", "predict", "e.nc", "test.csv", "--output", "/dev/stdout"]
    with open("log", "wb", buffering=0) as log:
        log.write(b"before\n")
        subprocess.run(command, stdout=log, check=True)
        log.write(b"after\n")
    assert Path("log").read_text() == f"before\n{run('predict', 'e.nc', 'test.csv')[1]}after\n"


@pytest.mark.parametrize("option", ["--save", "--report"])
def test_a_dash_never_becomes_a_file(run, option):
    status, _, err = run(*FIT, *DAYS, option, "-")
    assert status == 2 and option in err and not Path("-").exists()


def test_a_test_run_at_a_declared_limit_is_scored(run):
    day = next(name for name in pd.read_csv("test.csv") if name.startswith("day"))
    for name, top in (("train.csv", []), ("test.csv", [3])):
        table = pd.read_csv(name)
        table.loc[top, day] = 1e9
        table.to_csv(name, index=False)
    inputs = ",".join(relief.space)
    options = ["--model", "tobit", "--terms", "linear", "--upper", "1e9", "--test", "test.csv"]
    status, out, err = run("fit", "train.csv", "--inputs", inputs, "--outputs", day, *options)
    assert status == 0 and "32 test run" in out and "failure code" not in err
