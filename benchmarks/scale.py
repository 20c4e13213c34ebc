"""Start-up time, a Gaussian process on 5,000 runs, and BLAS threads. Each figure is from a new process."""

import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import data_folder, ensemble, rmse, run, show, timed
from peers import libkriging_gp

import lightemu as le
from lightemu.simulators import borehole

PEER_CAP = 240  # CPU seconds


def start_up() -> None:
    with tempfile.TemporaryDirectory() as folder:
        emulator, points = f"{folder}/emulator.nc", f"{folder}/points.csv"
        command = [sys.executable, "-m", "lightemu"]
        fit = ["fit", data_folder() / "diamond/train.csv", "--outputs", "day*", "--save", emulator]
        subprocess.run([*command, *fit], capture_output=True, check=True)
        ensemble("diamond")[2][:10].to_csv(points, index=False)
        lines = {
            "import pandas": [sys.executable, "-c", "import pandas"],
            "lightemu --help": [*command, "--help"],
            "lightemu predict": [*command, "predict", emulator, points],
        }
        seconds: dict[str, list[float]] = {name: [] for name in lines}
        for _ in range(7):
            for name, line in lines.items():
                start = time.perf_counter()
                subprocess.run(line, capture_output=True, check=True)
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    rows = [{"": name, "seconds": t, "ratio": t / medians["import pandas"]} for name, t in medians.items()]
    show("Wall time, median of 7", rows)


def first_use() -> None:
    """With nothing compiled, as after installing, and then again."""
    start = "import lightemu as le; s = le.simulators.relief; X = s.random_inputs(64, 0); Y = s(X); "
    jobs = {
        "le.fit and predict": "le.fit(X, Y).predict(X).to_frame()",
        "GaussianProcess and predict": "le.GaussianProcess().fit(X, Y).predict(X).to_frame()",
        "Tobit and predict": "le.Tobit('linear', lower=Y.day2.median()).fit(X, Y.day2).predict(X).to_frame()",
        "latin_hypercube": "le.latin_hypercube(s.space, 64)",
    }
    rows = []
    for name, job in jobs.items():
        with tempfile.TemporaryDirectory() as cache:
            line, environment = [sys.executable, "-c", start + job], os.environ | {"NUMBA_CACHE_DIR": cache}
            work = partial(subprocess.run, line, env=environment, check=True)
            rows.append({"": name, "first": timed(work, 1, False)[0], "later": timed(work, 3, False)[0]})
    show("Wall seconds of a whole process", rows)


def _elsewhere(call: str, threads: str | None) -> Any:
    """The result of a call in this module, or None if it reached its cap."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    if threads:
        environment |= {"OPENBLAS_NUM_THREADS": threads, "OMP_NUM_THREADS": threads}
    line = [sys.executable, "-W", "ignore", "-c", f"import json, scale; print(json.dumps(scale.{call}))"]
    done = subprocess.run(
        line, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE, check=False
    )
    if done.returncode == -signal.SIGPROF:
        return None
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def _large_fit(ours: bool) -> dict[str, float]:
    X, X_test = borehole.random_inputs(5000, 1), borehole.random_inputs(2000, 100)
    Y, truth, start = borehole(X), borehole(X_test).to_numpy(), time.process_time()
    if ours:
        fit = le.GaussianProcess().fit(X, Y)
        fit.predict(X_test[:1]).to_frame()  # factorises, which the peer does in fitting
        seconds, mean = time.process_time() - start, fit.predict(X_test).mean
    else:
        x, x_test = (np.asfortranarray(borehole.space.encode(table)) for table in (X, X_test))
        signal.setitimer(signal.ITIMER_PROF, PEER_CAP)
        model = libkriging_gp(x, Y.to_numpy()[:, 0])
        signal.setitimer(signal.ITIMER_PROF, 0)
        seconds, mean = time.process_time() - start, model.predict(x_test, False, False, False)[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return {"CPU seconds": seconds, "peak MB": peak, "error/sd": rmse(mean, truth) / truth.std()}


def five_thousand_runs() -> None:
    for name in ("lightemu", "libKriging"):
        found = _elsewhere(f"_large_fit({name == 'lightemu'})", "1")
        show("Borehole, 5,000 runs", [{"": name} | (found or {"CPU seconds": f"over the cap of {PEER_CAP}"})])


def _threaded_jobs() -> dict[str, float]:
    X, Y, _, _ = ensemble("diamond")
    seconds, fits = {}, {}
    seconds["le.fit, DIAMOND"], default = timed(lambda: le.fit(X, Y))
    seconds["le.sobol of it"] = timed(lambda: le.sobol(default), 2, False)[0]
    for runs in (120, 1000, 2000):
        x = borehole.random_inputs(runs, 1)
        seconds[f"GP, {runs} runs"], fits[runs] = timed(
            lambda x=x: le.GaussianProcess().fit(x, borehole(x)), 9 if runs < 1000 else 3, False
        )
    for runs, count in ((120, 100_000), (1000, 10_000), (2000, 10_000)):
        points = borehole.random_inputs(count, 2)
        work = lambda fit=fits[runs], points=points: fit.predict(points).to_frame()  # noqa: E731
        seconds[f"{count} points, {runs} runs"] = timed(work, 3, False)[0]
    seconds["le.sobol, GP on 1000 runs"] = timed(lambda: le.sobol(fits[1000]), 2, False)[0]
    return seconds


def threads() -> None:
    one, default = (_elsewhere("_threaded_jobs()", count) for count in ("1", None))
    rows = [
        {"": job, "one": one[job], "default": default[job], "ratio": default[job] / one[job]} for job in one
    ]
    show("Wall seconds with one BLAS thread and with the default", rows)


if __name__ == "__main__":
    run(start_up, first_use, five_thousand_runs, threads)
