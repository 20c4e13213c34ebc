"""The migration from format 1, which named classes and left much to be worked out again on loading.

The numbers here are the ones that its writer used for that. They never change.
"""

import json
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from lightemu.inference.conjugate.priors import ConjugatePrior
from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.models.fit import Fit
from lightemu.models.format1 import fields, processes, regressions
from lightemu.storage.netcdf import Contents
from lightemu.storage.stored import CLASSES


def migrate(contents: Contents) -> Any:
    description = contents.attributes["description"]
    checksum = zlib.crc32(description.encode())
    for path in sorted(contents.arrays):
        checksum = zlib.crc32(contents.arrays[path].tobytes(), checksum)
    if checksum != contents.attributes["checksum"]:
        raise ValueError("its checksum does not match")
    for trace in contents.traces.values():
        _check_draws(trace["posterior"])
    return contents.unpack(json.loads(description, object_hook=_space_as_class), CLASSES | BUILDERS)


def _check_draws(posterior: Any) -> None:
    """The checksum does not cover a trace. But only a term that an average lacks is ever zero."""
    for name, draws in posterior.data_vars.items():
        may_vanish = draws.dtype.kind != "f" or (name == "B" and "polynomial" in posterior)
        if not np.isfinite(draws.values).all() or not (may_vanish or draws.values.all()):
            raise ValueError(f"some draws of {name} are lost")


def _space_as_class(value: dict[str, Any]) -> dict[str, Any]:
    if isinstance(value.get("space"), list):
        return {"class": Space.tag, "fields": {"inputs": {"mapping": value["space"]}}}
    return value


def _transformed(latent: Fit, emulator: Any, runs: Runs, trace: Any, seconds: float) -> Fit:
    """Its log likelihood lacked the transform's Jacobian."""
    fit = replace(latent, emulator=emulator, runs=runs, seconds=seconds)
    if trace is not None:
        fit.record_log_likelihood()
    return fit


BUILDERS: dict[str, Any] = {
    "Runs": Runs,
    "Continuous": Continuous,
    "Categorical": Categorical,
    "ConjugatePrior": ConjugatePrior,
    "TransformedFit": _transformed,
    **processes.BUILDERS,
    **regressions.BUILDERS,
    **fields.BUILDERS,
}
