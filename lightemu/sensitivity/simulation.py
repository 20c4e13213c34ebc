"""The Monte Carlo path, for any emulator. Every posterior draw is taken at the same points."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from lightemu.numerics.blocks import blocks
from lightemu.predictive.functionals import CACHED_VALUES
from lightemu.predictive.predictive import DRAWN_VALUES, Predictive
from lightemu.progress import progress_bar
from lightemu.sensitivity.distributions import Inputs

REPLICATES = 8  # independent sets of points, whose scatter gives the error
MEAN_VALUES = 4_000_000


def affordable(values: int, width: int, fewest: int, most: int) -> int:
    """A power of two of points, each of which takes `width` values."""
    return 2 ** int(np.log2(np.clip(values // width, fewest, most)))


def drawn_points(predictive: Predictive, values: int, width: int, fewest: int, most: int) -> int:
    """Under a trace of kernels, many covariances between the points have to be factorised."""
    return fewest if predictive.mixes_kernels else affordable(values, width, fewest, most)


def replicated(predictive: Predictive, estimate: Callable[[Predictive], np.ndarray]) -> np.ndarray:
    """Each replicate may use its own part of a long trace. Their scatter then holds that error too."""
    starts = progress_bar("Integrating", range(REPLICATES))
    return np.array([estimate(predictive.thinned(start, REPLICATES)) for start in starts])


def standard_error(replicates: np.ndarray) -> np.ndarray:
    return replicates.std(axis=0, ddof=1) / np.sqrt(len(replicates))


def plausible(replicates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Their mean plus a draw of its error, so that intervals allow for the integration too."""
    mean, count = replicates.mean(axis=0), len(replicates)
    return mean + np.tensordot(rng.standard_normal(count), replicates - mean, 1) / np.sqrt(
        count * (count - 1)
    )


def simulate(
    predictive: Predictive, x: np.ndarray, draws: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    functions = predictive.functions(x, draws, rng)
    return (next(functions) for _ in progress_bar("Simulating", range(draws)))


def simulated_variances(
    predictive: Predictive,
    inputs: Inputs,
    members: np.ndarray,
    outputs: int,
    draws: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """Replicates of the mean's variances, and posterior draws. `members` is groups by inputs.

    Rows are the whole variance, then the first-order, total and second-order ones.
    """
    sets = 2 * len(members) + 3

    def design(count: int) -> np.ndarray:
        a, b = inputs.points(count, rng, sets=2)
        swapped = [np.where(member, new, old) for old, new in ((a, b), (b, a)) for member in members]
        return np.vstack([a, a, b, *swapped])

    def variances(values: np.ndarray) -> np.ndarray:
        by_set = values.reshape(sets, -1, outputs)
        return np.hstack(
            [_pick_freeze(by_set[..., some]) for some in blocks(outputs, len(values), CACHED_VALUES)]
        )

    count = affordable(MEAN_VALUES, sets * max(outputs, predictive.width // 3), 128, 2048)
    replicates = replicated(predictive, lambda part: variances(part.mean(design(count))))
    x = design(drawn_points(predictive, DRAWN_VALUES, sets * outputs * draws, 128, 1024))
    # The draws have fewer points. The mean at the same points shows their error, which is taken off.
    rough, functions = (
        variances(predictive.thinned(0, REPLICATES).mean(x)),
        simulate(predictive, x, draws, rng),
    )
    return replicates, (variances(values) - rough + plausible(replicates, rng) for values in functions)


def _pick_freeze(values: np.ndarray) -> np.ndarray:
    """From values at A, A again, B, A with each group from B, and B with each group from A."""
    values = values - values[1:3].mean(axis=(0, 1))
    a, again, b = values[:3]
    from_b, from_a = np.split(values[3:], 2)
    # A draw includes the nugget or residual, which is all that differs between two values at one point.
    noise = ((a - again) ** 2).mean(axis=0) / 2
    a = (a + again) / 2
    whole = (values[2:] ** 2).mean(axis=(0, 1)) - noise
    first = ((b - from_a) * (from_b - a)).mean(axis=1) / 2
    total = ((values[0] - from_b) ** 2 + (b - from_a) ** 2).mean(axis=1) / 4 - noise
    left, right = np.array(list(combinations(range(len(first)), 2)), dtype=int).reshape(-1, 2).T
    crossed = from_a.transpose(2, 0, 1) @ from_b.transpose(2, 1, 0) / len(a)
    closed = (crossed[:, left, right] + crossed[:, right, left]).T / 2 - (a * b).mean(axis=0)
    return np.vstack([whole, first, total, closed - first[left] - first[right]])
