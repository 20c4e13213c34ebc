"""Calibration to several experiments, with a noise and a discrepancy that are learnt."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import lightemu as le
from lightemu.inference.smc.step import WalkerStep

SPACE = le.Space({"x": le.Continuous(0, 1), "t": le.Continuous(-1, 1)})
X = le.latin_hypercube(SPACE, 20, seed=0)
SETTINGS = np.linspace(0, 1, 8)
SHORT = {"draws": 1000, "chains": 1}


def simulator(x, t):
    return pd.DataFrame({"line": x + t, "bowl": x + t**2, "slope": x * t})


@pytest.fixture(scope="module")
def exact():
    return le.Lightweight("quadratic").fit(X, simulator(X.x, X.t), space=SPACE)


@pytest.fixture(scope="module")
def rough():
    y = pd.DataFrame({"u": np.sin(4 * X.x + X.t), "v": np.cos(3 * X.x) * X.t})
    return le.GaussianProcess().fit(X, y, space=SPACE, seed=0)


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def kernel(places, length):
    return np.exp(-((places[:, None] - places) ** 2) / length**2 / 2)


def test_a_learnt_noise_has_students_posterior(exact):
    y = SETTINGS + 0.2 + np.random.default_rng(0).normal(0, 0.1, 8)
    prior = pm.Uniform.dist(0, 5)
    result = le.calibrate(exact, {"line": y}, sd=prior, fixed={"x": SETTINGS}, chains=2)
    gaps = y - SETTINGS
    squares = ((gaps - gaps.mean()) ** 2).sum()
    assert stats.kstest(result.draws.t, stats.t(6, gaps.mean(), np.sqrt(squares / 48)).cdf).statistic < 0.04
    assert stats.kstest(squares / result.errors["noise sd"] ** 2, stats.chi2(6).cdf).statistic < 0.04
    assert list(result.draws) == ["t"] and list(result.summary().index) == ["t", "noise sd"]


def test_a_learnt_discrepancy_matches_quadrature_and_stops_a_confident_error(exact):
    y = SETTINGS * 0.3 + 0.25 * np.sin(3 * SETTINGS) + np.random.default_rng(0).normal(0, 0.01, 8)
    options = {"observed": {"slope": y}, "sd": 0.01, "fixed": {"x": SETTINGS}}
    with pytest.warns(le.DataWarning, match="No inputs match"):
        naive = le.calibrate(exact, **options, **SHORT).draws.t
    assert naive.mean() - 0.3 > 20 * naive.std()
    result = le.calibrate(exact, **options, discrepancy="estimate", chains=2)
    assert result.draws.t.quantile(0.05) < 0.3 < result.draws.t.quantile(0.95)

    t, sds, lengths = np.linspace(-1, 1, 101), np.geomspace(0.02, 5, 60), np.geomspace(0.05, 5, 60)
    correlations = np.array([kernel(SETTINGS, length) for length in lengths])
    covariances = sds[:, None, None, None] ** 2 * correlations + 0.01**2 * np.eye(8)
    gaps = y - t[:, None] * SETTINGS
    logs = -(np.einsum("ti,slij,tj->tsl", gaps, np.linalg.inv(covariances), gaps)) / 2
    logs += -np.linalg.slogdet(covariances)[1] / 2 + stats.norm.logpdf(np.log(lengths), np.log(0.5), 0.7)
    weights = special.softmax(logs + (np.log(sds) - sds / (X.x * X.t).std())[:, None])
    found = [result.draws.t, *np.log(result.errors.to_numpy().T)]
    for draws, grid in zip(found, np.meshgrid(t, np.log(sds), np.log(lengths), indexing="ij"), strict=True):
        mean, sd = (weights * grid).sum(), np.sqrt(np.cov(grid.ravel(), aweights=weights.ravel(), ddof=0))
        assert draws.mean() == pytest.approx(mean, abs=0.12 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.1)


def test_simulation_based_calibration(exact):
    """Two modes, and a learnt noise. The rank of the likelihood shows a posterior of the wrong width."""
    x, rng, ranks = SETTINGS[:4], np.random.default_rng(0), []
    noise = stats.lognorm(1, scale=0.1)
    result = le.calibrate(exact, {"bowl": x + 0.5}, sd=noise, fixed={"x": x}, **SHORT)
    for seed in range(30):
        t, sd = rng.uniform(-1, 1), noise.rvs(random_state=rng)
        y = x + t**2 + rng.normal(0, sd, 4)
        experiments = replace(result.target.experiments, table=pd.DataFrame({"bowl": y}))
        target, model = replace(result.target, experiments=experiments), result.model
        step = WalkerStep(
            model.free_RVs, target.values, target.log_densities, target.approach(seed), model=model
        )
        WalkerStep.pool([step], rng)
        step.setup_chain(rng, 0, 125)
        ts, scores = np.array([list(step.step({})[0].values()) for _ in range(125)]).T
        ts, sds = np.r_[t, ts], np.r_[sd, noise.ppf(special.ndtr(scores))]
        likelihoods = stats.norm.logpdf(y, x + ts[:, None] ** 2, sds[:, None]).sum(axis=1)
        ranks.append([((each < each[0]).sum() + 0.5) / 126 for each in (ts, abs(ts), sds, likelihoods)])
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.005


def test_the_model_has_the_whole_covariance_and_predicts(rough):
    x, times = np.array([0.1, 0.2, 0.6]), np.array([1.0, 3.0])
    observed = pd.DataFrame({"u": [0.8, np.nan, 0.3], "v": [0.2, 0.1, -0.2]}, index=list("abc"))
    result = le.calibrate(
        rough,
        observed,
        sd={"u": 0.05, "v": "estimate"},
        discrepancy=pm.HalfNormal.dist(0.3),
        along={"v": 3, "u": 1},
        fixed=pd.DataFrame({"x": x}, index=list("abc"))[::-1],
        **SHORT,
    )
    t, (noise, size, in_x, in_time) = result.draws.t[7], result.errors.iloc[7]
    points, seen = SPACE.encode(pd.DataFrame({"x": x, "t": t})), observed.notna().to_numpy().ravel()
    joint = rough.predictive.joint(points)
    emulator = np.kron(joint.row_covariance, joint.scale_root.T @ joint.scale_root / (joint.df - 2))
    total = emulator + np.kron(np.eye(3), np.diag([0.05, noise]) ** 2)
    total += size**2 * np.kron(kernel(x, in_x * np.ptp(x)), kernel(times, in_time * 2))
    df = 1 / (np.mean((emulator.diagonal() / total.diagonal())[seen] ** 2) / joint.df + 1e-6)
    student = stats.multivariate_t(joint.mean.ravel()[seen], total[seen][:, seen] * (1 - 2 / df), df)
    expected = student.logpdf(observed.to_numpy().ravel()[seen])
    assert result.trace["log_likelihood"]["observed"][0, 7] == pytest.approx(expected, abs=1e-5)

    again = result.trace.isel(draw=[7] * 400, missing_dims="ignore").copy()
    again["posterior"] = again["posterior"].to_dataset().assign_coords(draw=np.arange(400))
    options = {"model": result.model, "progressbar": False}
    first = again.isel(draw=[0], missing_dims="ignore")
    found = pm.compute_log_likelihood(first, extend_inferencedata=False, **options)
    assert found["observed"].item() == pytest.approx(expected, abs=1e-5)
    drawn = pm.sample_posterior_predictive(again, random_seed=0, **options)["posterior_predictive"]
    whitened = np.linalg.solve(
        np.linalg.cholesky(total[seen][:, seen]), (drawn["observed"][0].values - student.loc).T
    )
    assert_allclose(whitened @ whitened.T / 400, np.eye(5), atol=0.25)


def test_the_term_has_the_covariance_between_points_and_its_slopes(rough):
    t, x, y = pt.dscalar(), pt.dvector(), np.array([[0.8, 0.2], [0.9, 0.1], [0.3, -0.2]])
    term, weights = le.emulator_term(rough, {"x": x, "t": t}), np.random.default_rng(0).normal(size=(6, 6))
    totals = [(term.joint_covariance * weights).sum(), term.log_likelihood(y, sd=0.05)]
    slopes = [pt.concatenate([pt.grad(total, x), pt.grad(total, t)[None]]) for total in totals]
    *values, first, second = pytensor.function([x, t], totals + slopes)([0.1, 0.2, 0.6], 0.3)

    def expected(at):
        joint = rough.predictive.joint(SPACE.encode(pd.DataFrame({"x": at[:3], "t": at[3]})))
        emulator = np.kron(joint.row_covariance, joint.scale_root.T @ joint.scale_root / (joint.df - 2))
        total = emulator + 0.05**2 * np.eye(6)
        df = 1 / (np.mean((emulator.diagonal() / total.diagonal()) ** 2) / joint.df + 1e-6)
        density = stats.multivariate_t(joint.mean.ravel(), total * (1 - 2 / df), df).logpdf(y.ravel())
        return np.array([(emulator * weights).sum(), density])

    near = term.joint_covariance.eval({x: [0.1, 0.2], t: 0.3})
    assert abs(near[0, 2]) > 0.2 * np.sqrt(near[0, 0] * near[2, 2])  # or there would be nothing to test
    at = np.array([0.1, 0.2, 0.6, 0.3])
    assert_allclose(values, expected(at), rtol=1e-5)
    differences = [(expected(at + step) - expected(at - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert_allclose([first, second], np.transpose(differences), rtol=5e-3)


def test_estimate_pools_the_outputs_of_one_experiment(exact):
    observed = simulator(np.array([0.5]), 0.3) + np.array([0.1, -0.1, 0.05])
    result = le.calibrate(
        exact, observed, sd="estimate", fixed={"x": 0.5}, priors={"t": stats.norm(0, 0.1)}, **SHORT
    )
    assert list(result.errors) == ["relative noise sd"]
    assert [panel.get_title() for panel in le.plot(result).axes] == ["t", "relative noise sd"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sd": "learn"}, "'estimate'"),
        ({"sd": pm.Normal.dist(1, 1)}, "negative values"),
        ({"discrepancy": stats.norm(1, 1)}, "negative values"),
        ({"sd": pm.HalfFlat.dist()}, "proper"),
        ({"sd": {"line": "estimate"}}, "no value for 'bowl'"),
        ({"sd": {"line": 1, "bowl": 1, "nope": "estimate"}}, "'nope'"),
        ({"fixed": {"x": [0.1, 0.2]}}, "2 values of 'x' for 8"),
        ({"observed": {"line": [1, 2], "bowl": [1, 2, 3]}, "fixed": {}}, "differ in length"),
        ({"observed": {"line": [1, np.inf]}, "fixed": {}}, "finite"),
        ({"along": [1, 2]}, "there is none"),
        ({"along": [1, 1], "discrepancy": 1}, "all be the same"),
        ({"along": {"line": 1}, "discrepancy": 1}, "no value for 'bowl'"),
        ({"along": [1, 2], "discrepancy": np.ones((2, 2))}, "already correlates"),
    ],
)
def test_bad_input_is_named(exact, options, words):
    given = {"observed": {"line": SETTINGS, "bowl": SETTINGS}, "sd": 0.1, "fixed": {"x": SETTINGS}}
    with pytest.raises(le.InputError, match=words):
        le.calibrate(exact, **given | options)


def test_the_terms_likelihood_refuses_what_it_cannot_give(exact):
    term, observed = le.emulator_term(exact, {"x": SETTINGS, "t": 0}), {"line": SETTINGS}
    with pytest.raises(le.InputError, match="known errors"):
        term.log_likelihood(observed, "estimate")
    with pytest.raises(le.InputError, match="needs a correlation"):
        term.log_likelihood(observed, 1, discrepancy=1)
    with pytest.raises(le.InputError, match="3 rows"):
        term.log_likelihood({"line": [1, 2, 3]}, 1)
