import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import linalg, optimize, special, stats

import lightemu as le
from lightemu.cli import main

FAMILIES = ["poisson", "negative-binomial", "binomial"]
every_family = pytest.mark.parametrize("family", FAMILIES)
TRIALS = {"y": 12, "z": 400}


def scipy_family(family, eta, alpha=4.0, trials=(12, 400)):
    if family == "binomial":
        return stats.binom(trials, special.expit(eta))
    if family == "poisson":
        return stats.poisson(np.exp(eta))
    return stats.nbinom(alpha, alpha / (alpha + np.exp(eta)))


def runs(family, count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(10, 20, count), "b": rng.uniform(size=count)})
    eta = np.c_[0.3 * (X.a - 15), 1.5 + 3 * X.b]
    return X, pd.DataFrame(scipy_family(family, eta).rvs(random_state=rng), columns=list(TRIALS))


def emulator(family, **options):
    return le.GeneralizedLinear("linear", family, TRIALS if family == "binomial" else None, **options)


@cache
def sampled(family):
    return emulator(family).fit(*runs(family, 35), seed=0, draws=1000, chains=2)


@every_family
def test_draws_agree_with_nuts_on_the_declared_model(family):
    fit = sampled(family)
    with fit.model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        # Starting at the mode in its metric only saves NUTS a long warm-up.
        order = np.arange(fit.modes.size).reshape(fit.modes.shape).T.ravel()
        root = linalg.block_diag(*fit.roots)[order]
        step = pm.NUTS(fit.model.free_RVs, scaling=root @ root.T, is_cov=True, step_scale=1.2)
        start = {"beta": fit.modes.T[:3]}
        nuts = pm.sample(
            300, tune=20, chains=1, step=step, initvals=start, random_seed=0, quiet=True, progressbar=False
        )
    assert fit.convergence.ok
    for name, ours in fit.trace["posterior"].items():
        ours, theirs = (np.concatenate(each.values) for each in (ours, nuts["posterior"][name]))
        if name == "alpha":
            ours, theirs = np.log(ours), np.log(theirs)
        assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.3 * ours.std(axis=0)).all()
        assert theirs.std(axis=0) == pytest.approx(ours.std(axis=0), rel=0.25)


@every_family
def test_the_declared_log_density_is_the_one_that_is_sampled(family):
    fit, rng = sampled(family), np.random.default_rng(0)
    # The Jacobian is wanted, as the sampler moves log alpha.
    logp, gaps = fit.model.compile_fn(fit.model.logp(), mode="FAST_COMPILE"), []
    for _ in range(5):
        thetas = fit.modes + rng.normal(0, 0.3, fit.modes.shape)
        point = {"beta": thetas.T[:3]} | ({"alpha_log__": thetas[:, 3]} if thetas.shape[1] > 3 else {})
        ours = sum(each.log_density(theta)[0] for each, theta in zip(fit.regressions, thetas, strict=True))
        gaps.append(logp(point) - ours)
    assert np.ptp(gaps) < 1e-8


@every_family
def test_the_gradient_and_hessian_match_differences(family):
    fit = sampled(family)
    expand, theta = fit.regressions[0].expand, fit.modes[0] + 0.05
    _, gradient, precision = expand(theta)
    differences = [optimize.approx_fprime(theta, lambda at, i=i: expand(at)[i], 1e-6) for i in (0, 1)]
    assert gradient == pytest.approx(differences[0], abs=1e-3)
    assert precision == pytest.approx(-differences[1], abs=1e-3)


@every_family
def test_under_a_wide_prior_the_mode_is_maximum_likelihood(family):
    X, Y = runs(family, 2000)
    design = np.c_[np.ones(len(X)), X]

    def loss(at):
        return -scipy_family(family, design @ at[:3], np.exp(at[-1]), 12).logpmf(Y.y).mean()

    start = [-4, 0.3, 0, 1][: 4 if family == "negative-binomial" else 3]
    best = optimize.minimize(loss, start, method="BFGS", options={"gtol": 1e-7})
    mode = emulator(family, prior_sd=1e4).fit(X, Y, draws=0).mode.loc["y"]
    assert (np.abs(mode["estimate"] - best.x) < 0.02 * mode["se"]).all()


@every_family
def test_predictions_match_scipy(family):
    X, Y = runs(family, 3, seed=1)
    fit = emulator(family).fit(*runs(family, 35), seed=0, draws=20, chains=1)
    posterior, p = fit.trace["posterior"], fit.predict(X)
    alpha = posterior["alpha"].values[0, :, None] if "alpha" in posterior else None
    theirs = scipy_family(family, np.c_[np.ones(3), X] @ posterior["B"].values[0], alpha)
    counts = np.arange(3000)[:, None, None]
    mass = theirs.pmf(counts[..., None]).mean(axis=1)
    cdf, mean = mass.cumsum(axis=0), (counts * mass).sum(axis=0)
    assert p.mean.values == pytest.approx(mean)
    assert p.sd.values == pytest.approx(np.sqrt(((counts - mean) ** 2 * mass).sum(axis=0)), rel=1e-4)
    assert p.cdf(Y + 0.5).values == pytest.approx(theirs.cdf(Y).mean(axis=0))
    assert p.logpdf(Y).values == pytest.approx(np.log(theirs.pmf(Y).mean(axis=0)))
    assert np.isneginf(p.logpdf(Y + 0.5).values).all()
    assert (p.cdf(-1).values == 0).all()
    for probability in (0.001, 0.3, 0.975):
        assert (p.quantile(probability).values == (cdf < probability).sum(axis=0)).all()
    crps = ((cdf - (counts >= Y.values)) ** 2).sum(axis=0)
    assert fit.predictive.marginals(p.x).crps(Y.values) == pytest.approx(crps, rel=2e-3)
    draws = p.sample(20_000, seed=0)
    assert (draws <= Y.values).mean(axis=0) == pytest.approx(p.cdf(Y).values, abs=0.015)


