import numpy as np
import pandas as pd
import pytest
from textbook import problem

import lightemu as le
from lightemu.simulators import relief

X, X_TEST = le.latin_hypercube(relief.space, 32, seed=0), relief.random_inputs(30, seed=1)
Y, Y_TEST = relief(X), relief(X_TEST)
LINEAR = le.Lightweight("linear")


@pytest.fixture(scope="module")
def fits():
    fit = le.GaussianProcess().fit(X, Y)
    return {"<linear>": LINEAR.fit(X, Y), "plug-in": fit, "full": fit.sample(draws=60, chains=1, seed=0)}


@pytest.fixture(scope="module")
def comparison(fits):
    return le.compare(fits, X_TEST, Y_TEST)


def test_each_row_is_that_fit_s_validation(fits, comparison):
    assert list(comparison.table.index) == list(fits)
    for name, fit in fits.items():
        validation = le.validate(fit, X_TEST, Y_TEST)
        assert comparison.table.loc[name].to_dict() == {**validation.overall, "seconds": fit.seconds}
        pd.testing.assert_frame_equal(comparison.per_output.loc[name], validation.per_output)


def test_the_gap_follows_from_the_predictions(fits, comparison):
    fixed, mixed = (fits[name].predict(X_TEST) for name in ("plug-in", "full"))
    predictive = fits["full"].predictive
    means = [
        predictive.component(number).marginals(mixed.x).mean for number in range(len(predictive.weights))
    ]
    shift = np.abs((fixed.mean - mixed.mean) / mixed.sd).to_numpy()
    expected = {
        "mean_shift": np.sqrt(np.mean(shift**2)),
        "largest_mean_shift": shift.max(),
        "sd_ratio": (fixed.sd / mixed.sd).mean(axis=None),
        "variance_from_r": (np.var(means, axis=0) / mixed.sd**2).mean(axis=None),
    }
    assert comparison.plug_in_gap.to_dict("index") == {("plug-in", "full"): pytest.approx(expected)}


def test_only_the_same_specification_and_runs_make_a_pair(fits):
    others = {
        "kernel": le.GaussianProcess(kernel="matern32").fit(X, Y),
        "runs": le.GaussianProcess().fit(X, 2 * Y),
        "median": fits["full"].plug_in("median"),
    }
    assert le.compare({**others, "full": fits["full"]}, X_TEST, Y_TEST).pairs == (("median", "full"),)
    assert le.compare(others, X_TEST, Y_TEST).plug_in_gap.empty


def test_a_transformed_fit_reports_the_share_on_its_own_scale():
    fit = le.GaussianProcess(transform="log").fit(X[["planning_time", "base"]], Y)
    full = fit.sample(draws=60, chains=1, seed=0)
    share = le.compare({"a": fit, "b": full}, X_TEST, Y_TEST).plug_in_gap["variance_from_r"]
    plain = le.GaussianProcess().fit(X[["planning_time", "base"]], np.log(Y))
    latent = le.compare(
        {"a": plain, "b": plain.sample(draws=60, chains=1, seed=0)}, X_TEST, np.log(Y_TEST)
    ).plug_in_gap
    assert share.item() == pytest.approx(latent["variance_from_r"].item()) and share.item() > 0


def test_it_prints_in_a_terminal_and_a_notebook(comparison):
    text, html = repr(comparison), comparison._repr_html_()
    assert "Uncertainty in r" in " ".join(text.split()) and max(map(len, text.splitlines())) <= 100
    assert "<table" in html and "&lt;linear&gt;" in html and "<linear>" not in html


def test_copies_of_runs_are_scored_once_and_never_train_their_originals():
    rows = np.r_[3, 3, 0:32, 7]
    X_copied, Y_copied = (table.iloc[rows].reset_index(drop=True) for table in (X, Y))
    fits = {"linear": LINEAR.fit(X_copied, Y_copied), "gp": le.GaussianProcess().fit(X_copied, Y_copied)}
    result = le.compare(fits, folds=4, seed=3).validations
    assert (len(fits["linear"].runs), len(fits["gp"].runs), len(result["linear"].mean)) == (35, 32, 32)
    for name, fit in fits.items():
        alone = le.cross_validate(fit, folds=4, seed=3).mean
        pd.testing.assert_frame_equal(result[name].mean, alone.loc[result["gp"].mean.index])


def test_the_order_of_outputs_and_the_scale_of_inputs_may_differ():
    logged = le.Space({**relief.space, "planning_time": le.Continuous(36, 60, log=True)})
    fits = {"a": LINEAR.fit(X, Y), "b": LINEAR.fit(X, Y.iloc[:, ::-1]), "c": LINEAR.fit(X, Y, space=logged)}
    for result in (le.compare(fits), le.compare(fits, X_TEST.set_axis(range(50, 80)), Y_TEST.to_numpy())):
        assert result.table.loc["a", "crps"] == pytest.approx(result.table.loc["b", "crps"])


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (LINEAR, {}, "'b': Give a fitted emulator"),
        (LINEAR.fit(X, Y.iloc[:, :4]), {}, "has the output 'day6'"),
        (LINEAR.fit(X[1:], Y[1:]), {}, "different runs"),
        (LINEAR.fit(X.assign(planning_time=X["planning_time"] ** 2), Y), {}, "different runs"),
        (LINEAR.fit(X, Y), {"X_test": X_TEST}, "both X_test and Y_test"),
        (LINEAR.fit(X, Y), {"folds": 1}, "at least 2"),
        (LINEAR.fit(X, Y), {"X_test": X_TEST.drop(columns="base"), "Y_test": Y_TEST}, "'a': .*base"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(other, options, message):
    with pytest.raises(le.InputError, match=message):
        le.compare({"a": LINEAR.fit(X, Y), "b": other}, **options)


@pytest.mark.parametrize("unnamed", [{}, [LINEAR.fit(X, Y)]])
def test_fits_need_names(unnamed):
    with pytest.raises(le.InputError, match="Name each fit"):
        le.compare(unnamed)


def test_a_loaded_fit_pairs_with_its_plug_in_whatever_the_priors(tmp_path):
    import pymc as pm

    def fit(rate):
        prior = le.ConjugatePrior(covariance=100, scale=0.1, df=3)
        return le.GaussianProcess(prior=prior, r_prior=pm.Gamma.dist(2, rate), nugget=1e-3).fit(*runs)

    runs = problem(30)
    fit(1).sample(5, chains=1, seed=0).save(tmp_path / "full.nc")
    fits = {"same": fit(1), "other": fit(2), "full": le.load(tmp_path / "full.nc")}
    assert le.compare(fits, *problem(10, seed=1)).pairs == (("same", "full"),)
