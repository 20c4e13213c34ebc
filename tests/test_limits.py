import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lightemu as le

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
SQUARE = le.Space({"u": le.Continuous(0, 1), "v": le.Continuous(0, 1)})
POINTS = np.random.default_rng(0).random((1000, 2))


def runs(count, inputs=2, outputs=1):
    rng = np.random.default_rng(0)
    return rng.random((count, inputs)), rng.random((count, outputs))


@cache
def line(outputs=1):
    return le.Lightweight("linear").fit(*runs(20, outputs=outputs))


# Each has a call that is over a limit, that limit as the page states it, and words of the way out.
REFUSALS = {
    "process runs": (lambda: le.GaussianProcess().fit(*runs(10_001)), "10,000", "Lightweight"),
    "default runs": (lambda: le.fit(*runs(10_001)), "10,000", "AveragedPolynomial"),
    "outputs": (lambda: le.fit(*runs(4, outputs=300_001)), "300,000", "in parts"),
    "output values": (
        lambda: le.fit(POINTS, np.broadcast_to(np.int8(0), (1000, 100_001))),
        "100,000,000",
        "in parts",
    ),
    "coefficients": (lambda: le.Lightweight().fit(*runs(20, 99)), "5,000", "Gaussian process"),
    "Tobit coefficients": (lambda: le.Tobit().fit(*runs(20, 99)), "5,000", "fewer terms"),
    "terms": (lambda: le.Lightweight().fit(*runs(20, 450)), "100,000", "by name"),
    "candidates": (lambda: le.select_terms(le.Lightweight(), *runs(20, 200)), "20,000", "by name"),
    "models": (
        lambda: le.select_terms(le.Lightweight("linear"), *runs(60, 25), method="enumerate"),
        "16,777,216",
        "mc3",
    ),
    "times": (lambda: le.TimeInputGP(times=range(5001)).fit(*runs(20, 2, 5001)), "5,000", "PrincipalComp"),
    "design": (lambda: le.latin_hypercube(SQUARE, 10_000_001), "10,000,000", "several"),
    "extension": (lambda: le.extend_design(SQUARE, POINTS, 10**12), "10,000,000", "several"),
    "next runs": (lambda: le.next_runs(line(), 501), "500", "extend_design"),
    "trace": (lambda: line().sample(10**9), "500,000,000", "Take at most"),
    "joint draws": (lambda: line().predict(POINTS).sample(10**6 + 1), "1,000,000,000", "fewer"),
    "indices": (lambda: le.sobol(line(), draws=50_000_001), "250,000,000", "group the inputs"),
    "effect points": (lambda: le.main_effects(line(), points=201), "200", "interpolate"),
    "effects": (lambda: le.joint_effect(line(501), "x1", "x2", points=200), "20,000,000", "fewer points"),
}


@pytest.mark.parametrize(("call", "limit", "way_out"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_quick_and_names_the_stated_limit_and_a_way_out(call, limit, way_out):
    start = time.process_time()
    with pytest.raises(le.InputError, match=way_out) as refusal:
        call()
    assert time.process_time() - start < 10  # The first call also imports libraries.
    assert limit in str(refusal.value) and limit in PAGE


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce a cap on memory")
def test_the_most_outputs_fit_in_three_gigabytes():
    script = """
import os, resource
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each thread reserves its own buffers.
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
import numpy as np, lightemu as le
x, slopes = np.random.default_rng(0).random((20, 2)), np.linspace(1, 2, 300_000)
fit = le.Lightweight("linear").fit(x, np.outer(x[:, 0], slopes))
print(np.abs(fit.predict(np.array([[0.5, 0.5]])).mean.to_numpy() - slopes / 2).max())
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 1e-9
