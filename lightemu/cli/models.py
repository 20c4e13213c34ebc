"""The emulators that `--model` names, and the options that each takes."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import lightemu as le
from lightemu.errors import InputError


class Model(NamedTuple):
    build: Callable[..., Any]  # a specification, from those of `options` that the user gave
    options: tuple[str, ...] = ()


KERNEL_OPTIONS = ("kernel", "nugget", "trend")
MODELS = {
    "gp": Model(lambda **given: le.GaussianProcess(**given), KERNEL_OPTIONS),
    "separate": Model(lambda **given: le.GaussianProcess(covariance="separate", **given), KERNEL_OPTIONS),
    "diagonal": Model(lambda **given: le.GaussianProcess(covariance="diagonal", **given), KERNEL_OPTIONS),
    "time-input": Model(lambda **given: le.TimeInputGP(**given), (*KERNEL_OPTIONS, "times")),
    "principal-components": Model(
        lambda **given: le.PrincipalComponentGP(**given), (*KERNEL_OPTIONS, "components")
    ),
    "linear": Model(lambda: le.Lightweight("linear")),
    "quadratic": Model(lambda: le.Lightweight("quadratic")),
}


def chosen_model(args: argparse.Namespace) -> Callable[..., Any]:
    """The function that fits the model asked for."""
    known = {option for model in MODELS.values() for option in model.options}
    given = {option: value for option, value in vars(args).items() if option in known and value is not None}
    name = args.model or "gp"
    for option in given:
        if option not in MODELS[name].options:
            takers = ", ".join(other for other, model in MODELS.items() if option in model.options)
            raise InputError(f"--{option} is for --model {takers}, and does nothing for {name}.")
    return MODELS[name].build(**given).fit if args.model or given else le.fit
