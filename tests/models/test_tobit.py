import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from declared import in_user_units
from scipy import special, stats

import lightemu as le
from lightemu.inference.censored.declaration import observe_censored
from lightemu.inference.censored.gibbs import ChibSweep, draw_positive
from lightemu.inference.censored.laplace import censored_proposal
from lightemu.inference.censored.regression import CensoredData, CensoredRegression, to_theta
from lightemu.inference.conjugate.priors import prior_rows
from lightemu.inference.mcmc.hmc import Tuner
from lightemu.inference.mcmc.laplace import LaplaceSampler, Mode, Proposal
from lightemu.predictive.polynomial import Mixing

REFERENCE_PRIOR = le.ConjugatePrior(scale=0.001, df=0.001)
CASES = [("tobin", "left_censored"), ("affairs", "left_censored"), ("affairs", "doubly_censored")]


def simulate(count, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(10, 14, count), "b": rng.uniform(-1, 1, count)})
    return X, (X.a - 12.5 + 2 * X.b + noise * rng.standard_normal(count)).rename("y")


def reference_case(folder, name, case):
    reference = json.loads((folder / name / "reference.json").read_text())[case]
    output, inputs = reference["formula"].split(" ~ ")
    data = pd.read_csv(folder / name / "data.csv")
    return data[inputs.split(" + ")], data[output], reference


@pytest.fixture(scope="module")
def sampled():
    X, z = simulate(80)
    Y = pd.DataFrame({"y": z, "w": 3 * simulate(80, noise=1.5)[1] + 1})
    return le.Tobit("linear", upper={"w": 5}).fit(X, Y, draws=500, chains=2, seed=0), X


@pytest.mark.parametrize(("name", "case"), CASES)
def test_the_mode_is_the_reference_maximum_likelihood(data_folder, name, case):
    X, y, reference = reference_case(data_folder, name, case)
    fit, best = (
        le.Tobit("linear", upper=reference["right"]).fit(X, y, draws=0),
        reference["maximum_likelihood"],
    )
    np.testing.assert_allclose(fit.mode["estimate"], [*best["coef"].values(), best["sigma"]], rtol=1e-6)
    errors = [*best["se"].values(), best["sigma"] * best["se_log_sigma"]]
    np.testing.assert_allclose(fit.mode["se"], errors, rtol=1e-4)
    np.testing.assert_allclose(fit.coefficients()["sd"], errors[:-1], rtol=1e-4)


@pytest.mark.parametrize("sampler", ["laplace", "gibbs", "nuts"])
@pytest.mark.parametrize(("name", "case"), CASES)
def test_every_sampler_matches_the_reference_posterior(data_folder, name, case, sampler):
    X, y, reference = reference_case(data_folder, name, case)
    emulator = le.Tobit("linear", upper=reference["right"], sampler=sampler, prior=REFERENCE_PRIOR)
    fit = emulator.fit(X, y, draws=1000, chains=2, seed=1)
    posterior = fit.trace["posterior"]
    draws = np.concatenate([posterior["B"].values[..., 0], posterior["sigma"].values], axis=2)
    effective = min(fit.convergence.ess_bulk, fit.convergence.ess_tail)
    assert effective > (800 if sampler == "laplace" else 200)
    for key, share in (("q025", 0.025), ("q25", 0.25), ("median", 0.5), ("q75", 0.75), ("q975", 0.975)):
        quantiles = [reference["posterior"][key][term] for term in ("(Intercept)", *X.columns, "sigma")]
        tolerance = 4 * np.sqrt(share * (1 - share) / effective)
        np.testing.assert_allclose((draws <= quantiles).mean(axis=(0, 1)), share, atol=tolerance)


