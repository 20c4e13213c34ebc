"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path

from lightemu.errors import InputError


def as_path(path: str | os.PathLike[str], example: str = "emulator.nc") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give a file name such as {example!r}, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def writable_path(path: str | os.PathLike[str], example: str = "emulator.nc") -> Path:
    target = as_path(path, example).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(f"Cannot save to {str(path)!r}: give a file name in a folder that exists.")
    return target


def write_atomically(path: str | os.PathLike[str], content: memoryview) -> None:
    target = writable_path(path)
    draft = target.with_name(f".lightemu-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
