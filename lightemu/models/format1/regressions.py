"""Polynomial emulators, from format 1."""

from typing import Any

from lightemu.models.generalized_linear import GeneralizedLinear, GeneralizedLinearFit
from lightemu.models.lightweight import Lightweight, LightweightFit
from lightemu.models.search.averaged import AveragedPolynomial, AveragedPolynomialFit
from lightemu.models.tobit.average import AveragedTobit, AveragedTobitFit
from lightemu.models.tobit.emulator import Tobit, TobitFit

BUILDERS: dict[str, Any] = {
    "Lightweight": Lightweight,
    "LightweightFit": LightweightFit,
    "AveragedPolynomial": AveragedPolynomial,
    "AveragedPolynomialFit": AveragedPolynomialFit,
    "Tobit": Tobit,
    "TobitFit": TobitFit,
    "AveragedTobit": AveragedTobit,
    "AveragedTobitFit": AveragedTobitFit,
    "GeneralizedLinear": GeneralizedLinear,
    "GeneralizedLinearFit": GeneralizedLinearFit,
}