@every_family
def test_quantiles_and_scores_are_right_for_counts_of_any_size(family):
    rng, trials = np.random.default_rng(0), 20_000.0
    level = np.array([-30, -3, 0, 2, 5, 7, 9])[:, None, None]
    eta = level + np.array([0.01, 0.5])[:, None] * rng.standard_normal(5) / np.maximum(level / 4, 1)
    size = np.full((2, 1), trials if family == "binomial" else 6.0)
    ours, counts = emulator(family).likelihood(("y",)).mixture(eta, size), np.arange(60_000)[:, None, None]
    cdf = scipy_family(family, eta, size, trials).pmf(counts[..., None]).mean(axis=-1).cumsum(axis=0)
    for probability in (1e-8, 1e-5, 0.3, 0.975):
        assert (ours.quantile(probability) == (cdf < probability).sum(axis=0)).all()
    for y in (0.0, ours.quantile(0.6), 40.0, 50_000.0):
        assert ours.crps(y) == pytest.approx(((cdf - (counts >= y)) ** 2).sum(axis=0), rel=2e-3, abs=1e-6)


def test_coverage_and_scores_have_their_usual_targets_for_small_counts():
    X, Y = runs("poisson", 1200)
    result = le.validate(emulator("poisson").fit(X[:500], Y.y[:500], draws=0), X[500:], Y[500:])
    assert result.overall["coverage"] == pytest.approx(0.95, abs=0.02)
    assert stats.kstest(result.scores.residuals[:, 0], "norm").pvalue > 0.01
    assert result.calibration == "good"


def test_overdispersion_is_caught():
    fit = emulator("poisson").fit(*runs("negative-binomial", 60), draws=0)
    result = le.cross_validate(fit, folds=3)
    assert result.calibration == "too narrow"
    assert any("negative-binomial" in step for step in result.advice)


@every_family
def test_an_all_zero_level_leaves_a_proper_posterior_and_a_note(family):
    X, Y = runs(family, 40)
    X["c"], Y = ["on", "shut"] * 20, Y.y * ([1, 0] * 20)
    fit = emulator(family).fit(X, Y, seed=0, draws=300, chains=2)
    assert fit.predict(X[X.c == "shut"]).mean.values.mean() < 0.3
    assert "c[shut]" in repr(fit)


@every_family
@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_proposals_that_overflow_do_not_stop_sampling(family):
    X, Y = runs(family, 20)
    X["c"], Y = ["on", "shut"] * 10, Y.y * ([1, 0] * 10)
    fit = emulator(family, prior_sd=1e4).fit(X, Y, seed=0, draws=100, chains=2)
    assert np.isfinite(fit.trace["posterior"]["B"]).all()


def test_separation_leaves_a_finite_mode():
    X, _ = runs("binomial", 40)
    fit = le.GeneralizedLinear("linear", "binomial", 1).fit(X, (X.b > 0.5).astype(int).rename("y"), draws=0)
    assert 5 < fit.mode.loc[("y", "b"), "estimate"] < 20


@pytest.mark.parametrize(("value", "fault"), [(-1, "negative"), (0.5, "not a whole"), (13, "too large")])
def test_impossible_counts_are_named(value, fault):
    X, Y = runs("binomial", 20)
    Y = Y.astype(float)
    Y.loc[7, "y"] = value
    with pytest.raises(le.InputError, match=f"'y' is {fault}.* 7"):
        emulator("binomial").fit(X, Y)


def test_validation_refuses_what_is_not_a_count():
    X, Y = runs("poisson", 5, seed=1)
    with pytest.raises(le.InputError, match="'z' is not a whole"):
        le.validate(sampled("poisson"), X, Y + np.array([0, 0.5]))


@pytest.mark.parametrize(
    "options",
    [{"family": "gamma"}, {"family": "binomial"}, {"trials": 5}, {"transform": "log"}, {"prior_sd": 0}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(le.InputError):
        le.GeneralizedLinear(**options)


def test_sensitivity_and_the_report_need_nothing_special(tmp_path):
    fit = emulator("poisson").fit(*runs("poisson", 100), draws=0)
    assert le.sobol(fit, seed=0).total.values == pytest.approx(np.eye(2), abs=0.15)
    le.write_report(sampled("poisson"), tmp_path / "report.html", *runs("poisson", 20, seed=1))
    assert "Generalised linear" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_new_process_loads_it_without_pymc(tmp_path):
    fit, point = sampled("binomial"), [[12.0, 0.5]]
    fit.save(tmp_path / "e.nc")
    code = f"import sys, lightemu; print(lightemu.load('e.nc').predict({point}).mean.values.tolist())"
    code += "; assert 'pymc' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == str(fit.predict(point).mean.values.tolist())


def test_the_command_line_reaches_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("train", 100), ("test", 10)):
        pd.concat(runs("poisson", count, seed=count), axis=1).to_csv(f"{name}.csv", index=False)
    options = "--outputs y,z --model poisson --terms linear --test test.csv --save e.nc"
    main(["fit", "train.csv", *options.split()])
    assert le.load("e.nc").emulator == emulator("poisson")
