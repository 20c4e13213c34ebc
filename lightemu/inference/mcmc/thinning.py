"""A few draws that stand for many."""

import numpy as np

SWEEPS = 3
SQUARES_WEIGHT = 0.3  # a wrong spread moves an average less than a wrong centre does


def balanced_draws(draws: np.ndarray, count: int) -> np.ndarray:
    """One row from each of `count` stretches of the draws, chosen to keep their means and variances.

    An average of a smooth function over them is about as good as over four times as many spaced draws.
    """
    whitened = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)[0] * np.sqrt(len(draws))
    stretches = np.array_split(np.hstack([whitened, SQUARES_WEIGHT * (whitened**2 - 1)]), count)
    picks = [len(stretch) // 2 for stretch in stretches]
    imbalance = np.sum([stretch[pick] for stretch, pick in zip(stretches, picks, strict=True)], axis=0)
    for _ in range(SWEEPS):
        for number, stretch in enumerate(stretches):
            offers = imbalance - stretch[picks[number]] + stretch
            picks[number] = int(np.vecdot(offers, offers).argmin())
            imbalance = offers[picks[number]]
    return np.array([part[pick] for part, pick in zip(np.array_split(draws, count), picks, strict=True)])
