"""Figures, colours and labels that every picture shares."""

import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from lightemu.inputs.kinds import Categorical, Input

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
BLUE, ORANGE, RED, GREY = COLOURS[0], COLOURS[1], COLOURS[5], "#777777"
MARKERS = "os^Dv<>P"
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"
# It jumps in the middle, so that the side of a cut-off is never in doubt.
SPLIT = LinearSegmentedColormap.from_list(
    "split", [(0, "#003A5C"), (0.5, COLOURS[4]), (0.5, "#FFF3D6"), (1, RED)]
)
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 1}
PANEL = (2.7, 2.4)  # inches
WIDE = (7.5, 3.2)
MOST_PANELS = 16
NARROWEST = 5.5
TITLE_LETTERS_PER_INCH = 10.5
LONGEST_LABEL = 72
PEAKED = 100  # values whose largest is this many times their median are drawn on a log scale
LOG_RANGE = 1e4  # between the ends of such a scale


class Picture(Figure):
    """A figure that pyplot does not track, so it needs no display and no closing."""

    def _repr_png_(self) -> bytes:
        # A notebook learns to show figures only once pyplot has made one.
        return png(self)


def png(figure: Figure) -> bytes:
    """At the figure's own dpi. It is drawn once, where `savefig` draws it twice."""
    image = io.BytesIO()
    FigureCanvasAgg(figure).print_png(image, pil_kwargs={"compress_level": 4})
    return image.getvalue()


def literal(name: object, width: int = 26) -> str:
    """A user's name, wrapped, and kept from being read as mathematics."""
    text = str(name)
    if len(text) > LONGEST_LABEL:
        text = f"{text[: LONGEST_LABEL // 2]}…{text[-LONGEST_LABEL // 3 :]}"
    return _wrapped(text, width)


def with_unit(name: str, units: Mapping[str, str]) -> str:
    return f"{name} ({units[name]})" if units.get(name) else name


def shared_unit_label(label: str, names: Iterable[str], units: Mapping[str, str]) -> str:
    """For an axis that several outputs share, which has a unit only if they all have that one."""
    unit, *others = {units.get(name, "") for name in names}
    return literal(label if others else with_unit(label, {label: unit}))


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width).replace("$", r"\$")


def number(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e6:
        mantissa, exponent = f"{value:.5e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:g}"


def styles(count: int) -> list[dict[str, Any]]:
    """Series differ in marker as well as in colour."""
    pairs = islice(zip(cycle(COLOURS), cycle(MARKERS)), count)
    return [{"color": colour, "marker": marker} for colour, marker in pairs]


def entitle(figure: Figure, title: str, *notes: str) -> None:
    width = int(figure.get_figwidth() * TITLE_LETTERS_PER_INCH)
    lines = [title, "; ".join(filter(None, notes))]
    text = "\n".join(_wrapped(line, width) for line in lines if line)
    figure.suptitle(text, fontsize=11)
    figure.set_figheight(figure.get_figheight() + 0.2 * text.count("\n"))


def panels(
    count: int,
    title: str,
    *notes: str,
    columns: int | None = None,
    size: tuple[float, float] = PANEL,
    **sharing: Any,
) -> tuple[Figure, list[Axes]]:
    """`count` axes, row by row, under a title and notes on what was left out."""
    columns = columns or (count if count <= 3 else int(np.ceil(np.sqrt(count))))
    rows = -(-count // columns)
    height = (1.4 if count == 1 and size == PANEL else rows) * size[1] + 0.7
    figure = Picture(figsize=(max(columns * size[0], NARROWEST), height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, gridspec_kw={"wspace": 0.06}, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        # They lie on the panel's edge, and measuring them would work out every tick again.
        panel.spines[:].set_in_layout(False)
        panel.tick_params(labelsize=8)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            # An offset or a power in the corner is easily missed, and collides with titles.
            axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    entitle(figure, title, *notes)
    return figure, axes[:count]


def name_panel(panel: Axes, name: object, width: int = 26) -> None:
    # At a given height, a title does not measure the axes each time it is drawn.
    panel.set_title(literal(name, width), fontsize=10, y=1)


def add_legend(figure: Figure, handles: Mapping[str, Any], title: str | None = None) -> None:
    longest = max(map(len, handles))
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.075 * min(longest, 40))))
    legend = figure.legend(
        list(handles.values()),
        [" "] * len(handles),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=9,
        title=title and literal(title, 60),
    )
    for handle in legend.legend_handles:
        if isinstance(handle, Line2D):
            handle.set_markersize(5)
    # Set afterwards, since a legend drops labels that start with an underscore.
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set_text(literal(name, 40))
    figure.set_figheight(figure.get_figheight() + 0.22 * (-(-len(handles) // columns) + bool(title)))


def name_ticks(axis: Axis, names: Iterable[object], most: int = 40) -> None:
    """Names at positions 0, 1, ..., thinned to `most`."""
    labels = [literal(name, 40) for name in names]
    at = spread(len(labels), most)
    crowded = isinstance(axis, XAxis) and len(at) * max(map(len, labels)) > 18
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(at, [labels[position] for position in at], **slant)


def input_axis(panel: Axes, side: str, name: str, kind: Input, units: Mapping[str, str]) -> None:
    """An axis in the input's own units and scale. Levels lie at 0, 1, ..."""
    axis = getattr(panel, f"{side}axis")
    axis.set_label_text(literal(with_unit(name, units), 20), fontsize=9)
    if isinstance(kind, Categorical):
        name_ticks(axis, kind.levels, 12)
        panel.set(**{f"{side}lim": (-0.5, len(kind.levels) - 0.5)})
    elif kind.log:
        panel.set(**{f"{side}scale": "log"})
        if kind.upper < 100 * kind.lower:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_formatter(NullFormatter())


def output_axis(panel: Axes, names: Sequence[str], label: str, most: int = 30) -> None:
    name_ticks(panel.xaxis, names, most)
    panel.set(xlabel="output", ylabel=label, xlim=(-0.5 - len(names) / 100, 1.01 * len(names) - 0.5))


def shifts(count: int) -> np.ndarray:
    """Offsets that set series side by side at one tick."""
    return 0.5 * (np.arange(count) + 0.5) / count - 0.25


def input_positions(kind: Input, encoded: np.ndarray) -> np.ndarray:
    return encoded if isinstance(kind, Categorical) else kind.decode(encoded)


def is_peaked(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() > PEAKED * np.median(values))


def spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def intervals(
    panel: Axes, x: Any, middle: Any, lower: Any, upper: Any, color: str = BLUE, marker: str = "o"
) -> Any:
    """Points on vertical lines. A skewed mean may lie outside its interval, which errorbar refuses."""
    panel.vlines(x, lower, upper, color=color, alpha=0.45, linewidth=1)
    return panel.plot(x, middle, linestyle="", marker=marker, markersize=3.5, color=color)[0]


def band(panel: Axes, x: Any, middle: Any, lower: Any, upper: Any, color: str = BLUE) -> Any:
    panel.fill_between(x, lower, upper, color=color, alpha=0.22, linewidth=0)
    return panel.plot(x, middle, color=color, linewidth=1.5)[0]


def diagonal(panel: Axes, values: Sequence[float] | np.ndarray) -> None:
    if len(values):
        ends = [np.min(values), np.max(values)]
        panel.plot(ends, ends, **GUIDE)
