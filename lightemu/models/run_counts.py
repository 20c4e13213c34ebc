"""How many runs an emulator needs, before any have been made."""

from typing import NamedTuple

from lightemu.errors import InputError, require_count
from lightemu.inputs.space import Space
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.emulator import Emulator, Plan

RUNS_PER_INPUT = 10
RUNS_PER_COEFFICIENT = 2


class RunsNeeded(NamedTuple):
    fewest: int  # for a fit with finite variances; a kernel with more parameters than inputs needs more
    advised: int  # a rule of thumb, rounded up to equal slices


def runs_needed(space: Space, emulator: Emulator | None = None, outputs: int = 1) -> RunsNeeded:
    """The fewest runs that an emulator can use, and a sensible size for a first design.

    Parameters
    ----------
    space : Space
        The simulator's inputs.
    emulator : Emulator, optional
        Not yet fitted. By default, that of `le.fit`.
    outputs : int
        The number of outputs.

    Returns
    -------
    RunsNeeded
        The `fewest` and the `advised` number of runs.
    """
    require_count("The number of outputs", outputs)
    if not isinstance(emulator, Emulator | None):
        raise InputError("Give an emulator that is not yet fitted, such as le.Lightweight('quadratic').")
    declared = Space(space)
    constants = [name for name, count in zip(declared, declared.level_counts, strict=True) if count == 1]
    varying = Space({name: kind for name, kind in declared.items() if name not in constants})

    fewest, coefficients = (emulator or DefaultEmulator()).needs(Plan(varying, constants, outputs))
    advised = max(fewest, RUNS_PER_INPUT * len(varying), RUNS_PER_COEFFICIENT * coefficients)
    slices = varying.combinations
    return RunsNeeded(fewest, advised + -advised % slices if slices <= advised else advised)
