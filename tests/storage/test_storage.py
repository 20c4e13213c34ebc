import os
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from textbook import problem

import lightemu as le

X, Y = problem(24, noise=0.1)
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "emulator.nc"
    le.Lightweight("linear").fit(X, Y).save(path)
    return path


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_a_trace_a_prior_and_awkward_names_survive(tmp_path):
    inputs = X.set_axis(["a/b", "a:b", "é^2", "<script>"], axis=1).assign(fixed="on")
    outputs = Y.set_axis(["=1+1", "$ per/day", "débit"], axis=1).mask(lambda table: Y.y1 == Y.y1[2], axis=0)
    labels = [f"run/{number}" for number in range(24)]
    emulator = le.Lightweight("linear", le.ConjugatePrior(0, [np.inf, *[5] * 5], 0.1, 3))
    fit = emulator.fit(inputs.set_axis(labels), outputs.set_axis(labels)).sample(10, chains=2, seed=0)
    fit.save(tmp_path / "fit.nc")
    loaded = le.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    assert loaded.failed_runs == ("run/2",)
    assert list(loaded.trace["posterior"]["output"].values) == list(outputs)
    for group in fit.trace.children:
        xr.testing.assert_equal(loaded.trace[group].dataset, fit.trace[group].dataset)
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients(), check_exact=True)
    loaded.save(tmp_path / "fit.nc")
    assert le.load(tmp_path / "fit.nc").predict(inputs).sd.equals(fit.predict(inputs).sd)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_file_cut_short_is_explained(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(le.InputError, match="cut short"):
        le.load(saved)


def test_a_changed_number_is_noticed(saved):
    with h5py.File(saved, "r+") as file:
        file["fit.runs.y"][0, 0] += 1
    with pytest.raises(le.InputError, match="checksum"):
        le.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["lightemu_format"] = 99
    with pytest.raises(le.InputError, match=r"format 99.*Upgrade"):
        le.load(saved)


def test_only_the_librarys_own_classes_are_rebuilt(saved):
    description = '{"class": "fractions.Fraction", "fields": {"numerator": 1}}'
    attributes = {
        "lightemu_format": 1,
        "description": description,
        "checksum": zlib.crc32(description.encode()),
    }
    xr.Dataset(attrs=attributes).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(le.InputError, match=r"fractions\.Fraction"):
        le.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before, other = saved.read_bytes(), le.Lightweight("constant").fit(X, Y)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        other.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_bad_paths_and_other_files_are_explained(saved):
    fit = le.load(saved)
    for path in (None, saved.parent, saved.parent / "missing" / "fit.nc"):
        for action in (fit.save, le.load):
            with pytest.raises(le.InputError, match="file"):
                action(path)
    xr.Dataset({"a": 1}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(le.InputError, match="not a saved emulator"):
        le.load(saved)


def load_with_each_block_zeroed(content, folder, size):
    """In a process of its own, so that a hang in HDF5 fails the test. Gives the fits that opened."""
    paths = []
    for start in range(0, len(content), size):
        damaged = content[:start] + bytes(len(content[start : start + size])) + content[start + size :]
        if damaged != content:
            paths.append(folder / f"{start}.nc")
            paths[-1].write_bytes(damaged)
    script = """
import contextlib, sys
import lightemu as le
for path in sys.argv[1:]:
    with contextlib.suppress(le.InputError):
        le.load(path)
        print(path)
"""
    result = subprocess.run(
        [sys.executable, "-c", script, *paths], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return [le.load(path) for path in result.stdout.splitlines()]


def test_no_zeroed_block_goes_unnoticed(tmp_path):
    le.load(FORMATS / "1/tobit.nc").save(tmp_path / "fit.nc")
    assert load_with_each_block_zeroed((tmp_path / "fit.nc").read_bytes(), tmp_path, 512) == []


def test_a_zeroed_block_in_a_file_without_a_seal_never_hangs_or_changes_a_prediction(tmp_path):
    path = FORMATS / "1/tobit.nc"
    expected = le.load(path).predict(X).sd
    for fit in load_with_each_block_zeroed(path.read_bytes(), tmp_path, 1024):
        pd.testing.assert_frame_equal(fit.predict(X).sd, expected)


def test_a_trace_changed_through_hdf5_is_noticed(tmp_path):
    le.load(FORMATS / "1/tobit.nc").save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file["fit.trace/posterior/B"][0, 0] *= 1.01
    with pytest.raises(le.InputError, match="checksum"):
        le.load(tmp_path / "fit.nc")
