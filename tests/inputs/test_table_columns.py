"""What becomes of a table's columns: counters, seeds, units, and outputs in a second file."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markup import parse

import lightemu as le
from lightemu.cli import main
from lightemu.reporting import report

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((12, 2)), columns=["a", "b"])
Y = pd.DataFrame({"y": 2 * X.a + X.b})
SCATTERED = RNG.permutation(1000)[:12]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, range(1, 13)) for name in ("eval_id", "iter", "Step", "iteration no", "design_id")),
        *((name, SCATTERED) for name in ("trial", "Realization", "seed", "rng_seed", "RandomState")),
        ("seed", [1, 2, 3] * 4),
        ("replicate", [1, 2, 3] * 4),
    ],
)
def test_counters_and_seeds_are_left_out_unless_kept(name, values):
    with pytest.warns(le.DataWarning, match=f"'{name}' looks like .* not used"):
        assert list(le.Space.from_data(X.assign(**{name: values}))) == ["a", "b"]
    assert name in le.Space.from_data(X.assign(**{name: values}), keep=[name])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("step", SCATTERED),
        ("step", [1, 2, 3] * 4),
        ("seeds", SCATTERED),
        ("seed", X.a),
        ("trials", SCATTERED),
    ],
)
def test_real_inputs_with_such_names_stay(name, values):
    assert name in le.Space.from_data(X.assign(**{name: values}))


def test_a_counter_in_strides_is_pointed_out():
    with pytest.warns(le.DataWarning, match="'step' is used as an input"):
        le.Space.from_data(X.assign(step=range(0, 120, 10)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5%", "45%"] * 6, "unit '%'"),
        ([f"{mass} kg" for mass in SCATTERED], "unit 'kg'"),
        (["5%", "10%", "failed"] * 4, "unit '%'.*'failed'"),
        (["5 kg", "45 g"] * 6, "mixes units"),
    ],
)
def test_quantities_in_a_frame_become_levels_only_on_request(cells, message):
    with pytest.raises(le.InputError, match=message):
        le.Space.from_data(X.assign(c=cells))
    assert le.Space.from_data(X.assign(c=cells), categorical=["c"]).categorical == ("c",)


def test_a_frame_with_a_summary_row_is_refused():
    with pytest.raises(le.InputError, match="labelled 'mean', 'std'"):
        le.Space.from_data(pd.concat([X, X.agg(["mean", "std"])]))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(command, standard_input=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(standard_input.encode())))
        return main(command.split()), *capsys.readouterr()

    return run_command


@pytest.fixture
def fit_two(run):
    def fit_files(inputs, outputs, options=""):
        inputs.to_csv("in.csv", index=False)
        outputs.to_csv("out.csv", index=False)
        return run(f"fit in.csv out.csv --model linear --save e.nc {options}")

    return fit_files


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (X, Y),
        (X, X.round(3).join(Y)),
        (X, X[["a"]].round(3).join(Y)),
        (X, X[["a"]].join(Y)[::-1]),
        (X.assign(run=range(12)), Y),
        (X, Y.assign(eval_id=range(1, 13))),
    ],
    ids=["plain", "echoed", "one echoed", "one echoed exactly", "id in the first", "id in the second"],
)
def test_two_files_need_no_shared_id(fit_two, inputs, outputs):
    assert fit_two(inputs, outputs)[0] == 0
    fit = le.load("e.nc")
    assert (list(fit.space), fit.outputs) == (["a", "b"], ("y",))
    np.testing.assert_allclose(fit.predict(X).mean, Y, atol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (Y[1:], "12 and 11 rows"),
        (X.join(Y)[::-1], "'a', with different values in runs 1, 2"),
        (Y.assign(job=range(12))[::-1], "different orders"),
    ],
)
def test_rows_that_do_not_pair_up_are_refused(fit_two, outputs, message):
    status, _, err = fit_two(X, outputs)
    assert status == 2 and message in err


def test_a_named_input_is_used_whatever_it_looks_like(fit_two):
    assert fit_two(X.assign(seed=SCATTERED), Y, "--inputs a,b,seed")[0] == 0
    assert "seed" in le.load("e.nc").space


def test_tables_come_from_standard_input(run):
    Path("e.nc").touch()
    assert run("fit - --outputs y --model linear --save e.nc", X.join(Y).to_csv())[0] == 0
    predicted = pd.read_csv(io.StringIO(run("predict e.nc -", "a b\n0.25 0.5\n")[1]))
    assert predicted["y_mean"].item() == pytest.approx(1)
    assert "Only one table" in run("fit - --outputs y --test -")[2]


def under_units(table, *units):
    return pd.concat([pd.DataFrame([units], columns=table.columns), table])


@pytest.mark.parametrize("ids", [{}, {"run": range(12)}])
def test_units_reach_the_saved_fit_and_are_held_to(fit_two, run, ids):
    blank = [""] * len(ids)
    inputs, outputs = (
        under_units(X.assign(**ids), "m", "-", *blank),
        under_units(Y.assign(**ids), "kg", *blank),
    )
    assert fit_two(inputs, outputs)[0] == 0
    assert le.load("e.nc").runs.units == {"a": "m", "y": "kg"}
    status, _, err = run("predict e.nc -", "a,b\n5 km,0.5\n")
    assert status == 2 and "'km', but in 'm'" in err


def test_units_label_the_pictures_and_the_report_as_text(tmp_path, monkeypatch):
    table = X.join(Y + 0.01 * np.sin(SCATTERED)[:, None])
    table.attrs["units"] = {"a": "$/$", "y": "<i>kg"}
    fit = le.Lightweight("linear").fit(table[["a", "b"]], table[["y"]])
    assert le.plot(fit, "runs").axes[0].get_xlabel() == le.plot(table).axes[1].get_xlabel() == r"a (\$/\$)"
    figures = []
    monkeypatch.setattr(report, "png", lambda figure: figures.append(figure) or b"")
    le.write_report(fit, tmp_path / "report.html")
    panels = [panel for figure in figures for panel in figure.axes]
    assert "y (<i>kg)" in {panel.get_title() for panel in panels}
    assert (r"a (\$/\$)", "y (<i>kg)") in {(panel.get_xlabel(), panel.get_ylabel()) for panel in panels}
    page = parse((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {"a ($/$)", "y (<i>kg)"} <= {cell.text for cell in page.select("th")} and not page.select("i")
