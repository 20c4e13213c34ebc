"""Posterior draws, through ArviZ's own plots."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightemu.errors import InputError
from lightemu.reporting.plots import canvas
from lightemu.reporting.plots.choice import Names, named

ARVIZ_PLOTS = {"posterior": "plot_dist", "trace": "plot_trace", "rank": "plot_rank", "ess": "plot_ess"}
TITLES = {
    "posterior": "Posterior, with means and 95% intervals",
    "trace": "Draws in the order of each chain",
    "rank": "Ranks: chains that agree stay near zero",
    "ess": "Effective sample size across each posterior",
}
MOST_PARAMETERS = 12
BINS = 20
SAMPLE = ("chain", "draw")


def _scalars(variable: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A spread of the variable's entries that vary, each as chains by draws."""
    variable = variable.transpose(*SAMPLE, ...)
    values = variable.to_numpy().reshape(*variable.shape[:2], -1)
    moving = np.flatnonzero((values != values[0, 0]).any(axis=(0, 1)) & np.isfinite(values).all(axis=(0, 1)))
    name = str(variable.attrs.get("input", variable.name))
    if levels := variable.attrs.get("levels"):
        name += f" ({', '.join(f'{code}: {level}' for code, level in enumerate(levels))})"
    for entry in moving[canvas.spread(len(moving), MOST_PARAMETERS)]:
        place = np.unravel_index(entry, variable.shape[2:]) if variable.ndim > 2 else ()
        labels = [str(variable[dim].to_numpy()[at]) for dim, at in zip(variable.dims[2:], place, strict=True)]
        yield f"{name}[{', '.join(labels)}]" if labels else name, values[..., entry] + 0  # not boolean


def _fair_share(variables: list[list[tuple[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """The variables take turns, so that a large one does not crowd out the rest."""
    turns = sorted((turn, at) for at, entries in enumerate(variables) for turn in range(len(entries)))
    shares = Counter(at for _, at in turns[:MOST_PARAMETERS])
    return dict(
        entries[place]
        for at, entries in enumerate(variables)
        for place in canvas.spread(len(entries), shares[at])
    )


def _settled(posterior: Any) -> str:
    """Variables with one value have no panel, though that value may be the main finding."""
    found = []
    for name, variable in posterior.items():
        if variable.ndim == len(SAMPLE) and variable.min() == variable.max():
            value, levels = variable.max().item(), variable.attrs.get("levels")
            found.append(
                f"{variable.attrs.get('input', name)} is {levels[value] if levels else f'{value:g}'}"
            )
    return f"in every draw, {', '.join(found)}" if found else ""


def _options(kind: str, scalars: dict[str, np.ndarray]) -> dict[str, Any]:
    if kind == "posterior":
        # A smooth density would put weight between the levels of a categorical input.
        discrete = any(values.dtype.kind != "f" for values in scalars.values())
        shape = {"kind": "hist", "stats": {"dist": {"bins": BINS}}} if discrete else {"kind": "kde"}
        # ArviZ would print each mean to two figures, which misleads where a range is narrow.
        return {"ci_prob": 0.95, "ci_kind": "eti", "visuals": {"point_estimate_text": False}, **shape}
    return {} if kind == "ess" else {"color": list(canvas.COLOURS)}


def _posterior(result: Any, outputs: Names, inputs: Names) -> Any:
    trace = getattr(result, "trace", result)
    if trace is None or "posterior" not in trace:
        raise InputError("There are no chains to draw. Call fit.sample(), or search with method='mc3'.")
    posterior = trace["posterior"].to_dataset()
    posterior = posterior.drop_vars([name for name, each in posterior.items() if "auxiliary" in each.attrs])
    if outputs is not None:
        if "output" not in posterior.coords:
            raise InputError("These draws are not labelled by output. Leave outputs out.")
        every = posterior["output"].to_numpy().tolist()
        dims = [dim for dim in posterior.dims if posterior[dim].to_numpy().tolist() == every]
        posterior = posterior.sel(dict.fromkeys(dims, named(every, outputs)))
    if inputs is not None:
        own = {variable.attrs.get("input", name): name for name, variable in posterior.items()}
        posterior = posterior[[own[name] for name in named(own, inputs, "variable")]]
    return posterior


def draws(result: Any, outputs: Names = None, inputs: Names = None, *, kind: str) -> Figure:
    import arviz as az
    import xarray as xr
    from arviz_base.labels import MapLabeller
    from matplotlib import pyplot

    posterior = _posterior(result, outputs, inputs)
    scalars = _fair_share([list(_scalars(variable)) for variable in posterior.values()])
    if not scalars:
        raise InputError("Every draw is the same, so there is nothing to draw. Choose other variables.")
    # Plain keys, since a DataTree refuses some of the names that users choose.
    keys = {f"parameter{number}": name for number, name in enumerate(scalars)}
    data = xr.Dataset({key: (SAMPLE, scalars[name]) for key, name in keys.items()})
    data = data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in SAMPLE})
    columns = min(len(keys), 3)
    size = (max(3.2 * columns, canvas.NARROWEST), 2.1 * -(-len(keys) // columns) + 0.8)
    with pyplot.ioff(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The fit has already judged its chains.
        before = set(pyplot.get_fignums())
        try:
            collection = getattr(az, ARVIZ_PLOTS[kind])(
                xr.DataTree.from_dict({"posterior": data}),
                backend="matplotlib",
                labeller=MapLabeller({key: canvas.literal(name, 34) for key, name in keys.items()}),
                col_wrap=columns,
                figure_kwargs={"FigureClass": canvas.Picture, "figsize": size, "layout": "constrained"},
                **_options(kind, scalars),
            )
        finally:
            for opened in set(pyplot.get_fignums()) - before:
                pyplot.close(opened)
    figure = collection.viz["figure"].item()
    for panel in figure.axes:
        panel.title.set_fontsize(10)
        panel.tick_params(labelsize=8)
    total = sum(int(np.prod(variable.shape[2:])) for variable in posterior.values())
    canvas.entitle(
        figure,
        TITLES[kind],
        f"{len(keys)} of {total:,} parameters" if len(keys) < total else "",
        _settled(posterior),
    )
    return figure
