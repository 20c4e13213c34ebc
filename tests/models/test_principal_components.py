import numpy as np
import pandas as pd
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from textbook import SPACE

import lightemu as le

X, Y = textbook.problem(40)
NEW, _ = textbook.problem(200, seed=1)


def field(inputs):
    times = np.linspace(0, 1, 150)
    return np.sin(5 * np.outer(inputs.x1, times) + inputs[["x2"]].to_numpy()) + np.outer(inputs.x3, times)


def plume(inputs):
    """Most cells are all but empty in most runs."""
    across = np.linspace(-1, 1, 200) - 0.3 * (inputs[["x1"]].to_numpy() - 0.5)
    width = 0.1 + 0.05 * inputs[["x2"]].to_numpy()
    return (1 + inputs[["x3"]].to_numpy()) * np.exp(-((across / width) ** 2))


def relative_error(fit, simulator):
    truth = simulator(NEW)
    return np.sqrt(((fit.predict(NEW).mean.to_numpy() - truth) ** 2).mean() / truth.var(axis=0).mean())


def test_it_equals_the_textbook_construction():
    """With 20 runs each fold is one run, so the truncation error is found by leaving each out."""
    inputs, outputs = X[:20], field(X[:20])
    fit = le.PrincipalComponentGP(2, "common", trend="linear", nugget=1e-3).fit(inputs, outputs, space=SPACE)
    centre = outputs.mean(axis=0)
    left, sizes, right = np.linalg.svd(outputs - centre, full_matrices=False)
    missed = []
    for run in range(20):
        others = np.delete(outputs, run, axis=0)
        basis = np.linalg.svd(others - others.mean(axis=0), full_matrices=False)[2][:2]
        error = outputs[run] - others.mean(axis=0)
        missed.append(error - basis.T @ (basis @ error))
    H, H0 = textbook.linear_design(inputs), textbook.linear_design(NEW)
    leverage = np.diag(H0 @ np.linalg.inv(H.T @ H) @ H0.T)
    mean, variance = centre, np.outer(1 + leverage, np.square(missed).sum(axis=0) / 18)
    for j in range(2):
        Q, C, scale, df = textbook.process_prediction(inputs, left[:, [j]], NEW, fit.r.iloc[j], 1e-3)
        mean = mean + Q * sizes[j] * right[j]
        variance += np.outer(C.diagonal() * scale[0] / (df - 2), (sizes[j] * right[j]) ** 2)
    assert_allclose(fit.predict(NEW).mean, mean, atol=1e-6)
    assert_allclose(fit.predict(NEW).sd ** 2, variance, rtol=1e-5)
    assert_allclose(np.abs(fit.loadings), np.abs(sizes[:2, None] * right[:2]) / np.sqrt(20), atol=1e-10)


def test_intervals_cover_when_truncation_is_most_of_the_error():
    rng = np.random.default_rng(0)
    outputs, truth = (field(table) + 0.3 * rng.standard_normal((len(table), 150)) for table in (X, NEW))
    lower, upper = le.PrincipalComponentGP(components=20).fit(X, outputs).predict(NEW).interval(0.95)
    assert 0.93 < ((lower <= truth) & (truth <= upper)).to_numpy().mean() < 0.99


def test_draws_and_combinations_carry_the_truncation_error_and_keep_constraints():
    outputs = field(X)
    fit = le.PrincipalComponentGP(components=2).fit(X, np.column_stack([outputs, outputs.sum(axis=1) + 7]))
    prediction = fit.predict(NEW[:2])
    draws = prediction.sample(5000, seed=0)
    assert_allclose(draws[:, :, :-1].sum(axis=2) + 7, draws[:, :, -1], atol=1e-8)
    assert_allclose(draws.std(axis=0), prediction.sd, rtol=0.05)
    total = prediction.combine({"total": np.r_[np.ones(150), 0]})
    assert_allclose(total.mean["total"] + 7, prediction.mean.iloc[:, -1])
    assert_allclose(total.sd["total"], prediction.sd.iloc[:, -1])


