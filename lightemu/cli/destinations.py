"""Files that a command is asked to write."""

from __future__ import annotations

import os
from pathlib import Path

from lightemu.errors import InputError


def check_destination(path: str | None, option: str, sources: list[str | None]) -> None:
    if path is None:
        return
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{option}: {target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"{option}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"{option}: you do not have permission to write {path}.")
    if target.exists() and any(source and target.samefile(source) for source in sources):
        raise InputError(f"{option} would overwrite {path}, which this command reads. Choose another name.")
