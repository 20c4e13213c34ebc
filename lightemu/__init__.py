"""Bayesian emulators for slow simulators with many outputs."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that each job loads only the libraries it needs.
_HOMES = {
    "DataWarning": "errors",
    "InputError": "errors",
    "Categorical": "inputs.kinds",
    "Continuous": "inputs.kinds",
    "Space": "inputs.space",
    "latin_hypercube": "inputs.designs.hypercubes",
    "extend_design": "inputs.designs.hypercubes",
    "read_space": "inputs.space_file",
    "runs_needed": "models.run_counts",
    "next_runs": "analysis.next_runs",
    "run_simulator": "simulators.running",
    "read_table": "inputs.tables",
    "ConjugatePrior": "inference.conjugate.priors",
    "conjugate_posterior": "inference.conjugate.priors",
    "ConjugateStep": "inference.conjugate.step",
    "KernelStep": "inference.process.step",
    "Fit": "models.fit",
    "Prediction": "models.prediction",
    "Lightweight": "models.lightweight",
    "GaussianProcess": "models.gaussian_process",
    "TimeInputGP": "models.time_input",
    "PrincipalComponentGP": "models.principal_components",
    "DefaultEmulator": "models.default.emulator",
    "Tobit": "models.tobit.emulator",
    "GeneralizedLinear": "models.generalized_linear",
    "ChibStep": "inference.censored.steps",
    "fit": "models.default.emulator",
    "AveragedPolynomial": "models.search.averaged",
    "FieldEmulator": "models.field.emulator",
    "FieldPrediction": "models.field.prediction",
    "Coordinates": "inputs.coordinates",
    "WindPolar": "inputs.coordinates",
    "select_terms": "models.selection",
    "load": "models.loading",
    "main_effects": "sensitivity.effects",
    "joint_effect": "sensitivity.effects",
    "interaction": "sensitivity.effects",
    "sobol": "sensitivity.indices",
    "compare_sobol": "sensitivity.comparison",
    "uncertainty": "sensitivity.uncertainty",
    "SklearnRegressor": "analysis.scikit_learn",
    "validate": "analysis.validation.new_runs",
    "cross_validate": "analysis.validation.cross_validation",
    "compare": "analysis.validation.comparison",
    "history_match": "analysis.matching.history_matching",
    "calibrate": "analysis.matching.calibration",
    "emulator_term": "analysis.matching.emulator_term",
    "plot": "reporting.plotting",
    "write_report": "reporting.report",
}
__all__ = sorted(set(_HOMES) - {"SklearnRegressor"})  # which needs scikit-learn installed


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("lightemu")
    if name in ("kernels", "simulators"):
        return import_module(f"lightemu.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'lightemu' has no attribute {name!r}")
    return getattr(import_module(f"lightemu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
