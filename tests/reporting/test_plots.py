import io
import os
import subprocess
import sys
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from markup import parse
from matplotlib import pyplot
from numpy.testing import assert_allclose

import lightemu as le

SPEED, MASS, BASE = "$speed_1^2$ é", "mass/kg", "<script>"
COST, LOSS = r"cost $\frac$", "_loss"
SPACE = le.Space(
    {
        SPEED: le.Continuous(200, 300),
        MASS: le.Continuous(1, 1000, log=True),
        BASE: le.Categorical(["_a", "$b$"]),
    }
)


def simulate(X):
    speed, mass, base = SPACE.encode(X).T
    noise = np.random.default_rng(0).normal(0, 0.05, (2, len(X)))
    return pd.DataFrame({COST: 3 * speed + base + noise[0], LOSS: mass - speed * base + noise[1]}, X.index)


def inputs(count, seed):
    cube = np.random.default_rng(seed).random((count, 3))
    return SPACE.decode(np.column_stack([cube[:, :2], np.arange(count) % 2]))


X, X_TEST = inputs(30, 0), inputs(20, 1)
Y, Y_TEST = simulate(X), simulate(X_TEST)


@pytest.fixture(scope="module")
def fit():
    return le.Lightweight("quadratic").fit(X, Y, space=SPACE)


@pytest.fixture(scope="module")
def wide():
    table = pd.DataFrame({f"y{at}": Y[COST] + at * Y[LOSS] for at in range(40)}).assign(y0=1.0)
    return le.Lightweight("linear").fit(X, table, space=SPACE)


def drawn_text(figure):
    """What a reader sees, since an SVG keeps each plain string whole."""
    image = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return {text.text for text in parse(image.getvalue()).select("text")}


def widths(bars):
    return [bar.get_width() for bar in bars]


def test_a_design_is_split_by_slice_and_keeps_its_log_scale():
    figure = le.plot(X)
    (panel,) = figure.axes
    for line, (_, rows) in zip(panel.lines, X.groupby(BASE), strict=True):
        assert_allclose(line.get_xydata(), rows[[SPEED, MASS]])
    assert (panel.get_xscale(), panel.get_yscale()) == ("linear", "log")
    assert {SPEED, MASS, BASE, "_a", "$b$"} <= drawn_text(figure)


@pytest.mark.parametrize("columns", [[SPEED], [BASE], [MASS, BASE]])
def test_a_design_of_few_inputs_shows_every_run(columns):
    assert sum(len(line.get_xdata()) for line in le.plot(X[columns]).axes[0].lines) == len(X)


def test_failed_runs_are_marked():
    with pytest.warns(le.DataWarning):
        fit = le.Lightweight("linear").fit(X, Y.drop([3, 8]).reindex(X.index), space=SPACE)
    figure = le.plot(fit, "runs", inputs=[SPEED, MASS])
    assert_allclose(figure.axes[0].lines[-1].get_xydata(), X.loc[[3, 8], [SPEED, MASS]])
    assert "2 failed" in figure.get_suptitle()


def test_validation_sets_apart_the_intervals_that_miss(fit):
    result = le.validate(fit, X_TEST, Y_TEST + 5 * (np.arange(20) == 4)[:, None])
    (panel,) = le.plot(result, outputs=LOSS).axes
    missed = ~result.observed[LOSS].between(result.lower[LOSS], result.upper[LOSS])
    assert missed[4]
    assert_allclose(panel.lines[1].get_xdata(), result.observed[LOSS][missed])
    assert_allclose(panel.lines[0].get_ydata(), result.mean[LOSS][~missed])
    ends = np.array(panel.collections[0].get_segments())[..., 1]
    assert_allclose(ends, np.column_stack([result.lower[LOSS], result.upper[LOSS]])[~missed])
    assert_allclose(le.plot(result, "qq").axes[1].lines[0].get_xydata(), result.qq[LOSS].reset_index())
    assert_allclose(le.plot(result, "coverage").axes[0].lines[0].get_ydata(), result.per_output["coverage"])


def test_a_fit_shows_its_cross_validation(fit):
    shown = np.concatenate([line.get_ydata() for line in le.plot(fit).axes[0].lines[:2]])
    assert_allclose(np.sort(shown), np.sort(le.cross_validate(fit).mean[COST]))


def test_the_chance_of_zero_is_set_against_its_frequency():
    fit = le.Tobit([MASS]).fit(X, Y[[LOSS]].clip(lower=0.2) - 0.2, space=SPACE, draws=50, chains=2, seed=0)
    result = le.validate(fit, X_TEST, Y_TEST.clip(lower=0.2) - 0.2)
    line = le.plot(result, "zero").axes[0].lines[0]
    assert_allclose(line.get_xydata(), result.reliability[["predicted", "observed"]])


