"""Several fits side by side."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightemu.analysis.validation.comparison import Comparison
from lightemu.analysis.validation.scores import LEVEL
from lightemu.errors import InputError
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.canvas import GUIDE, MOST_PANELS
from lightemu.reporting.plots.choice import Names, named

# Each measure's label and target. All are free of units, so that outputs can share an axis.
MEASURES = {
    "error": ("rmse / output's sd", None),
    "width": ("interval width / output's sd", None),
    "coverage": (f"coverage of {LEVEL:.0%} intervals", LEVEL),
    "rmspe": ("rms standardised error", 1),
}


def measures(result: Comparison, outputs: Names = None) -> Figure:
    scores = next(iter(result.validations.values())).scores
    names, spread = named(scores.training.outputs, outputs), pd.Series(scores.spread, scores.training.outputs)
    figure, axes = canvas.panels(len(MEASURES), result.title, size=(4.2, 2.7))
    count, handles = len(result.validations), {}
    for (fit, validation), style, shift in zip(
        result.validations.items(), canvas.styles(count), canvas.shifts(count), strict=True
    ):
        table = validation.per_output
        table = table.assign(width=table["width"] / spread)[table["error"].notna()].reindex(names)
        look: dict[str, Any] = style | {
            "linestyle": "",
            "markersize": 5 if len(names) <= 2 * MOST_PANELS else 1.5,
        }
        for measure, panel in zip(MEASURES, axes, strict=True):
            (handles[fit],) = panel.plot(np.arange(len(names)) + shift, table[measure].to_numpy(), **look)
    for (label, target), panel in zip(MEASURES.values(), axes, strict=True):
        canvas.output_axis(panel, names, label, MOST_PANELS)
        if target is None:
            panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
        else:
            panel.axhline(target, **GUIDE)
    for panel in axes[:2]:
        panel.set_xlabel("")
        panel.tick_params(labelbottom=False)
    canvas.add_legend(figure, handles)
    return figure


def gap(result: Comparison, outputs: Names = None) -> Figure:
    """How each prediction changes when the kernel is taken as known."""
    if not result.pairs:
        raise InputError(
            "No two of these fits are one emulator's plug-in and full Bayes. "
            "Compare {'plug-in': fit, 'full Bayes': fit.sample()}, or leave kind out."
        )
    title = "Plug-in against full Bayes, over every run and output"
    figure, axes = canvas.panels(2 * len(result.pairs), title, columns=2, size=(3.8, 2.8))
    for pair, left, right in zip(result.pairs, axes[::2], axes[1::2], strict=True):
        plug_in, full = (result.validations[name] for name in pair)
        names = named(full.sd.columns, outputs)
        sd = full.sd.where((full.sd > 0) & full.scores.uncertain)[names]
        shifts, ratios = (plug_in.mean - full.mean)[names] / sd, plug_in.sd[names] / sd
        for panel, table, same, label in (
            (left, shifts, 0, "difference of means / fully Bayesian sd"),
            (right, ratios, 1, "plug-in sd / fully Bayesian sd"),
        ):
            panel.hist(table.stack().dropna(), 30, color=canvas.BLUE)
            panel.axvline(same, **GUIDE)
            panel.set(xlabel=label, ylabel="predictions")
            canvas.name_panel(panel, " against ".join(pair), 40)
    return figure
