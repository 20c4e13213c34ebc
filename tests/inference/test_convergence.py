import arviz as az
import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import signal

import lightemu as le
from lightemu.inference.mcmc.convergence import EXACT, assess
from lightemu.kernels import Radial

pytestmark = pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
X, Y = textbook.problem(30, noise=0.2)
SHORT = {"draws": 60, "chains": 2, "seed": 0}


def summary(trace):
    with np.errstate(all="ignore"):
        return az.summary(trace, kind="diagnostics", round_to="none")[["r_hat", "ess_bulk", "ess_tail"]]


def trace_of(**variables):
    return az.from_dict({"posterior": variables})


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 9), (3, 51), (1, 203), (4, 12)])
def test_the_figures_are_arvizs(chains, length):
    noise = np.random.default_rng(0).standard_normal((6, chains, length))
    series = [signal.lfilter([1], [1, -rho], each) for rho in (-0.8, 0, 0.6, 0.995) for each in noise]
    apart = noise[0] + np.arange(chains)[:, None]
    draws = np.stack([*series, apart, noise[1].round(), noise[2] > 0.5, noise[3] * (noise[4] > 0)], axis=-1)
    expected = summary(trace_of(a=draws))
    if chains == 1:
        halves = np.stack([draws[0, : length // 2], draws[0, -(length // 2) :]])
        expected["r_hat"] = summary(trace_of(a=halves))["r_hat"]
    assert_allclose(assess(trace_of(a=draws)).table, expected)


RESULTS = {
    "process": lambda: le.GaussianProcess().fit(X, Y).sample(**SHORT),
    "polynomial": lambda: le.Lightweight("linear").fit(X, Y).sample(**SHORT),
    "separate": lambda: le.GaussianProcess(covariance="separate").fit(X, Y).sample(**SHORT),
    "averaged": lambda: le.AveragedPolynomial("linear", components=1).fit(X, Y, seed=0).sample(**SHORT),
    "tobit": lambda: le.Tobit("linear").fit(X, (Y - Y.median()).clip(0), **SHORT),
    "search": lambda: le.select_terms(le.Lightweight("quadratic"), X, Y, iterations=500, seed=0),
    "calibration": lambda: le.calibrate(le.Lightweight("linear").fit(X, Y), {"y1": 1.0}, sd=0.3, **SHORT),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_agrees_with_arvizs_summary_of_its_trace(name):
    result = RESULTS[name]()
    table = result.convergence.table
    expected = summary(result.trace).loc[table.index].dropna()  # It has no R-hat for a constant.
    assert len(expected) > 1
    assert_allclose(table.loc[expected.index], expected)


def test_arvizs_summary_labels_the_coefficients_rightly_also_after_saving(tmp_path):
    RESULTS["polynomial"]().save(tmp_path / "fit.nc")
    trace = le.load(tmp_path / "fit.nc").trace
    expected = trace["posterior"]["B"].sel(term="x1", output="y2").mean().item()
    assert az.summary(trace, kind="stats", round_to="none").loc["B[x1, y2]", "mean"] == pytest.approx(
        expected
    )


def test_the_sobol_indices_of_a_sampled_fit_are_diagnosed_along_its_chains():
    indices = le.sobol(le.Lightweight("linear").fit(X, Y).sample(600, 2, seed=0), draws=120, seed=0)
    expected = summary(trace_of(a=indices.draws("total").astype(float).reshape(2, 60, -1)))
    assert_allclose(indices.diagnostics("total")[expected.columns], expected)


def test_a_short_trace_has_the_same_bar_but_runs_longer_only_if_that_helps():
    noise = np.random.default_rng(0).standard_normal((2, 500))
    short, ample = assess(trace_of(a=noise[:, :100])), assess(trace_of(a=noise))
    assert "under 400" in repr(short) and not short.ok and not short.should_run_longer
    assert ample.ok and not ample.should_run_longer
    assert assess(trace_of(a=noise[:, :100].cumsum(axis=1))).should_run_longer
    sticky = assess(trace_of(a=signal.lfilter([1], [1, -0.6], noise)))
    assert 125 < sticky.ess_bulk < 400 and sticky.should_run_longer


def test_a_constant_entry_is_exact_but_a_constant_variable_is_frozen():
    moving = np.random.default_rng(0).standard_normal((2, 500, 2))
    resting = {"B": moving * [1, 0], "polynomial": np.zeros((2, 500), dtype=int)}
    assert assess(trace_of(**resting)).ok
    assert not assess(trace_of(**resting, sigma=np.ones((2, 500)))).ok


def test_the_mark_and_not_a_name_says_which_draws_are_exact():
    noise = np.random.default_rng(0).standard_normal((2, 2, 500))
    trace = trace_of(r=noise[0], B=noise[1] + [[0], [1]])
    assert not assess(trace).ok
    trace["posterior"]["B"].attrs.update(EXACT)
    assert assess(trace).ok and assess(trace).r_hat > 1.1


@pytest.mark.parametrize(
    "emulator",
    [le.GaussianProcess(Radial("matern52")), le.GaussianProcess(covariance="separate"), le.TimeInputGP()],
)
def test_a_process_is_judged_on_its_kernel_also_after_saving(emulator, tmp_path):
    emulator.fit(X, Y[["y1", "y2"]]).sample(8, chains=1, seed=0).save(tmp_path / "fit.nc")
    found = le.load(tmp_path / "fit.nc").convergence
    names = found.table.index.str.split("[").str[0]
    assert set(names[~found.judged]) in ({"B", "Sigma"}, {"B", "sigma"})
