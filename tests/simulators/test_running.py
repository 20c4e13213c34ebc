import os
import sys
from collections import namedtuple
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import lightemu as le
from lightemu.simulators import relief

X = pd.DataFrame({"a": np.arange(6) / 7, "c": list("uvuvuv")}, index=list("pqrstu"))


def test_a_built_in_simulator_gives_the_same_run_by_run():
    design = relief.random_inputs(5, seed=0)
    pd.testing.assert_frame_equal(le.run_simulator(relief, design), relief(design))


@pytest.mark.parametrize(
    ("result", "outputs", "columns"),
    [
        (2, None, ["y1"]),
        (2.0, "cost", ["cost"]),
        ([1, 2], None, ["y1", "y2"]),
        (np.array([1, 2]), ["u", "v"], ["u", "v"]),
        (pd.Series([1, 2]), ["u", "v"], ["u", "v"]),
        ({"u": 1, "v": 2}, None, ["u", "v"]),
    ],
)
def test_results_may_take_any_usual_form(result, outputs, columns):
    Y = le.run_simulator(lambda run: result, X, outputs=outputs)
    assert list(Y.columns) == columns and (Y[columns[-1]] == 2).all() and Y.index.equals(X.index)


def test_failures_keep_their_reasons():
    ways = iter([lambda: 1 / 0, lambda: np.nan, lambda: sys.exit(3), lambda: [1, 2], lambda: 1, lambda: 2])
    with pytest.warns(le.DataWarning, match="4 of 6 runs failed: runs 'p', 'q', 'r', 's'"):
        Y = le.run_simulator(lambda run: next(ways)(), X)
    np.testing.assert_array_equal(Y["y1"], [np.nan] * 4 + [1, 2])
    reasons = ["division by zero", "missing or infinite", "SystemExit: 3", "most runs return 'y1'"]
    assert all(part in whole for part, whole in zip(reasons, Y.attrs["failures"].values(), strict=True))
    with pytest.raises(le.InputError, match=r"Every run failed.*must return one number"):
        le.run_simulator(lambda run: None, X)


Result = namedtuple("Result", "u status v")


@pytest.mark.parametrize(
    ("result", "outputs", "columns", "notes"),
    [
        ({"u": 1, "status": "ok", "v": 2}, None, ["u", "v"], {"status": "ok"}),
        (
            {"u": 1, "v": 2, "log": Path("log"), "error": None},
            None,
            ["u", "v"],
            {"log": "log", "error": None},
        ),
        ({"u": 1, "v": 2, "remarks": ["slow", "hot"]}, None, ["u", "v"], {"remarks": "['slow', 'hot']"}),
        (pd.Series({"u": 1, "v": 2, "status": "ok"}), None, ["u", "v"], {"status": "ok"}),
        (Result(1, "ok", 2), None, ["u", "v"], {"status": "ok"}),
        (Result(1, "ok", 2), ["p", "q"], ["p", "q"], {"item 2": "ok"}),
        ((1, "ok", 2), ["u", "status", "v"], ["u", "v"], {"status": "ok"}),
        ((1, None, 2, "ok"), ["u", "v"], ["u", "v"], {"item 2": None, "item 4": "ok"}),
        ((np.array([1, 2]), "ok"), ["u", "v"], ["u", "v"], {"item 3": "ok"}),
        ((1, 2, "ok"), None, ["y1", "y2"], {"y3": "ok"}),
    ],
)
def test_text_is_kept_beside_the_numbers(result, outputs, columns, notes, tmp_path):
    for simulator in (lambda run: result, lambda run: 1 / 0):  # The second call only reads the checkpoint.
        with pytest.warns(le.DataWarning, match="not a number"):
            Y = le.run_simulator(simulator, X, outputs=outputs, checkpoint=tmp_path / "runs.jsonl")
        assert list(Y.columns) == columns and (Y == [1, 2]).all(axis=None)
        assert {name: by_run["q"] for name, by_run in Y.attrs["notes"].items()} == notes


@pytest.mark.parametrize("gap", [None, "diverged"])
def test_a_gap_in_an_output_is_a_failed_run_however_common(gap, tmp_path):
    path = tmp_path / "runs.jsonl"
    with pytest.warns(le.DataWarning, match="4 of 6 runs failed"):
        Y = le.run_simulator(lambda run: {"y": gap if run["a"] < 0.5 else 1, "t": 3}, X, checkpoint=path)
    assert Y["y"].isna().sum() == 4
    Y = le.run_simulator(lambda run: {"y": 2, "t": 3}, X, checkpoint=path, retry_failed=True)
    assert Y["y"].tolist() == [2, 2, 2, 2, 1, 1]


