import base64
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markup import parse

import lightemu as le
from lightemu.cli import main
from lightemu.reporting import report
from lightemu.reporting.report_failures import failure_clusters
from lightemu.simulators import plume

pytestmark = pytest.mark.filterwarnings("ignore:.*left out as failed")
LINEAR = le.Lightweight("linear")
FIT = ["fit", "runs.csv", "--outputs", "y", "--model", "linear"]


def runs(count=80, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(count, 3)), columns=["a", "b", "idle"])
    X["c"] = rng.choice(["near", "far"], count)
    y = X["a"] + 3 * X["b"] + (X["c"] == "far") + rng.normal(0, 0.02, count)
    return X, y.to_frame("y")


def read(path="report.html"):
    return parse(Path(path).read_text(encoding="utf-8"))


def words(element):
    return " ".join(element.get_text(" ").split())


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr(report, "_drawn", lambda *_: None)


@pytest.mark.filterwarnings("error:Glyph")
def test_the_page_is_self_contained_and_users_text_stays_text():
    X, Y = runs()
    names = {"a": "<script>alert(1)</script>", "b": '"><img src=x> $é$ {{ 1 }}', "y": "</title><i>速度"}
    X["c"] = X["c"].replace("far", "<u>far")
    Y[X["a"] > 0.8] = np.nan
    fit = LINEAR.fit(X.rename(columns=names), Y.rename(columns=names)).sample(500, 2, seed=0)
    le.write_report(fit, "report.html")
    page = read()
    assert not page.select("script, i, u")
    assert all(name in words(page.body) for name in names.values())
    assert len(page.select("img")) == 5
    assert all(image["src"].startswith("data:image/") for image in page.select("[src]"))
    predicted = base64.b64decode(page.img["src"].removeprefix("data:image/svg+xml;base64,")).decode()
    assert "&lt;i&gt;速度" in predicted
    assert all(link["href"] == "data:," or page.select(link["href"]) for link in page.select("[href]"))
    assert "have converged" in words(page.find(id="convergence"))
    assert f"most clearly where {names['a']} is 0.8" in words(page.select_one(".card"))


def test_it_opens_with_trust_and_the_inputs_that_matter(undrawn):
    le.write_report(LINEAR.fit(*runs()), "report.html", *runs(200, seed=1))
    page = read()
    trusted, inputs = page.select(".card")
    assert words(trusted.select_one(".answer")) == "Yes." and "200 test run" in words(trusted)
    assert [name.text for name in inputs.select("b")] == ["b", "c", "a"]
    assert "Under 1%: 'idle'" in words(inputs)
    assert f"numpy {np.__version__}" in words(page.find(id="settings"))


def test_it_says_when_the_verdict_is_about_extrapolation(undrawn):
    X, Y = runs()
    for last, expected in ((0.2, True), (0.9, False)):
        le.write_report(LINEAR.fit(X[X["a"] < last], Y[X["a"] < last]), "report.html", *runs(seed=1))
        assert ("judges extrapolation" in words(read().select_one(".card"))) == expected


def test_small_errors_do_not_excuse_intervals_that_fail_in_one_region():
    X, Y = runs(600)
    Y["y"] += np.where(X["a"] > 0.8, 0.1, 0) * np.random.default_rng(1).normal(size=600)
    fit = LINEAR.fit(X, Y)
    result = le.cross_validate(fit)
    assert (result.accuracy, result.calibration) == ("high", "uneven")
    assert report.trust(fit, result).text == "Yes, with care."


def test_the_answer_follows_the_worst_fault():
    (X, Y), (X_test, Y_test) = runs(), runs(200, seed=1)
    fit = LINEAR.fit(X, Y)
    assert report.trust(fit, le.validate(fit, X_test, -Y_test)).text.startswith("No:")
    assert "too narrow" in report.trust(fit, le.validate(fit, X_test, Y_test + 0.06)).text
    with pytest.warns(le.DataWarning, match="training runs"):
        assert report.trust(fit, le.validate(fit, X, Y)).text.startswith("Not known")
    short = fit.sample(4, 2, seed=0)
    assert "not converged" in report.trust(short, le.validate(short, X_test, Y_test)).text


