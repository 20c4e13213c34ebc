"""`plot`: which picture goes with which result."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lightemu.analysis.cross_validation import cross_validate
from lightemu.analysis.field_validation import FieldValidation
from lightemu.analysis.result import Validation
from lightemu.errors import InputError, require_choice
from lightemu.models.base import Fit
from lightemu.models.field import FieldFit
from lightemu.models.term_search import TermSearch
from lightemu.reporting.plots import designs, effects, indices, validation
from lightemu.reporting.plots.choice import Names
from lightemu.sensitivity.effects import Effect, MainEffects
from lightemu.sensitivity.result import SobolIndices

type Drawers = dict[str, Callable[..., Figure]]

_SCORED: Drawers = {"predicted": validation.predicted, "qq": validation.qq, "zero": validation.censoring}
_VALIDATED: Drawers = _SCORED | {"coverage": validation.coverage}


def _cross_validated(drawers: Drawers) -> Drawers:
    def after_folds(draw: Callable[..., Figure]) -> Callable[..., Figure]:
        return lambda fit, outputs=None: draw(cross_validate(fit), outputs)

    return {kind: after_folds(draw) for kind, draw in drawers.items()}


# For each type: what users call it, and its kinds of picture with the default first.
_PICTURES: dict[type, tuple[str, Drawers]] = {
    pd.DataFrame: ("a design", {"design": designs.design}),
    Fit: (
        "a fit",
        _cross_validated(_VALIDATED)
        | {"runs": lambda fit, inputs=None: designs.fitted_runs(fit.runs, inputs)},
    ),
    FieldFit: (
        "a field's fit",
        _cross_validated(_SCORED)
        | {"runs": lambda fit, inputs=None: designs.fitted_runs(fit.data.runs, inputs)},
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
    TermSearch: ("a term search", {"inclusion": indices.inclusion}),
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
    for result_type, pictures in _PICTURES.items():
        if isinstance(result, result_type):
            return pictures
    subjects = ", ".join(subject for subject, _ in _PICTURES.values())
    raise InputError(f"There is no plot for a {type(result).__name__}. These can be drawn: {subjects}.")
