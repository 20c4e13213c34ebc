"""A fit as one netCDF file: a JSON description, its arrays, and any ArviZ trace as a group.

Only classes derived from `Stored` can be rebuilt, so loading runs no code from the file.
Their tags, and the names of their fields, are the format.
"""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightemu.errors import InputError
from lightemu.storage.destinations import write_atomically
from lightemu.storage.seal import seal
from lightemu.storage.stored import CLASSES, Stored

FORMAT_VERSION = 2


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
        if isinstance(value, Stored) and value.tag in CLASSES:
            fields = {name: self.pack(item, f"{path}.{name}") for name, item in value.stored().items()}
            return {"class": value.tag, "fields": fields}
        if isinstance(value, Mapping):
            return {"mapping": self.pack(list(value.items()), path)}
        raise InputError(
            f"A {type(value).__name__} cannot be saved, and {path} is one. Use a standard one in its place."
        )


def save(fit: Stored, path: str | os.PathLike[str]) -> None:
    import xarray as xr

    packer = _Packer()
    attributes = {"lightemu_format": FORMAT_VERSION, "description": json.dumps(packer.pack(fit, "fit"))}
    variables = {
        name: ([f"{name}.axis{axis}" for axis in range(array.ndim)], array)
        for name, array in packer.arrays.items()
    }
    tree = xr.DataTree(xr.Dataset(variables, attrs=attributes), children=packer.traces)
    # HDF5 can crash when a disk fills under it, so the file is built in memory and written plainly.
    content = tree.to_netcdf(engine="h5netcdf")
    write_atomically(path, [content, seal(content)])


class Contents:
    """All that a file holds, in memory."""

    def __init__(self, file: Path) -> None:
        import xarray as xr

        with xr.open_datatree(file, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            tree.load()
        self.attributes = tree.attrs
        self.arrays = {str(key): variable.values for key, variable in tree.data_vars.items()}
        self.traces = {key: child.copy(inherit=False) for key, child in tree.children.items()}

    def unpack(self, value: Any, builders: Mapping[str, Callable[..., Any]]) -> Any:
        """A part of the description as objects. `builders` makes one of each tag from its fields."""
        match value:
            case list():
                return tuple(self.unpack(item, builders) for item in value)
            case {"array": path}:
                return self.arrays[path]
            case {"trace": path}:
                return self.traces[path]
            case {"mapping": pairs}:
                return dict(self.unpack(pairs, builders))
            case {"class": tag, "fields": packed}:
                if tag not in builders:
                    raise InputError(
                        f"The file holds a {tag}, which is not defined here. Import that class, or upgrade "
                        "lightemu."
                    )
                return builders[tag](**{key: self.unpack(item, builders) for key, item in packed.items()})
        return value