@pytest.mark.parametrize(
    "emulator",
    [le.GaussianProcess(transform="log1p"), le.Tobit("linear", lower=1)],
    ids=lambda emulator: type(emulator).__name__,
)
def test_other_emulators_are_reported(emulator, undrawn):
    X, Y = runs(40)
    fit = emulator.fit(X[["b"]], Y.clip(lower=1), seed=0)
    le.write_report(fit, "report.html", *runs(20, seed=1))
    assert read().select_one(".bars b").text == "b"
    assert repr(emulator) in read().get_text()


def test_many_outputs_are_folded_away_and_constant_ones_are_no_obstacle(undrawn):
    X, Y = runs()
    le.write_report(LINEAR.fit(X, pd.DataFrame({f"y{n}": Y["y"] * n for n in range(30)})), "report.html")
    shown, folded = read().find(id="validation").select("table")
    assert (len(shown.select("tr")), len(folded.select("tr"))) == (14, 31)
    le.write_report(LINEAR.fit(X, 0 * Y), "report.html")
    assert "predicts the same everywhere" in words(read())


def test_failures_are_placed_only_where_they_cluster():
    X, Y = runs(200)

    def clusters(failed, X=X):
        return failure_clusters(LINEAR.fit(X, Y.mask(failed, axis=0)).runs)

    (low,) = clusters(X["b"] < 0.1)
    assert (low.failed_inside, low.failed_outside) == (low.inside, 0)
    assert low.where.startswith("b is 0.09") and low.where.endswith("or less")
    corner = clusters((X["a"] > 0.7) & (X["b"] < 0.3))[1]
    assert " and " in corner.where and corner.failed_inside == corner.inside and not corner.failed_outside
    assert [found.where for found in clusters((X["c"] == "far") & (X.index % 3 == 0))] == ["c is far"]
    first = pd.Series(X.index < 10)
    assert "no run succeeded" in clusters(first, X.assign(c=X["c"].mask(first, "new")))[0].where
    assert clusters(first) == []


def test_mistakes_are_refused_and_leave_an_older_page_alone():
    X, Y = runs()
    fit = LINEAR.fit(X, Y)
    sites = plume.random_inputs(30, 0)
    field = le.FieldEmulator(terms="linear").fit(sites, plume(sites)[:, ::16, ::16], seed=0)
    Path("report.html").write_text("older")
    for arguments, message in [
        ((fit, "report.html", X), "both X_test and Y_test"),
        ((fit, "absent/report.html"), "folder that exists"),
        ((fit, X), "report.html"),
        ((LINEAR, "report.html"), "fitted emulator"),
        ((field, "report.html"), r"fit\.at"),
    ]:
        with pytest.raises(le.InputError, match=message):
            le.write_report(*arguments)
    assert Path("report.html").read_text() == "older"


def test_the_command_writes_a_page_that_quotes_it(undrawn, capsys):
    pd.concat(runs(), axis=1).to_csv("runs.csv", index=False)
    assert main([*FIT, "--folds", "3", "--report", "my report.html"]) == 0
    text = words(read("my report.html"))
    assert "3-fold" in text and f"lightemu {' '.join(FIT)} --folds 3 --report 'my report.html'" in text
    for arguments, message in [
        ([*FIT, "--report", "runs.csv"], "would overwrite"),
        ([*FIT, "--report", "same", "--save", "./same"], "both name"),
        (["fit", "runs.csv", "--field", "dose.nc", "--report", "r.html"], "not a whole field"),
    ]:
        assert main(arguments) == 2 and message in capsys.readouterr().err


def test_the_demo_replaces_no_file_and_copes_with_a_read_only_folder(undrawn, monkeypatch, capsys):
    monkeypatch.setattr(le, "fit", LINEAR.fit)
    Path("lightemu-demo.html").write_text("mine")
    assert main(["demo"]) == 0 and "lightemu-demo-2.html" in capsys.readouterr().out
    assert Path("lightemu-demo.html").read_text() == "mine" and read("lightemu-demo-2.html").select(".card")

    # File modes do not bind the superuser, so the refusal is staged.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: path != ".")
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    assert main(["demo"]) == 0
    (written,) = Path.cwd().glob("lightemu-*/lightemu-demo.html")
    assert str(written) in capsys.readouterr().out
