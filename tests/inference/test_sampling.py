import logging
import warnings

import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import textbook
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lightemu as le
from lightemu.inference.mcmc import hmc
from lightemu.inference.mcmc.sampling import run_chains

X, Y = textbook.problem(30)
LINE = pd.DataFrame({"x": np.linspace(0, 1, 10)})


@pytest.fixture(scope="module")
def fit():
    return le.GaussianProcess(nugget=1e-3).fit(LINE, np.sin(6 * LINE.x).rename("y"))


@pytest.fixture(scope="module")
def trace(fit):
    return fit.sample(40, chains=2, seed=0).trace


def draws_of(trace):
    return trace["posterior"].to_dataset()


def test_a_seed_fixes_the_trace_and_leaves_the_global_state_alone(fit, trace):
    before = np.random.get_state()  # noqa: NPY002
    xr.testing.assert_equal(draws_of(fit.sample(40, chains=2, seed=0).trace), draws_of(trace))
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002
    r, other = trace["posterior"]["r"].values, fit.sample(40, chains=1, seed=1).trace["posterior"]["r"].values
    assert not np.isin(r[0], [r[1], other[0]]).any()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_chains_give_the_serial_trace(fit, trace, backend):
    with joblib.parallel_config(backend, n_jobs=2):
        xr.testing.assert_equal(draws_of(fit.sample(40, chains=2, seed=0).trace), draws_of(trace))


def test_extended_chains_weigh_two_modes_rightly_in_series_and_in_parallel():
    def two_modes(z):
        centre, sd, weight = (30, 1.0, 0.75) if z[0] > 0 else (-30, 2.0, 0.25)
        return np.log(weight / sd) - ((z[0] - centre) / sd) ** 2 / 2, (centre - z) / sd**2

    with pm.Model() as model:
        step = le.KernelStep([pm.Flat("a")], two_modes, np.eye(1))
    starts, traces = [{"a": np.array(-30.0)}, {"a": np.array(30.0)}], []
    for jobs in (1, 2):
        with joblib.parallel_config(n_jobs=jobs):
            traces.append(
                run_chains(model, step, 500, 2, np.random.default_rng(0), 100, starts, pool=step.pool)
            )
    jumping = traces[1]["posterior"]["a"].values[:, 250:]
    assert_allclose((jumping > 0).mean(axis=1), 0.75, atol=0.08)
    assert jumping[jumping < 0].std() == pytest.approx(2, rel=0.15)
    xr.testing.assert_equal(*map(draws_of, traces))


SHAPES = np.array([1.0, 3.0, 20.0])


def log_gammas(z):
    return (SHAPES * z - np.exp(z)).sum(), SHAPES - np.exp(z)


def jumping_draws(log_value=lambda z: log_gammas(z)[0]):
    """Draws, and how many true gradients they took."""
    calls = []

    def counted(z):
        calls.append(z)
        return log_gammas(z)

    with pm.Model() as model:
        step = le.KernelStep([pm.Flat("z", shape=3)], counted, np.diag(1 / SHAPES), log_value=log_value)
    trace = run_chains(model, step, 4000, 1, np.random.default_rng(0), 200)
    return trace["posterior"]["z"].values[0], len(calls)


def follow_gammas(draws):
    return stats.kstest(stats.gamma.cdf(np.exp(draws[::4]), SHAPES), "uniform").pvalue.min() > 0.002


def test_with_a_cheap_value_the_draws_are_exact_and_take_few_gradients():
    draws, gradients = jumping_draws()
    assert follow_gammas(draws)
    assert gradients < 0.5 * len(draws)


def test_where_jumps_are_seldom_accepted_every_draw_takes_a_hamiltonian_move():
    def log_density(z):
        return (z - np.exp(z)).sum(), 1 - np.exp(z)

    with pm.Model() as model:
        z = pm.Flat("z", shape=60)
        step = le.KernelStep([z], log_density, np.eye(60), log_value=lambda z: log_density(z)[0])
    trace = run_chains(model, step, 400, 1, np.random.default_rng(0), 200)
    assert (trace["sample_stats"]["n_steps"] > 0).all()
    assert np.exp(trace["posterior"]["z"]).mean() == pytest.approx(1, abs=0.05)


def test_jumps_are_accepted_by_the_value():
    assert not follow_gammas(jumping_draws(lambda z: log_gammas(z)[0] + 0.4 * z[0])[0])


def test_a_path_starts_with_the_force_that_it_follows(monkeypatch):
    """Otherwise it could not be reversed, which biases the draws too little for a short chain to show."""

    def transition(state, log_density, *arguments, **options):
        assert_allclose(state.gradient, log_density(state.position)[1])
        return hmc.transition(state, log_density, *arguments, **options)

    monkeypatch.setattr("lightemu.inference.process.step.transition", transition)
    jumping_draws()


