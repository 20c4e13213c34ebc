"""Opening a saved emulator, of any format."""

import json
import os
from typing import Any

from lightemu.errors import InputError
from lightemu.models.field import selection  # noqa: F401 - for its tag, which format 1 did not have
from lightemu.models.format1 import migrate  # It imports every emulator, which registers their tags.
from lightemu.storage.destinations import as_path
from lightemu.storage.netcdf import FORMAT_VERSION, Contents
from lightemu.storage.seal import check_bytes
from lightemu.storage.stored import CLASSES


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that `fit.save` wrote, in this version or an earlier one.

    Parameters
    ----------
    path : str or path
        The file. If the fit has a kernel or coordinates of your own, import that class first.

    Returns
    -------
    Fit
        It predicts as it did when it was saved.
    """
    file, name = as_path(path), repr(str(path))
    if not file.is_file():
        raise InputError(f"There is no file {name}.")
    try:
        is_sealed, contents = check_bytes(file), Contents(file)
        version = contents.attributes.get("lightemu_format")
        if version is None:
            raise InputError(
                f"{name} is not a saved emulator. Write one with fit.save or lightemu fit --save."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format {version}, but this lightemu reads up to {FORMAT_VERSION}. "
                "Upgrade lightemu."
            )
        if version == 1:
            return migrate(contents)
        if not is_sealed:
            raise ValueError("its checksum is gone")
        return contents.unpack(json.loads(contents.attributes["description"]), CLASSES)
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # The readers of HDF5 meet damage with errors of every kind.
        raise InputError(
            f"{name} is cut short, damaged or not a saved emulator ({error}). Copy or save it again."
        ) from error
