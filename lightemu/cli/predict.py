"""The command that predicts at new inputs."""

from __future__ import annotations

import argparse

import lightemu as le
from lightemu.cli.destinations import check_destination, write_csv
from lightemu.cli.fields import write_maps
from lightemu.errors import InputError, naming


def run_predict(args: argparse.Namespace) -> None:
    check_destination(args.output, "--output", sources=[args.emulator, args.table])
    fit = le.load(args.emulator)
    points = le.read_table(args.table, args.encoding, args.sheet)
    with naming(args.table):
        prediction = fit.predict(points)
    if not isinstance(prediction, le.Prediction):
        write_maps(prediction, args)
    elif args.exceed:
        raise InputError(f"--exceed is for field emulators, and {args.emulator} is not one.")
    else:
        write_csv(prediction.to_frame(args.level), args.output)
