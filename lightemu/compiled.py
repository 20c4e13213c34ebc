"""How inner loops are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk wherever numba finds a writable folder."""
    flags = {"contract", "reassoc", "nsz"} if reorder_sums else {"contract"}
    loop = numba.njit(function, fastmath=flags, error_model="numpy", nogil=True)
    with contextlib.suppress(RuntimeError):  # raised when neither the install nor the home is writable
        loop.enable_caching()
    return loop


def compiled_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    """For loops that add up: they vectorise only if the order of the sum is free."""
    return compiled(function, reorder_sums=True)


def compiled_in_place(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """For loops that make no array, so that numba need not count references to each one at every call."""
    loop: Any = compiled(function, reorder_sums)
    if hasattr(loop, "targetoptions"):  # It is a plain function when compiling is switched off.
        loop.targetoptions["_nrt"] = False
    return loop


def compiled_in_place_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled_in_place(function, reorder_sums=True)


def compiled_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """For long formulas in a loop, which vectorises only if they are written into it."""
    formula: Any = compiled(function)
    if hasattr(formula, "targetoptions"):
        formula.targetoptions["forceinline"] = True
    return formula
