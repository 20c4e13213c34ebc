"""Values that disagree wildly with what the other runs imply, as after a wrong unit, sign or row.

An emulator bends to such a value and so hides it. The judges are therefore a few Gaussian processes with
fixed kernels, on a few scales. Each sets aside the runs that it finds least likely, and the one that then
explains an output best has the say. So a skewed output is judged on a log scale, and a noisy one with noise.
"""

import numpy as np
from scipy.linalg import lapack

from lightemu.inputs.spacing import squared_distances

FEWEST_RUNS = 12
# These bound the cost. A pattern is a set of runs that some outputs can be judged on.
MOST_RUNS, MOST_OUTPUTS, MOST_PATTERNS = 200, 32, 6
MOST_WILD = 8  # in one output, and at most a sixth of the runs. More are a feature of the simulator.
# Squared distances are multiplied by a rate, and average 1.
RATES_AND_NUGGETS = ((0.03, 1e-8), (0.3, 1e-6), (2.0, 1e-4), (0.1, 1e-3), (0.5, 0.03), (0.3, 1.0))
SURPRISE = 8.0  # the log odds against a run being corrupt
WILD_RESIDUAL = 7.0  # in predictive sds. Honest simulators have far heavier tails than a normal.
# At a real peak or jump, the runs nearby are hard to predict too.
NEIGHBOURS, BEYOND_NEIGHBOURS = 5, 4.0
# In sds of the output, on the judge's scale and as given. A smaller miss does little harm, however clear.
WILD_MISS, WILD_MISS_AS_GIVEN = 0.8, 0.1
WILD_REACH = 10.0  # times as far from the median as any run that is kept needs no other evidence
PILE = 0.2  # the share of the runs at one value that makes it a floor or a ceiling
LONE_REACH = 2.0


def find_wild(x: np.ndarray, is_level: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which values of `y` are wild. `x` is encoded, and `is_level` marks its categorical inputs."""
    wild = np.zeros(y.shape, dtype=bool)
    if len(y) < FEWEST_RUNS:
        return wild
    outputs = _outputs_to_check(y)
    usable = _informative(y[:, outputs])
    patterns: dict[bytes, list[int]] = {}
    for at in np.flatnonzero(usable.sum(axis=0) >= FEWEST_RUNS):
        patterns.setdefault(usable[:, at].tobytes(), []).append(int(at))
    for columns in sorted(patterns.values(), key=len, reverse=True)[:MOST_PATTERNS]:
        rows = np.flatnonzero(usable[:, columns[0]])
        values = np.ix_(rows, outputs[columns])
        wild[values] = _wild_among(x[rows], is_level, y[values])
    return wild


def robust_spread(y: np.ndarray) -> np.ndarray:
    """Each output's sd, with its furthest value at most twice as far from the mean of the rest as any other.

    A quantile's spread would be far too small for a skewed output, whose large values are what matter.
    """
    sd, centre = (np.nanstd, np.nanmean) if np.isnan(y).any() else (np.std, np.mean)
    if len(y) < FEWEST_RUNS:
        return sd(y, axis=0)
    gaps = y - centre(y, axis=0)
    furthest = np.nan_to_num(np.abs(gaps)).argmax(axis=0), np.arange(y.shape[1])
    lone = gaps[furthest]
    shift = lone / np.maximum((~np.isnan(y)).sum(axis=0) - 1, 1)
    gaps += shift
    gaps[furthest] = 0
    reach = LONE_REACH * np.nanmax(np.abs(gaps), axis=0)
    reach[reach <= 1e-9 * np.abs(lone)] = np.inf  # It is all the spread that there is.
    gaps[furthest] = np.clip(lone + shift, -reach, reach)
    return sd(gaps, axis=0)


def _outputs_to_check(y: np.ndarray) -> np.ndarray:
    """Of many, some are spread evenly, for a run that is wrong throughout, and the rest are most extreme."""
    outputs = np.arange(y.shape[1])
    if len(outputs) > MOST_OUTPUTS:
        gaps = y - y.mean(axis=0) if not np.isnan(y).any() else np.nan_to_num(y - np.nanmean(y, axis=0))
        gaps *= gaps
        lone = gaps.max(axis=0) / np.maximum(gaps.sum(axis=0), np.finfo(float).tiny)
        even = np.linspace(0, len(outputs) - 1, MOST_OUTPUTS // 2).astype(int)
        outputs = np.union1d(even, np.argsort(-lone)[: MOST_OUTPUTS // 2])
    return outputs


def _informative(y: np.ndarray) -> np.ndarray:
    """The values that are there and not in a pile, which would say nothing of how large the rest can be."""
    usable, ordered = ~np.isnan(y), np.sort(y, axis=0)
    counts = usable.sum(axis=0)
    for share in (PILE / 2, 1 - PILE / 2):
        piled = y == ordered[(share * counts).astype(int), np.arange(y.shape[1])]
        usable &= ~(piled & (piled.sum(axis=0) >= PILE * counts))
    return usable


def _wild_among(x: np.ndarray, is_level: np.ndarray, y: np.ndarray) -> np.ndarray:
    wild = np.zeros(y.shape, dtype=bool)
    lower, middle, upper = np.quantile(y, [0.25, 0.5, 0.75], axis=0)
    # An output that is next to one value in most runs, like a tail of a plume, has no usual size.
    size = np.abs([lower, upper]).max(axis=0)
    usable = np.flatnonzero(np.minimum(middle - lower, upper - middle) > 1e-9 * size)
    if not len(usable):
        return wild
    width = (upper - lower)[usable]
    y, zero = (y[:, usable] - middle[usable]) / width, -middle[usable] / width
    y = y.clip(-1e30, 1e30)  # Their squares must not overflow.
    relevance, misfit = _additive_fit(x, is_level, y)
    rows = np.arange(len(y))
    if len(rows) > MOST_RUNS:
        worst = np.argsort(-misfit)[: MOST_RUNS // 4]
        others = np.random.default_rng(0).choice(
            np.delete(rows, worst), MOST_RUNS - len(worst), replace=False
        )
        rows = np.r_[worst, others]
    wild[np.ix_(rows, usable)] = _set_aside(*_precisions(x[rows], is_level, relevance), y[rows], zero)
    return wild


def _additive_fit(x: np.ndarray, is_level: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a parabola in each input: how much each input matters, and each run's largest misfit."""
    terms = np.stack([x - x.mean(axis=0), (x - x.mean(axis=0)) ** 2], axis=2)
    terms -= terms.mean(axis=0)
    terms /= np.maximum(terms.std(axis=0), 1e-9)
    design, tamed = terms.reshape(len(x), -1), np.arcsinh(y)
    clipped = tamed.clip(-1.2, 1.2)
    targets = np.hstack([clipped, tamed])
    targets -= targets.mean(axis=0)
    slopes = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ targets)
    misfit = np.abs(targets - design @ slopes)[:, y.shape[1] :]
    relevance = (slopes[:, : y.shape[1]] ** 2).reshape(x.shape[1], -1).sum(axis=1)
    return relevance, (misfit / (misfit.mean(axis=0) + 1e-12)).max(axis=1)


