"""The command that fits an emulator and validates it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import lightemu as le
from lightemu.cli.columns import input_columns, inputs_and_outputs, select
from lightemu.cli.destinations import check_destination, write_report
from lightemu.cli.fields import field_emulator, open_field, refuse_field_options
from lightemu.cli.models import chosen_model
from lightemu.cli.runs import (
    check_test_runs,
    check_units,
    named_runs,
    read_runs,
    read_space,
    successful,
    with_results,
)
from lightemu.errors import InputError, naming


def run_fit(args: argparse.Namespace) -> None:
    sources = [args.table, args.results, args.space, args.test, args.field, args.test_field]
    check_destination(args.save, "--save", sources)
    check_destination(args.report, "--report", sources)
    if args.save and args.report and Path(args.save).resolve() == Path(args.report).resolve():
        raise InputError(f"--save and --report both name {args.save}. Give each a file of its own.")
    if [args.table, args.results, args.test].count("-") > 1:
        raise InputError("Only one table can come from standard input. Give the others as files.")
    if args.space and (args.inputs or args.categorical or args.log):
        raise InputError("--space declares the inputs. Leave out --inputs, --categorical and --log.")
    if args.field and args.results:
        raise InputError("--field holds the outputs. Leave out the second table.")
    if args.field:
        _fit_field(args)
    else:
        _fit_table(args)
    if args.save:
        print(f"\nSaved to {args.save}")


def _fit_table(args: argparse.Namespace) -> None:
    if not (args.outputs or args.results):
        raise InputError("Say what to emulate, with --outputs COLUMNS or --field FILE.")
    refuse_field_options(args)
    fit_model = chosen_model(args)
    runs = read_runs(args.table, args)
    if args.results:
        runs, results = with_results(runs, args)
        # Columns of the second table are outputs or nothing.
        args.outputs = select(args.outputs, results, "--outputs") or results
        args.ignore = [*args.ignore, *(name for name in results if name not in args.outputs)]
    else:
        runs = named_runs(runs, args.table, args)
    inputs, outputs = inputs_and_outputs(list(runs.columns), args)
    with naming(args.results or args.table):
        succeeded = successful(runs, outputs, args, inputs)
    space = read_space(succeeded[inputs], args)
    test = _test_runs(args)
    if test is not None:
        check_units(test, args.test, runs.attrs.get("units", {}), args.table)
        with naming(args.test):
            check_test_runs(test, space, outputs, args)

    with naming(args.table):
        fit = fit_model(runs[inputs], runs[outputs], space=space, seed=args.seed)
    fit = _finish(fit, args)
    with naming(args.test or args.table):
        validation = (
            le.cross_validate(fit, args.folds, args.seed) if test is None else le.validate(fit, test, test)
        )
    print(validation, flush=True)
    if args.report:
        write_report(fit, validation, args.report, args)


def _fit_field(args: argparse.Namespace) -> None:
    emulator = field_emulator(args)
    runs = named_runs(read_runs(args.table, args), args.table, args)
    field = open_field(args.field, args.variable)
    space = read_space(runs[input_columns(list(runs.columns), args)], args)
    test = (_test_runs(args), open_field(args.test_field, args.variable)) if args.test else ()
    with naming(f"{args.table} and {args.field}"):
        fit = emulator.fit(runs, field, space=space, seed=args.seed)
    fit = _finish(fit, args)
    with naming(args.test_field or args.field):
        print(le.validate(fit, *test) if test else le.cross_validate(fit, args.folds, args.seed))


def _test_runs(args: argparse.Namespace) -> Any:
    return named_runs(read_runs(args.test, args), args.test, args) if args.test else None


def _finish(fit: Any, args: argparse.Namespace) -> Any:
    """Saves before anything else is tried, so that a long fit is not lost to a failure further down."""
    if args.full_bayes and fit.trace is None:
        with naming(args.table):
            fit = fit.sample(seed=args.seed)
    if args.save:
        fit.save(args.save)
    print(fit, end="\n\n", flush=True)
    return fit
