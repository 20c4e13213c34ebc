"""Advice is given only for changes that were refitted and helped."""

import shlex

import numpy as np
import pytest

import lightemu as le
from lightemu.analysis.validation.trial import MOST_FITTED
from lightemu.cli import main

SPACE = le.Space({"flow rate": le.Continuous(0.01, 10), "depth": le.Continuous(1, 2)})
LINEAR = le.Lightweight("linear")


def runs(n, seed, noise=0.02, logged=True):
    rng = np.random.default_rng(seed)
    X = SPACE.decode(rng.random((n, 2)))
    flow = np.log(X["flow rate"]) if logged else X["flow rate"] / 3
    return X, (flow - 2 * X.depth + noise * rng.standard_normal(n)).rename("y")


@pytest.fixture
def refits(monkeypatch):
    sizes, fit_prepared = [], le.Lightweight.fit_prepared
    monkeypatch.setattr(
        le.Lightweight,
        "fit_prepared",
        lambda self, runs, rng: sizes.append(len(runs)) or fit_prepared(self, runs, rng),
    )
    return sizes


def test_the_advice_runs_as_written_and_gains_what_it_says():
    (X, y), test = runs(40, 0), runs(100, 1)
    fit = LINEAR.fit(X, y, space=SPACE)
    result = le.validate(fit, *test)
    gain = result.gains[0]
    changed = eval(f"LINEAR.fit(X, y, {gain.change.python})", {"LINEAR": LINEAR, "X": X, "y": y, "fit": fit})
    before, after = result.overall["error"], le.validate(changed, *test).overall["error"]
    assert after < before / 10
    assert f"from {100 * before:.0f}% to {100 * after:.2g}%" in result.advice[0]
    assert changed.space["flow rate"].log and changed.space["flow rate"].distribution == "uniform"


def test_the_advice_runs_on_the_command_line(tmp_path, capsys):
    X, y = runs(40, 0)
    X.join(y).to_csv(table := tmp_path / "runs.csv", index=False)
    command = le.cross_validate(LINEAR.fit(X, y)).gains[0].change.command
    main(
        [
            "fit",
            str(table),
            "--outputs",
            "y",
            "--model",
            "linear",
            "--save",
            str(tmp_path / "fit.nc"),
            *shlex.split(command),
        ]
    )
    assert "Accuracy is high" in capsys.readouterr().out
    kind = le.load(tmp_path / "fit.nc").space["flow rate"]
    assert kind.log and kind.distribution == "uniform"


def test_no_change_is_advised_for_the_true_model():
    results = [le.cross_validate(LINEAR.fit(*runs(30, seed, 0.6, logged=False))) for seed in range(10)]
    assert not any(result.gains for result in results)
    assert all("none helped" in result.advice[-1] for result in results)


def test_refits_wait_to_be_read_and_a_good_fit_needs_none(refits):
    poor, good = (le.cross_validate(LINEAR.fit(*runs(40, 0, logged=logged))) for logged in (True, False))
    assert good.accuracy == "high" and str(good) and len(refits) == 2
    assert poor.advice and (count := len(refits)) > 2
    assert str(poor) and len(refits) == count


def test_a_large_study_is_tried_on_a_part(refits):
    result = le.cross_validate(LINEAR.fit(*runs(5000, 0)))
    assert f"fitted to {MOST_FITTED} runs" in result.advice[0]
    assert set(refits[1:]) == {MOST_FITTED} and len(refits) < 6


def test_the_default_emulator_is_advised_too():
    X, test = runs(20, 0)[0], runs(60, 1)[0]
    X, test = (x.assign(**{"flow rate": 10 ** (0.3 * x["flow rate"] - 2)}) for x in (X, test))
    y, truth = (np.sin(np.log(x["flow rate"])) + x.depth for x in (X, test))
    assert "rescaled(log=['flow rate'])" in le.validate(le.fit(X, y, space=SPACE), test, truth).advice[0]
