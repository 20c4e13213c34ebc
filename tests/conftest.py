import gc
import json
import os
from pathlib import Path

import pandas as pd
import pytest
from every_emulator import EMULATORS, NAMES
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# By default the collector keeps walking all of PyMC's and numba's objects, a tenth of the tests' time.
gc.set_threshold(50_000, 10, 20)


def pytest_collection_modifyitems(items):
    """The notebooks are the longest tests. If they came last, one worker would wait for the other."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """What outlives a file of tests is imported or cached, so later collections need not look at it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets, which are not part of this repository."""
    folder = os.environ.get("LIGHTEMU_DATA")
    if not folder:
        pytest.skip("set LIGHTEMU_DATA to the folder of real data sets to run this test")
    if not Path(folder).is_dir():
        pytest.skip(f"LIGHTEMU_DATA names {folder}, which is not a folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ensemble(data_folder):
    """A function from an ensemble's name to (X, Y, X_test, Y_test, reference)."""

    def load(name):
        reference = json.loads((data_folder / name / "reference.json").read_text(encoding="utf-8"))
        train, test = (pd.read_csv(data_folder / name / file) for file in ("train.csv", "test.csv"))
        inputs, outputs = reference["inputs"], reference["outputs"]
        return train[inputs], train[outputs], test[inputs], test[outputs], reference

    return load


@pytest.fixture(params=EMULATORS, ids=lambda each: NAMES.get(id(each), type(each).__name__))
def emulator(request):
    return request.param