def calibration_p_value(sampler, prior_df=6):
    """Ranks of parameters drawn from the prior among their posterior draws, which should be uniform."""
    rng, ranks = np.random.default_rng(3), []
    design = np.c_[np.ones(12), np.linspace(-1, 1, 12)]
    prior = prior_rows(le.ConjugatePrior([0.3, 1], 1.0, 4.0, prior_df), 2, 1, 1)
    for _ in range(150):
        sigma = np.sqrt(4 / rng.chisquare(6))
        beta = np.array([0.3, 1]) + sigma * rng.standard_normal(2)
        y = design @ beta + sigma * rng.standard_normal(12)
        regression = CensoredRegression(CensoredData.between(design, np.asarray, y, 0, 2), prior)
        peak = regression.laplace()
        if sampler == "gibbs":
            sweep, theta = ChibSweep(regression), peak.theta
            thetas = np.array([theta := sweep(theta, rng) for _ in range(100)])[10::10]
        else:
            hamiltonian = sampler == "hamiltonian"
            moves = LaplaceSampler(censored_proposal(regression, peak), 1 if hamiltonian else 4, hamiltonian)
            chain = moves.chain(peak.theta, 20, rng, moves.tuner(0))
            thetas = np.array([next(chain)[0] for _ in range(20)])[3::2]
        ranks.append((thetas < to_theta(beta, sigma)).sum(axis=0))
    return min(stats.chisquare(np.bincount(each, minlength=10)).pvalue for each in np.transpose(ranks))


@pytest.mark.parametrize("sampler", ["proposals", "hamiltonian", "gibbs"])
def test_simulation_based_calibration(sampler):
    assert calibration_p_value(sampler) > 0.002


def test_simulation_based_calibration_detects_a_wrong_prior():
    assert calibration_p_value("proposals", prior_df=14) < 1e-4


