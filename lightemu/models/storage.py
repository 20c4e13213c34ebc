"""A fit as one netCDF file: a JSON description, its arrays, and any ArviZ trace as a group.

Only classes listed here or derived from `Stored` can be rebuilt, so loading runs no code from the file.
The names of those classes and of their fields are part of the format.
"""

import json
import os
import zlib
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.inference.conjugate.priors import ConjugatePrior
from lightemu.inputs.kinds import Categorical, Continuous
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.kernels.user_prior import RPrior
from lightemu.storage.destinations import as_path, write_atomically
from lightemu.storage.seal import check_bytes, seal
from lightemu.storage.stored import CLASSES, Stored

FORMAT_VERSION = 1

CLASSES.update({kind.__name__: kind for kind in (Runs, Continuous, Categorical, ConjugatePrior, RPrior)})


class _Packer:
    """Turns a fit into JSON, setting its arrays and traces aside under the path that leads to them."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.traces: dict[str, Any] = {}
        self._paths: dict[int, str] = {}

    def pack(self, value: Any, path: str) -> Any:
        import xarray as xr

        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, tuple | list):
            return [self.pack(item, f"{path}.{number}") for number, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            path = self._paths.setdefault(id(value), path)
            self.arrays[path] = value
            return {"array": path}
        if isinstance(value, xr.DataTree):
            path = self._paths.setdefault(id(value), path)
            self.traces[path] = value
            return {"trace": path}
        if isinstance(value, dict | Space):
            pairs = self.pack(list(value.items()), path)
            return {"space": pairs} if isinstance(value, Space) else {"mapping": pairs}
        name = type(value).__name__
        if CLASSES.get(name) is not type(value) or not is_dataclass(value):
            raise InputError(f"A {name} cannot be saved, and {path} is one. Use a standard one in its place.")
        packed = {
            each.name: self.pack(getattr(value, each.name), f"{path}.{each.name}") for each in fields(value)
        }
        return {"class": name, "fields": packed}


def _class_named(name: str) -> type:
    """A class registers when its module is imported, which for an exported emulator may be only now."""
    homes = (home for home in import_module("lightemu")._HOMES.values() if home.startswith("models."))
    while name not in CLASSES:
        if (home := next(homes, None)) is None:
            raise InputError(
                f"The file holds a {name}, which is not defined here. Import that class, or upgrade lightemu."
            )
        import_module(f"lightemu.{home}")
    return CLASSES[name]


def _unpack(value: Any, arrays: dict[str, np.ndarray], traces: dict[str, Any]) -> Any:
    match value:
        case list():
            return tuple(_unpack(item, arrays, traces) for item in value)
        case {"array": path}:
            return arrays[path]
        case {"trace": path}:
            return traces[path]
        case {"space": pairs}:
            return Space(dict(_unpack(pairs, arrays, traces)))
        case {"mapping": pairs}:
            return dict(_unpack(pairs, arrays, traces))
        case {"class": name, "fields": packed}:
            return _class_named(name)(**{key: _unpack(item, arrays, traces) for key, item in packed.items()})
    return value


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> int:
    total = zlib.crc32(description.encode())
    for path in sorted(arrays):
        total = zlib.crc32(arrays[path].tobytes(), total)
    return total


def save(fit: Stored, path: str | os.PathLike[str]) -> None:
    import xarray as xr

    packer = _Packer()
    description = json.dumps(packer.pack(fit, "fit"))
    variables = {
        name: ([f"{name}.axis{axis}" for axis in range(array.ndim)], array)
        for name, array in packer.arrays.items()
    }
    attributes = {
        "lightemu_format": FORMAT_VERSION,
        "description": description,
        "checksum": _checksum(description, packer.arrays),
        "sealed": 1,
    }
    tree = xr.DataTree(xr.Dataset(variables, attrs=attributes), children=packer.traces)
    # HDF5 can crash when a disk fills under it, so the file is built in memory and written plainly.
    content = tree.to_netcdf(engine="h5netcdf")
    write_atomically(path, [content, seal(content)])


def _check_draws(trace: Any) -> None:
    """No checksum covers the trace of an unsealed file. But only a term that an average lacks is zero."""
    posterior = trace["posterior"]
    for name, draws in posterior.data_vars.items():
        may_vanish = draws.dtype.kind != "f" or (name == "B" and "polynomial" in posterior)
        if not np.isfinite(draws.values).all() or not (may_vanish or draws.values.all()):
            raise ValueError(f"some draws of {name} are lost")


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that `fit.save` wrote."""
    import xarray as xr

    file, name = as_path(path), repr(str(path))
    if not file.is_file():
        raise InputError(f"There is no file {name}.")
    try:
        is_sealed = check_bytes(file)
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            tree.load()
        version = tree.attrs.get("lightemu_format")
        if version is None:
            raise InputError(
                f"{name} is not a saved emulator. Write one with fit.save or lightemu fit --save."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format {version}, but this lightemu reads up to {FORMAT_VERSION}. "
                "Upgrade lightemu."
            )
        description = tree.attrs["description"]
        arrays = {str(key): variable.values for key, variable in tree.data_vars.items()}
        if _checksum(description, arrays) != tree.attrs["checksum"] or is_sealed != ("sealed" in tree.attrs):
            raise ValueError("its checksum does not match")
        traces = {key: child.copy(inherit=False) for key, child in tree.children.items()}
        for trace in () if is_sealed else traces.values():
            _check_draws(trace)
        return _unpack(json.loads(description), arrays, traces)
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # The readers of HDF5 meet damage with errors of every kind.
        raise InputError(
            f"{name} is cut short, damaged or not a saved emulator ({error}). Copy or save it again."
        ) from error
