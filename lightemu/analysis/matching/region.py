"""The region that waves of history matching retain: its size, and points inside it.

Points here lie in the unit cube. Walkers move on its normal scores, where there are no walls.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lightemu.analysis.matching.conflict import Conflict, Inquiry
from lightemu.analysis.matching.waves import Wave
from lightemu.inference.smc.particles import WALKERS, Particles, resample_move
from lightemu.inference.smc.subset_simulation import FAMILIES, below, subset_simulation
from lightemu.inputs.designs.gaps import farthest_first
from lightemu.inputs.space import Space
from lightemu.numerics.blocks import blocks
from lightemu.numerics.linalg import threads_for
from lightemu.numerics.parallel import run_tasks

TASK_POINTS = 50_000
MOST_KEPT = 20_000
STARTS = 1000  # of a search for a conflict
FEWEST_HITS = 100  # below this a sweep's error is over a tenth, and the region is searched for instead


@dataclass(frozen=True, eq=False)
class Sweep:
    survivors: np.ndarray  # how many points are left after each wave
    failures: np.ndarray  # how many fail on each output in the last wave, of those that reach it
    inside: np.ndarray  # some of the survivors


@dataclass(frozen=True, eq=False)
class Search:
    share: float
    error: float
    inside: np.ndarray
    nearest: np.ndarray | None = None  # one row: the least implausible point that was seen


@dataclass(frozen=True, eq=False)
class Region:
    waves: tuple[Wave, ...]

    @property
    def space(self) -> Space:
        return self.waves[0].space

    def excess(self, x: np.ndarray) -> np.ndarray:
        return np.max([wave.excess(x) for wave in self.waves], axis=0)

    def sweep(self, points: int, rng: np.random.Generator) -> Sweep:
        """Uniform points. Each task draws its own from its own seed, so workers change nothing."""
        parts = list(blocks(points, 1, TASK_POINTS))
        seeds, quota = rng.integers(2**63, size=len(parts)), -(-MOST_KEPT // len(parts))
        tasks = [(part.stop - part.start, quota, seed) for part, seed in zip(parts, seeds, strict=True)]
        found = run_tasks(self._sweep, tasks, "Sweeping")
        return Sweep(
            np.sum([part.survivors for part in found], axis=0),
            np.sum([part.failures for part in found], axis=0),
            np.vstack([part.inside for part in found]),
        )

    def _sweep(self, points: int, quota: int, seed: int) -> Sweep:
        cube, survivors = np.random.default_rng(seed).random((points, len(self.space))), []
        with threads_for(0):
            for wave in self.waves:
                passed, failures = wave.sift(self.space.from_cube(cube))
                cube = cube[passed]
                survivors.append(len(cube))
        return Sweep(np.array(survivors), failures, cube[:quota].copy())

    def search(self, rng: np.random.Generator) -> Search:
        """For a region too small to hit by chance."""
        with threads_for(0):
            shares, particles = subset_simulation(len(self.space), self._log_prior_and_excess, rng)
        cube, excess = special.ndtr(particles.positions), particles.values[:, 1]
        error = np.std(shares, ddof=1) / np.sqrt(len(shares))
        share = max(np.mean(shares), np.finfo(float).tiny) if (excess <= 1).any() else 0
        return Search(float(share), float(error), rng.permutation(cube[excess <= 1]), cube[[excess.argmin()]])

    def narrowed(self, earlier: Search) -> Search:
        """What the last wave leaves of the points that the earlier ones retained."""
        kept = self.waves[-1].excess(self.space.from_cube(earlier.inside)) <= 1
        if not kept.any():
            return Search(0.0, 0.0, earlier.inside[kept])
        # A walker's successive states count as one point.
        effective = min(len(kept), 2 * FAMILIES * WALKERS)
        part = kept.mean()
        error = np.hypot(earlier.error * part, earlier.share * np.sqrt(part * (1 - part) / effective))
        return Search(float(earlier.share * part), float(error), earlier.inside[kept])

    def conflict(self, found: Search, earlier: Search | None) -> Conflict | None:
        """Among the last wave's observations. Its emulator is trusted only where the others left room."""
        wave, rng = self.waves[-1], np.random.default_rng(0)
        anywhere = rng.choice(earlier.inside, STARTS) if earlier else rng.random((STARTS, len(self.space)))
        before = Region(self.waves[:-1]).excess if earlier else None
        inquiry = Inquiry(wave.misfits, self._placed, _scores(anywhere), wave.rule, wave.judges, before)
        if not len(found.inside):
            return inquiry.conflict(self.space.from_cube(np.asarray(found.nearest)))
        inside = rng.choice(found.inside, STARTS)
        return inquiry.conflict(self.space.from_cube(inside), [_scores(inside)])

    def _placed(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -(scores**2).sum(axis=1) / 2, self.space.from_cube(special.ndtr(scores))

    def _log_prior_and_excess(self, scores: np.ndarray) -> np.ndarray:
        log_prior, x = self._placed(scores)
        return np.column_stack([log_prior, self.excess(x)])

    def fill(self, inside: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """At least `count` points of the region, from some that are known."""
        if len(inside) >= count:
            return inside
        scores = _scores(inside)
        particles = Particles(scores, self._log_prior_and_excess(scores))
        with threads_for(0):
            moves = 2 * (count // WALKERS + 1)
            more = resample_move(
                particles, particles.values[:, 1] <= 1, self._log_prior_and_excess, below(1), rng, moves
            )
        return np.vstack([inside, special.ndtr(more.positions)])


def _scores(cube: np.ndarray) -> np.ndarray:
    return special.ndtri(np.clip(cube, 1e-300, 1 - 1e-16))


def spread_apart(space: Space, x: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct rows of `x`, each as far as can be from those before it."""
    is_factor = space.level_counts > 0
    # Measured against the region's own extent, so that a narrowed input is still explored.
    scaled = x / np.where(is_factor, 1, np.maximum(np.ptp(x, axis=0), 1e-300))
    return x[farthest_first(scaled, is_factor, np.full(len(x), np.inf), count)]
