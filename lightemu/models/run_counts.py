"""How many runs an emulator needs, before any have been made."""

from typing import NamedTuple

from lightemu.errors import InputError, require_count
from lightemu.inference.conjugate.priors import prior_rows
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inputs.basis import Basis
from lightemu.inputs.space import Space
from lightemu.inputs.terms import Terms, resolve_terms
from lightemu.models.default.emulator import fewest_runs
from lightemu.models.emulator import Emulator
from lightemu.models.lightweight import Lightweight
from lightemu.models.process.kernel_fit import KernelEmulator
from lightemu.models.tobit.emulator import Tobit

RUNS_PER_INPUT = 10
RUNS_PER_COEFFICIENT = 2


class RunsNeeded(NamedTuple):
    fewest: int  # for a fit with finite variances; a kernel with more parameters than inputs needs more
    advised: int  # a rule of thumb, rounded up to equal slices


def runs_needed(space: Space, emulator: Emulator | None = None, outputs: int = 1) -> RunsNeeded:
    """The fewest runs that an emulator (by default that of `le.fit`) can use, and a sensible first design."""
    require_count("The number of outputs", outputs)
    if not isinstance(emulator, Emulator | None):
        raise InputError("Give an emulator that is not yet fitted, such as le.Lightweight('quadratic').")
    declared = Space(space)
    constants = [name for name, count in zip(declared, declared.level_counts, strict=True) if count == 1]
    varying = Space({name: kind for name, kind in declared.items() if name not in constants})

    def count(terms: Terms) -> int:
        return len(Basis(varying, resolve_terms(terms, varying, constants)))

    match emulator:
        case Lightweight(terms=terms, prior=prior):
            coefficients = count(terms)
            fewest = prior_rows(prior, coefficients, outputs, outputs).fewest_runs()
        case KernelEmulator(trend=terms, prior=prior):
            coefficients = count(terms)
            rows = prior_rows(prior, coefficients, outputs, outputs)
            fewest = max(rows.fewest_runs(), len(varying) + rows.flat_count + FEWEST_DF)
        case Tobit(terms=terms):
            coefficients = count(terms)
            fewest = coefficients + FEWEST_DF
        case _:
            coefficients, fewest = count("linear"), fewest_runs(varying)
    advised = max(fewest, RUNS_PER_INPUT * len(varying), RUNS_PER_COEFFICIENT * coefficients)
    slices = varying.combinations
    return RunsNeeded(fewest, advised + -advised % slices if slices <= advised else advised)
