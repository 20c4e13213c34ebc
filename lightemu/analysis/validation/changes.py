"""The changes to a fit that are worth a trial, and how each is asked for."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.inputs.kinds import Continuous
from lightemu.inputs.run_limits import LimitedRuns
from lightemu.inputs.space import Space
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.emulator import Emulator, Remedy
from lightemu.models.fit import Fit
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.models.generalized_linear import GeneralizedLinear
from lightemu.models.lightweight import Lightweight
from lightemu.models.search.averaged import AveragedPolynomial
from lightemu.models.tobit import Tobit

WIDE = 10  # over a smaller ratio of bounds, a logarithm is nearly a straight line
MOST_ALONE = 3  # of the wide inputs, that are also tried one at a time
MOST_OUTPUTS, MOST_INPUTS = 200, 50  # beyond these, another emulator may cost far more than the fit did


@dataclass(frozen=True)
class Change:
    """`emulator.fit(X, Y, space=space)` makes it."""

    emulator: Emulator
    space: Space
    python: str
    command: str | None  # None if the command line has no such option

    def __str__(self) -> str:
        return self.python + (f" ({self.command})" if self.command else "")


def changes_to(fit: Fit) -> list[Change]:
    scales, transforms = _input_scales(fit), _with_options(fit, _output_scales(fit))
    # A power law is simple only once both sides are logarithms.
    both = [
        Change(
            one.emulator, other.space, f"{one.python} with {other.python}", f"{one.command} {other.command}"
        )
        for one in transforms[:1]
        for other in scales[:1]
    ]
    return [
        *_emulators(fit),
        *_with_options(fit, fit.emulator.remedies(fit.runs)),
        *scales,
        *transforms,
        *both,
    ]


def _with_options(fit: Fit, remedies: list[Remedy]) -> list[Change]:
    return [
        Change(replace(fit.emulator, **{option: value}), fit.space, f"{option}={value!r}", command)
        for option, value, command in remedies
    ]


def _emulators(fit: Fit) -> list[Change]:
    """More flexible ones that take the same runs, and keep any transform and limits."""
    emulator, found = fit.emulator, []
    if len(fit.outputs) > MOST_OUTPUTS or len(fit.space) > MOST_INPUTS or isinstance(fit.runs, LimitedRuns):
        return []
    kept = {name: getattr(emulator, name, None) for name in ("lower", "upper", "transform")}
    options: dict[str, Any] = {name: value for name, value in kept.items() if value is not None}
    python = [f"{name}={value!r}" for name, value in options.items()]
    flags = [f"--{name} {value}" for name, value in options.items()]
    if isinstance(emulator, Lightweight | AveragedPolynomial | Tobit):
        by_output = any(isinstance(value, dict) for value in options.values())
        command = None if by_output else " ".join(["--model gp", *flags])
        call = f"le.GaussianProcess({', '.join(python)})"
        found.append(Change(GaussianProcess(**options), fit.space, call, command))
    elif isinstance(emulator, GaussianProcess) and not emulator.censors:
        call = f"le.fit({', '.join(['X', 'Y', *python])})"
        found.append(Change(DefaultEmulator(**options), fit.space, call, "no --model, nor its options"))
    return found


def _output_scales(fit: Fit) -> list[Remedy]:
    emulator, y = fit.emulator, fit.runs.y
    is_settled = emulator.transform or getattr(fit, "scale", None) or isinstance(emulator, GeneralizedLinear)
    if is_settled or any(limit is not None for limit in emulator.stated_limits) or np.nanmin(y) <= 0:
        return []
    is_wide = (np.nanmax(y, axis=0) > 2 * np.nanmin(y, axis=0)).any()
    return [Remedy.of("transform", "log")] if is_wide else []


def _input_scales(fit: Fit) -> list[Change]:
    """None changes a distribution."""
    kinds = {
        name: kind
        for (name, kind), values in zip(fit.space.items(), fit.runs.value_counts, strict=True)
        if isinstance(kind, Continuous) and values > 2 and 0 < WIDE * kind.lower <= kind.upper
    }
    widest = sorted(kinds, key=lambda name: kinds[name].lower / kinds[name].upper)
    found = []
    for scale, is_log in (("log", False), ("linear", True)):
        names = [name for name in widest if kinds[name].log == is_log]
        for chosen in dict.fromkeys([tuple(names), *((name,) for name in names[:MOST_ALONE])] * bool(names)):
            python = f"space=fit.space.rescaled({scale}={list(chosen)!r})"
            command = f"--{scale}-scale {shlex.join(chosen)}"
            found.append(Change(fit.emulator, fit.space.rescaled(**{scale: chosen}), python, command))
    return found
