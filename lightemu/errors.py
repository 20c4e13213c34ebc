"""The one error and the one warning that users meet, and help in wording them."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real


class InputError(ValueError):
    """Something given to lightemu cannot be used. The message names the cause and the way out."""


class DataWarning(UserWarning):
    """lightemu carried on, but left something out or doubts a result."""


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the user's own line."""
    warnings.warn(message, DataWarning, skip_file_prefixes=(os.path.dirname(__file__),))


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Say which file or fit an error comes from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def listing(items: Iterable[object], most: int = 10) -> str:
    """`'a', 'b' and 7 more`: text is quoted, other values are not."""
    shown = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        if isinstance(value, type):
            raise InputError(f"{option} is the class {value.__name__}; give {value.__name__}().")
        raise InputError(f"{option} is {value!r}; choose from {listing(choices)}.")


def require_free_names(parameters: Iterable[str | None], *reserved: str) -> None:
    if taken := [name for name in parameters if name in ("B", "Y", *reserved)]:
        raise InputError(f"The model has a variable {listing(taken)} of its own. Rename your parameter.")


def require_count(option: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{option} is {value!r}; give a whole number, at least {least}.")


def require_probability(option: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{option} is {value}; give a probability between 0 and 1, such as 0.95.")