def test_main_effects_are_in_real_units_with_the_largest_first(fit):
    effects = le.main_effects(fit)
    figure = le.plot(effects, outputs=COST)
    speed, _, mass = figure.axes
    assert_allclose(speed.lines[0].get_xydata(), effects[SPEED].mean[COST].reset_index())
    heights = speed.collections[0].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(effects[SPEED].interval()[1][COST].max())
    assert mass.get_xscale() == "log"
    assert {COST, SPEED, BASE, "$b$"} <= drawn_text(figure)


@pytest.mark.parametrize("pair", [(SPEED, BASE), (BASE, SPEED)])
def test_a_joint_effect_has_a_curve_for_each_level(fit, pair):
    effect = le.joint_effect(fit, *pair)
    curve = le.plot(effect, outputs=LOSS).axes[0].lines[1]
    assert_allclose(curve.get_xydata(), effect.mean[LOSS].xs("$b$", level=BASE).reset_index())
    mesh = le.plot(effect, "surface", LOSS).axes[0].collections[0]
    assert_allclose(mesh.get_array().ravel(), effect.mean[LOSS])


def test_sobol_bars_are_the_indices(fit):
    result = le.sobol(fit)
    (panel,) = le.plot(result, outputs=COST).axes
    order = [SPEED, BASE, MASS]
    assert_allclose(widths(panel.containers[0]), result.first.loc[order, COST])
    assert_allclose(widths(panel.containers[1]), result.total.loc[order, COST])
    ends = np.array(panel.collections[1].get_segments())[..., 0]
    assert_allclose(ends.T, [end.loc[order, COST] for end in result.interval(0.95, "total")])
    assert widths(le.plot(result, "pairs", LOSS).axes[0].containers[0])[0] == result.second[LOSS].max()
    line = le.plot(le.compare_sobol({"one": result}, COST)).axes[0].lines[0]
    assert_allclose(line.get_xdata(), result.first.loc[order, COST])


def test_many_outputs_give_a_heat_map_a_profile_or_a_stated_spread(wide):
    result = le.sobol(wide)
    image = le.plot(result, inputs=list(SPACE)).axes[1].images[0]
    assert_allclose(image.get_array().filled(np.nan), result.total)
    figure = le.plot(wide)
    assert "16 of 40 outputs" in figure.get_suptitle()
    assert [figure.axes[at].get_title() for at in (0, -1)] == ["y1", "y39"]
    prediction = wide.predict(X[:2])
    assert_allclose(le.plot(prediction).axes[0].lines[1].get_ydata(), prediction.mean.iloc[1])
    spread = le.uncertainty(wide, draws=20)
    assert_allclose(le.plot(spread).axes[1].lines[0].get_ydata(), spread.variance)


def test_extrapolated_predictions_are_marked(fit):
    prediction = fit.predict(X[:3].assign(**{SPEED: [250, 400, 260]}))
    line = le.plot(prediction).axes[0].lines[1]
    assert_allclose(line.get_xydata(), [[1, prediction.mean[COST][1]]])


def test_uncertainty_shows_exceedance_only_where_there_is_a_threshold(fit):
    result = le.uncertainty(fit, threshold={LOSS: 0.5}, draws=20)
    values = [panel.lines[0].get_xdata()[0] for panel in le.plot(result).axes]
    assert_allclose(values, result.to_frame()["value"])


def test_inclusion_shows_prior_and_posterior():
    search = le.select_terms(le.Lightweight("linear"), X, Y[COST], space=SPACE, seed=0)
    (panel,) = le.plot(search).axes
    assert_allclose(widths(panel.containers[0]), np.sort(search.inclusion["posterior"])[::-1])
    assert_allclose(np.sort(panel.lines[0].get_xdata()), np.sort(search.inclusion["prior"]))


def test_cells_under_the_cut_off_are_those_that_hold_retained_points(fit):
    match = le.history_match(fit, {COST: 0.5}, sd=0.05, points=2000)
    mesh = le.plot(match, inputs=[SPEED, BASE]).axes[0].collections[0]
    edges, least = mesh.get_coordinates()[0, :, 0], mesh.get_array()
    inside = match.inside
    columns, rows = np.searchsorted(edges, inside[SPEED]) - 1, (inside[BASE] == "$b$").astype(int)
    assert least[rows, columns].max() <= 1 < least[:, -1].min()
    assert_allclose(le.plot(match, inputs=SPEED).axes[0].patches[0].get_data().values, least.min(axis=0))


def test_a_comparison_has_a_series_for_each_fit(fit):
    result = le.compare({"_a": fit, "b": le.Lightweight("linear").fit(X, Y, space=SPACE)}, X_TEST, Y_TEST)
    lines = le.plot(result).axes[0].lines
    assert_allclose(np.concatenate([line.get_ydata() for line in lines]), result.per_output["error"])
    with pytest.raises(le.InputError, match="plug-in"):
        le.plot(result, "gap")


