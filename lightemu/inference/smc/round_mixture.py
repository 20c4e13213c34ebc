"""A proposal with few parameters: a mixture of spheres, flattened along any very narrow directions.

Among many inputs, a full covariance that is fitted to the walkers' own states has directions that are narrow
by chance. The walkers then stay in them, and the next fit is narrower still. Spheres cannot collapse so.
"""

import numpy as np

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import NARROW

COUNTS = (1, 2, 4, 8, 16)  # of components
SWEEPS = 8
THIN = 0.08  # a variance, where the prior has 1
PLAIN_MOMENT = 1.7  # Directions with a smaller mean square share one variance, and have no modes.
FEWEST_PLAIN = 3  # Fewer cost little, and may hold a rare mode.
DF = 20.0
REDUNDANCY = 20  # states that are worth one independent point


def round_mixture(positions: np.ndarray, rng: np.random.Generator) -> MixtureProposal:
    """With as many components as Akaike's criterion finds worth having."""
    size, centre = positions.shape[1], positions.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(positions.T)))
    thin, others = axes[:, variances < THIN], axes[:, variances >= THIN]
    # Moments about the origin show a shift and a pair of opposite modes alike.
    moments, turns = np.linalg.eigh((positions @ others).T @ (positions @ others) / len(positions))
    plain = moments < PLAIN_MOMENT
    plain &= plain.sum() > FEWEST_PLAIN
    active, idle = others @ turns[:, ~plain], others @ turns[:, plain]
    counts, centres, spreads = _best_spheres(positions @ active, rng)

    widths = np.empty((len(counts), size))
    along_active, along_thin, along_idle = np.hsplit(widths, [active.shape[1], size - idle.shape[1]])
    along_active[:] = spreads[:, None]
    along_thin[:] = np.maximum(variances[variances < THIN], 1e-28)
    along_idle[:] = moments[plain].mean() if plain.any() else 1
    # A half-space's chance falls off more slowly than its spread suggests.
    widths *= np.where(widths < NARROW, 2, 1)
    roots = np.linalg.qr((np.hstack([active, thin, idle]) * np.sqrt(widths)[:, None]).mT, mode="r").mT
    # A mode's share of the walkers is unreliable, so the weights are evened out.
    weights = np.sqrt(counts) / np.sqrt(counts).sum()
    return MixtureProposal(
        weights, centres @ active.T + centre @ thin @ thin.T, roots, np.linalg.inv(roots), DF
    )


def _best_spheres(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    best, found, failures = -np.inf, (np.ones(1), points[:1], np.ones(1)), 0
    for count in COUNTS if points.shape[1] else ():
        log_likelihood, counts, centres, spreads = _spheres(points, count, rng)
        score = log_likelihood / REDUNDANCY - count * (points.shape[1] + 2)
        if score > best:
            best, found, failures = score, (counts, centres, spreads), 0
        elif (failures := failures + 1) == 2:
            break
    return found


def _spheres(
    points: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The log likelihood, and each normal's count, centre and variance, by EM."""
    size, squares = points.shape[1], np.vecdot(points, points)

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.maximum(squares - 2 * centres @ points.T + np.vecdot(centres, centres)[:, None], 0)

    seeds, nearest = [], np.zeros(len(points))
    for number in range(count):
        # The farthest of a few is in a mode that has no seed yet, more often than k-means++ would find it.
        tried = rng.integers(len(points), size=30)
        seeds.append(distances(points[[tried[nearest[tried].argmax()]]])[0])
        nearest = np.minimum(nearest, seeds[-1]) if number else seeds[0]
    shares = np.eye(count)[:, np.argmin(seeds, axis=0)]
    for _ in range(SWEEPS):
        counts = shares.sum(axis=1) + 1e-12
        centres = shares @ points / counts[:, None]
        gaps = distances(centres)
        scatter = np.vecdot(shares, gaps) / size
        spreads = (scatter + 10 * scatter.sum() / len(points)) / (counts + 10) + 1e-12
        logs = (np.log(counts) - size / 2 * np.log(spreads))[:, None] - gaps / (2 * spreads[:, None])
        top = logs.max(axis=0)
        shares = np.exp(np.maximum(logs - top, -50))
        shares /= (totals := shares.sum(axis=0))
    return float((top + np.log(totals)).sum()), counts, centres, spreads
