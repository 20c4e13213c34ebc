"""Writing a file whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from lightemu.errors import InputError


def as_path(path: str | os.PathLike[str], example: str = "emulator.nc") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give a file name such as {example!r}, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # Unlike Path's own method, this accepts ~$runs.xlsx.


def writable_path(path: str | os.PathLike[str], example: str = "emulator.nc") -> Path:
    """Where a file would go, past any link. Ask before long work, so that none is lost to a wrong name."""
    given = as_path(path, example)
    target = given if _is_stream(given) else given.resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"The folder of {path} does not exist. Give a file name in a folder that exists.")
    needed = [target] if _is_stream(target) else [target.parent, target]
    if not all(os.access(place, os.W_OK) for place in needed if place.exists()):
        raise InputError(f"You do not have permission to write {path}. Give a file in a folder of your own.")
    return target


def _is_stream(path: Path) -> bool:
    """A device or a pipe, which has nothing to lose and must not be replaced."""
    return path.is_char_device() or path.is_fifo() or _is_standard_output(path)


def _is_standard_output(path: Path) -> bool:
    """/dev/stdout is a plain file when the shell redirects it, and may hold earlier output."""
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def write_atomically(path: str | os.PathLike[str], pieces: Iterable[bytes | memoryview]) -> None:
    """If this fails, a file already at `path` stays as it was."""
    target = writable_path(path)
    if _is_stream(target):
        sys.stdout.flush()
        with open(os.dup(1) if _is_standard_output(target) else target, "wb") as stream:
            stream.writelines(pieces)
        return
    draft = target.with_name(f".lightemu-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
