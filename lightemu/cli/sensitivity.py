"""The command that says which inputs matter."""

import argparse

import lightemu as le
from lightemu.cli.destinations import STANDARD_OUTPUT, check_destination, write_csv
from lightemu.errors import InputError


def run_sensitivity(args: argparse.Namespace) -> None:
    from lightemu.display import Figures, as_text

    check_destination(args.output, "--output", sources=[args.emulator, args.at])
    fit = le.load(args.emulator)
    is_field = fit.runs.grid is not None
    if is_field != bool(args.at):
        raise InputError("A field emulator needs --at with a table of locations, and no other takes it.")
    if is_field:
        fit = fit.at(le.read_table(args.at, args.encoding, args.sheet))
    groups = {name: inputs for name, *inputs in args.group}
    indices = le.sobol(fit, groups, independent=args.independent, seed=args.seed)
    if args.output == STANDARD_OUTPUT:
        write_csv(indices.to_frame(args.level))
        return
    title, table, notes = indices.overview(args.level)
    print(as_text([title, Figures(table), *notes]))
    if args.output:
        write_csv(indices.to_frame(args.level), args.output)
        print(f"\nSaved every index to {args.output}")
