"""Inputs that move together in the runs, so that the runs cannot tell their effects apart."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components

from lightemu.errors import listing
from lightemu.inputs.kinds import Continuous
from lightemu.inputs.space import Space
from lightemu.inputs.spacing import squared_distances

type Tie = tuple[str, ...]

MOST_UNEXPLAINED = 1 - 0.8**2  # of an input's variance, by those that it is tied to: a correlation of 0.8
FALSE_ALARMS = 1e-3  # the chance of finding any tie among independent inputs
DEGREES = np.array([1, 2, 4, 8])  # of the polynomials in one input that may explain another
MOST_POINTS = 256
NEAR_COPY = 0.02  # the root mean square distance, as a share of each range, within which runs count as one
SMALLEST_CLUSTER, FEWEST_CLUSTERS, CLUSTER_WIDTH = 3, 4, 1.25  # the width is over the gap to any other run
CLUSTERED = 0.85  # the share of the runs that lie in clusters, in a design that is made of them
EXACT = 1e-9  # an unexplained share that is rounding error


def find_ties(space: Space, x: np.ndarray) -> tuple[Tie, ...]:
    """Groups of inputs in which one is, or nearly is, a function of another or a sum or product of others."""
    if len(space) < 2:
        return ()
    most = max(MOST_POINTS, 4 * len(space))
    x = x[np.random.default_rng(0).permutation(len(x))[:most]]
    x = x[_apart(x)]
    if len(x) < 4:
        return ()
    # Each input may be explained by any other at each degree, or by several on two scales.
    level = FALSE_ALARMS / len(space) / 3
    linked = _functions(space, x, level / (len(space) - 1) / len(DEGREES))
    numeric = np.flatnonzero(space.level_counts == 0)
    for values in _on_both_scales(space, x):
        for members in _sums(values, level, (linked | linked.T).any(axis=0)[numeric]):
            linked[numeric[members[0]], numeric[members]] = True
    if not linked.any():
        return ()
    count, group = connected_components(linked, directed=False)
    groups = (tuple(np.array(list(space))[group == number].tolist()) for number in range(count))
    return tuple(names for names in groups if len(names) > 1)


def name_ties(ties: tuple[Tie, ...]) -> str:
    return "; ".join(f"{names[0]!r} with {listing(names[1:], 6)}" for names in ties)


def _ranks(x: np.ndarray) -> np.ndarray:
    """In which no run has much leverage, and any monotonic tie is a straight line."""
    return pd.DataFrame(x).rank().to_numpy() / len(x)


def _standardised(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return centred / np.where(lengths > 0, lengths, np.inf)


def _apart(x: np.ndarray) -> np.ndarray:
    """One run of each clump. Repeats, near copies and clusters are no further evidence of a tie."""
    x = (x - x.min(axis=0)) / np.ptp(x, axis=0).clip(EXACT)
    distances = np.sqrt(squared_distances(x, x))
    near = distances < NEAR_COPY * np.sqrt(x.shape[1])
    # Runs along a tie bunch by chance. Only a third input, and nearly all the runs, show real clusters.
    if x.shape[1] > 2 and ((together := _in_one_cluster(distances)).sum(axis=1) > 1).mean() >= CLUSTERED:
        near |= together
    kept = np.ones(len(x), dtype=bool)
    for row in np.flatnonzero(near.sum(axis=1) > 1):
        kept[row] = not (near[row, :row] & kept[:row]).any()
    return kept


def _in_one_cluster(distances: np.ndarray) -> np.ndarray:
    """Runs by runs: whether they are in a small group that is hardly wider than the gap around it."""
    count = len(distances)
    together, groups = np.eye(count, dtype=bool), [[row] for row in range(count)]
    if count < FEWEST_CLUSTERS * SMALLEST_CLUSTER:
        return together
    for first, second, gap, _ in linkage(distances[np.triu_indices(count, 1)], "single"):
        joined = groups[int(first)], groups[int(second)]
        for rows in joined:
            if SMALLEST_CLUSTER <= len(rows) <= count / FEWEST_CLUSTERS:
                together[np.ix_(rows, rows)] |= distances[np.ix_(rows, rows)].max() < CLUSTER_WIDTH * gap
        groups.append(joined[0] + joined[1])
    return together


def _log_repeats(column: np.ndarray) -> float:
    """The log of the number of ways to shuffle it that change nothing."""
    return special.gammaln(np.unique(column, return_counts=True)[1] + 1).sum()


def _is_tie(unexplained: np.ndarray, terms: Any, points: int, level: float, repeats: Any = 0) -> np.ndarray:
    """Whether regressions leave little, and less than chance would."""
    df = points - 1 - terms
    chance = special.betainc(np.maximum(df, 1) / 2, terms / 2, np.clip(unexplained, EXACT, 1))
    # A few runs may fall in the same order by chance, however exact the fit then is.
    orders = np.exp(special.gammaln(terms + 2) + repeats - special.gammaln(points + 1))
    return (unexplained <= MOST_UNEXPLAINED) & (df >= 2) & (np.maximum(chance, orders) < level)


def _functions(space: Space, x: np.ndarray, level: float) -> np.ndarray:
    """Inputs by inputs: whether the second is nearly a function of the first."""
    ranks, is_factor = _ranks(x), space.level_counts > 0
    targets, linked = _standardised(ranks), np.zeros((len(space), len(space)), dtype=bool)
    powers = np.polynomial.legendre.legvander(2 * ranks.T - 1, DEGREES[-1])
    for at, column in enumerate(x.T):
        values = np.unique(column)
        if len(values) < 2:
            continue
        most = len(values) - 1
        features = column[:, None] == values if is_factor[at] else powers[at, :, : most + 1]
        basis = np.linalg.qr(features.astype(float))[0]
        terms = np.array([most]) if is_factor[at] else np.minimum(DEGREES, most)
        unexplained = 1 - np.cumsum((basis.T @ targets) ** 2, axis=0)[terms]
        unexplained[:, at] = 1
        if (near := np.flatnonzero(unexplained.min(axis=0) <= MOST_UNEXPLAINED)).size:
            repeats = np.array([_log_repeats(x[:, other]) for other in near])
            linked[at, near] = _is_tie(unexplained[:, near], terms[:, None], len(x), level, repeats).any(
                axis=0
            )
    return linked


def _on_both_scales(space: Space, x: np.ndarray) -> Iterator[np.ndarray]:
    """The continuous inputs as they are, and with positive ones logged, so that products are sums."""
    columns = [
        kind.from_unit(column)
        for kind, column in zip(space.values(), x.T, strict=True)
        if isinstance(kind, Continuous)
    ]
    if 3 <= len(columns) < len(x) - 2:
        yield np.column_stack(columns)
        yield np.column_stack([np.log(column) if column.min() > 0 else column for column in columns])


def _sums(values: np.ndarray, level: float, found: np.ndarray) -> Iterator[np.ndarray]:
    """Columns of which the first is nearly a linear combination of the others. None `found` comes first."""
    z = _standardised(values / np.abs(values).max(axis=0).clip(np.finfo(float).tiny))
    points, count = z.shape
    precision = np.linalg.inv(z.T @ z + EXACT * np.eye(count))
    for target in np.flatnonzero(_is_tie(1 / np.diag(precision), count - 1, points, 0.01) & z.any(axis=0)):
        if found[target]:
            continue
        members = _needed(precision, int(target), points)
        others = z[:, members[1:]]
        fitted = others @ np.linalg.lstsq(others, z[:, target])[0]
        # One run that is extreme in two skewed inputs explains most of their variance, but not their order.
        ranks = _standardised(_ranks(np.column_stack([z[:, target], fitted])))
        unexplained = 1 - np.minimum(fitted @ fitted, (ranks[:, 0] @ ranks[:, 1]) ** 2)
        share = level / (count - 1) / special.binom(count - 1, len(members) - 1)
        if _is_tie(unexplained, len(members) - 1, points, share, _log_repeats(values[:, target])):
            found[members] = True
            yield members


def _needed(precision: np.ndarray, target: int, points: int) -> np.ndarray:
    """A column, then those that backward elimination keeps in a regression of it."""
    members = np.r_[target, np.delete(np.arange(len(precision)), target)]
    precision = precision[np.ix_(members, members)]
    by_chance = -2 * np.log(FALSE_ALARMS / len(members))  # about the most that an unrelated column gains
    while len(members) > 2:
        squared_partials = precision[0] ** 2 / np.diag(precision) / precision[0, 0]
        weakest = 1 + squared_partials[1:].argmin()
        if 1 - squared_partials[weakest] < np.exp(-by_chance / (points - len(members))):
            break
        kept, column = np.arange(len(members)) != weakest, precision[weakest]
        precision = (precision - np.outer(column, column / column[weakest]))[np.ix_(kept, kept)]
        members = members[kept]
    return members
