from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import lightemu as le
from lightemu.simulators import plume

POLAR = le.WindPolar(release=("release_x", "release_y"), wind="wind_direction")
PAPER = {"terms": "quadratic", "transform": None, "log_distance": False, "cells": 50}
AXIS = np.linspace(-1, 1, 12)


def coarse_plume(count, seed):
    X = plume.random_inputs(count, seed)
    return X, plume(X)[:, ::4, ::4]


def ponds(count, seed):
    """Depths that follow the Tobit model exactly, with sigma = 0.1."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"rain": rng.random(count), "shift": rng.uniform(-0.5, 0.5, count)})
    depth = np.maximum(pond_level(X) + 0.1 * rng.standard_normal((count, 12, 12)), 0)
    return X, xr.DataArray(depth, {"run": X.index, "east": AXIS, "north": AXIS}, name="depth")


def pond_level(X):
    rain, shift = X.to_numpy().T[:, :, None, None]
    return rain - (AXIS[:, None] - shift) ** 2 - 0.5 * AXIS**2


@pytest.fixture(scope="module")
def plume_fit():
    return le.FieldEmulator(POLAR).fit(*coarse_plume(100, 0), space=plume.space, seed=0)


@pytest.fixture(scope="module")
def pond_fit():
    return le.FieldEmulator(terms="quadratic", transform=None).fit(*ponds(60, 0), seed=0)


def test_the_plume_is_mostly_zero_downwind_and_wholly_zero_upwind():
    X = plume.random_inputs(60, 0)
    dose = plume(X)
    run = X.rename_axis("run").to_xarray()
    wind = run.wind_direction
    downwind = (dose.x - run.release_x) * np.cos(wind) + (dose.y - run.release_y) * np.sin(wind) < 0
    assert dose.shape == (60, 128, 128) and "stand-in" in plume.name
    assert 0.6 < (dose == 0).where(downwind).mean() < 0.8
    assert dose.where(~downwind).max() == 0
    xr.testing.assert_identical(plume(X[3:5]), dose[3:5])


@pytest.mark.parametrize(("wind", "compass"), [(np.pi, False), (270, True)])
def test_a_west_wind_points_the_angle_east(wind, compass):
    polar = le.WindPolar((1, 1), wind, compass=compass)
    position = {"x": np.array([4.0, 4, 0, 1]), "y": np.array([1.0, 4, 0, 1])}
    found = polar.from_grid(position, {})
    np.testing.assert_allclose(found["distance"], [3, 18**0.5, 2**0.5, 0])
    np.testing.assert_allclose(found["angle"], [0, np.pi / 4, -3 * np.pi / 4, 0], atol=1e-12)
    np.testing.assert_allclose(polar.to_grid(found, {}), list(position.values()), atol=1e-12)
    assert polar.reaches(found).tolist() == [True, True, False, True]


def test_maps_match_the_law_that_made_the_data(pond_fit):
    X = ponds(5, 1)[0]
    prediction, truth = pond_fit.predict(X), stats.norm(pond_level(X), 0.1)
    score = truth.mean() / 0.1
    assert prediction.mean.dims == ("run", "east", "north") and pond_fit.cell_count == 60 * 144
    np.testing.assert_allclose(
        prediction.mean, 0.1 * (score * stats.norm.cdf(score) + stats.norm.pdf(score)), atol=0.03
    )
    np.testing.assert_allclose(prediction.quantile(0.9), np.maximum(truth.ppf(0.9), 0), atol=0.04)
    np.testing.assert_allclose(prediction.exceedance(0.3), truth.sf(0.3), atol=0.1)
    np.testing.assert_allclose(prediction.probability_zero, truth.cdf(0), atol=0.1)


def test_the_default_picks_the_scale_that_suits_the_field(plume_fit):
    assert plume_fit.tobit().emulator.transform == "log"
    fit = le.FieldEmulator().fit(*ponds(60, 0), seed=0)
    assert fit.tobit().emulator.transform is None
    assert le.validate(fit, *ponds(60, 1)).overall["coverage_expected"] == pytest.approx(0.95, abs=0.02)


def test_the_default_beats_the_papers_set_up_and_covers(plume_fit):
    paper = le.FieldEmulator(POLAR, **PAPER).fit(*coarse_plume(100, 0), space=plume.space, seed=0)
    X, dose = coarse_plume(80, 1)
    ours, theirs = (le.validate(fit, X, dose) for fit in (plume_fit, paper))
    assert len(paper.coefficients()) == 56 and paper.cell_count <= 5000
    assert ours.overall["crps"] < theirs.overall["crps"] / 2
    assert 0.88 < ours.overall["coverage_expected"] < 0.99
    prediction = plume_fit.predict(X)
    lower, upper = prediction.interval()
    covered = ((dose >= lower) & (dose <= upper)).where(prediction.probability_zero < 0.5)
    assert ours.overall["coverage_expected"] == pytest.approx(float(covered.mean()), abs=1e-3)
    assert lower.min() == 0 and "coverage_uncensored" in repr(ours) and len(ours.per_run) > 70


def test_an_uncertain_wind_averages_the_maps(plume_fit):
    X = coarse_plume(1, 2)[0].assign(release_x=60, release_y=70)
    wind = stats.norm(1, 0.4)
    mixed = plume_fit.predict(
        X.drop(columns="wind_direction"), uncertain={"wind_direction": wind}, scenarios=8
    )
    each = plume_fit.predict(X.loc[[0] * 8].assign(wind_direction=wind.ppf(np.arange(0.5, 8) / 8)))
    np.testing.assert_allclose(mixed.mean[0], each.mean.mean("run"))
    np.testing.assert_allclose(mixed.sd[0] ** 2, (each.sd**2).mean("run") + each.mean.var("run"))
    high = mixed.quantile(0.8)[0]
    np.testing.assert_array_equal(high == 0, mixed.probability_zero[0] >= 0.8)
    peak = high.argmax(...)
    assert float(each.exceedance(float(high[peak])).mean("run")[peak]) == pytest.approx(0.2, abs=1e-6)


def test_a_wind_that_never_varied_can_be_turned():
    X = plume.random_inputs(40, 0).assign(release_x=64.5, release_y=64.5, wind_direction=0.3)
    fit = le.FieldEmulator(POLAR, **PAPER).fit(X, plume(X), seed=0)
    usual = fit.predict(X[:1].drop(columns="wind_direction")).mean[0].values
    turned = fit.predict(X[:1].assign(wind_direction=0.3 + np.pi / 2)).mean[0].values
    np.testing.assert_allclose(turned, np.rot90(usual), rtol=1e-6, atol=1e-9)


def test_locations_are_an_ordinary_fit_that_agrees_with_the_maps(plume_fit, tmp_path):
    X, dose = coarse_plume(40, 3)
    plume_fit.at({"school": {"x": 61, "y": 65}, "farm": {"x": 9, "y": 101}}).save(tmp_path / "at.nc")
    sites = le.load(tmp_path / "at.nc")
    assert isinstance(sites, le.Fit) and sites.outputs == ("school", "farm")
    np.testing.assert_allclose(sites.predict(X).mean["farm"], plume_fit.predict(X).mean.sel(x=9, y=101))
    observed = {"school": dose.sel(x=61, y=65).values, "farm": dose.sel(x=9, y=101).values}
    assert le.validate(sites, X, observed).overall["coverage"] > 0.85

    downwind = plume_fit.at({"distance": [20], "angle": [0]})
    X = X.assign(release_x=41, release_y=65, wind_direction=np.pi)
    prediction = downwind.predict(X[list(downwind.space)])
    assert "wind_direction" not in downwind.space
    np.testing.assert_allclose(prediction.mean.iloc[:, 0], sites.predict(X).mean["school"])
    np.testing.assert_allclose(prediction.sample(4000, seed=0).mean(axis=0), prediction.mean, rtol=0.1)


def test_no_median_soars_above_the_runs(plume_fit):
    X = coarse_plume(200, 4)[0].assign(release_x=61.01, release_y=65)
    largest = float(coarse_plume(100, 0)[1].max())
    table = plume_fit.tobit()
    one_cell = 4 if table.space["distance"].log else 0  # It is added to a distance on a log scale.
    free = table.predict(X.assign(distance=0.01 + one_cell, angle=1.5)).quantile(0.5)
    guarded = plume_fit.at({"distance": [0.01], "angle": [1.5]}).predict(X).quantile(0.5)
    assert (guarded.to_numpy() <= free.to_numpy() * (1 + 1e-9)).all()
    assert plume_fit.predict(X).quantile(0.5).max() < 100 * largest


def test_values_below_a_given_limit_are_zero_on_the_plain_scale():
    fit = le.FieldEmulator(terms="quadratic", transform=None, lower=0.2).fit(*ponds(60, 0), seed=0)
    X = ponds(5, 1)[0]
    level, prediction = pond_level(X), fit.predict(X)
    score = (level - 0.2) / 0.1
    np.testing.assert_allclose(
        prediction.mean, level * stats.norm.cdf(score) + 0.1 * stats.norm.pdf(score), atol=0.03
    )
    median = prediction.quantile(0.5)
    assert ((median == 0) | (median > 0.2)).all() and median.min() == 0


def test_only_a_release_beyond_the_runs_reach_is_extrapolated(plume_fit):
    X = coarse_plume(1, 0)[0].loc[[0, 0]].assign(release_x=[60, -500], wind_direction=3 * np.pi)
    assert plume_fit.predict(X).extrapolated.tolist() == [False, True]


def test_a_sampled_fit_is_saved_whole(pond_fit, tmp_path):
    X = ponds(3, 1)[0]
    full = pond_fit.sample(draws=300, chains=2, seed=0)
    full.save(tmp_path / "field.nc")
    loaded = le.load(tmp_path / "field.nc")
    xr.testing.assert_identical(loaded.predict(X).to_dataset(), full.predict(X).to_dataset())
    np.testing.assert_allclose(loaded.predict(X).mean, pond_fit.predict(X).mean, atol=0.005)
    assert "Fully Bayesian" in repr(loaded)


def test_failed_runs_and_masked_cells_are_left_out():
    X, depth = ponds(30, 0)
    emulator = le.FieldEmulator(terms="quadratic", transform=None)
    depth[:, 0, 0] = np.nan
    clean = emulator.fit(X.drop(index=4), depth.drop_sel(run=4), seed=0)
    depth[4, 3, 3] = np.inf
    with pytest.warns(le.DataWarning, match="failed: run 4"):
        fit = emulator.fit(X, depth.values, seed=0)
    mean = fit.predict(X[:2]).mean
    assert fit.failed_runs == (4,) and int(mean.isnull().sum()) == 2
    np.testing.assert_allclose(mean, clean.predict(X[:2]).mean, atol=1e-6)


def test_upwind_doses_are_never_lost_silently():
    X, dose = coarse_plume(40, 0)
    with pytest.raises(le.InputError, match="where it blows from"):
        le.FieldEmulator(POLAR, **PAPER).fit(X.assign(wind_direction=X.wind_direction + np.pi), dose)
    with pytest.warns(le.DataWarning, match="upwind"):
        le.FieldEmulator(POLAR, **PAPER).fit(X, dose + 0.01, seed=0)
    everywhere = le.WindPolar(POLAR.release, POLAR.wind, upwind="model")
    assert le.FieldEmulator(everywhere, terms=1, transform=None).fit(X, dose + 0.01).cell_count == dose.size


@dataclass(frozen=True)
class Shifted(le.Coordinates):
    @property
    def inputs(self):
        return ("shift",)

    def from_grid(self, position, run):
        return {"along": position["east"] - run["shift"], "north": position["north"]}


def test_coordinates_of_ones_own_fit_save_and_cross_validate(tmp_path):
    emulator = le.FieldEmulator(Shifted(), terms=["rain", "along^2", "north^2"], transform=None)
    emulator.fit(*ponds(40, 0), seed=0).save(tmp_path / "own.nc")
    fit = le.load(tmp_path / "own.nc")
    np.testing.assert_allclose(fit.coefficients()["mean"], [0, 1, -1, -0.5], atol=0.03)
    assert le.cross_validate(fit).overall["coverage_expected"] == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda fit, X, depth: le.FieldEmulator().fit(X, depth - 1), "negative"),
        (lambda fit, X, depth: le.FieldEmulator().fit(X, 0 * depth), "zero everywhere"),
        (lambda fit, X, depth: le.FieldEmulator().fit(X[:5], depth), "5 rows"),
        (lambda fit, X, depth: le.FieldEmulator().fit(X, depth[:, 0, 0]), "shape"),
        (lambda fit, X, depth: le.FieldEmulator().fit(X.assign(east=X.rain**2), depth), "Rename"),
        (lambda fit, X, depth: le.FieldEmulator(POLAR).fit(X, depth), "no column 'release_x'"),
        (lambda fit, X, depth: le.FieldEmulator("polar"), "WindPolar"),
        (lambda fit, X, depth: le.WindPolar("xy", "wind"), "names or numbers"),
        (lambda fit, X, depth: le.validate(fit, X, depth[:, 1:]), "shape"),
        (lambda fit, X, depth: le.validate(fit, X, depth.assign_coords(east=AXIS + 1)), "Regrid"),
        (lambda fit, X, depth: fit.predict(X, uncertain={"wind": stats.norm()}), "Choose from"),
        (lambda fit, X, depth: fit.predict(X, uncertain={"rain": 3}), "scipy"),
        (lambda fit, X, depth: fit.at({"east": [5], "north": [0]}), "units"),
        (lambda fit, X, depth: fit.at({"x": [0], "y": [0]}), "'east', 'north'"),
    ],
)
def test_mistakes_name_the_way_out(pond_fit, mistake, message):
    with pytest.raises(le.InputError, match=message):
        mistake(pond_fit, *ponds(20, 1))


def test_locations_have_short_names_and_say_how_to_validate_them(plume_fit):
    sites = plume_fit.at({"distance": [12.34567, 20], "angle": [np.pi / 8, 0]})
    assert sites.outputs == ("distance=12.34567, angle=0.3927", "distance=20, angle=0")
    close = plume_fit.at({"distance": [20, 20], "angle": [np.pi / 8, np.pi / 8 + 1e-5]})
    assert close.outputs[1] == "distance=20, angle=0.39271"
    with pytest.raises(le.InputError, match=r"^Chosen locations.*give test runs"):
        le.cross_validate(sites)


def test_a_test_field_may_run_in_either_direction(plume_fit):
    X, dose = coarse_plume(3, 5)
    backwards = dose.isel(y=slice(None, None, -1)).transpose(..., "y", "x")
    assert le.validate(plume_fit, X, backwards).overall.equals(le.validate(plume_fit, X, dose).overall)


def test_a_grid_stored_north_first_is_neither_mirrored_nor_reordered(tmp_path):
    X, dose = coarse_plume(100, 0)
    X = X.rename(columns=dict(zip(POLAR.release, "ab", strict=True)))
    north_first = dose.transpose(..., "y", "x")
    emulator = le.FieldEmulator(le.WindPolar(("a", "b"), POLAR.wind), **PAPER | {"cells": None})
    fit, usual = (emulator.fit(X, field, seed=0) for field in (north_first, dose))
    fit.save(tmp_path / "field.nc")
    fit = le.load(tmp_path / "field.nc")
    xr.testing.assert_allclose(fit.predict(X[:2]).mean, usual.predict(X[:2]).mean.transpose(..., "y", "x"))
    place = {"site": {"x": float(dose.x[5]), "y": float(dose.y[9])}}
    np.testing.assert_allclose(fit.at(place).predict(X).mean, usual.at(place).predict(X).mean, rtol=1e-5)
    new, truth = coarse_plume(10, 1)
    new = new.set_axis(X.columns, axis=1)
    plain = le.validate(fit, new, truth.transpose(..., "y", "x").values)
    pd.testing.assert_series_equal(plain.overall, le.validate(fit, new, truth).overall)


@pytest.mark.parametrize(
    "names",
    [
        *("y x", "lat long", "lat lng", "lats lons", "rlat rlon", "yc xc", "XLAT XLONG", "latitude lon"),
        *("northings eastings", "south_north west_east", "releaseY releaseX", "north_east_y north_east_x"),
    ],
)
def test_east_and_north_are_told_apart_by_name(names):
    north, east = names.split()
    polar = le.WindPolar((east, north), 0.0)
    for position in ({north: 4.0, east: -3.0}, {east: -3.0, north: 4.0}):
        found = polar.from_grid(position, {east: 0.0, north: 0.0})
        assert found["angle"] == pytest.approx(-np.arctan(4 / 3))
    with pytest.raises(le.InputError, match=rf"north first.*\('{east}', '{north}'\)"):
        le.WindPolar((north, east), "wind")


@pytest.mark.parametrize("release", [("lon_lat_0", "lon_lat_1"), ("x_y_1", "x_y_2"), ("a", "b"), (2, 1)])
def test_a_release_that_shows_no_order_is_taken_as_given(release):
    assert le.WindPolar(release, "wind").release == release


def test_too_few_runs_to_choose_by_are_counted_in_the_refusal():
    X, depth = ponds(20, 0)
    X = X.join(pd.DataFrame(np.random.default_rng(0).random((20, 14)), X.index).add_prefix("idle"))
    with pytest.raises(le.InputError, match=r"on 15 of the runs.*simplest"):
        le.FieldEmulator().fit(X, depth, seed=0)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_run_never_written_to_netcdf_is_a_failed_run(precision):
    X, depth = ponds(20, 0)
    depth = depth.astype(precision)
    depth[3] = depth[:, 0, 0] = 9.969209968386869e36
    with pytest.warns(le.DataWarning, match="failed"):
        fit = le.FieldEmulator(**PAPER).fit(X, depth, seed=0)
    assert fit.failed_runs == (3,) and len(fit.grid.cells) == 143
    assert not depth.isnull().any()


def test_draws_and_weights_are_maps(pond_fit):
    prediction = pond_fit.predict(ponds(2, 1)[0])
    assert prediction.sample(3, seed=0).shape == (3, 2, 12, 12)
    weights = (prediction.mean.east > 0) * (1 + prediction.mean.north)
    expected = (prediction.mean * weights).sum(["east", "north"])
    for given in (weights, weights.T, weights.to_numpy()):
        np.testing.assert_allclose(prediction.combine({"sum": given}).mean["sum"], expected)
    xr.testing.assert_equal(prediction.censored, prediction.probability_zero)


def test_without_noise_a_field_is_its_level_cut_off_at_zero(pond_fit):
    X = ponds(3, 1)[0]
    mean = pond_fit.predict(X, noise=False)
    np.testing.assert_allclose(mean.mean, np.maximum(pond_level(X), 0), atol=0.03)
    assert mean.sd.max() < 0.02
    assert (
        pond_fit.predict(X, uncertain={"shift": stats.norm(0, 1e-3)}, scenarios=4, noise=False).sd.max()
        < 0.02
    )


@pytest.fixture(scope="module")
def pond_search():
    emulator = le.FieldEmulator(
        terms=["rain^2", "shift^2", "east^2", "north^2", "shift:east", "rain:north"], transform=None
    )
    return le.select_terms(emulator, *ponds(40, 0), force=["east:north"], seed=0)


def test_a_search_finds_a_fields_terms_and_holds_the_forced_ones(pond_search):
    true = {"rain", "shift", "east", "north", "shift^2", "east^2", "north^2", "shift:east"}
    assert set(pond_search.terms) == true | {"east:north"}
    assert pond_search.inclusion.posterior["east:north"] == pytest.approx(1)
    assert "2000 cells" in repr(pond_search)


@pytest.mark.parametrize("kind", ["best", "average"])
def test_a_search_gives_a_field_fit(pond_search, kind, tmp_path):
    fit, (X, depth) = getattr(pond_search, kind)(), ponds(20, 1)
    assert fit.cell_count == (40 * 144 if kind == "best" else 2000)
    fit.save(tmp_path / "fit.nc")
    prediction = le.load(tmp_path / "fit.nc").predict(X)
    assert np.abs(prediction.quantile(0.5).values - pond_level(X).clip(0)).max() < 0.06
    assert 0.93 < (depth.values <= prediction.quantile(0.95).values).mean() < 0.99
    assert fit.sample(20, 1, seed=0).trace["log_likelihood"]["Y"].shape == (1, 20, 40)
