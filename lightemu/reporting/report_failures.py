"""Where in the inputs' space the failed runs lie."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightemu.display import format_number
from lightemu.inputs.kinds import Categorical, Input
from lightemu.inputs.runs import Runs
from lightemu.inputs.space import Space

FALSE_ALARMS = 0.05  # at most this share of random failures is said to cluster
MOST_CUTS = 20


@dataclass(frozen=True)
class Cluster:
    """A part of the space, with the counts of runs inside and outside it."""

    where: str
    failed_inside: int
    inside: int
    failed_outside: int
    outside: int


def failure_clusters(runs: Runs) -> list[Cluster]:
    """Where more runs failed than chance explains, the clearest first, each followed by any denser part."""
    x = np.vstack([runs.x, runs.failed_x])
    failed = np.arange(len(x)) >= len(runs)
    parts = []
    for where, inside in _dense_parts(runs.space, x, failed, np.ones_like(failed)):
        parts.append((where, inside))
        parts += [
            (f"{where} and {also}", core) for also, core in _dense_parts(runs.space, x, failed, inside)[:1]
        ]
    return [
        Cluster(where, failed[inside].sum(), inside.sum(), failed[~inside].sum(), (~inside).sum())
        for where, inside in parts
    ]


def _dense_parts(
    space: Space, x: np.ndarray, failed: np.ndarray, among: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """For each input, the part of its range with most failures by Fisher's exact test, if that is clear."""
    from scipy import stats  # It is slow to import, and most fits have no failed runs.

    found = []
    for (name, kind), values in zip(space.items(), x.T, strict=True):
        parts = [(where, inside & among) for where, inside in _parts(kind, values, failed & among)]
        if parts:
            sizes, failures = np.transpose([(inside.sum(), failed[inside].sum()) for _, inside in parts])
            chances = stats.hypergeom.sf(failures - 1, among.sum(), failed[among].sum(), sizes)
            # Among many cuts and inputs some split unevenly by luck, so the threshold is shared between them.
            if (chance := chances.min() * len(parts) * len(space)) < FALSE_ALARMS:
                where, inside = parts[chances.argmin()]
                found.append((chance, f"{name} is {where}", inside))
    return [(where, inside) for _, where, inside in sorted(found, key=lambda part: part[0])]


def _parts(kind: Input, values: np.ndarray, failed: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The levels that runs failed at, or the ends of the range that a failed run bounds."""
    known = np.isfinite(values)
    if not known[failed].all():
        yield "missing, or a value at which no run succeeded", ~known
    cuts = np.unique(values[failed & known])
    if isinstance(kind, Categorical):
        yield from ((str(kind.levels[int(code)]), values == code) for code in cuts)
        return
    for cut in cuts[np.linspace(0, len(cuts) - 1, min(len(cuts), MOST_CUTS)).round().astype(int)]:
        bound = format_number(float(kind.from_unit(cut)))
        yield f"{bound} or less", values <= cut
        yield f"{bound} or more", values >= cut
