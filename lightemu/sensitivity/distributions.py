"""The distribution of the inputs, as quadrature rules and as random points. All values are encoded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lightemu.errors import InputError, listing, warn
from lightemu.inputs.containers import has_names
from lightemu.inputs.distributions import Quantile, level_weights, quantile_function
from lightemu.inputs.kinds import Categorical, Continuous, Input
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space
from lightemu.inputs.ties import name_ties
from lightemu.models.fit import Fit, require_fit
from lightemu.sensitivity.tied import Tied

UNIFORM_NODES = 64
# Equal steps in the normal score follow the middle and the tails of any distribution.
SCORES = np.linspace(-6.5, 6.5, 131)
MOST_OUTSIDE = 0.05  # of an input's probability may lie beyond its range without a warning


@dataclass(frozen=True, eq=False)
class Margin:
    """One input's distribution."""

    nodes: np.ndarray
    weights: np.ndarray
    quantile: Quantile

    @classmethod
    def discrete(cls, values: np.ndarray, weights: np.ndarray) -> "Margin":
        """The discrete distribution with these weights on `values`, which must be sorted."""
        values, weights = values[weights > 0].astype(float), weights[weights > 0] / weights.sum()
        ends = np.cumsum(weights)
        nodes, masses = _condensed(values, weights) if len(values) > len(SCORES) else (values, weights)
        return cls(nodes, masses, lambda u: values[np.searchsorted(ends[:-1], u, side="right")])


