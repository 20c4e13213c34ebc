"""Bayesian emulators for slow simulators with many outputs."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that each job loads only the libraries it needs.
_HOMES = {
    "DataWarning": "errors",
    "InputError": "errors",
    "Categorical": "inputs.space",
    "Continuous": "inputs.space",
    "Space": "inputs.space",
    "latin_hypercube": "inputs.designs",
    "extend_design": "inputs.designs",
    "read_space": "inputs.design_files",
    "runs_needed": "models.run_counts",
    "next_runs": "analysis.next_runs",
    "run_simulator": "simulators.running",
    "read_table": "inputs.tables",
    "ConjugatePrior": "inference.priors",
    "conjugate_posterior": "inference.priors",
    "ConjugateStep": "inference.conjugate_step",
    "KernelStep": "inference.kernel_step",
    "Fit": "models.base",
    "Prediction": "models.prediction",
    "Lightweight": "models.lightweight",
    "GaussianProcess": "models.gaussian_process",
    "TimeInputGP": "models.time_input",
    "PrincipalComponentGP": "models.principal_components",
    "DefaultEmulator": "models.default",
    "Tobit": "models.tobit",
    "GeneralizedLinear": "models.generalized_linear",
    "ChibStep": "inference.censored_steps",
    "fit": "models.default",
    "AveragedPolynomial": "models.averaged",
    "FieldEmulator": "models.field",
    "FieldPrediction": "models.field_prediction",
    "Coordinates": "inputs.coordinates",
    "WindPolar": "inputs.coordinates",
    "select_terms": "models.selection",
    "load": "models.storage",
    "main_effects": "sensitivity.effects",
    "joint_effect": "sensitivity.effects",
    "interaction": "sensitivity.effects",
    "sobol": "sensitivity.indices",
    "compare_sobol": "sensitivity.comparison",
    "uncertainty": "sensitivity.uncertainty",
    "SklearnRegressor": "analysis.scikit_learn",
    "validate": "analysis.validation",
    "cross_validate": "analysis.cross_validation",
    "compare": "analysis.comparison",
    "history_match": "analysis.history_matching",
    "calibrate": "analysis.calibration",
    "emulator_term": "analysis.emulator_term",
    "plot": "reporting.plotting",
    "write_report": "reporting.report",
}
__all__ = sorted(set(_HOMES) - {"SklearnRegressor"})  # which needs scikit-learn installed


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("lightemu")
    if name == "simulators":
        return import_module("lightemu.simulators")
    if name not in _HOMES:
        raise AttributeError(f"module 'lightemu' has no attribute {name!r}")
    return getattr(import_module(f"lightemu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