@pytest.mark.parametrize("kept", [0, 10**7])
def test_the_declaration_and_the_samplers_density_are_the_textbook_posterior(kept):
    X, z = simulate(40)
    mean, variances = np.array([0, 1, 0.5]), np.array([np.inf, 4, 2])
    fit = le.Tobit("linear", upper=1.5, prior=le.ConjugatePrior(mean, variances, 2.0, 3.5)).fit(X, z, draws=0)
    problem = replace(fit.problem, most_kept=kept)
    model = in_user_units(fit.model if kept else observe_censored(fit.declare_prior(), problem))
    assert ("run" in model.coords) == bool(kept)
    declared = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    gradient = model.compile_dlogp([model["B"]], jacobian=False, mode="FAST_COMPILE")

    def textbook(beta, sigma):
        normal = stats.norm(beta[0] + X.to_numpy() @ beta[1:], sigma)
        value = np.select([z <= 0, z >= 1.5], [normal.logcdf(0), normal.logsf(1.5)], normal.logpdf(z)).sum()
        value += stats.norm(mean[1:], sigma * np.sqrt(variances[1:])).logpdf(beta[1:]).sum()
        return value + stats.invgamma(1.75, scale=1).logpdf(sigma**2) + np.log(sigma)

    gaps, rng = [], np.random.default_rng(0)
    for _ in range(5):
        beta, sigma = np.array([-12.5, 1, 2]) + rng.normal(0, 0.1, 3), rng.uniform(0.3, 2)
        point = {"B": beta[:, None], "sigma_log__": np.log([sigma])}
        estimate = np.append(np.linalg.solve(fit.basis.to_user_units, beta), np.log(sigma))
        ours = problem.regressions[0].log_density(problem.thetas(estimate[None])[0])[0]
        gaps.append(np.array([declared(point), ours - 5 * np.log(sigma)]) - textbook(beta, sigma))
    assert np.ptp(gaps, axis=0).max() < 1e-9
    differences = [(textbook(beta + h, sigma) - textbook(beta - h, sigma)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient(point), differences, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kept", [0, 10**7])
def test_batched_weights_are_exact_though_they_skip_rows_far_below_the_limit(kept):
    X, z = simulate(20_000, noise=0.2)
    z[(X.a + 2 * X.b).idxmax()] = 0
    regression = replace(le.Tobit("quadratic").fit(X, z, draws=0).problem, most_kept=kept).regressions[0]
    proposal = censored_proposal(regression, regression.laplace())
    thetas = proposal.draw(10, np.random.default_rng(0))
    for batch, tolerance in ((thetas, 1e-5), (thetas * 3, 1e-2 if not kept else 1e-5)):
        direct = np.array([regression.log_density(theta)[0] for theta in batch]) - proposal.log_density(batch)
        np.testing.assert_allclose(proposal.log_weights(batch), direct, rtol=0, atol=tolerance)
    assert len(proposal.target._in_doubt) < 0.8 * len(regression.data.censored)


def test_the_mode_of_very_many_runs_zeroes_the_textbook_gradient():
    X, z = simulate(250_000)
    mode, design = le.Tobit("linear").fit(X, z, draws=0).mode, np.c_[np.ones(len(X)), X]
    *beta, sigma = mode["estimate"]
    scores = (z.clip(0) - design @ beta) / sigma
    gradient = (
        np.where(z > 0, scores, -np.exp(stats.norm.logpdf(scores) - stats.norm.logcdf(scores))) @ design
    )
    assert np.abs(gradient / sigma * mode["se"][:-1]).max() < 1e-3


@pytest.mark.parametrize("mean", [3.0, 0.1, 0.0, -2.0, -40.0, -1000.0])
def test_truncated_draws_are_right_far_into_the_tail(mean):
    drawn = draw_positive(np.full(20_000, mean), np.random.default_rng(0))
    uniform = np.exp(special.log_ndtr(mean - drawn) - special.log_ndtr(mean))
    assert stats.kstest(uniform, "uniform").pvalue > 0.001


def test_with_nothing_censored_it_is_the_ordinary_regression():
    X, z = simulate(25)
    fit, exact = le.Tobit("linear", lower=-99).fit(X, z, seed=0), le.Lightweight("linear").fit(X, z)
    ours, theirs = fit.coefficients(), exact.coefficients()
    assert ((ours - theirs).abs().max(axis=1) < 0.2 * theirs["sd"]).all()
    np.testing.assert_allclose(fit.mode["estimate"][:-1], theirs["mean"], rtol=1e-8)
    np.testing.assert_allclose(
        fit.predict(X).to_frame().iloc[:, :4], exact.predict(X).to_frame().iloc[:, :4], atol=0.04
    )


@pytest.mark.parametrize("level", ["p", "r"])
def test_a_level_that_is_always_censored_gets_a_proper_posterior_and_a_note(level):
    X, z = simulate(90)
    X["site"] = list("pqr") * 30
    y = z.where(X.site != level, 0)
    with pytest.warns(le.DataWarning, match="only censored values inform"):
        fit = le.Tobit("linear").fit(X, y, draws=500, chains=2, seed=0)
    assert fit.convergence.ok and "always censored" in repr(fit)
    assert fit.predict(X[X.site == level]).censored["y"].mean() > 0.98
    assert fit.coefficients().loc[("y", "b"), "mean"] == pytest.approx(2, abs=0.5)
    with pytest.raises(le.InputError, match="proper"):
        le.Tobit("linear", prior="paper").fit(X, y)


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_a_refitted_proposal_alone_follows_a_long_tail():
    y = np.r_[0.9, 0.3, 0, 1.6, 0.5, 0, 1.1, 0.2, np.zeros(8)]
    fit = le.Tobit("linear").fit(pd.DataFrame({"site": ["p"] * 8 + ["q"] * 8}), y, draws=0)
    rng = np.random.default_rng(0)
    (sampler,), (brief,) = (fit.problem.samplers(rng, draws) for draws in (4000, 20))
    assert brief.hamiltonian and not sampler.hamiltonian
    chain = sampler.chain(sampler.proposal.mode.theta, 4000, rng, sampler.tuner(0))
    drawn = np.array([next(chain)[0] for _ in range(4000)])

    axes = [np.linspace(-2.5, 2.5, 60), np.linspace(-35, 3, 150), np.linspace(0.01, 4, 60)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    regression = fit.problem.regressions[0]
    censoring = special.log_ndtr(grid @ np.vstack(regression.data.censored_rows()).T).sum(axis=-1)
    mass = special.softmax(regression.uncensored_part(grid, regression.power) + censoring)
    for k, axis in enumerate(axes):
        exact = np.moveaxis(mass, k, 0).sum(axis=(1, 2)).cumsum()
        found = (drawn[:, k, None] < axis + (axis[1] - axis[0]) / 2).mean(axis=0)
        assert (np.abs(found - exact) < 4 * np.sqrt(np.abs(exact * (1 - exact)) / 4000) + 1e-3).all()


def test_a_warm_up_leaves_a_start_that_outweighs_every_proposal():
    regression = le.Tobit("linear").fit(*simulate(40), draws=0).problem.regressions[0]
    peak, rng = regression.laplace(), np.random.default_rng(0)
    sampler = LaplaceSampler(censored_proposal(regression, replace(peak, root=peak.root / 3), 1e6), 4, False)
    start = peak.theta + 3 * peak.root[:, -1]
    assert (next(sampler.chain(start, 10, rng, sampler.tuner(0)))[0] == start).all()
    assert (next(sampler.chain(start, 10, rng, sampler.tuner(10), 10))[0] != start).all()


def test_proposals_stay_exact_between_hamiltonian_moves():
    normal = SimpleNamespace(
        log_densities=lambda z: -(z[:, 0] ** 2) / 2, log_density=lambda z: (-z @ z / 2, -z)
    )
    sampler = LaplaceSampler(Proposal(normal, Mode(np.ones(1), np.eye(1), 0.0), 4.0), 1, True)
    # Moves so short that they cannot hide a fault of the proposals.
    chain = sampler.chain(np.zeros(1), 4000, np.random.default_rng(0), Tuner(np.eye(1) / 100, 1.2, 0))
    drawn = np.array([next(chain)[0] for _ in range(8000)])
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [0, 1], atol=0.08)


def test_a_warm_up_leaves_a_first_proposal_whose_density_overflows():
    target = SimpleNamespace(log_densities=lambda z: np.where(z[:, 0] > 0, np.nan, -(z[:, 0] ** 2) / 2))
    sampler = LaplaceSampler(Proposal(target, Mode(np.zeros(1), np.eye(1), 0.0)), 32, False)
    for rng in np.random.default_rng(0).spawn(8):
        assert next(sampler.chain(-np.ones(1), 10, rng, sampler.tuner(10), 10))[0] < 0


@pytest.mark.parametrize("transform", [None, "log1p"])
def test_a_sampled_constant_is_a_point_mass(transform):
    X, z = simulate(30)
    fit = le.Tobit("linear", transform=transform).fit(
        X, z.to_frame().assign(c=0.1), draws=50, chains=2, seed=0
    )
    p = fit.predict(X[:3])
    assert (p.sd["c"] == 0).all() and (p.sd["y"] > 0).all()
    np.testing.assert_allclose(
        [p.mean["c"], p.quantile(0.01)["c"], p.sample(seed=0)[0, :, 1]], 0.1, rtol=1e-13
    )
    assert [p.cdf(value)["c"].mean() for value in (0.0999, 0.1)] == [0, 1]
    assert [p.logpdf(value)["c"].mean() for value in (0, 0.1, 0.2)] == [-np.inf, np.inf, -np.inf]
    np.testing.assert_allclose(fit.predictive.marginals(p.x).crps(np.full((3, 2), 0.5))[:, 1], 0.4)


@pytest.mark.parametrize("sampler", ["laplace", "gibbs"])
def test_a_censored_value_forty_sds_out_stays_finite(sampler):
    X, z = simulate(5000, noise=0.1)
    z += 10
    z[0] = 0
    fit = le.Tobit("linear", sampler=sampler).fit(X, z, draws=200, chains=2, seed=0)
    assert (fit.predict(X[:1]).latent_mean.to_numpy() / fit.trace["posterior"]["sigma"].values).min() > 40
    assert np.isfinite(fit.trace["log_likelihood"]["Y"]).all()
    np.testing.assert_allclose(fit.coefficients()["mean"][1:], [1, 2], atol=0.02)


def test_an_exact_hinge_is_recovered():
    X, z = simulate(40, noise=0)
    fit = le.Tobit("linear").fit(X, z.clip(0), draws=300, chains=2, seed=0)
    np.testing.assert_allclose(fit.predict(X).mean["y"], z.clip(0), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": 99}, "Every value is censored"),
        ({"lower": float(np.sort(simulate(40)[1])[-5])}, "uncensored values"),
        ({"lower": 1, "upper": 1}, "not below"),
        ({"lower": "0"}, "give a number"),
        ({"lower": {"typo": 0}}, "typo"),
        ({"transform": "log"}, "detection limit"),
        ({"transform": "log", "lower": None}, "above 0"),
        ({"transform": "sqrt", "lower": None}, "0 or more"),
        ({"sampler": "metropolis"}, "laplace"),
        ({"terms": ["a", "twice"]}, "aliased"),
    ],
)
def test_bad_input_is_refused(options, message):
    X, z = simulate(40)
    with pytest.raises(le.InputError, match=message):
        le.Tobit(**{"terms": ["a", "b"]} | options).fit(X.assign(twice=2 * X.a), z, draws=0)


def test_every_output_that_is_always_censored_is_named():
    X, z = simulate(40)
    with pytest.raises(le.InputError, match="censored for output 'dry', 'drier', so"):
        le.Tobit("linear").fit(X, pd.DataFrame({"dry": 0 * z, "y": z, "drier": z - 99}))


def test_below_a_detection_limit_zero_is_predicted():
    X, z = simulate(300)
    dose = np.exp(z)
    emulator = le.Tobit("linear", lower=1.0, transform="log")
    fit = emulator.fit(X, dose.where(dose > 0.5, 0), draws=0)
    pd.testing.assert_frame_equal(fit.mode, le.Tobit("linear").fit(X, z, draws=0).mode)
    prediction = fit.predict(X)
    drawn = prediction.sample(2000, seed=0)
    assert not ((drawn != 0) & (drawn <= 1)).any()
    np.testing.assert_allclose((drawn == 0).mean(axis=0), prediction.censored, atol=0.05)
    assert ((prediction.quantile(0.5) == 0) == (prediction.censored >= 0.5)).all().all()


@pytest.mark.parametrize("count", [40, 4000])
def test_predictions_average_over_the_trace_whether_or_not_it_is_collapsed(count):
    X, z = simulate(count)
    fit = le.Tobit("linear").fit(X, z, draws=500, chains=2, seed=0)
    new = pd.DataFrame({"a": [11, 12.5, 30], "b": [0.5, 0, -8.7]})
    beta, sigma = (np.concatenate(fit.trace["posterior"][name].values) for name in ("B", "sigma"))
    eta, prediction = beta[..., 0] @ np.c_[np.ones(3), new].T, fit.predict(new)
    mean = eta * stats.norm.cdf(eta / sigma) + sigma * stats.norm.pdf(eta / sigma)
    np.testing.assert_allclose(prediction.mean["y"], mean.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(prediction.censored["y"], stats.norm.cdf(-eta / sigma).mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(prediction.latent_mean["y"], eta.mean(axis=0), atol=1e-9)
    assert (fit.predictive.width < 10) == (count == 4000)


def test_plug_in_fixes_the_parameters(sampled):
    fit, X = sampled
    posterior = fit.trace["posterior"].to_dataset().sel(output="w")
    eta = np.c_[np.ones(len(X)), X] @ posterior["B"].mean(("chain", "draw")).values
    normal = stats.norm(eta, np.sqrt(float((posterior["sigma"] ** 2).mean())))
    prediction = fit.plug_in("mean").predict(X)
    np.testing.assert_allclose(prediction.censored_above["w"], normal.sf(5), atol=1e-10)
    np.testing.assert_allclose(prediction.quantile(0.9)["w"], normal.ppf(0.9).clip(0, 5), atol=1e-10)
    assert (prediction.censored_above["y"] == 0).all()
    with pytest.raises(le.InputError, match="sample"):
        fit.plug_in("mode").plug_in("median")


def test_the_log_likelihood_is_the_declared_one_and_serves_loo(sampled):
    fit, _ = sampled
    draw = fit.trace["posterior"].isel(chain=0, draw=7)
    model = in_user_units(fit.model)
    declared = model.compile_logp([model["Y"]], sum=False, mode="FAST_COMPILE")
    expected = declared({"B": draw["B"].values, "sigma_log__": np.log(draw["sigma"].values)})[0].sum(axis=1)
    np.testing.assert_allclose(fit.trace["log_likelihood"]["Y"][0, 7], expected, atol=1e-9)
    assert 4 < az.loo(fit.trace).p < 14


@pytest.mark.parametrize("estimate", [None, "median"])
def test_a_saved_fit_predicts_the_same(sampled, tmp_path, estimate):
    fit, X = sampled
    fit = fit.plug_in(estimate) if estimate else fit
    fit.save(tmp_path / "tobit.nc")
    loaded = le.load(tmp_path / "tobit.nc")
    pd.testing.assert_frame_equal(loaded.predict(X).to_frame(), fit.predict(X).to_frame())
    assert repr(loaded) == repr(fit)


def test_a_file_of_format_1_gains_the_jacobian_in_its_log_likelihood():
    fit = le.load(Path(__file__).parents[1] / "formats/1/tobit-log.nc")
    draw, y = fit.trace["posterior"].isel(chain=1, draw=5), fit.runs.y
    lognormal = stats.lognorm(
        draw["sigma"].values, scale=np.exp(fit.basis.user_design(fit.runs.x) @ draw["B"].values)
    )
    expected = np.where(y <= 1.2, lognormal.logcdf(1.2), lognormal.logpdf(y)).sum(axis=1)
    np.testing.assert_allclose(fit.trace["log_likelihood"]["Y"][1, 5], expected)


def test_a_saved_fit_keeps_its_components_whatever_rule_chose_them(sampled, tmp_path):
    fit, X = sampled
    few = fit._with_trace(fit.trace, Mixing(most=3))
    few.save(tmp_path / "tobit.nc")
    pd.testing.assert_frame_equal(le.load(tmp_path / "tobit.nc").predict(X).mean, few.predict(X).mean)
    assert not np.allclose(few.predict(X).mean, fit.predict(X).mean)


def test_chains_in_other_processes_give_the_same_draws():
    X, z = simulate(30)
    fit = le.Tobit("linear").fit(X, z, draws=0)
    first = fit.sample(5, 2, seed=0)
    with joblib.parallel_config("loky", n_jobs=2):
        second = fit.sample(5, 2, seed=0)
    np.testing.assert_allclose(first.trace["posterior"]["B"], second.trace["posterior"]["B"])


def test_the_mode_needs_no_pymc():
    script = (
        "import sys, numpy as np, lightemu as le; x = np.linspace(-1, 1, 30);"
        "le.Tobit('linear').fit(x, x + np.cos(50 * x), draws=0).predict(x).to_frame();"
        "print({'pymc', 'arviz'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_chib_step_serves_a_users_own_model():
    X, z = simulate(200)
    design = np.c_[np.ones(200), X]
    with pm.Model():
        B, sigma = pm.Flat("B", shape=3), pm.HalfFlat("sigma")
        with pytest.raises(le.InputError, match="log transform"):
            le.ChibStep([sigma, B], design, z)
        trace = pm.sample(1500, chains=1, step=le.ChibStep([B, sigma], design, z), random_seed=0, quiet=True)
    mode = le.Tobit("linear").fit(X, z, draws=0).mode[:-1]
    assert (
        np.abs(trace["posterior"]["B"].values[0].mean(axis=0) - mode["estimate"]) < 0.4 * mode["se"]
    ).all()


def test_validation_of_a_right_model_looks_past_the_point_masses():
    (X, z), (X_test, z_test) = simulate(1000), simulate(3000, seed=1)
    fit = le.Tobit("linear", upper=2).fit(X, z, draws=0)
    result, prediction = le.validate(fit, X_test, z_test), fit.predict(X_test)
    lower, upper = (end["y"] for end in prediction.interval())
    held, cut = z_test.clip(0, 2).between(lower, upper), ~z_test.between(0, 2)
    chance = (prediction.censored + prediction.censored_above)["y"]
    names = ["coverage_censored", "coverage_uncensored", "coverage_expected", "censored", "brier"]
    expected = [held[cut], held[~cut], held[chance < 0.5], cut, (chance - cut) ** 2]
    np.testing.assert_allclose(result.overall[names], [each.mean() for each in expected])
    assert result.overall["rmspe"] == pytest.approx(1, abs=0.06)
    assert np.abs(result.qq["y"] - result.qq.index)[100:-100].max() < 0.15
    assert result.reliability["count"].sum() == 3000
    assert result.calibration == "good" and "agrees" in result.verdict


def test_validation_sees_narrow_intervals_and_wrong_chances_among_many_zeros():
    (X, z), (X_test, z_test) = simulate(2000, noise=0.3), simulate(2000, seed=1, noise=0.9)
    fit = le.Tobit("linear", lower=2).fit(X, z, draws=0)
    result = le.validate(fit, X_test, z_test)
    assert result.overall["coverage"] > 0.9
    assert result.calibration == "too narrow" and "is off by" in result.verdict


def test_cross_validation_refits_a_plug_in():
    X, z = simulate(200)
    result = le.cross_validate(le.Tobit("linear").fit(X, z, draws=0).plug_in("mode"), folds=5)
    assert result.overall["chance"] == pytest.approx((z <= 0).mean(), abs=0.04)
