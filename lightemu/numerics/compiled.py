"""How inner loops are compiled."""

import contextlib
import inspect
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import partial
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


def compiled(
    function: Callable[..., Any], reorder_sums: bool = False, inline: bool = False
) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk wherever numba finds a writable folder."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)
    # numba names a function's cache after it, and notices changes to its own file alone.
    function.__qualname__ += f"_{_fingerprint(function):08x}"
    flags = {"contract", "reassoc", "nsz"} if reorder_sums else {"contract"}
    jit = partial(numba.njit, function, fastmath=flags, error_model="numpy", nogil=True, forceinline=inline)
    try:
        return jit(cache=True)
    except RuntimeError:  # Neither the install nor the home is writable.
        return jit()


def compiled_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    """For loops that add up: they vectorise only if the order of the sum is free."""
    return compiled(function, reorder_sums=True)


def compiled_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what an inner loop calls. A call stops it vectorising, and counts references to every array."""
    return compiled(function, inline=True)


def compiled_inline_sum(function: Callable[..., Any]) -> Callable[..., Any]:
    return compiled(function, reorder_sums=True, inline=True)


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
