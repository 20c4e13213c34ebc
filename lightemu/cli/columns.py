"""Columns chosen by names, lists and patterns."""

import argparse
from collections.abc import Iterator
from fnmatch import fnmatchcase

from lightemu.errors import InputError, listing


def inputs_and_outputs(columns: list[str], args: argparse.Namespace) -> tuple[list[str], list[str]]:
    ignored = select(args.ignore, columns, "--ignore")
    outputs = [name for name in select(args.outputs, columns, "--outputs") if name not in ignored]
    if both := [name for name in listed(args.inputs, columns) if name in outputs]:
        raise InputError(f"{both[0]!r} is in both --inputs and --outputs. Take it out of one.")
    inputs = [name for name in input_columns(columns, args) if name not in outputs]
    if not outputs:
        raise InputError("--outputs is empty, or --ignore leaves out every column of --outputs.")
    if not inputs:
        raise InputError("No column is left to be an input. Narrow --outputs or --ignore.")
    return inputs, outputs


def input_columns(columns: list[str], args: argparse.Namespace) -> list[str]:
    ignored = select(args.ignore, columns, "--ignore")
    return [name for name in select(args.inputs or ["*"], columns, "--inputs") if name not in ignored]


def listed(arguments: list[str], columns: list[str]) -> Iterator[str]:
    """The items of comma lists. A column's own name may hold a comma."""
    for argument in arguments:
        yield from [argument] if argument in columns else filter(None, map(str.strip, argument.split(",")))


def select(arguments: list[str], columns: list[str], option: str, kind: str = "column") -> list[str]:
    """The columns that `arguments` name, in the table's order."""
    chosen: set[str] = set()
    for pattern in listed(arguments, columns):
        same_name = [name for name in columns if name.casefold() == pattern.casefold()]
        if len(same_name) > 1 and pattern not in columns:
            raise InputError(f"{option}: {pattern!r} could mean {listing(same_name)}. Match the letter case.")
        matches = (
            [name for name in same_name if name == pattern]
            or same_name
            or [name for name in columns if fnmatchcase(name, pattern)]
            or [name for name in columns if fnmatchcase(name.casefold(), pattern.casefold())]
        )
        if not matches:
            raise InputError(
                f"{option}: no {kind} matches {pattern!r}. The {kind}s are {listing(columns, 30)}."
            )
        chosen.update(matches)
    return [name for name in columns if name in chosen]