def test_a_result_with_text_and_codes_goes_straight_into_a_fit():
    design = pd.DataFrame({"a": np.arange(20) / 21})
    with pytest.warns(le.DataWarning):
        Y = le.run_simulator(lambda run: {"y": np.exp(run["a"]) if run["a"] else -999, "s": "ok"}, design)
        fit = le.fit(design, Y)
    assert fit.outputs == ("y",) and fit.failed_runs == (0,)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [([1, 2, 3], "3 number.*names 2"), ({"u": np.ones(4), "v": 1}, "'u' holds 4"), ((1, 1j), "complex")],
)
def test_the_first_result_of_the_wrong_shape_stops_the_runs(wrong, cause):
    results = iter([(1, 2), np.nan, wrong, "never reached"])
    with pytest.raises(le.InputError, match=f"run 'r'.*{cause}") as raised:
        le.run_simulator(lambda run: next(results), X, outputs=["u", "v"])
    np.testing.assert_array_equal(raised.value.finished.loc[["p", "q"]], [[1, 2], [np.nan, np.nan]])
    assert next(results) == "never reached"


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_workers_stop_early_and_lose_no_finished_run(backend, tmp_path):
    design, path = pd.DataFrame({"a": range(40)}), tmp_path / "runs.jsonl"

    def simulator(run):
        (tmp_path / f"{run['a']}.started").touch()
        return [1, 2] if run["a"] == 1 else [run["a"]]

    with joblib.parallel_config(backend=backend, n_jobs=2), pytest.raises(le.InputError) as raised:
        le.run_simulator(simulator, design, outputs=["y"], checkpoint=path)
    started = sorted(int(file.stem) for file in tmp_path.glob("*.started"))
    assert raised.value.finished["y"].tolist() == [run for run in started if run != 1]
    assert len(started) < 40 or backend == "threading"  # Threads may end such short runs before any is read.
    Y = le.run_simulator(lambda run: -1, design, outputs=["y"], checkpoint=path)
    assert (Y["y"] >= 0).sum() == len(started) - 1


def test_a_checkpoint_without_notes_resumes(tmp_path):
    path = tmp_path / "runs.jsonl"
    le.run_simulator(lambda run: 1, X, checkpoint=path)
    header = path.read_text().splitlines()[0]
    path.write_text(header + '\n{"row": 0, "values": {"y1": 7.0}, "failure": null}\n')
    assert le.run_simulator(lambda run: 1, X, checkpoint=path)["y1"].tolist() == [7, 1, 1, 1, 1, 1]


def test_retrying_is_suggested_only_with_a_checkpoint(tmp_path):
    for checkpoint in (None, tmp_path / "runs.jsonl"):
        with pytest.raises(le.InputError, match="Every run failed") as raised:
            le.run_simulator(lambda run: None, X, checkpoint=checkpoint)
        assert ("retry_failed" in str(raised.value)) == (checkpoint is not None)


def test_a_second_call_does_only_what_an_interruption_left(tmp_path):
    path, calls = tmp_path / "runs.jsonl", []

    def simulator(run):
        calls.append(round(7 * run["a"]))
        if len(calls) in (2, 4):
            raise {2: OSError("disk full"), 4: KeyboardInterrupt}[len(calls)]
        return run["a"]

    with pytest.raises(KeyboardInterrupt):
        le.run_simulator(simulator, X, checkpoint=path)
    path.write_bytes(path.read_bytes() + b'{"row": 3, "val')
    with pytest.warns(le.DataWarning, match="disk full"):
        le.run_simulator(simulator, X, checkpoint=path)
    Y = le.run_simulator(simulator, X, checkpoint=path, retry_failed=True)
    assert calls == [0, 1, 2, 3, 3, 4, 5, 1] and Y["y1"].tolist() == X["a"].tolist()


def test_a_checkpoint_of_something_else_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "runs.jsonl"
    le.run_simulator(lambda run: 1, X, checkpoint=path)
    for content, message in [(path.read_bytes(), "different design"), (b"a,b", "not a checkpoint")]:
        path.write_bytes(content)
        with pytest.raises(le.InputError, match=message):
            le.run_simulator(lambda run: 1, X[::-1], checkpoint=path)
        assert path.read_bytes() == content


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    # Without an address of its own, the scheduler's status server would listen on every interface.
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def here_and_on(cluster, work):
    def tasks_done():
        return cluster.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]

    serial, before = work(), tasks_done()
    with joblib.parallel_config(backend="dask"):
        spread = work()
    assert tasks_done() > before
    return serial, spread


@pytest.fixture(scope="module")
def runs():
    design = le.latin_hypercube(relief.space, 40, seed=0)
    return design, relief(design).iloc[:, :2]


def test_a_cluster_runs_the_simulator_and_fills_the_checkpoint(cluster, tmp_path):
    def simulator(run):
        return {"y": 1 / run["a"], "process": os.getpid()}

    paths = [tmp_path / "serial", tmp_path / "cluster"]
    with pytest.warns(le.DataWarning, match="ZeroDivisionError"):
        serial, spread = here_and_on(cluster, lambda: le.run_simulator(simulator, X, checkpoint=paths.pop(0)))
        resumed = le.run_simulator(simulator, X, checkpoint=tmp_path / "cluster")
    assert spread["y"].equals(serial["y"]) and spread.attrs == serial.attrs
    assert resumed.equals(spread) and os.getpid() not in set(spread["process"])


def test_a_cluster_fits_separate_kernels(cluster, runs):
    emulator = le.GaussianProcess(covariance="separate")
    np.testing.assert_allclose(*here_and_on(cluster, lambda: emulator.fit(*runs, seed=0).theta))


def test_a_cluster_runs_chains(cluster, runs):
    fit = le.GaussianProcess().fit(*runs, seed=0)
    traces = here_and_on(cluster, lambda: fit.sample(draws=10, chains=2, seed=0).trace)
    np.testing.assert_allclose(*(trace["posterior"]["r"] for trace in traces))


@pytest.mark.parametrize("emulator", [le.GaussianProcess(), le.AveragedPolynomial("linear")])
def test_a_cluster_predicts_a_sweep(cluster, runs, emulator):
    fit, points = emulator.fit(*runs, seed=0), relief.random_inputs(45_000, seed=1)
    np.testing.assert_allclose(*here_and_on(cluster, lambda: fit.predict(points).sd))
