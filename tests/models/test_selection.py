import itertools
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from declared import in_user_units
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from textbook import problem

import lightemu as le
from lightemu.inference.conjugate.priors import prior_rows
from lightemu.inference.conjugate.update import log_evidence
from lightemu.inference.search.mc3 import run_mc3
from lightemu.inference.search.model_posterior import assess_search
from lightemu.inference.search.projection import Regression, output_directions
from lightemu.inputs.preparation import prepare_runs
from lightemu.models.search.candidates import SearchSettings, candidate_models

pytestmark = pytest.mark.filterwarnings(
    "error::lightemu.DataWarning", "error::RuntimeWarning", "ignore:Some inputs move together"
)
X, Y = problem(noise=0.4)
QUADRATIC = le.Lightweight("quadratic")


def select(inputs=X, outputs=Y, emulator=QUADRATIC, **options):
    return le.select_terms(emulator, inputs, outputs, **{"seed": 0} | options)


def design(terms, inputs=X):
    columns = [np.ones((len(inputs), 1))]
    for term in terms:
        part = columns[0]
        for name in [term[:-2]] * 2 if term.endswith("^2") else term.split(":"):
            part = part * pd.get_dummies(inputs[[name]], drop_first=True).to_numpy(float)
        columns.append(part)
    return np.hstack(columns)


def residuals(H, y):
    return y - H @ np.linalg.lstsq(H, y)[0]


def dense_log_factor(H, y, g):
    n, k = y.shape
    whitened = residuals(H, np.linalg.qr(y - y.mean(axis=0))[0])
    ratios = np.linalg.svd(whitened, compute_uv=False) ** 2 + 1e-14

    def given(t):
        return (
            k * (n - H.shape[1]) / 2 * np.logaddexp(0, t) - (n - 1) / 2 * np.log1p(np.exp(t) * ratios).sum()
        )

    peak = optimize.minimize_scalar(lambda t: -given(t), bounds=(-30, 45), options={"xatol": 1e-9})
    if g == "empirical-bayes":
        return -peak.fun
    scale = n if g == "hyper-g/n" else 1

    def integrand(t):
        return np.exp(given(t) + peak.fun + t) * (1 + np.exp(t) / scale) ** -1.5 / (2 * scale)

    return np.log(integrate.quad(integrand, -40, 70, points=[peak.x], limit=200, epsabs=0)[0]) - peak.fun


def assert_within_error(found, exact, column):
    miss = (found.inclusion[column] - exact).abs()
    assert (miss < 4.5 * found.inclusion[f"{column}_mcse"] + 1e-3).all()
    assert found.inclusion[f"{column}_mcse"].max() < 0.02


@pytest.mark.parametrize(
    ("g", "key", "tolerance"),
    [("n", "UIP", 1e-6), ("hyper-g", "hyper_g_a3", 1e-4), ("empirical-bayes", "EBL", 1e-6)],
)
def test_uscrime_matches_its_reference(data_folder, g, key, tolerance):
    reference = json.loads((data_folder / "uscrime" / "reference.json").read_text())[key]
    table, expected = pd.read_csv(data_folder / "uscrime" / "data.csv"), reference["inclusion_probability"]
    arguments = table.drop(columns="y"), table.y, le.Lightweight("linear")
    exact = select(*arguments, g=g, model_prior="uniform")
    assert_allclose(exact.inclusion.posterior, list(expected.values()), atol=tolerance, rtol=0)
    assert list(map(list, exact.top_models().terms)) == [model["terms"] for model in reference["top_models"]]
    chains = select(*arguments, g=g, model_prior="uniform", method="mc3", iterations=100_000)
    assert_within_error(chains, pd.Series(expected), "posterior")
    assert chains.terms == exact.terms


@pytest.mark.parametrize(
    ("continuous", "factors", "force", "count"),
    [
        (2, 1, [], 54),
        (4, 0, [], 1_337),
        (5, 2, [], 72_125_399),
        (6, 1, [], 143_076_222),
        (6, 1, ["x0:x1"], 70_373_524),
    ],
)
def test_models_are_counted(continuous, factors, force, count):
    inputs = pd.DataFrame(np.random.default_rng(0).random((60, continuous + factors))).add_prefix("x")
    inputs = inputs.assign(**{name: inputs[name] > 0.5 for name in inputs.columns[continuous:]})
    models = candidate_models(prepare_runs(inputs, Y), "quadratic", SearchSettings(force=force), 3)
    assert models.count == count


