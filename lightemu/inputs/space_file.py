"""A space, read from a TOML file."""

import tomllib
from os import PathLike
from typing import Any

from lightemu.errors import InputError, naming
from lightemu.inputs.kinds import Categorical, Continuous, Input
from lightemu.inputs.space import Space
from lightemu.storage.destinations import as_path

FORMS = (
    "Write name = { lower = 0, upper = 1 }, with log = true or distribution = 'uniform' if wanted, "
    "or name = { levels = ['a', 'b'] }."
)


def read_space(path: str | PathLike[str]) -> Space:
    """Read a simulator's inputs from a TOML file.

    Parameters
    ----------
    path : str or path
        A file with a table for each input: `lower`, `upper` and perhaps `log` and `distribution`,
        or else `levels`.

    Returns
    -------
    Space
        The inputs, in the file's order.
    """
    with naming(str(path)):
        try:
            entries = tomllib.loads(as_path(path, "space.toml").read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise InputError(f"this is not TOML in UTF-8: {error}. {FORMS}") from None
        if not entries:
            raise InputError(f"it declares no input. {FORMS}")
        return Space({name: _read_input(name, entry) for name, entry in entries.items()})


def _read_input(name: str, entry: Any) -> Input:
    with naming(f"input {name!r}"):
        if not isinstance(entry, dict):
            raise InputError(f"{entry!r} is not a table. {FORMS}")
        if set(entry) == {"levels"} and isinstance(entry["levels"], list):
            return Categorical(entry["levels"])
        if set(entry) - {"log", "distribution"} == {"lower", "upper"}:
            return Continuous(**entry)
        raise InputError(f"{entry!r} is neither a range nor a list of levels. {FORMS}")
