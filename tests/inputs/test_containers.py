import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from textbook import problem

import lightemu as le
from lightemu.analysis.matching.observations import read_observations
from lightemu.inputs.grids import read_field
from lightemu.inputs.preparation import prepare_runs

X, Y = problem(20, noise=0.05)
LINEAR = le.Lightweight("linear")
FIT = LINEAR.fit(X, Y)


def as_array(table):
    return xr.DataArray(table.to_numpy(), {"name": list(table)}, ("step", "name"))


def swapped(table):
    return table.astype(dict.fromkeys(table.select_dtypes("float"), ">f8"))


CONTAINERS = {
    "polars": lambda table: pl.DataFrame(table.to_dict("list")),
    "lazy": lambda table: pl.LazyFrame(table.to_dict("list")),
    "polars columns": lambda table: pl.DataFrame(table.to_dict("list")).to_dict(),
    "arrow": lambda table: pytest.importorskip("pyarrow").table(table.to_dict("list")),
    "batch": lambda table: pytest.importorskip("pyarrow").record_batch(table.to_dict("list")),
    "dataset": lambda table: xr.Dataset({name: ("run", table[name].tolist()) for name in table}),
    "array": as_array,
    "transposed": lambda table: as_array(table).T,
    "labelled runs": lambda table: (
        as_array(table).assign_coords(step=[f"r{n}" for n in table.index]).rename(step="run").T
    ),
    "array rows": lambda table: list(as_array(table)),
    "structured": lambda table: swapped(table).to_records(index=False),
    "records": lambda table: list(table.to_records(index=False)),
    "namedtuples": lambda table: list(table.itertuples()),
    "series": lambda table: [row for _, row in table.iterrows()],
    "big-endian": lambda table: swapped(table).set_axis(table.index.to_numpy().astype(">i8")),
    "big-endian columns": lambda table: {name: swapped(table)[name].to_numpy() for name in table},
}


def backwards(table):
    return table.iloc[:, ::-1]


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_names_are_kept_and_matched(convert):
    outputs = Y.mask(Y.y2[3] == Y)
    with pytest.warns(le.DataWarning, match="'y2' lacks 1 of"):
        fit = LINEAR.fit(convert(backwards(X)), convert(backwards(outputs)))
    expected = FIT.predict(X).mean.assign(y2=LINEAR.fit(X.drop(3), Y.drop(3)).predict(X).mean.y2)
    assert_allclose(fit.predict(X).mean[list(Y)], expected)
    for rows in (slice(1), slice(4), slice(None)):
        assert_allclose(FIT.predict(convert(backwards(X[rows]))).mean, FIT.predict(X[rows]).mean)
    inputs, outputs = problem(5, seed=1)
    validation = le.validate(FIT, convert(backwards(inputs)), convert(backwards(outputs)))
    assert_allclose(validation.overall, le.validate(FIT, inputs, outputs).overall)


@pytest.mark.parametrize("kind", [kind for kind in CONTAINERS if "columns" not in kind])
def test_observations_and_their_errors_are_matched(kind):
    convert = CONTAINERS[kind]
    sd, covariance = pd.DataFrame([[1.0, 2, 3]], columns=Y.columns), Y.cov().iloc[::-1, ::-1]
    seen = read_observations(FIT, convert(backwards(Y[:1])), convert(backwards(sd)), as_array(covariance))
    assert_array_equal(seen.values, Y.iloc[0, seen.positions])
    assert_array_equal(seen.error.diagonal(), (seen.positions + 1) ** 2)
    assert_array_equal(seen.discrepancy, covariance)


@pytest.mark.parametrize("column", [pl.Series("y2", Y.y2.tolist()), xr.DataArray(Y.y2.to_numpy(), name="y2")])
def test_one_column_keeps_its_name(column):
    assert prepare_runs(X, column).outputs == ("y2",)


def test_one_row_may_be_a_labelled_vector():
    row = backwards(X[:1])
    for point in (as_array(row)[0], next(row.itertuples(index=False)), row.to_records(index=False)[0]):
        assert_allclose(FIT.predict(point).mean, FIT.predict(row).mean)


def test_runs_labelled_with_text_are_not_taken_for_outputs():
    curves = xr.DataArray(Y.to_numpy(), {"trial": [f"r{n}" for n in Y.index], "time": [1, 2, 3]})
    assert_array_equal(prepare_runs(X.to_numpy(), curves).y, Y)


