"""What the benchmarks share: data, timing, and the layout of results."""

import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

type Job = Callable[[], None]


def data_folder() -> Path:
    if "LIGHTEMU_DATA" not in os.environ:
        sys.exit("Set LIGHTEMU_DATA to the folder that holds diamond/, jules/ and the other data sets.")
    return Path(os.environ["LIGHTEMU_DATA"])


def ensemble(name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Training inputs and outputs, then test inputs and outputs, without the failed runs."""
    folder = data_folder() / name
    columns = json.loads((folder / "reference.json").read_text())
    train, test = (pd.read_csv(folder / f"{part}.csv").dropna() for part in ("train", "test"))
    return (
        train[columns["inputs"]],
        train[columns["outputs"]],
        test[columns["inputs"]],
        test[columns["outputs"]],
    )


def timed(work: Callable[[], Any], repeats: int = 3, warm_up: bool = True) -> tuple[float, Any]:
    """The median wall time in seconds, and the last result."""
    if warm_up:
        work()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def rmse(predicted: Any, truth: Any) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(truth)) ** 2)))


def smallest_ess(trace: Any, names: list[str]) -> float:
    import arviz as az

    ess = az.ess(trace, var_names=names, method="bulk")
    return min(float(ess[name].min()) for name in names)


def show(title: str, rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="")
    print(f"\n{title}\n{table}", flush=True)


def run(*jobs: Job) -> None:
    """Run the jobs named on the command line, or all of them."""
    known = {job.__name__: job for job in jobs}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(f"Choose from: {', '.join(known)}")
    warnings.simplefilter("ignore")
    print(f"BLAS threads: {os.environ.get('OPENBLAS_NUM_THREADS', 'default')}")
    for name in sys.argv[1:] or known:
        known[name]()
