"""The command that predicts at new inputs."""

from __future__ import annotations

import argparse
import sys

import lightemu as le
from lightemu.cli.destinations import check_destination
from lightemu.cli.fields import write_maps
from lightemu.errors import InputError, naming


def run_predict(args: argparse.Namespace) -> None:
    from lightemu.inputs.tables import read_table, write_table

    check_destination(args.output, "--output", sources=[args.emulator, args.table])
    fit = le.load(args.emulator)
    points = read_table(args.table, args.encoding, args.sheet)
    with naming(args.table):
        prediction = fit.predict(points)
    if isinstance(prediction, le.FieldPrediction):
        write_maps(prediction, args)
        return
    if args.exceed:
        raise InputError(f"--exceed is for field emulators, and {args.emulator} is not one.")
    table = prediction.to_frame(args.level)
    if args.output:
        with open(args.output, "w", encoding="utf-8", newline="") as stream:
            write_table(table, stream)
    else:
        write_table(table, sys.stdout)
