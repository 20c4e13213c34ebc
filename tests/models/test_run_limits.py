import numpy as np
import pandas as pd
import pytest
from declared import in_user_units
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import lightemu as le

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.uniform(size=200)})
LIMIT = pd.Series(rng.choice([-1.0, 0.2], 200))
LATENT = (2 * X.a - 1 + rng.normal(0, 0.5, 200)).rename("y")
Y = np.maximum(LATENT, LIMIT).rename("y")


def tobit(X, Y, **limits):
    return le.Tobit("linear").fit(X, Y, draws=0, **limits)


def process(X, Y, **limits):
    return le.GaussianProcess().fit(X, Y, **limits)


def log_likelihoods(intercept, slope, sigma):
    normal = stats.norm(intercept + slope * X.a, sigma)
    return np.where(Y > LIMIT, normal.logpdf(Y), normal.logcdf(LIMIT))


def test_the_tobit_mode_is_the_maximum_of_the_likelihood():
    best = optimize.minimize(lambda p: -log_likelihoods(p[0], p[1], np.exp(p[2])).sum(), np.zeros(3)).x
    assert_allclose(tobit(X, Y, lower=LIMIT).mode.estimate, [*best[:2], np.exp(best[2])], atol=1e-4)
    assert_allclose(tobit(X, -Y, lower=LIMIT - np.inf, upper=-LIMIT).mode.estimate[:2], -best[:2], atol=1e-4)


def test_the_model_and_the_trace_have_each_runs_limit():
    fit = le.Tobit("linear").fit(X, Y, lower=LIMIT, draws=100, chains=1, seed=0)
    B, sigma = (fit.trace["posterior"][name].values[0, 0] for name in ("B", "sigma"))
    expected = log_likelihoods(*B[:, 0], sigma[0])
    assert_allclose(fit.trace["log_likelihood"]["Y"][0, 0], expected)
    model = in_user_units(fit.model)
    declared = model.compile_logp(model["Y"], mode="FAST_COMPILE")
    assert_allclose(declared({"B": B, "sigma_log__": np.log(sigma)}), expected.sum())


@pytest.mark.parametrize("fit", [tobit, process])
class TestBoth:
    def test_predictions_are_not_cut_off_and_are_saved(self, fit, tmp_path):
        found = fit(X, Y, lower=LIMIT)
        assert_allclose(found.predict(X).mean.y, 2 * X.a - 1, atol=0.3)
        found.save(tmp_path / "fit.nc")
        loaded = le.load(tmp_path / "fit.nc")
        assert_array_equal(loaded.predict(X).sd, found.predict(X).sd)
        assert_array_equal(loaded.runs.lower[:, 0], LIMIT)

    def test_limits_follow_their_runs(self, fit):
        kept, labels = np.arange(200) % 7 > 0, np.arange(200) // 2
        expected = fit(X[kept], Y[kept], lower=LIMIT[kept]).predict(X).mean
        inputs, outputs, limits = (each.set_axis(labels) for each in (X, Y.where(kept), LIMIT.where(kept)))
        with pytest.warns(UserWarning, match="left out as failed"):
            assert_allclose(fit(inputs, outputs, lower=limits).predict(X).mean, expected)
        whole = fit(X, Y, lower=LIMIT)
        assert_allclose(whole.refit(whole.runs.take(kept), rng).predict(X).mean, expected, atol=1e-2)
        assert_array_equal(le.cross_validate(whole, folds=3).scores.censored[:, 0], Y == LIMIT)

    def test_a_limit_is_no_failure_code(self, fit):
        limit = pd.Series(np.where(X.index < 3, 9999.0, -np.inf))
        assert fit(X, np.maximum(LATENT, limit), lower=limit).failed_runs == ()

    @pytest.mark.parametrize(
        ("limits", "message"),
        [
            ({"lower": LIMIT[:50]}, "50 for 200 runs"),
            ({"lower": LIMIT[::-1]}, "another order"),
            ({"lower": LIMIT.mask(X.index == 4)}, "missing in run 4"),
            ({"lower": 0.5}, "goes to the emulator"),
            ({"lower": ["low"] * 200}, "lower limits"),
            ({"lower": LIMIT, "upper": LIMIT}, "not below the upper"),
            ({"upper": {"y": LIMIT, "z": LIMIT}}, "some for 'z'"),
        ],
    )
    def test_bad_limits_are_refused(self, fit, limits, message):
        with pytest.raises(le.InputError, match=message):
            fit(X, Y, **limits)


def test_an_output_left_out_keeps_the_emulators_limit():
    fit = tobit(X, pd.DataFrame({"y": Y, "z": LATENT.clip(0)}), lower={"y": LIMIT})
    assert fit.emulator.lower == {"z": 0.0}
    assert_allclose(fit.mode.loc["y"], tobit(X, Y, lower=LIMIT.to_numpy()).mode.loc["y"])


def test_a_transform_applies_to_the_limits():
    fit = le.GaussianProcess(transform="log").fit(X, np.exp(Y).where(Y > LIMIT, 0), lower=np.exp(LIMIT))
    assert_allclose(fit.latent_outputs, process(X, Y, lower=LIMIT).latent_outputs, atol=1e-6)


def test_leave_one_out_censors_each_run_at_its_own_limit():
    scores = le.cross_validate(process(X, Y, lower=LIMIT)).scores
    assert_array_equal(scores.censored[:, 0], Y == LIMIT)
    assert_allclose(scores.chance[:, 0], stats.norm.cdf(LIMIT, 2 * X.a - 1, 0.5), atol=0.2)