def test_polars_needs_no_pyarrow():
    code = """
import sys

class WithoutPyarrow:
    def find_spec(self, name, *_):
        if name == "pyarrow":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, WithoutPyarrow())
import polars as pl
from lightemu.inputs.preparation import prepare_runs

X = pl.DataFrame(
    {"a": [0.1, 0.4, 0.2, 0.9], "e": list("uvuv"), "c": list("ppqq"), "t": list("rssr")},
    schema_overrides={"e": pl.Enum(["v", "u"]), "c": pl.Categorical},
)
runs = prepare_runs(X, pl.Series("y", [1, None, 3, 4]))
assert runs.space["e"].levels == ("v", "u") and runs.space.categorical == ("e", "c", "t")
assert runs.failed_labels == (1,)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda masked: [list(row) for row in masked],
        lambda masked: dict(zip("uvw", masked.T, strict=True)),
        lambda masked: [dict(zip("uvw", row, strict=True)) for row in masked],
        lambda masked: pd.DataFrame([list(row) for row in masked]),
        lambda masked: masked.astype(">f4"),
        lambda masked: masked.astype(int),
        lambda masked: list(masked[:, 1]),
        lambda masked: masked.view([(name, float) for name in "uvw"])[:, 0],
        lambda masked: list(masked.view([(name, float) for name in "uvw"])[:, 0]),
    ],
)
def test_masks_survive(convert):
    masked = np.ma.array(np.ascontiguousarray(Y), mask=False)
    masked[4, 1] = np.ma.masked
    with pytest.warns(le.DataWarning, match="run 4"):
        assert prepare_runs(X, convert(masked)).failed_labels == (4,)


def test_a_list_of_maps_keeps_its_masks():
    maps = [np.ma.masked_equal(np.array([[run, 7], [1, 2]], ">f4"), 7) for run in range(3)]
    assert read_field(maps)[0].cells.tolist() == [0, 2, 3]


@pytest.mark.parametrize(("fitted", "asked"), [("float32", "float64"), ("float64", "float32")])
def test_single_precision_gives_the_same_levels_and_range(fitted, asked):
    inputs = X.assign(c=np.resize([0.1, 0.2, 0.3], 20), switch=np.resize([0.1, 0.7], 20), still=0.1)
    space = le.Space.from_data(inputs.astype(fitted), categorical="c")
    with pytest.warns(le.DataWarning, match="still"):
        runs = prepare_runs(inputs.astype(fitted), Y, space)
    x, extrapolated = runs.encode(inputs.astype(asked))
    assert_allclose(x, runs.x, atol=1e-6)
    assert not extrapolated.any()
    with pytest.raises(le.InputError, match="known levels"):
        runs.encode(inputs.assign(c=0.10001))


@pytest.mark.parametrize("wrap", [np.asarray, xr.DataArray, lambda array: pd.DataFrame(array, copy=False)])
def test_later_edits_change_no_fit_and_no_lazy_prediction(wrap):
    inputs, outputs = X.iloc[:, :3].to_numpy(copy=True), Y.to_numpy(copy=True)
    expected = LINEAR.fit(inputs, outputs).predict(inputs).mean
    prediction = LINEAR.fit(wrap(inputs), wrap(outputs)).predict(wrap(inputs))
    inputs[:], outputs[:] = 0, 0
    assert_allclose(prediction.mean, expected)


def test_labelled_weights_and_samples_are_matched_by_name():
    inputs = pd.DataFrame(np.random.default_rng(0).random((20, 2)) * [1, 9], columns=["a", "b"])
    fit = le.Lightweight("linear").fit(inputs, pd.DataFrame({"u": inputs.a**2, "v": np.sin(inputs.b)}))
    weights = xr.DataArray([0.0, 1.0], coords={"output": ["v", "u"]})
    assert np.allclose(fit.predict(inputs).combine({"u": weights}).mean, fit.predict(inputs).mean[["u"]])
    expected = le.uncertainty(fit, inputs, draws=20).mean
    for sample in (pl.DataFrame({name: inputs[name].to_numpy() for name in "ba"}), inputs.to_xarray()):
        assert le.uncertainty(fit, sample, draws=20).mean.equals(expected)


def test_levels_written_with_a_unit_match_the_numbers_that_a_table_gives():
    assert le.Categorical(["5%", "10%"]).encode(pd.Series([10, 5])).tolist() == [1, 0]
