"""What depends on how and where lightemu is installed and run."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from subprocesses import run_python
from textbook import problem

import lightemu as le
from lightemu.cli import main

X, Y = problem(24, noise=0.1)
CENSORED = Y[["y1"]].clip(0.4) - 0.4
SHORT = {"draws": 10, "chains": 2, "seed": 0}


def test_an_upgrade_of_an_inlined_function_is_compiled_afresh(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from inner import SHIFT, factor\nfrom lightemu.numerics.compiled import compiled\n"
        "@compiled\ndef scaled(x):\n    return factor() * x + SHIFT\n"
    )
    script = "from outer import scaled\nprint(scaled(1), sum(scaled.stats.cache_hits.values()))"
    found = []
    for factor, shift in [(2, 0), (2, 0), (3, 0), (3, 10)]:
        (tmp_path / "inner.py").write_text(
            f"from lightemu.numerics.compiled import compiled\nSHIFT = {shift}\n"
            f"@compiled\ndef factor():\n    return {factor}\n"
        )
        found.append(run_python(script, tmp_path, PYTHONDONTWRITEBYTECODE="1").stdout.split())
    assert found == [[b"2", b"0"], [b"2", b"1"], [b"3", b"0"], [b"13", b"0"]]


def results_of_every_loop():
    new = problem(2, seed=1)[0]
    search = le.select_terms(le.Lightweight("linear"), X, Y, iterations=200, chains=1, seed=0)
    fits = [
        le.GaussianProcess(warp=True).fit(X, Y),
        le.AveragedPolynomial("linear", components=3).fit(X, Y, seed=0),
        le.Tobit("linear").fit(X, CENSORED, **SHORT),
        le.Tobit("linear", lower=1.5, transform="log").fit(X, np.exp(Y.y1), draws=0, seed=0),
        le.GeneralizedLinear("linear").fit(X, (5 * CENSORED).round(), **SHORT),
    ]
    found = [search.inclusion["posterior"], le.latin_hypercube(fits[0].space, 6, seed=0)["x1"].sum()]
    for fit in fits:
        prediction = fit.predict(new)
        found += [prediction.mean, prediction.sd, prediction.quantile(0.9), prediction.cdf(2.0)]
        found += [block.crps(np.ones_like(block.mean)) for _, block in prediction.marginals()]
    return np.concatenate([np.ravel(each) for each in found])


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_results_are_the_same_with_compiling_switched_off(tmp_path):
    script = """
import warnings, numpy, test_installs
warnings.simplefilter("error", RuntimeWarning)
numpy.save("found", test_installs.results_of_every_loop())
"""
    run_python(script, tmp_path, NUMBA_DISABLE_JIT="1")
    assert_allclose(np.load(tmp_path / "found.npy"), results_of_every_loop(), rtol=1e-3, atol=1e-6)


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning", "ignore:.*fork:DeprecationWarning")
def test_joblibs_multiprocessing_backend_gives_the_serial_results():
    def work():
        many = problem(30_000, seed=1)[0]
        separate = le.GaussianProcess(covariance="separate").fit(X, Y[["y1", "y2"]]).sample(6, 2, seed=0)
        default = le.fit(X, Y)
        search = le.select_terms(le.Tobit("linear"), X, CENSORED, iterations=200, seed=0)
        return [
            separate.predict(many).sd,
            le.AveragedPolynomial("linear", components=4, iterations=200).fit(X, Y, seed=0).predict(many).sd,
            le.Tobit("linear").fit(X, CENSORED, **SHORT).predict(many).mean,
            default.predict(many).mean,
            search.inclusion,
            le.cross_validate(le.Lightweight("linear").fit(X, Y), folds=3, seed=0).overall,
            le.sobol(default, seed=0).total,
            le.calibrate(separate, {"y1": 1.0}, sd=0.3, draws=20, seed=0).draws[["x1"]],
        ]

    with joblib.parallel_config("multiprocessing", n_jobs=2):
        parallel = work()
    for found, expected in zip(parallel, work(), strict=True):
        assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_results_print_on_a_western_windows_console():
    fit = le.GaussianProcess().fit(X, Y).sample(**SHORT)
    results = [
        fit,
        fit.convergence,
        fit.predict(X),
        le.fit(X, Y),
        le.Tobit("linear").fit(X, CENSORED, **SHORT),
        le.select_terms(le.Lightweight("linear"), X, Y, iterations=200, seed=0),
        le.cross_validate(fit),
        le.sobol(fit, seed=0),
        le.uncertainty(fit, threshold=1, draws=2, seed=0),
        le.history_match(fit, {"y1": 1.0}, sd=0.1, seed=0),
        le.calibrate(fit.plug_in(), {"y1": 1.0}, sd=0.3, draws=20, seed=0),
    ]
    for result in results:
        assert str(result).encode("cp1252", "replace").decode("cp1252") == str(result)


def test_running_out_of_memory_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(le, "load", lambda path: np.empty(2**57), raising=False)
    assert main(["predict", "emulator.nc", "new.csv"]) == 2
    message = capsys.readouterr().err
    assert "not enough memory" in message and message.count("\n") == 1
