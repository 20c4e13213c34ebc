"""Polynomial emulators, from format 1."""

from typing import Any

import numpy as np

from lightemu.models.generalized_linear import GeneralizedLinear, GeneralizedLinearFit
from lightemu.models.lightweight import Lightweight, LightweightFit
from lightemu.models.polynomial_fit import scattered
from lightemu.models.search.averaged import AveragedPolynomial, AveragedPolynomialFit
from lightemu.models.search.averaged_tobit import AveragedTobit, AveragedTobitFit
from lightemu.models.tobit import Tobit, TobitFit
from lightemu.predictive.polynomial import Mixing

TOBIT_MIXING, COUNT_MIXING = Mixing(most=1000, tight_sigma=0.03, tight_skew=0.25), Mixing(most=256)


def _with_log_sigma(estimates: np.ndarray) -> np.ndarray:
    return np.concatenate([estimates[..., :-1], np.log(estimates[..., -1:])], axis=-1)


def _traced_tobit(fit: TobitFit | AveragedTobitFit) -> TobitFit | AveragedTobitFit:
    """Its log likelihood lacked the transform's Jacobian."""
    trace = fit.trace
    if fit.emulator.transform and "log_likelihood" in trace.children:
        jacobian = fit.likelihood.log_jacobian(trace["observed_data"]["Y"].values).sum(axis=1)
        trace["log_likelihood"] = trace["log_likelihood"].to_dataset() + jacobian
    return fit._with_trace(trace, TOBIT_MIXING)


def _tobit(estimates: np.ndarray, roots: np.ndarray, plugged: np.ndarray | None, **fields: Any) -> Any:
    roots = np.concatenate([roots[:, :-1], roots[:, -1:] / estimates[:, -1, None, None]], axis=1)
    fit = TobitFit(modes=_with_log_sigma(estimates), roots=roots, **fields)
    if fit.trace is not None:
        return _traced_tobit(fit)
    if plugged is not None:
        return fit.fixed_at(_with_log_sigma(plugged), fit.plugged_from)
    return fit.with_draws(fit.normal_around(fit.modes), TOBIT_MIXING)


def _averaged_tobit(draws: np.ndarray, **fields: Any) -> Any:
    fit = AveragedTobitFit(**fields)
    if fit.trace is not None:
        return _traced_tobit(fit)
    return fit.with_draws(fit.as_draws(_with_log_sigma(draws)), TOBIT_MIXING)


def _counts(**fields: Any) -> GeneralizedLinearFit:
    fit = GeneralizedLinearFit(**fields)
    if fit.trace is not None:
        return fit._with_trace(fit.trace, COUNT_MIXING)
    thetas = scattered(fit.modes, fit.roots, 4096, np.random.default_rng(0))
    return fit.with_draws(fit.as_draws(thetas), COUNT_MIXING)


BUILDERS: dict[str, Any] = {
    "Lightweight": Lightweight,
    "LightweightFit": LightweightFit,
    "AveragedPolynomial": AveragedPolynomial,
    "AveragedPolynomialFit": AveragedPolynomialFit,
    "Tobit": Tobit,
    "TobitFit": _tobit,
    "AveragedTobit": AveragedTobit,
    "AveragedTobitFit": _averaged_tobit,
    "GeneralizedLinear": GeneralizedLinear,
    "GeneralizedLinearFit": _counts,
}
