"""How a small chance varies between functions drawn from the posterior.

Counting the drawn values that pass the threshold would miss a chance that comes from the tail of the noise.
So functions are drawn without noise, and the noise is integrated out. Both are put on the scale of a
Student's t that has each point's exact chance, which serves for any likelihood or transform.
"""

import numpy as np
from scipy import special

from lightemu.models.fit import Fit
from lightemu.sensitivity import simulation

FEWEST_POINTS, MOST_POINTS = 256, 512


def drawn_ratios(
    fit: Fit,
    output: int,
    side: int,
    x: np.ndarray,
    masses: np.ndarray,
    chances: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each function's chance over their expectation, to which the points contribute these `masses`."""
    whole, smooth, own = fit.predictive, fit.predictive.without_noise(), np.array([output])
    size = simulation.drawn_points(
        whole, simulation.DRAWN_VALUES, count * len(fit.outputs), FEWEST_POINTS, MOST_POINTS
    )
    # The mean may come from a few wild functions. The usual one fails where failing is likely.
    likely = masses / masses.max() * (chances / chances.max())
    shares = (masses / masses.sum() + likely / likely.sum()) / 2
    rows, repeats = np.unique(rng.choice(len(x), size, p=shares), return_counts=True)
    x, chances, weights = x[rows], chances[rows], repeats * masses[rows] / masses.max() / shares[rows]

    total = whole.moments(x, own)
    with np.errstate(all="ignore"):
        known = smooth.moments(x, own).variance[:, 0] / total.variance[:, 0]
    doubt = np.clip(np.nan_to_num(known, nan=1), 0, 1 - 1e-12)
    df = min(total.df, len(fit.runs))  # No noise is known better than the runs can show it.
    functions = np.array([side * y[:, output] for y in smooth.functions(x, count, rng)])
    places = (np.arange(count) + 0.5) / count
    scores = special.stdtrit(df, places)[functions.argsort(axis=0).argsort(axis=0)]
    noise = np.sqrt(df / special.chdtri(df, rng.permutation(places)))[:, None] * np.sqrt(1 - doubt)
    limits = special.stdtrit(df, np.clip(chances, 1e-100, 1 - 1e-16))
    given = special.ndtr((limits + np.sqrt(doubt) * scores) / noise)
    return given / chances @ weights / weights.sum()
