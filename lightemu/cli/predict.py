"""The command that predicts at new inputs."""

from __future__ import annotations

import argparse

import lightemu as le
from lightemu.cli.destinations import check_destination, write_csv
from lightemu.cli.fields import write_maps
from lightemu.cli.runs import check_units
from lightemu.errors import InputError, naming


def run_predict(args: argparse.Namespace) -> None:
    check_destination(args.output, "--output", sources=[args.emulator, args.table])
    fit = le.load(args.emulator)
    points = le.read_table(args.table, args.encoding, args.sheet)
    runs = fit.runs if isinstance(fit, le.Fit) else fit.data.runs
    check_units(
        points,
        args.table,
        {name: runs.units[name] for name in runs.space if name in runs.units},
        args.emulator,
    )
    with naming(args.table):
        prediction = fit.predict(points, noise=not args.no_noise)
    if prediction.grid:
        write_maps(prediction, args)
    elif args.exceed:
        raise InputError(f"--exceed is for field emulators, and {args.emulator} is not one.")
    else:
        write_csv(prediction.to_frame(args.level), args.output)
