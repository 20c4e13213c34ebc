"""The emulators that `--model` names, and the options that each takes."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lightemu as le
from lightemu.errors import InputError


class Model(NamedTuple):
    build: Callable[..., Any]  # a specification, from those of `options` that the user gave
    options: tuple[str, ...] = ()


KERNEL_OPTIONS = ("kernel", "nugget", "trend")
LIMITS = ("lower", "upper")
MODELS = {
    "gp": Model(lambda **given: le.GaussianProcess(**given), (*KERNEL_OPTIONS, *LIMITS)),
    "separate": Model(
        lambda **given: le.GaussianProcess(covariance="separate", **given), (*KERNEL_OPTIONS, *LIMITS)
    ),
    "diagonal": Model(lambda **given: le.GaussianProcess(covariance="diagonal", **given), KERNEL_OPTIONS),
    "time-input": Model(lambda **given: le.TimeInputGP(**given), (*KERNEL_OPTIONS, "times")),
    "principal-components": Model(
        lambda **given: le.PrincipalComponentGP(**given), (*KERNEL_OPTIONS, "components")
    ),
    "linear": Model(lambda **given: le.Lightweight("linear", **given)),
    "quadratic": Model(lambda **given: le.Lightweight("quadratic", **given)),
    "averaged": Model(lambda **given: le.AveragedPolynomial(**given), ("terms",)),
    "tobit": Model(lambda **given: le.Tobit(**given), ("terms", *LIMITS)),
    "poisson": Model(lambda **given: le.GeneralizedLinear(family="poisson", **given), ("terms",)),
    "negative-binomial": Model(
        lambda **given: le.GeneralizedLinear(family="negative-binomial", **given), ("terms",)
    ),
}
MODEL_OPTIONS = tuple(dict.fromkeys(option for model in MODELS.values() for option in model.options))


def given_options(args: argparse.Namespace, options: tuple[str, ...]) -> dict[str, Any]:
    values = {option: getattr(args, option) for option in options}
    return {option: value for option, value in values.items() if value is not None and value is not False}


def chosen_model(args: argparse.Namespace) -> Callable[..., Any]:
    """The function that fits the model asked for."""
    given = given_options(args, MODEL_OPTIONS)
    name = args.model or "gp"
    for option in given:
        if option not in MODELS[name].options:
            takers = ", ".join(other for other, model in MODELS.items() if option in model.options)
            raise InputError(
                f"--{option} is for --model {takers}, and does nothing for {args.model or 'the default'}."
            )
    transform = {} if args.transform in (None, "none") else {"transform": args.transform}
    if args.model or given:
        return MODELS[name].build(**given, **transform).fit
    return partial(le.fit, **transform)
