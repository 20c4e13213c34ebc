"""`plot`: which picture goes with which result."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lightemu.errors import InputError, require_choice
from lightemu.reporting.plots.choice import Names
from lightemu.reporting.plots.posteriors import ARVIZ_PLOTS

# Types and drawers are given by name, so that a picture imports only the analysis that it shows.
type Drawers = dict[str, str]  # from a kind to a module and function under plots/

_SCORED = {"predicted": "validation.predicted", "qq": "validation.qq", "zero": "validation.censoring"}
_VALIDATED = _SCORED | {"coverage": "validation.coverage"}
_SAMPLED = dict.fromkeys(ARVIZ_PLOTS, "posteriors.draws")
_FITTED = {"runs": "designs.fitted_runs", **_SAMPLED}

# For each package and type: what users call it, and its kinds of picture with the default first.
_PICTURES: dict[str, tuple[str, Drawers]] = {
    "pandas.DataFrame": ("a design", {"design": "designs.design"}),
    "lightemu.Fit": ("a fit", _VALIDATED | _FITTED | {"inclusion": "indices.inclusion"}),
    "lightemu.FieldFit": ("a field's fit", _SCORED | _FITTED),
    "lightemu.Validation": ("a validation", _VALIDATED),
    "lightemu.MainEffects": ("main effects", {"curves": "effects.main"}),
    "lightemu.Effect": (
        "a joint effect or interaction",
        {"curves": "effects.curves", "surface": "effects.surface"},
    ),
    "lightemu.SobolIndices": (
        "Sobol indices",
        {
            "indices": "indices.indices",
            "bars": "indices.bars",
            "heatmap": "indices.heat_map",
            "pairs": "indices.pairs",
        },
    ),
    "lightemu.TermSearch": ("a term search", {"inclusion": "indices.inclusion"} | _SAMPLED),
    "lightemu.Prediction": (
        "a prediction",
        {
            "prediction": "predictions.prediction",
            "points": "predictions.points",
            "profile": "predictions.profiles",
        },
    ),
    "lightemu.Uncertainty": (
        "an uncertainty analysis",
        {
            "uncertainty": "predictions.uncertainty",
            "draws": "predictions.uncertainty_draws",
            "profile": "predictions.uncertainty_profile",
        },
    ),
    "lightemu.FieldPrediction": ("a predicted field", {"maps": "fields.prediction"}),
    "xarray.DataArray": ("a field as a DataArray", {"maps": "fields.maps"}),
    "lightemu.Comparison": ("a comparison", {"measures": "comparisons.measures", "gap": "comparisons.gap"}),
    "lightemu.HistoryMatch": ("a history match", {"implausibility": "matching.implausibility"}),
    "lightemu.Calibration": ("a calibration", _SAMPLED),
    "xarray.DataTree": ("a trace", _SAMPLED),
}


def plot(result: Any, kind: str | None = None, outputs: Names = None, *, inputs: Names = None) -> Figure:
    """Draw a design, a fit, or the result of any analysis.

    Parameters
    ----------
    result : object
        What to draw.
    kind : str, optional
        Which of the result's pictures. By default, its first.
    outputs, inputs : str or list of str, optional
        Those to show. By default a picture shows as many as stay readable, and its title says which.

    Returns
    -------
    matplotlib.figure.Figure
        It shows as the last line of a notebook cell or through `display`, and `savefig` writes it. pyplot
        does not hold it, so it needs no closing.
    """
    subject, drawers = _pictures_of(result)
    kind = next(iter(drawers)) if kind is None else kind
    require_choice(f"For {subject}, kind", kind, drawers)
    draw = _drawer(drawers[kind], kind)
    given = {name: value for name, value in (("outputs", outputs), ("inputs", inputs)) if value is not None}
    for option, value in given.items():
        if option not in inspect.signature(draw).parameters:
            raise InputError(f"The {kind!r} plot of {subject} has no {option} to choose. Leave {option} out.")
        given[option] = list(value) if isinstance(value, Iterator) else value
    return draw(result, **given)


def _drawer(name: str, kind: str) -> Callable[..., Figure]:
    module, function = name.split(".")
    draw = getattr(import_module(f"lightemu.reporting.plots.{module}"), function)
    return partial(draw, kind=kind) if kind in _SAMPLED else draw


def _pictures_of(result: object) -> tuple[str, Drawers]:
    if isinstance(result, pd.DataFrame) and result.columns.names == ["quantity", "fit"]:
        return "compared Sobol indices", {"indices": "indices.side_by_side"}
    for ancestor in type(result).__mro__:
        if pictures := _PICTURES.get(f"{ancestor.__module__.partition('.')[0]}.{ancestor.__name__}"):
            return pictures
    subjects = ", ".join(subject for subject, _ in _PICTURES.values())
    raise InputError(f"There is no plot for a {type(result).__name__}. These can be drawn: {subjects}.")
