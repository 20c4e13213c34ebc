"""The command that says which inputs matter."""

import argparse
import sys

import lightemu as le
from lightemu.cli.destinations import check_destination
from lightemu.errors import InputError


def run_sensitivity(args: argparse.Namespace) -> None:
    from lightemu.display import Figures, as_text
    from lightemu.inputs.tables import write_table

    check_destination(args.output, "--output", sources=[args.emulator, args.at])
    fit = le.load(args.emulator)
    if hasattr(fit, "at") != bool(args.at):
        raise InputError("A field emulator needs --at with a table of locations, and no other takes it.")
    if hasattr(fit, "at"):
        fit = fit.at(le.read_table(args.at, args.encoding, args.sheet))
    groups = {name: inputs for name, *inputs in args.group}
    indices = le.sobol(fit, groups, seed=args.seed)
    if args.output == "-":
        write_table(indices.to_frame(args.level), sys.stdout)
        return
    title, table, notes = indices.overview(args.level)
    print(as_text([title, Figures(table), *notes]))
    if args.output:
        with open(args.output, "w", encoding="utf-8", newline="") as stream:
            write_table(indices.to_frame(args.level), stream)
        print(f"\nSaved every index to {args.output}")
