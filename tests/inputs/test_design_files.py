import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightemu as le
from lightemu.cli import main

SPACE = """
speed = { lower = 220, upper = 270 }
"débit/h" = { lower = 10, upper = 5000, log = true }

[base]
levels = ["europe", "fleet"]
"""
FIT = ["fit", "design.csv", "results.csv", "--model", "linear"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("space.toml").write_text(SPACE, encoding="utf-8")
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.fixture
def results(run):
    """Shuffled outputs for the runs of design.csv."""
    Path("design.csv").write_text(run("design", "space.toml", "-n", "16")[1], encoding="utf-8")
    X = pd.read_csv("design.csv")
    return pd.DataFrame({"Run": X["run"], "cost": 2 * X["speed"] + np.log(X["débit/h"])}).sample(
        frac=1, random_state=0
    )


def test_the_command_writes_the_design_with_run_ids_and_extends_it(run, results):
    space = le.read_space("space.toml")
    assert space["débit/h"] == le.Continuous(10, 5000, log=True)
    X = pd.read_csv("design.csv")
    assert X.pop("run").tolist() == list(range(1, 17))
    pd.testing.assert_frame_equal(X, le.latin_hypercube(space, 16, seed=0))
    more = pd.read_csv(io.StringIO(run("design", "space.toml", "-n", "3", "--extend", "design.csv")[1]))
    assert more["run"].tolist() == [17, 18, 19]


def test_two_files_are_joined_on_the_run_id_and_fitted_in_the_declared_space(run, results):
    results[results["Run"] != 5].assign(note="fine").to_csv("results.csv", index=False)
    status, _, err = run(*FIT, "--space", "space.toml", "--outputs", "cost", "--save", "fit.nc")
    assert status == 0 and "results.csv has no row for run 5" in err
    fit = le.load("fit.nc")
    assert fit.failed_runs == (5,) and dict(fit.space) == dict(le.read_space("space.toml"))
    predicted = fit.predict({"speed": 250, "débit/h": 100, "base": "fleet"}).mean["cost"].item()
    assert predicted == pytest.approx(500 + np.log(100))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.replace({"Run": {3: 4}}), "results.csv: There is more than one row for run 4"),
        (lambda table: table.replace({"Run": {3: 99}}), "outputs but no inputs for run 99"),
        (lambda table: table.replace({"Run": {3: np.nan}}), "is empty in row"),
        (lambda table: table.rename(columns={"Run": "job"}), "share no column"),
        (lambda table: table[["Run"]], "no column that design.csv lacks"),
    ],
)
def test_ids_that_do_not_pair_up_are_named(run, results, spoil, message):
    spoil(results).to_csv("results.csv", index=False)
    status, _, err = run(*FIT)
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "declares no input"),
        ("a = { lower = 0", "not TOML"),
        ("a = [0, 1]", "input 'a'.*not a table"),
        ("a = { lower = 0, uper = 1 }", "input 'a'.*uper"),
        ("a = { lower = 2, upper = 1 }", "input 'a'.*lower < upper"),
        ("a = { levels = ['x', 'x'] }", "input 'a'.*distinct"),
    ],
)
def test_a_faulty_space_file_is_explained(tmp_path, text, message):
    (tmp_path / "space.toml").write_text(text)
    with pytest.raises(le.InputError, match=f"space.toml: .*{message}"):
        le.read_space(tmp_path / "space.toml")
