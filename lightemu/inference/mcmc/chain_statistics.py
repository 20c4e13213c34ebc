"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

The figures are ArviZ's. It takes quantities one at a time, and is slow to import, which would
cost more than a quick sampler does. Arrays are quantities by chains by draws.
"""

import numpy as np
from scipy import fft, special

TAILS = (0.05, 0.95)


def chain_statistics(draws: np.ndarray) -> np.ndarray:
    """For each quantity: R-hat, then the bulk and the tail effective sample sizes."""
    split = _halves(draws)
    scores = _normal_scores(split)
    # One chain is compared with itself, half against half.
    compared = split if draws.shape[1] > 1 else _halves(split)
    folded = np.abs(compared - np.median(compared, axis=(1, 2), keepdims=True))
    with np.errstate(invalid="ignore", divide="ignore"):
        bulk = _r_hat(scores if compared is split else _normal_scores(compared))
        r_hat = np.where((tail := _r_hat(_normal_scores(folded))) > bulk, tail, bulk)
        ends = np.quantile(draws, TAILS, axis=(1, 2), keepdims=True)
        tails = np.minimum(*(_effective_size((split <= end).astype(float)) for end in ends))
        figures = np.column_stack([r_hat, _effective_size(scores), tails])
    return np.where(np.isnan(draws).any(axis=(1, 2))[:, None], np.nan, figures)


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Of the ranks over all chains. Ties share their mean rank, so ranks come in halves."""
    size = draws[0].size
    by_half_rank = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty((len(draws), size))
    for values, row in zip(draws.reshape(-1, size), scores, strict=True):
        order = np.argsort(values)
        ordered = values[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        row[order] = np.repeat(by_half_rank[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(draws.shape)


def _r_hat(draws: np.ndarray) -> np.ndarray:
    between, within = draws.mean(axis=2).var(axis=1, ddof=1), draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + 1 - 1 / draws.shape[2])


def _effective_size(draws: np.ndarray) -> np.ndarray:
    _, chains, length = draws.shape
    means, padded, total = draws.mean(axis=2), fft.next_fast_len(2 * length, real=True), chains * length
    spectrum = fft.rfft(draws - means[..., None], padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    within = covariance[:, :1]
    correlation = 1 - (within * length / (length - 1) - covariance) / (
        within + means.var(axis=1, ddof=1, keepdims=True)
    )
    correlation[:, 0] = 1
    # Geyer's rule sums pairs of lags while they are positive, and makes them monotone.
    count = max(1, (length - 1) // 2)
    even = correlation[:, : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    stop = np.argmax(np.c_[pairs[:, :-1] <= 0, np.ones(len(pairs), dtype=bool)], axis=1)[:, None]
    summed = np.where(np.arange(count) < stop, np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    last = np.take_along_axis(np.where(pairs >= 0, even, np.maximum(even, 0)), stop, axis=1)[:, 0]
    time = np.maximum(2 * summed + last - 1, 1 / np.log10(total))
    return np.where(np.ptp(draws, axis=(1, 2)) > 0, total / time, total)