def hold_back(monkeypatch, share):
    """Reject this share of the moves, which leaves the posterior as it is but slows the chain."""

    def transition(state, log_density, tuner, rng):
        if rng.random() < share:
            return hmc.Transition(state, hmc.TARGET_ACCEPTANCE, False, 0)
        return hmc.transition(state, log_density, tuner, rng)

    monkeypatch.setattr("lightemu.inference.process.step.transition", transition)
    monkeypatch.setattr(le.KernelStep, "pool", None)
    monkeypatch.setattr(le.KernelStep, "_jump", lambda step, state: state)


@pytest.mark.filterwarnings("error")
def test_a_poor_chain_runs_longer_without_a_warning(fit, monkeypatch):
    hold_back(monkeypatch, 0.9)
    full = fit.sample(200, chains=2, seed=0)
    assert not full.convergence.should_run_longer
    assert full.trace["posterior"].attrs["thinning"] > 1
    assert full.trace["posterior"].sizes["draw"] == full.trace["sample_stats"].sizes["draw"] == 200


def test_a_stuck_chain_warns_once_at_the_limit(fit, monkeypatch):
    hold_back(monkeypatch, 1)
    with pytest.warns(le.DataWarning, match="8 times as long") as caught:
        full = fit.sample(40, chains=2, seed=0)
    assert len(caught) == 1
    assert "Not converged" in repr(full)


def test_the_step_samples_a_users_model():
    covariance = np.array([[4.0, 1.8], [1.8, 1.0]])
    precision = np.linalg.inv(covariance)
    with pm.Model():
        variables = [pm.Flat("a"), pm.Flat("b", shape=1)]
        step = le.KernelStep(variables, lambda z: (-z @ precision @ z / 2, -precision @ z), np.eye(2))
        options = {"quiet": True, "compute_convergence_checks": False}
        drawn = pm.sample(2000, chains=2, cores=1, step=step, random_seed=0, **options)["posterior"]
    assert_allclose(np.cov(drawn["a"].values.ravel(), drawn["b"].values.ravel()), covariance, rtol=0.1)


@pytest.mark.parametrize("alone", [True, False])
def test_the_step_tunes_in_every_chain_even_beside_other_steps(alone):
    with pm.Model():
        z = pm.Flat("z", shape=3)
        # The guess at the covariance is so wide that no move is accepted until it has been tuned.
        steps = [le.KernelStep([z], log_gammas, 4 * np.eye(3), log_value=lambda z: log_gammas(z)[0])]
        steps += [] if alone else [pm.Slice([pm.Normal("other")])]
        options = {"quiet": True, "compute_convergence_checks": False, "initvals": {"z": np.log(SHAPES)}}
        trace = pm.sample(600, tune=200, chains=2, cores=1, step=steps, random_seed=0, **options)
    assert trace["sample_stats"]["acceptance_rate"].mean("draw").min() > 0.7
    assert all(map(follow_gammas, trace["posterior"]["z"].values))


@pytest.mark.filterwarnings("error")
def test_the_demos_posterior_with_two_modes_converges():
    relief = le.simulators.relief
    inputs = le.latin_hypercube(relief.space, 64, seed=0)
    assert le.GaussianProcess().fit(inputs, relief(inputs)).sample(400, chains=2, seed=0).convergence.ok


def many_outputs():
    inputs, times = textbook.problem(60)[0][["x1", "x2"]], np.linspace(0, 1, 200)
    return inputs, pd.DataFrame(np.sin(np.outer(inputs.x1, 1 + 4 * times) + np.outer(inputs.x2, times)))


def few_runs():
    inputs = pd.DataFrame(np.random.default_rng(0).random((12, 8))).add_prefix("x")
    return inputs, (np.sin(3 * inputs.x0) + inputs.x1 * inputs.x2 + 0.2 * inputs.sum(axis=1)).to_frame("y")


HARD = {
    "interpolating": ({"nugget": 0}, X, Y),
    "interpolating a very smooth function": (
        {"nugget": 0, "kernel": "gaussian"},
        LINE,
        np.exp(LINE.x).values,
    ),
    "constant, collinear and exact outputs": (
        {"trend": "linear"},
        X,
        Y.assign(constant=0.1, total=Y.sum(axis=1), exact=2 * X.x1),
    ),
    "200 outputs from 60 runs": ({}, *many_outputs()),
    "12 runs with 8 inputs": ({}, *few_runs()),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_cases_mix_quietly(case, capfd, caplog):
    options, inputs, outputs = HARD[case]
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.INFO):
        full = le.GaussianProcess(**options).fit(inputs, outputs).sample(150, chains=2, seed=0)
        prediction = full.predict(inputs[:3])
        assert np.isfinite(prediction.to_frame().astype(float)).all().all()
    assert not full.convergence.should_run_longer
    assert all(np.isfinite(variable).all() for variable in draws_of(full.trace).values())
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    if "nugget" in options:
        assert_allclose(prediction.mean, np.reshape(outputs[:3], (3, -1)), atol=1e-4)
    if "constant" in full.outputs:
        drawn = prediction.sample(20, seed=0)
        assert_array_equal(drawn[..., 3], 0.1)
        assert_allclose(drawn[..., :3].sum(axis=2), drawn[..., 4], atol=1e-6)
        assert_allclose(drawn[..., 5] - 2 * X.x1[:3].to_numpy(), 0, atol=1e-6)
