"""Fields on the command line: their options, and their netCDF files."""

from __future__ import annotations

import argparse
from typing import Any

import lightemu as le
from lightemu.cli.destinations import STANDARD_OUTPUT
from lightemu.cli.models import MODEL_OPTIONS, given_options
from lightemu.errors import InputError, listing
from lightemu.storage.destinations import as_path, write_atomically

PLUME_OPTIONS = ("release", "wind", "compass", "upwind")
FIELD_OPTIONS = ("test_field", "variable", "cells", *PLUME_OPTIONS)


def refuse_field_options(args: argparse.Namespace) -> None:
    for option in given_options(args, FIELD_OPTIONS):
        raise InputError(f"--{option.replace('_', '-')} is for fields. Give --field, or leave it out.")


def field_emulator(args: argparse.Namespace) -> le.FieldEmulator:
    if args.outputs or args.model not in (None, "tobit"):
        raise InputError("--field has its own outputs and its own model. Leave out --outputs and --model.")
    if args.report:
        raise InputError(
            "--report takes single outputs, not a whole field. Use --save in its place, then in Python "
            "write_report(load(FILE).at(locations), 'report.html', X_test, Y_test)."
        )
    if bool(args.test) != bool(args.test_field):
        raise InputError("Give both --test, for the test runs' inputs, and --test-field, for their fields.")
    options = given_options(args, (*MODEL_OPTIONS, "cells", "transform"))
    if unused := [option for option in options if option not in ("terms", "lower", "cells", "transform")]:
        raise InputError(f"--{unused[0]} does nothing for a field. Leave it out.")
    if args.transform == "none":
        options["transform"] = None
    if plume := given_options(args, PLUME_OPTIONS):
        if not (args.release and args.wind):
            raise InputError("A plume needs both --release X Y and --wind FROM.")
        plume.update(release=[*map(_name_or_number, args.release)], wind=_name_or_number(args.wind))
        options["coordinates"] = le.WindPolar(**plume)
    return le.FieldEmulator(**options)


def _name_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def open_field(path: str, variable: str | None) -> Any:
    """The field in a netCDF file. Its runs are paired with a table's rows by position."""
    import xarray as xr

    file = as_path(path).resolve()
    if not file.is_file():
        raise InputError(f"There is no file {path!r}.")
    try:
        with xr.open_dataset(file, decode_times=False, decode_timedelta=False) as dataset:
            names = [str(name) for name, values in dataset.data_vars.items() if values.ndim > 1]
            if variable not in names and (variable or len(names) != 1):
                raise InputError(
                    f"{path} holds the fields {listing(names) or '(none)'}. Pick one with --variable."
                )
            field = dataset[variable or names[0]].load()
    except (InputError, PermissionError):
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is cut short, damaged or not netCDF. Copy or write it again.") from error
    runs = "run" if "run" in field.dims else str(field.dims[0])
    labels = field.get_index(runs)
    if labels.dtype.kind in "iuf" and not labels.is_monotonic_increasing:
        raise InputError(
            f"{path} numbers its runs out of order ({listing(labels, 5)}), so it is unclear which row of "
            f"the table each belongs to. Sort both by run, as with field.sortby({runs!r}), or drop them."
        )
    return field.drop_vars(runs, errors="ignore")


def write_maps(prediction: le.FieldPrediction, args: argparse.Namespace) -> None:
    if args.output == STANDARD_OUTPUT:
        raise InputError("A field emulator writes its maps as netCDF. Name the file with --output maps.nc.")
    maps = prediction.to_dataset(args.level, args.exceed)
    write_atomically(args.output, [maps.to_netcdf(engine="h5netcdf")])