def _precisions(
    x: np.ndarray, is_level: np.ndarray, relevance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each kernel's precision about an unknown mean and log determinant, and the distances that matter."""
    precisions, log_dets = [], []
    for weights in (np.ones(len(relevance)), relevance + 0.01 * relevance.mean() + 1e-12):
        scaled = (x * np.sqrt(weights) / np.maximum(x.std(axis=0), 1e-9))[:, ~is_level]
        squares = squared_distances(scaled, scaled)
        for codes, weight in zip(x.T[is_level], weights[is_level], strict=True):
            squares += 4 * weight * (codes[:, None] != codes)
        distances = np.sqrt(5 * squares / max(squares.mean(), 1e-12))
        for rate, nugget in RATES_AND_NUGGETS:
            r = np.sqrt(rate) * distances
            covariance = (1 + r + r * r / 3) * np.exp(-r)  # Matérn 5/2
            covariance.flat[:: len(x) + 1] += nugget
            factor = lapack.dpotrf(covariance, lower=True)[0]
            inverse = lapack.dtrtri(factor, lower=True)[0]
            precision = inverse.T @ inverse
            sums = precision.sum(axis=0)
            precisions.append(precision - np.outer(sums, sums / sums.sum()))
            log_dets.append(2 * np.log(factor.diagonal()).sum() + np.log(sums.sum()))
    return np.array(precisions), np.array(log_dets), distances


def _scales(y: np.ndarray, zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales by outputs by runs: the values as given, with tails drawn in and as logs, and log slopes."""
    y, zero = y.T, zero[:, None]
    # Below this size the log turns linear, so that it takes zeros and either sign.
    sizes = np.abs(y - zero)
    sizes = np.where(sizes > 0, sizes, np.median(sizes, axis=1, keepdims=True))  # Zeros give no size.
    small = np.maximum(np.quantile(sizes, 0.05, axis=1, keepdims=True), 1e-9)
    centres, widths = np.array([0 * zero, zero]), np.array([np.ones_like(small), small])
    values = np.concatenate([[y], np.arcsinh((y - centres) / widths)])
    log_slopes = np.concatenate([[0 * y], -np.log(np.hypot(y - centres, widths))])
    return values - np.median(values, axis=2, keepdims=True), log_slopes


def _set_aside(
    precisions: np.ndarray, log_dets: np.ndarray, distances: np.ndarray, y: np.ndarray, zero: np.ndarray
) -> np.ndarray:
    """Every judge of every output leaves out its worst run, then the next, by updating its precision."""
    (count, outputs), most = y.shape, min(MOST_WILD, len(y) // 6)
    values, log_slopes = _scales(y, zero)
    kernel, scale, output = np.indices((len(precisions), *values.shape[:2])).reshape(3, -1)
    judges = np.arange(len(kernel))
    weighted = (values.reshape(-1, count) @ precisions).reshape(-1, count)
    values, log_slopes = values[scale, output], log_slopes[scale, output]
    diagonal = precisions.diagonal(axis1=1, axis2=2)[kernel]
    # A corrupt value may be of any size: its log density, over that of an honest one, less the odds.
    as_corrupt = -np.log(6 * (1 + np.abs(y.T))) - SURPRISE
    rounding = 1e-12 * (1 + np.abs(weighted * values).sum(axis=1))  # all that a huge value leaves behind
    fixed = log_slopes.sum(axis=1) - log_dets[kernel] / 2
    updates, order, evidence = np.zeros((len(judges), most, count)), np.zeros((len(judges), most), int), []
    for step in range(most + 1):
        df = count - 1 - step
        squares = np.maximum((weighted * values).sum(axis=1), rounding)
        evidence.append(fixed - df / 2 * (np.log(2 * np.pi * squares / df) + 1))
        if step == most:
            break
        order[:, step] = worst = (weighted**2 / diagonal).argmax(axis=1)
        pivot = diagonal[judges, worst]
        column = precisions[kernel, worst] - np.einsum(
            "js,jsr->jr", updates[judges, :step, worst], updates[:, :step]
        )
        updates[:, step] = column / np.sqrt(pivot)[:, None]
        weighted = weighted - column * (weighted[judges, worst] / pivot)[:, None]
        diagonal = np.maximum(diagonal - updates[:, step] ** 2, 1e-12)
        weighted[judges, worst], diagonal[judges, worst] = 0, np.inf
        fixed = fixed - np.log(pivot) / 2 - log_slopes[judges, worst] + as_corrupt[output, worst]
    best = np.reshape(evidence, (-1, outputs)).argmax(axis=0) * outputs + np.arange(outputs)
    wild = np.zeros(y.shape, dtype=bool)
    for at, (steps, judge) in enumerate(zip(*np.divmod(best, len(judges)), strict=True)):
        if steps:
            aside = order[judge, :steps]
            wild[aside, at] = _confirmed(precisions[kernel[judge]], distances, values[judge], y[:, at], aside)
    return wild


def _confirmed(
    precision: np.ndarray, distances: np.ndarray, values: np.ndarray, y: np.ndarray, aside: np.ndarray
) -> np.ndarray:
    """Which of the runs set aside miss by far more than the others do, and by enough to matter."""
    weighted, covariance = precision @ values, np.linalg.inv(precision[np.ix_(aside, aside)])
    misses, rest = covariance @ weighted[aside], np.delete(np.arange(len(y)), aside)
    across = precision[np.ix_(rest, aside)]
    residuals = np.empty(len(y))
    residuals[aside] = misses / np.sqrt(covariance.diagonal())
    left = np.maximum(precision.diagonal()[rest] - (across @ covariance * across).sum(axis=1), 1e-12)
    residuals[rest] = (weighted[rest] - across @ misses) / np.sqrt(left)
    residuals = np.abs(residuals) / np.sqrt(np.mean(residuals[rest] ** 2) + 1e-24)
    distances = distances[aside]
    distances[np.arange(len(aside)), aside] = np.inf
    company = residuals[np.argsort(distances, axis=1)[:, :NEIGHBOURS]].max(axis=1)
    stands_out = residuals[aside] > np.maximum(WILD_RESIDUAL, BEYOND_NEIGHBOURS * company)
    matters = np.abs(misses) > WILD_MISS * values[rest].std()
    order = np.argsort(y)
    expected = np.interp(values[aside] - misses, values[order], y[order])
    matters &= np.abs(y[aside] - expected) > WILD_MISS_AS_GIVEN * y[rest].std()
    return (stands_out & matters) | (np.abs(y[aside]) > WILD_REACH * np.abs(y[rest]).max())
