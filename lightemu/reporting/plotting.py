"""`plot`: which picture goes with which result."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from lightemu.analysis.matching.calibration import Calibration
from lightemu.analysis.matching.history_matching import HistoryMatch
from lightemu.analysis.validation.comparison import Comparison
from lightemu.analysis.validation.cross_validation import cross_validate
from lightemu.analysis.validation.fields import FieldValidation
from lightemu.analysis.validation.result import Validation
from lightemu.errors import InputError, require_choice
from lightemu.models.field.fit import FieldFit
from lightemu.models.field.prediction import FieldPrediction
from lightemu.models.fit import Fit
from lightemu.models.prediction import Prediction
from lightemu.models.search.result import TermSearch
from lightemu.reporting.plots import (
    comparisons,
    designs,
    effects,
    fields,
    indices,
    matching,
    posteriors,
    predictions,
    validation,
)
from lightemu.reporting.plots.choice import Names
from lightemu.sensitivity.effects import Effect, MainEffects
from lightemu.sensitivity.result import SobolIndices
from lightemu.sensitivity.uncertainty import Uncertainty

type Drawers = dict[str, Callable[..., Figure]]

_SCORED: Drawers = {"predicted": validation.predicted, "qq": validation.qq, "zero": validation.censoring}
_VALIDATED: Drawers = _SCORED | {"coverage": validation.coverage}
_SAMPLED: Drawers = {kind: partial(posteriors.draws, kind=kind) for kind in posteriors.ARVIZ_PLOTS}
_FITTED: Drawers = {"runs": designs.fitted_runs, **_SAMPLED}


def _cross_validated(drawers: Drawers) -> Drawers:
    def after_folds(draw: Callable[..., Figure]) -> Callable[..., Figure]:
        return lambda fit, outputs=None: draw(cross_validate(fit), outputs)

    return {kind: after_folds(draw) for kind, draw in drawers.items()}


# For each type: what users call it, and its kinds of picture with the default first.
_PICTURES: dict[type, tuple[str, Drawers]] = {
    pd.DataFrame: ("a design", {"design": designs.design}),
    Fit: (
        "a fit",
        _cross_validated(_VALIDATED) | _FITTED | {"inclusion": indices.inclusion},
    ),
    FieldFit: (
        "a field's fit",
        _cross_validated(_SCORED) | _FITTED,
    ),
    Validation: ("a validation", _VALIDATED),
    FieldValidation: ("a field's validation", _SCORED),
    MainEffects: ("main effects", {"curves": effects.main}),
    Effect: ("a joint effect or interaction", {"curves": effects.curves, "surface": effects.surface}),
    SobolIndices: (
        "Sobol indices",
        {
            "indices": indices.indices,
            "bars": indices.bars,
            "heatmap": indices.heat_map,
            "pairs": indices.pairs,
        },
    ),
    TermSearch: ("a term search", {"inclusion": indices.inclusion} | _SAMPLED),
    Prediction: (
        "a prediction",
        {"prediction": predictions.prediction, "points": predictions.points, "profile": predictions.profiles},
    ),
    Uncertainty: (
        "an uncertainty analysis",
        {
            "uncertainty": predictions.uncertainty,
            "draws": predictions.uncertainty_draws,
            "profile": predictions.uncertainty_profile,
        },
    ),
    FieldPrediction: ("a predicted field", {"maps": fields.prediction}),
    xr.DataArray: ("a field as a DataArray", {"maps": fields.maps}),
    Comparison: ("a comparison", {"measures": comparisons.measures, "gap": comparisons.gap}),
    HistoryMatch: ("a history match", {"implausibility": matching.implausibility}),
    Calibration: ("a calibration", _SAMPLED),
    xr.DataTree: ("a trace", _SAMPLED),
}


def plot(result: Any, kind: str | None = None, outputs: Names = None, *, inputs: Names = None) -> Figure:
    """Draw a design, a fit, or the result of any analysis.

    `kind` picks among a result's pictures. `outputs` and `inputs` take a name or several; without them a
    picture shows as many as stay readable, and its title says which. The figure shows as the last line of a
    notebook cell or through `display`, and `savefig` writes it. pyplot does not hold it, so it needs no
    closing.
    """
    subject, drawers = _pictures_of(result)
    kind = next(iter(drawers)) if kind is None else kind
    require_choice(f"For {subject}, kind", kind, drawers)
    given = {name: value for name, value in (("outputs", outputs), ("inputs", inputs)) if value is not None}
    for option, value in given.items():
        if option not in inspect.signature(drawers[kind]).parameters:
            raise InputError(f"The {kind!r} plot of {subject} has no {option} to choose. Leave {option} out.")
        given[option] = list(value) if isinstance(value, Iterator) else value
    return drawers[kind](result, **given)


def _pictures_of(result: object) -> tuple[str, Drawers]:
    if isinstance(result, pd.DataFrame) and result.columns.names == ["quantity", "fit"]:
        return "compared Sobol indices", {"indices": indices.side_by_side}
    for result_type, pictures in _PICTURES.items():
        if isinstance(result, result_type):
            return pictures
    subjects = ", ".join(subject for subject, _ in _PICTURES.values())
    raise InputError(f"There is no plot for a {type(result).__name__}. These can be drawn: {subjects}.")
