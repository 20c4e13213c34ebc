"""How inner loops are compiled."""

import contextlib
import inspect
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted


def _fingerprint(function: Callable[..., Any]) -> int:
    """Of all that is compiled into a function: its file, the flags here, and what that file imports."""
    taken = [
        value.py_func.__qualname__ if is_jitted(value) else value
        for value in function.__globals__.values()
        if is_jitted(value) or isinstance(value, Number)
    ]
    sources = [inspect.getsource(sys.modules[name]) for name in (__name__, function.__module__)]
    return zlib.crc32(repr([taken, sources]).encode())


def compiled(function: Callable[..., Any], reorder_sums: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk wherever numba finds a writable folder."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # numba names a function's cache after it, and notices changes to its own file alone.
    function.__qualname__ += f"_{_fingerprint(function):08x}"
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


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back. numba crashes if it comes while a random generator is being handed over."""
    handler, received = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
