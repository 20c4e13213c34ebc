"""Compiling loops that only change the arrays they are given."""

from collections.abc import Callable
from typing import Any

from lightemu.inference.compiled import compiled


def compiled_in_place(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """Such a loop cannot make an array, so numba need not count references to each one at every call."""
    loop: Any = compiled(function, reorder_sums)
    if hasattr(loop, "targetoptions"):  # It is a plain function when compiling is switched off.
        loop.targetoptions["_nrt"] = False
    return loop


def compiled_in_place_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled_in_place(function, reorder_sums=True)