def _condensed(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two nodes for each bin of neighbouring values, with that bin's mean and variance."""
    place = (np.cumsum(weights) - weights / 2 + (values - values[0]) / np.ptp(values)) / 2
    bins = np.unique((place * UNIFORM_NODES).astype(int), return_inverse=True)[1]
    mass = np.bincount(bins, weights)
    mean = np.bincount(bins, weights * values) / mass
    sd = np.sqrt(np.bincount(bins, weights * (values - mean[bins]) ** 2) / mass)
    return np.r_[mean - sd, mean + sd], np.r_[mass, mass] / 2


@dataclass(frozen=True, eq=False)
class Inputs:
    """Independent `margins`, unless there is a `sample` of whole rows, or some are `tied`."""

    space: Space
    margins: tuple[Margin, ...]
    sample: np.ndarray | None
    description: str
    tied: tuple[Tied, ...] = ()  # only `points` follows these

    def points(self, count: int, rng: np.random.Generator, sets: int = 1) -> list[np.ndarray]:
        """Independent sets of evenly spread points. A sample of at most `count` rows is used whole."""
        from scipy.stats import qmc

        if self.sample is not None:
            size = min(count, len(self.sample))
            return [rng.choice(self.sample, size, replace=False) for _ in range(sets)]
        # Scrambled points are multiples of 2⁻³⁰, and an unbounded input has no quantile at zero.
        unit = qmc.Sobol(sets * len(self.space), seed=rng).random(count) + 2.0**-31
        columns = [margin.quantile(u) for margin, u in zip(self.margins * sets, unit.T, strict=True)]
        points = np.hsplit(np.column_stack(columns), sets)
        for (x, u), tie in product(zip(points, np.hsplit(unit, sets), strict=True), self.tied):
            x[:, tie.positions] = tie.values(u[:, tie.positions], x[:, tie.positions])
        return points


def read_distribution(fit: Fit, distribution: Any, keep_ties: bool = False) -> Inputs:
    """With `keep_ties`, inputs that are tied in the runs stay so, unless each is given a distribution."""
    require_fit(fit)
    runs, space = fit.runs, fit.space
    sample, given, tied = None, {}, list[Tied]()
    if isinstance(distribution, np.ndarray) or (has_names(distribution) and not _is_by_input(distribution)):
        sample = runs.encode(distribution)[0]
        if len(sample) < 2:
            raise InputError(f"The sample of inputs has {len(sample)} row(s). Give at least two.")
        margins = [Margin.discrete(*np.unique(column, return_counts=True)) for column in sample.T]
        description = f"The inputs follow a sample of {len(sample):,} rows."
    elif distribution is None or isinstance(distribution, Mapping):
        given = {name: each for name, each in (distribution or {}).items() if name not in runs.constants}
        positions_of(runs, list(given), "The distribution")
        margins = [_margin(name, kind, given.get(name)) for name, kind in space.items()]
        tied = [Tied.of(runs, names, given) for names in runs.ties if keep_ties and set(names) - set(given)]
        description = _describe(runs, list(given), tied)
    else:
        raise InputError(
            "Give the distribution by input, as in {'speed': scipy.stats.norm(245, 8)}, "
            "or as a table that holds a sample of the inputs."
        )
    beyond = [
        name
        for name, margin in zip(space, margins, strict=True)
        if name in space.continuous and margin.weights[abs(margin.nodes - 0.5) > 0.51].sum() > MOST_OUTSIDE
    ]
    if beyond:
        warn(
            f"Over {MOST_OUTSIDE:.0%} of the distribution of {listing(beyond)} lies outside the range "
            "of the space, where the emulator extrapolates. Narrow the distribution or add runs there."
        )
    return Inputs(space, tuple(margins), sample, description, tuple(tied))


def _is_by_input(distribution: Any) -> bool:
    """An xarray Dataset is a mapping too, but its variables go together row by row."""
    return isinstance(distribution, Mapping | pd.Series) and not hasattr(distribution, "data_vars")


def positions_of(runs: Runs, names: list[Any], role: str) -> list[int]:
    known = list(runs.space)
    for name in names:
        if name not in known:
            cause = "is constant in the runs" if str(name) in runs.constants else "is not an input"
            raise InputError(f"{role} names {name!r}, which {cause}. Choose from {listing(known, 20)}.")
    return [known.index(name) for name in names]


def _describe(runs: Runs, given: list[str], tied: list[Tied]) -> str:
    kept, sentences = tuple(tuple(tie.space) for tie in tied), []
    if kept:
        leaders = [name for names in kept for name in names if name in given]
        sentences.append(
            f"Inputs that move together in the runs count as one, and keep moving as they do there: "
            f"{name_ties(kept)}" + (f", led by {listing(leaders, 4)} as given." if leaders else ".")
        )
    if free := {name: kind for name, kind in runs.space.items() if not any(name in names for names in kept)}:
        own = [name for name in given if name in free]
        subject = "The other inputs" if kept else "The inputs"
        sentences.append(_independent(subject, Space(free), own) + _switches(runs, given))
    if broken := tuple(names for names in runs.ties if names not in kept):
        sentences.append(
            f"In the runs some move together ({name_ties(broken)}), so the emulator has none in much of this "
            "distribution, and what it says of those inputs is a guess."
        )
    return " ".join(sentences)


def _independent(subject: str, space: Space, given: list[str]) -> str:
    text = f"{subject} are independent"
    if given:
        text += f"; {listing(given, 4)} as given"
    if len(given) < len(space):
        text += f"{', the others' if given else ' and'} uniform over their ranges or levels"
    default = {
        name: kind for name, kind in space.items() if isinstance(kind, Continuous) and name not in given
    }
    logged = [name for name, kind in default.items() if kind.log_uniform and not kind.two_valued]
    text += f" ({listing(logged, 4)} on the log scale)." if logged else "."
    if switches := [name for name, kind in default.items() if kind.two_valued]:
        text += f" The two values of {listing(switches, 4)} are equally likely, with nothing between."
    return text


def _switches(runs: Runs, given: list[str]) -> str:
    """Of inputs that were declared as whole ranges."""
    counts = dict(zip(runs.space, runs.value_counts * ~runs.space.two_valued, strict=True))
    names = [name for name in runs.space.continuous if counts[name] == 2 and name not in given]
    if not names:
        return ""
    return (
        f" The runs have only two values of {listing(names, 4)}, and the emulator is unsure between them. "
        "If nothing lies between, declare the input categorical or give the two values as its distribution."
    )


def _margin(name: str, kind: Input, given: Any) -> Margin:
    if isinstance(kind, Categorical):
        return Margin.discrete(np.arange(len(kind.levels)), _level_probabilities(name, kind, given))
    if given is None and kind.two_valued:
        return Margin.discrete(np.arange(2), np.ones(2))
    if isinstance(given, Mapping):
        values = _encoded(name, kind, lambda: list(given))
        order = np.argsort(values)
        return Margin.discrete(values[order], _level_probabilities(name, Categorical(given), given)[order])
    if given is None:
        return _own_margin(kind)
    inverse = quantile_function(name, given)
    if inverse is None:
        values = np.sort(_encoded(name, kind, lambda: np.ravel(given)))
        return Margin.discrete(*np.unique(values, return_counts=True))

    def quantile(u: np.ndarray) -> np.ndarray:
        return _encoded(name, kind, lambda: inverse(u).reshape(u.shape))

    nodes, weights = quantile(special.ndtr(SCORES)), np.exp(-(SCORES**2) / 2)
    if hasattr(given, "pmf") and given.pmf(inverse(np.array(0.5))) > 0:
        whole = np.arange(*inverse(special.ndtr(SCORES[[0, -1]])) + np.array([0, 1]))
        values = np.union1d(whole if len(whole) < 1e6 else [], inverse(special.ndtr(SCORES)))
        return Margin.discrete(kind.to_unit(values), given.pmf(values))
    return Margin(nodes, weights / weights.sum(), quantile)


def _own_margin(kind: Continuous) -> Margin:
    """If a logarithm is in the scale or the distribution, the nodes are placed in it, where all is smooth."""
    nodes, weights = special.roots_legendre(UNIFORM_NODES)
    nodes = (nodes + 1) / 2
    if kind.log_uniform:
        nodes = kind.quantile(nodes)
    elif kind.log:
        weights = weights * kind.from_unit(nodes)
    return Margin(nodes, weights / weights.sum(), kind.quantile)


def _encoded(name: str, kind: Continuous, compute: Callable[[], Any]) -> np.ndarray:
    try:
        values = np.asarray(compute(), dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if not values.size or not np.isfinite(values).all():
        raise InputError(
            f"The distribution of {name!r} gives no finite numbers. Give a scipy distribution with its "
            "parameters, such as scipy.stats.norm(0, 1), a list of values, or one value."
        )
    if kind.log and values.min() <= 0:
        raise InputError(
            f"Input {name!r} is log-scaled, but its distribution reaches {values.min():.3g}. "
            "Give one on positive values, such as scipy.stats.lognorm or truncnorm."
        )
    return kind.to_unit(values)


def _level_probabilities(name: str, kind: Categorical, given: Any) -> np.ndarray:
    chances = level_weights(name, kind, given)
    if abs(chances.sum() - 1) >= 0.011:
        raise InputError(
            f"Input {name!r} needs probabilities that add up to 1 for its levels {listing(kind.levels, 20)}, "
            f"but they add up to {chances.sum():.3g}."
        )
    return chances
