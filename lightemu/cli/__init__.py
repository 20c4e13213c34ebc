"""The `lightemu` command. Numerical libraries are imported inside the commands, so `--help` is instant."""

import atexit
import gc
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence

from lightemu.cli.parser import build_parser, tell
from lightemu.errors import InputError


def _collect_garbage_rarely() -> None:
    """Imports make many objects that last. Searching them, then again on exit, is a third of a short job."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 on success and 2 after a mistake that the user can mend."""
    if argv is None:
        _collect_garbage_rarely()
    parser = build_parser()
    args = parser.parse_args(argv)
    args.typed = shlex.join([parser.prog, *(sys.argv[1:] if argv is None else argv)])
    if args.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows would otherwise be in a code page that lacks some users' names.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again on exit, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # As other commands end when their reader, such as head, has seen enough.
    except OSError as error:
        tell("error", f"{error.filename}: {error.strerror}." if error.filename else error)
    except InputError as error:
        tell("error", error)
    except MemoryError as error:
        wanted = f" ({error})" if str(error) else ""
        tell("error", f"There is not enough memory{wanted}. Use fewer runs, outputs or points at a time.")
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    return 2
