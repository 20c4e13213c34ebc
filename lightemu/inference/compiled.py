"""Ways to compile the inner loops of inference."""

from collections.abc import Callable
from typing import Any

from lightemu.compiled import compiled, compiled_sum

__all__ = ["compiled", "compiled_in_place", "compiled_in_place_sum", "compiled_sum"]


def compiled_in_place(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """For loops that make no array, so that numba need not count references to each one at every call."""
    loop: Any = compiled(function, reorder_sums)
    if hasattr(loop, "targetoptions"):  # It is a plain function when compiling is switched off.
        loop.targetoptions["_nrt"] = False
    return loop


def compiled_in_place_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled_in_place(function, reorder_sums=True)