def test_enumeration_lists_each_cubic_model_that_obeys_marginality():
    search = select(X[["x1", "x2"]], emulator=le.Lightweight("cubic"))
    powers = [(i, j) for i in range(4) for j in range(4 - i) if i + j]
    subsets = ({(0, 0), *each} for size in range(10) for each in itertools.combinations(powers, size))
    legal = sum(all({(max(i - 1, 0), j), (i, max(j - 1, 0))} <= each for i, j in each) for each in subsets)
    assert len(set(search.top_models(1000).terms)) == search.model_count == legal


@pytest.mark.parametrize("g", ["hyper-g/n", "hyper-g", "empirical-bayes"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_bayes_factors_match_quadrature(g, outputs):
    y = Y.to_numpy()[:, :outputs]
    models = select(outputs=y, g=g).top_models(2000)
    for row in models.iloc[::60].itertuples():
        assert row.log_bayes_factor == pytest.approx(dense_log_factor(design(row.terms), y, g), abs=1e-5)


@pytest.mark.parametrize("g", ["n", 7.5, "paper"])
def test_fixed_g_matches_the_conjugate_update(g):
    n, k = Y.shape

    def evidence(terms):
        H = design(terms)
        if g == "paper":
            prior = le.ConjugatePrior(0, n * np.linalg.inv(H.T @ H), df=-2 * k)
        else:
            H[:, 1:] -= H[:, 1:].mean(axis=0)
            covariance = (n if g == "n" else g) * np.linalg.inv(H.T @ H)
            covariance[0, 0] = np.inf
            prior = le.ConjugatePrior(0, covariance, df=1 - k)
        return log_evidence(prior_rows(prior, H.shape[1], k, k), le.conjugate_posterior(H, Y, prior), True)

    for row in select(g=g).top_models(2000).iloc[::150].itertuples():
        assert row.log_bayes_factor == pytest.approx(evidence(row.terms) - evidence([]), abs=1e-7)


@pytest.mark.parametrize("model_prior", ["uniform", "beta-binomial"])
def test_chains_match_enumeration_on_several_outputs(model_prior):
    exact = select(model_prior=model_prior, force=["x1"]).inclusion
    chains = select(model_prior=model_prior, force=["x1"], method="mc3", iterations=50_000)
    assert_within_error(chains, exact.posterior, "posterior")
    assert_within_error(chains, exact.prior, "prior")


@pytest.mark.parametrize("model_prior", ["uniform", "beta-binomial"])
def test_the_chain_returns_the_prior_without_a_likelihood(model_prior):
    exact = select(X[:12], Y.y1[:12], model_prior=model_prior)
    found = run_mc3(exact.models, Regression.without_data(exact.models), 200_000, 4, np.random.default_rng(0))
    assert_allclose(found.inclusion, exact.inclusion.prior, atol=0.015)


def test_prior_inclusion_has_its_closed_form():
    prior = select().inclusion.prior
    assert_allclose(prior[["x1", "c", "x1^2", "x1:c"]], [1 / 2, 1 / 2, 1 / 4, 1 / 6])
    uniform = select(X[["x1"]], model_prior="uniform").inclusion.prior
    assert_allclose(uniform, [2 / 3, 1 / 3])


def test_scores_stay_accurate_over_a_long_chain_on_a_close_fit():
    y = np.column_stack([X.x1 + X.x2 * X.x3, X.x2**2 - X.x3]) + 3e-7 * np.random.default_rng(0).normal(
        size=(60, 2)
    )
    for row in select(outputs=y, method="mc3", iterations=1_000_000, chains=1).top_models(3).itertuples():
        assert row.log_bayes_factor == pytest.approx(
            dense_log_factor(design(row.terms), y, "hyper-g/n"), abs=1e-5
        )


def test_the_trace_is_arviz_and_poor_chains_are_reported():
    import arviz as az

    search = select(method="mc3")
    assert search.trace["posterior"]["included"].sizes == {"chain": 4, "draw": 1000, "term": 13}
    assert search.convergence.ok
    assert search.convergence.table.ess_bulk["size"] == pytest.approx(float(az.ess(search.trace)["size"]))
    with pytest.warns(le.DataWarning, match="not converged in 20 iterations"):
        select(method="mc3", iterations=20)


def test_poor_chains_run_longer():
    exact = select()
    regression = Regression.of(exact.models, exact.runs.x, output_directions(exact.runs, 3), "hyper-g/n")
    diagnose = partial(assess_search, names=exact.candidates)
    found = run_mc3(exact.models, regression, 2000, 4, np.random.default_rng(0), diagnose)
    assert found.iterations > 2000
    assert diagnose(found.draws).ok
    assert_allclose(found.inclusion, exact.inclusion.posterior, atol=0.05)


def test_forced_terms_bring_their_parents():
    inclusion = select(emulator=le.Lightweight("linear"), force="x2:x3").inclusion
    assert (inclusion.loc[["x2", "x3", "x2:x3"], ["prior", "posterior"]] == 1).all(axis=None)


@pytest.mark.parametrize("method", ["enumerate", "mc3"])
def test_units_and_redundant_outputs_change_nothing(method):
    inputs = X.assign(x1=X.x1 * 1e-9, x2=X.x2 * 1e9, x3=X.x3 + 1e6)
    outputs = Y.assign(y1=Y.y1 * 1e-8, y2=Y.y2 + 1e7, total=Y.sum(axis=1), flat=0.1)
    assert_allclose(
        select(inputs, outputs, method=method).inclusion, select(method=method).inclusion, atol=1e-6
    )


def test_an_exact_fit_is_found_and_finite():
    search = select(outputs=(X.x1 * X.x2).rename("y"))
    assert search.terms == ("x1", "x2", "x1:x2")
    assert np.isfinite(search.top_models(2000).log_bayes_factor).all()


def test_more_terms_and_outputs_than_runs():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (40, 12))
    signal = np.column_stack([x[:, 0] + x[:, 1] * x[:, 2], x[:, 3] ** 2])
    search = select(x, signal @ rng.normal(size=(2, 100)) + 0.01 * rng.normal(size=(40, 100)))
    assert set(search.terms) == {"x1", "x2", "x3", "x4", "x2:x3", "x4^2"}
    assert "3 leading direction(s) of 100" in repr(search)


def test_five_runs_of_eight_inputs_give_wide_intervals():
    borehole, covered = le.simulators.borehole, []
    new = borehole.random_inputs(200, seed=100)
    for seed in range(20):
        inputs = borehole.random_inputs(5, seed=seed)
        fit = le.AveragedPolynomial(quick=True).fit(inputs, borehole(inputs), seed=0)
        covered.append((fit.predict(new).cdf(borehole(new)) - 0.5).abs() < 0.475)
    assert np.mean(covered) > 0.85


def test_aliased_models_are_left_out():
    with pytest.warns(le.DataWarning, match="'x3'.* is aliased"):
        search = select(X.assign(x3=X.x2))
        chains = select(X.assign(x3=X.x2), method="mc3", iterations=200_000)
    assert_within_error(chains, search.inclusion.prior, "prior")
    assert not any({"x2", "x3"} <= set(terms) for terms in search.top_models(2000).terms)
    assert search.inclusion.posterior["x2"] == pytest.approx(search.inclusion.posterior["x3"])


def test_selected_names_parse_back_and_stay_text():
    inputs = X.set_axis(["a", "<b>", "a:<b>", "c^2"], axis=1)
    search = select(inputs, (X.x1 * X.x2 + X.x3 + 0.01 * Y.y1).rename("y"))
    assert {"`a`:`<b>`", "`a:<b>`"} <= set(search.terms)
    assert len(search.best().terms) == len(search.terms)
    assert search.best().predict(inputs).sd.max().item() < 0.02
    process = le.GaussianProcess(trend=search.terms).fit(inputs, Y.y1, seed=0)
    assert process.coefficients().index.levels[1].equals(search.best().coefficients().index.levels[1])
    assert "a:<b>" not in search._repr_html_()


def test_a_transform_is_searched_on_its_own_scale():
    logged, plain = select(outputs=np.exp(Y), emulator=le.Lightweight(transform="log")), select()
    for one, other in [(logged.best(), plain.best()), (logged.average(), plain.average())]:
        assert_allclose(np.log(one.predict(X).quantile(0.9)), other.predict(X).quantile(0.9), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"g": "big"}, "choose from"),
        ({"g": -1}, "above 0"),
        ({"model_prior": "flat"}, "choose from"),
        ({"force": ["x9"]}, "not made of"),
        ({"iterations": 0}, "whole number"),
        ({"directions": 50}, "at most"),
        ({"emulator": le.GaussianProcess()}, "cannot be selected"),
        ({"emulator": le.Lightweight("constant")}, "no term"),
        ({"emulator": le.Lightweight(4), "method": "enumerate"}, "too many"),
        ({"inputs": X[:6], "outputs": Y[:6], "force": ["x1:c"]}, "at least 9 runs"),
        ({"inputs": X.assign(x3=X.x2), "force": ["x2", "x3"]}, "'x3' is aliased"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(le.InputError, match=message):
        select(**options)


def test_the_average_mixes_each_models_own_distribution():
    search, new = select(X[["x1", "x2", "c"]]), X[["x1", "x2", "c"]]
    models, average = search.top_models(54), search.average()
    fits = [le.Lightweight(terms).fit(new, Y) for terms in models.terms]

    def mixed(value):
        return sum(weight * value(fit) for weight, fit in zip(models.probability, fits, strict=True))

    assert_allclose(average.predict(new).cdf(Y), mixed(lambda fit: fit.predict(new).cdf(Y)), atol=1e-9)
    assert_allclose(average.leave_one_out().mean, mixed(lambda fit: fit.leave_one_out().mean), atol=1e-9)
    slope = mixed(lambda fit: fit.coefficients()["mean"].get(("y1", "x2"), 0))
    assert average.coefficients()["mean"]["y1", "x2"] == pytest.approx(slope)


def test_thinning_a_diffuse_posterior_is_unbiased():
    posterior, rng = select(outputs=Y.y2).posterior, np.random.default_rng(0)
    thinned = [posterior.thinned(10, rng) for _ in range(2000)]
    assert max(len(models) for models, _ in thinned) == 10
    shares = [weights @ posterior.included(models) for models, weights in thinned]
    assert_allclose(np.mean(shares, axis=0), posterior.inclusion, atol=0.01)


def test_the_average_is_saved_and_refitted(tmp_path, monkeypatch):
    average = select().average()
    average.save(tmp_path / "average.nc")
    assert le.cross_validate(average, folds=3).overall["error"] > le.cross_validate(average).overall["error"]
    monkeypatch.delattr("lightemu.models.search.averaged.search_regression")
    loaded = le.load(tmp_path / "average.nc")
    assert loaded.predict(X).sd.equals(average.predict(X).sd)
    assert loaded.inclusion.equals(select().inclusion)


def test_draws_and_declaration_match_the_mixture():
    average = select(X[["x1", "x2"]], Y[["y2", "y3"]]).average()
    full = average.sample(draws=1500, chains=2, seed=0)
    B, expected = full.trace["posterior"]["B"], average.coefficients()
    drawn = B.mean(("chain", "draw")).to_series().swaplevel()[expected.index]
    assert ((drawn - expected["mean"]).abs() < 0.1 * expected["sd"] + 1e-3).all()
    assert float((B.sel(term="x1") == 0).mean()) == pytest.approx(
        1 - average.inclusion.posterior.x1, abs=0.03
    )
    assert full.convergence.ok

    logp, gaps = (
        in_user_units(average.model, ["B", "sigma"]).compile_logp(jacobian=False, mode="FAST_COMPILE"),
        [],
    )
    for draw in range(20):
        point = full.trace["posterior"].isel(chain=0, draw=draw)
        number, b, sigma = int(point["polynomial"]), point["B"].values, point["sigma"].values
        closed, own = np.log(average.weights[number]), average.component(number).user_posterior()
        for j, sd in enumerate(sigma):
            covariance = sd**2 * own.row_root @ own.row_root.T
            closed += stats.multivariate_normal(own.mean[:, j], covariance).logpdf(b[b[:, j] != 0, j])
            closed += stats.invgamma(own.df / 2, scale=own.scale_diagonal[j] / 2).logpdf(sd**2) + np.log(sd)
        gaps.append(logp({"polynomial": number, "B": b, "sigma": sigma}) - closed)
    assert np.ptp(gaps) < 1e-8


def test_the_quick_setting_loads_no_sampler_or_diagnostics():
    code = """
import sys, numpy as np, lightemu as le
x = np.random.default_rng(0).random((50, 8))
le.AveragedPolynomial(quick=True).fit(x, x[:, 0] ** 3).predict(x).mean
print(*{"pymc", "arviz", "arviz_stats", "xarray"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