def test_the_gap_counts_every_prediction(fit):
    result = le.compare({"a": fit, "b": fit}, X_TEST, Y_TEST)
    for panel, same in zip(le.plot(replace(result, pairs=(("a", "b"),)), "gap").axes, (0, 1), strict=True):
        (bar,) = [bar for bar in panel.patches if bar.get_height()]
        assert bar.get_height() == Y_TEST.size
        assert abs(bar.get_center()[0] - same) < bar.get_width()


def test_a_predicted_field_shows_its_mean_sd_and_chance_of_zero():
    noise = np.random.default_rng(0).normal(0, 0.2, (30, 5, 4))
    field = np.maximum(Y[COST].to_numpy()[:, None, None] - np.arange(5)[:, None] + noise, 0)
    fit = le.FieldEmulator(terms="linear", transform=None).fit(X, field, space=SPACE, seed=0)
    maps = fit.predict(X_TEST[:5])
    last_row = le.plot(maps).axes[6:9]
    for panel, expected in zip(last_row, (maps.mean, maps.sd, maps.probability_zero), strict=True):
        assert_allclose(panel.collections[0].get_array(), expected[4].T)
    assert le.plot(maps.exceedance(1)).get_suptitle() == "P(value > 1)"


def test_maps_put_the_first_axis_along_x_and_use_its_units():
    field = xr.DataArray(np.arange(24.0).reshape(2, 4, 3), dims=["run", "east", "north"], name="depth")
    panel = le.plot(field.assign_coords(east=("east", [3, 2, 1, 0], {"units": "km"}))).axes[1]
    assert_allclose(panel.collections[0].get_array(), field[1, ::-1].T)
    assert panel.get_xlabel() == "east (km)"


def test_a_map_stored_north_first_is_drawn_with_north_up():
    field = xr.DataArray(np.arange(12.0).reshape(3, 4), dims=["lat", "lon"])
    panel = le.plot(field).axes[0]
    assert_allclose(panel.collections[0].get_array(), field)
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("lon", "lat")


def test_arviz_draws_the_chains_and_leaves_no_state_behind(fit):
    result = le.calibrate(fit, {COST: 0.2}, sd=0.05, fixed={MASS: 10}, draws=40, chains=2)
    settings, opened = dict(mpl.rcParams.copy()), pyplot.get_fignums()
    figure = le.plot(result, "trace")
    chains = [line.get_ydata() for line in figure.axes[0].lines]
    assert_allclose(np.ravel(chains), result.draws[SPEED])
    assert f"{BASE} is _a" in figure.get_suptitle().replace("\n", " ")
    assert SPEED in drawn_text(le.plot(result))
    le.plot(X)
    assert pyplot.get_fignums() == opened
    assert {name for name, value in dict(mpl.rcParams.copy()).items() if value != settings[name]} <= {
        "backend"
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "'predicted', 'qq'"),
        ({"outputs": "profit"}, "no output 'profit'.*'_loss'"),
        ({"outputs": []}, "No output"),
        ({"kind": "runs", "outputs": LOSS}, "no outputs to choose"),
        ({"kind": "trace"}, "fit.sample"),
        ({"kind": "zero"}, "Tobit"),
        ({"kind": "inclusion"}, "select_terms"),
    ],
)
def test_a_wrong_request_names_the_way_out(fit, options, message):
    with pytest.raises(le.InputError, match=message):
        le.plot(fit, **options)


def test_an_unknown_result_lists_what_can_be_drawn():
    with pytest.raises(le.InputError, match=r"a design, a fit.*Sobol indices"):
        le.plot([1, 2])


def test_a_figure_shows_and_saves_without_pyplot(tmp_path):
    code = """
import sys, pandas as pd, lightemu as le
figure = le.plot(pd.DataFrame({"a": [0.1, 0.7, 0.3], "b": [0.5, 0.2, 0.9]}))
figure.savefig("design.pdf")
assert figure._repr_png_().startswith(b"\\x89PNG")
assert not {"matplotlib.pyplot", "pymc", "arviz"} & set(sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, env=environment)


def test_cells_show_the_least_implausibility_of_a_small_region():
    """Five observations pin five inputs, so a cell's least is set by its distance from the truth."""
    space = le.Space({name: le.Continuous(0, 1) for name in "abcde"})
    design = le.latin_hypercube(space, 20, seed=0)
    exact = le.Lightweight("linear").fit(design, design.add_prefix("y"), space=space)
    match = le.history_match(exact, [0.5] * 5, sd=0.02, cutoff=3, joint_cutoff=np.inf)
    least = le.plot(match, inputs=["a", "b"]).axes[0].collections[0].get_array()
    gaps = (np.abs(np.arange(14) - 6.5) - 0.5) / 14 / 0.06
    assert_allclose(least, np.maximum.outer(gaps, gaps), atol=0.35)


def test_main_effects_have_room_for_six_outputs():
    six = le.Lightweight("linear").fit(X, np.outer(Y[COST], np.arange(1, 7)), space=SPACE)
    assert len(le.plot(le.main_effects(six), inputs=SPEED).axes) == 6
