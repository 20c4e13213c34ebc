"""The command that writes a design."""

from __future__ import annotations

import argparse

import lightemu as le
from lightemu.cli.destinations import write_csv
from lightemu.errors import InputError, naming

RUN_ID = "run"


def run_design(args: argparse.Namespace) -> None:
    from lightemu.inputs.columns import fold

    space = le.read_space(args.space)
    if RUN_ID in map(fold, space):
        raise InputError(f"{args.space}: {RUN_ID!r} is the name of the column of run ids. Rename that input.")
    first = 1
    if args.extend:
        earlier = le.read_table(args.extend, args.encoding, args.sheet)
        with naming(args.extend):
            design = le.extend_design(space, earlier, args.runs, args.seed, args.criterion)
        numbered = RUN_ID in earlier and earlier[RUN_ID].dtype.kind == "i" and len(earlier)
        first += earlier[RUN_ID].max() if numbered else len(earlier)
    else:
        design = le.latin_hypercube(space, args.runs, args.seed, args.criterion)
    design.insert(0, RUN_ID, range(first, first + len(design)))
    write_csv(design)
