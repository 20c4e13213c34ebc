"""lightemu beside the user's own PyMC work: their models, their priors, ArviZ's comparisons, and Ctrl-C."""

import gc
import os
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from textbook import linear_design, problem

import lightemu as le

X, Y = problem(30, noise=0.1)
POSITIVE, CENSORED = np.exp(Y[["y1"]]), Y[["y1"]].clip(0.4) - 0.4
SHORT = {"draws": 6, "chains": 1, "seed": 0}

SAMPLED = {
    "polynomial": lambda: le.Lightweight("linear").fit(X, Y).sample(**SHORT),
    "averaged": lambda: le.AveragedPolynomial("linear").fit(X, Y, seed=0).sample(**SHORT),
    "process": lambda: le.GaussianProcess(r_prior=pm.Gamma.dist(2, 1)).fit(X, Y).sample(**SHORT),
    "separate": lambda: le.GaussianProcess(covariance="separate").fit(X, Y[["y1", "y2"]]).sample(**SHORT),
    "time": lambda: le.TimeInputGP().fit(X, Y).sample(**SHORT),
    "tobit": lambda: le.Tobit("linear").fit(X, CENSORED, **SHORT),
    "gibbs": lambda: le.Tobit("linear", sampler="gibbs").fit(X, CENSORED, **SHORT),
    "averaged tobit": lambda: (
        le.select_terms(le.Tobit("linear"), X, CENSORED, seed=0).average().sample(**SHORT)
    ),
    "counts": lambda: le.GeneralizedLinear("linear").fit(X, (5 * CENSORED).round(), **SHORT),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_the_users_open_model_is_left_alone_and_changes_nothing(name):
    with pm.Model(name="mine", coords={"output": ["theirs"], "run": [1, 2]}) as mine:
        pm.Normal("B")
        inside = SAMPLED[name]()
    assert list(mine.named_vars) == ["mine::B"] and list(mine.coords) == ["output", "run"]
    assert inside.predict(X).sd.equals(SAMPLED[name]().predict(X).sd)


def test_a_calibrations_model_stays_out_of_the_users():
    calibration = le.calibrate(le.Lightweight("linear").fit(X, Y), {"y1": 1.0}, sd=0.3, draws=20, seed=0)
    with pm.Model() as mine:
        assert "x1" in calibration.model
    assert not mine.named_vars


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.LogNormal.dist(pm.Normal.dist(-2, 2), 1),
        lambda: pm.Truncated.dist(pm.Gamma.dist(2, pm.Exponential.dist(1)), upper=5),
        lambda: pm.Mixture.dist(pm.Dirichlet.dist([1, 1]), [pm.Gamma.dist(2, 1), pm.Gamma.dist(1, 9)]),
    ],
)
def test_a_hierarchical_prior_is_refused(prior):
    with pytest.raises(le.InputError, match="hierarchical"):
        le.GaussianProcess(r_prior=prior())
    with pytest.raises(le.InputError, match="hierarchical"):
        le.calibrate(le.Lightweight("linear").fit(X, Y), {"y1": 1.0}, sd=0.3, priors={"x1": prior()})


def test_a_prior_that_hangs_on_a_variable_of_the_users_model_is_refused():
    with pm.Model(), pytest.raises(le.InputError, match="hierarchical"):
        le.GaussianProcess(r_prior=pm.HalfNormal.dist(pm.Exponential("scale", 1)))


def first_draw(fit):
    """Each run's latent mean and sd under the first draw, and the log likelihood that the trace gives it."""
    draw = fit.trace["posterior"].to_dataset().isel(chain=0, draw=0)
    terms = le.Lightweight("linear").fit(X, Y).coefficients().loc["y1"].index
    mean = linear_design(X) @ draw["B"].reindex(term=terms, fill_value=0).values[:, 0]
    sd = draw["sigma"].item() if "sigma" in draw else np.sqrt(draw["Sigma"].item())
    return mean, sd, fit.trace["log_likelihood"]["Y"].values[0, 0]


@pytest.mark.parametrize("emulator", [le.Lightweight, le.AveragedPolynomial])
@pytest.mark.parametrize(("transform", "shift"), [("log", 0), ("log1p", -1)])
def test_the_log_likelihood_is_of_the_outputs_as_given(emulator, transform, shift):
    fit = emulator("linear", transform=transform).fit(X, POSITIVE, seed=0).sample(**SHORT)
    mean, sd, found = first_draw(fit)
    assert_allclose(found, stats.lognorm(sd, shift, np.exp(mean)).logpdf(POSITIVE.y1))


@pytest.mark.parametrize("emulator", [le.Lightweight, le.Tobit])
def test_under_a_square_root_zero_counts_by_its_chance(emulator):
    mean, sd, found = first_draw(emulator("linear", transform="sqrt").fit(X, CENSORED).sample(**SHORT))
    y, step = CENSORED.y1.to_numpy(), 1e-8
    chance = stats.norm(mean, sd).cdf
    density = (chance(np.sqrt(y + step)) - chance(np.sqrt(y))) / step
    assert (y == 0).any()
    assert_allclose(found, np.log(np.where(y == 0, chance(0), density)), atol=1e-4)


def test_a_tobits_log_likelihood_is_of_the_outputs_as_given():
    mean, sd, found = first_draw(le.Tobit("linear", lower=1.5, transform="log").fit(X, POSITIVE, **SHORT))
    predictive = stats.lognorm(sd, scale=np.exp(mean))
    assert_allclose(
        found, np.where(POSITIVE.y1 <= 1.5, predictive.logcdf(1.5), predictive.logpdf(POSITIVE.y1))
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("truth", [None, "log"])
def test_arviz_picks_the_scale_that_made_the_runs(truth):
    latent = 1 + 3 * X.x1 + np.random.default_rng(0).normal(0, 0.05, len(X))
    y = (1000 * (np.exp(latent) if truth else latent)).rename("y")
    traces = {
        str(scale): le.Lightweight("linear", transform=scale).fit(X, y).sample(200, 2, seed=0).trace
        for scale in (None, "log")
    }
    assert az.compare(traces).index[0] == str(truth)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that counts processor time")
@pytest.mark.parametrize("name", ["polynomial", "process", "gibbs", "counts"])
def test_ctrl_c_stops_sampling(name):
    fit = SAMPLED[name]()
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    alarm = signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    gc.disable()  # Python itself drops an interrupt that lands in one of the collector's callbacks.
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.4)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit.sample(draws=300_000, chains=2, seed=0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        gc.enable()
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGVTALRM, alarm)


def test_ctrl_c_during_the_warm_up_stops_sampling(monkeypatch):
    def interrupted(self, point):
        raise KeyboardInterrupt

    monkeypatch.setattr(le.KernelStep, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SAMPLED["process"]()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_ctrl_c_at_any_moment_of_a_gibbs_sweep_does_not_crash():
    script = """
import signal, numpy as np, pymc as pm, lightemu as le
rng = np.random.default_rng(0)
with pm.Model() as model:
    step = le.ChibStep([pm.Flat("B", shape=1), pm.HalfFlat("sigma")], np.ones((30, 1)), rng.normal(size=30))
point = step.step({"B": np.zeros(1), "sigma_log__": np.zeros(())})[0]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda number, frame: signal.getsignal(signal.SIGINT)(signal.SIGINT, frame))
for delay in rng.uniform(1e-4, 5e-4, 1000):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(1000):
            step.step(point)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.default_int_handler)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