def test_the_number_chosen_is_that_of_the_signals_under_the_noise():
    rng = np.random.default_rng(0)
    outputs = Y.to_numpy() @ rng.standard_normal((3, 100)) + 0.05 * rng.standard_normal((40, 100))
    assert le.PrincipalComponentGP().fit(X, outputs).components == 3


def test_the_units_order_and_signs_of_outputs_do_not_matter():
    outputs, units = field(X), np.geomspace(1e-8, 1e15, 150) * np.resize([1, -1], 150)
    emulator = le.PrincipalComponentGP(nugget=1e-6)
    base, moved = emulator.fit(X, outputs), emulator.fit(X, (outputs * units)[:, ::-1])
    assert_allclose(moved.loadings.to_numpy()[:, ::-1] / units, base.loadings, atol=1e-8)
    sd = base.predict(NEW).sd
    assert_allclose(
        (moved.predict(NEW).mean.to_numpy()[:, ::-1] / units - base.predict(NEW).mean) / sd, 0, atol=0.01
    )
    assert_allclose(moved.predict(NEW).sd.to_numpy()[:, ::-1] / np.abs(units), sd, rtol=0.01)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_the_empty_cells_of_a_field_do_not_crowd_out_the_rest(noise):
    outputs = plume(X) + noise * np.random.default_rng(0).standard_normal((40, 200))
    spread = outputs.std(axis=0)
    standardised = le.PrincipalComponentGP(scale="common").fit(X, outputs / spread)
    plain_errors = standardised.predict(NEW).mean.to_numpy() * spread - plume(NEW)
    errors = le.PrincipalComponentGP().fit(X, outputs).predict(NEW).mean.to_numpy() - plume(NEW)
    assert np.linalg.norm(errors) < 0.7 * np.linalg.norm(plain_errors)


def test_leaving_a_run_out_equals_the_dense_formula_with_the_loadings_fixed():
    fit = le.PrincipalComponentGP(2, trend="linear", nugget=1e-3).fit(X, field(X), space=SPACE)
    centre, loadings, rest = field(X).mean(axis=0), fit.loadings.to_numpy(), X.index != 4
    values = np.hstack([part.runs.y for part in fit.parts])
    predicted = [
        textbook.process_prediction(X[rest], values[rest][:, [j]], X[4:5], fit.r.iloc[j], 1e-3)[0].item()
        for j in range(2)
    ]
    assert_allclose(fit.leave_one_out().mean[4], centre + predicted @ loadings, atol=1e-6)


def test_coefficients_are_those_of_the_outputs():
    slopes = np.random.default_rng(0).standard_normal((6, 20))
    fit = le.PrincipalComponentGP(trend="linear").fit(X, textbook.linear_design(X) @ slopes)
    assert_allclose(fit.coefficients()["mean"], slopes.T.ravel(), atol=1e-6)


def test_a_saved_fit_keeps_its_components(tmp_path):
    fit = le.PrincipalComponentGP().fit(X, field(X))
    fit.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert loaded.components == fit.components > 1
    assert_array_equal(loaded.predict(NEW).sd, fit.predict(NEW).sd)


def test_a_sampled_fit_has_a_kernel_for_each_component():
    fit = le.PrincipalComponentGP(components=2).fit(X, field(X))
    full = fit.sample(7, 1, seed=0)
    posterior = full.trace["posterior"]
    assert posterior["nugget"].dims == ("chain", "draw", "kernel")
    assert list(posterior["component"]) == list(full.model.coords["kernel"]) == ["PC1", "PC2"]
    assert relative_error(full, field) < 1.1 * relative_error(fit, field)
    pd.testing.assert_frame_equal(full.plug_in("median").plug_in("mode").r, fit.r)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": 0}, "components"),
        ({"components": 4}, "only 3 direction"),
        ({"scale": "z"}, "'common'"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(le.InputError, match=message):
        le.PrincipalComponentGP(**options).fit(X, Y)


def test_intervals_cover_the_ice_sheet_ensemble(ensemble):
    inputs, outputs, new, truth, _ = ensemble("sicopolis")
    lower, upper = le.PrincipalComponentGP().fit(inputs, outputs).predict(new).interval(0.95)
    assert 0.92 <= ((lower <= truth) & (truth <= upper)).to_numpy().mean() <= 0.98
