"""Two chains over the models of a censored regression. Both add or drop one term at a time, as MC³ does.

`MarginalMoves` compares evidences. `JointMoves` is the paper's Gibbs sampler, which compares models
given latent values that were drawn under the current one, and so clings to it under heavy censoring.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from lightemu.inference.censored.evidence import Evidence
from lightemu.inference.censored.gibbs import draw_positive
from lightemu.inference.search.mc3 import MOST_DRAWS
from lightemu.inference.search.model_posterior import Diagnose, Draws, ModelPosterior, run_search_chains
from lightemu.inference.search.model_space import MOVABLE, Walk, can_toggle, log_model_prior, toggle
from lightemu.numerics.compiled import uninterrupted
from lightemu.numerics.linalg import solve_lower, threads_for
from lightemu.progress import progress_bar

MOST_SCREENED = 5.0  # nats; a bound lets the chain reach models that the rough score misjudges


class Moves(Protocol):
    def __init__(self, evidence: Evidence) -> None: ...

    def refresh(self, included: np.ndarray, rng: np.random.Generator) -> None:
        """Update whatever the chain holds besides the model."""

    def accepts(self, old: np.ndarray, new: np.ndarray, log_odds: float, rng: np.random.Generator) -> bool:
        """`log_odds` holds the ratios of the model priors and of the numbers of neighbours."""


class MarginalMoves:
    """Delayed acceptance (Christen and Fox 2005): only moves that pass a rough score are scored in full."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def refresh(self, included: np.ndarray, rng: np.random.Generator) -> None:
        pass

    def accepts(self, old: np.ndarray, new: np.ndarray, log_odds: float, rng: np.random.Generator) -> bool:
        evidence = self._evidence
        screen = max(-MOST_SCREENED, min(evidence.rough(new) - evidence.rough(old) + log_odds, MOST_SCREENED))
        if screen + rng.standard_exponential() < 0:
            return False
        return evidence(new) - evidence(old) + log_odds - screen + rng.standard_exponential() > 0


class JointMoves:
    """Given the latent values z and g, a model's evidence is (1 + g)^(−q/2)·Ŝ^(−δ̂/2)."""

    def __init__(self, evidence: Evidence) -> None:
        self._space = space = evidence.space
        self._design = space.outputs[0].x
        self._df = len(self._design) - space.flat_count
        self._latent = np.array([data.y for data in space.outputs])
        self._g = np.ones(len(space.outputs))
        self._summarise()

    def _summarise(self) -> None:
        self._products = (self._latent @ self._design).T
        self._squares = (self._latent**2).sum(axis=1) + np.square(self._space.floors)

    def _project(self, included: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """A model's columns, their triangular factor, and the coordinates of z in their span."""
        columns = self._space.columns_of(included)
        if (root := self._space.root(columns)) is None:
            return None
        return columns, root, solve_lower(root.T, self._products[columns])

    def _scale(self, coordinates: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Ŝ for each output: the residual sum of squares plus the g-prior's penalty."""
        residual = np.maximum(self._squares - (coordinates**2).sum(axis=0), np.square(self._space.floors))
        return residual + (coordinates[self._space.flat_count :] ** 2).sum(axis=0) / (1 + g)

    def _score(self, coordinates: np.ndarray, g: np.ndarray) -> np.ndarray:
        shrunk = len(coordinates) - self._space.flat_count
        return -(shrunk * np.log1p(g) + self._df * np.log(self._scale(coordinates, g))) / 2

    def refresh(self, included: np.ndarray, rng: np.random.Generator) -> None:
        space, projected = self._space, self._project(included)
        assert projected is not None
        columns, root, coordinates = projected
        by_g = self._score(coordinates, space.g[:, None]) + space.log_weights[:, None]
        self._g = space.g[np.argmax(by_g + rng.gumbel(size=by_g.shape), axis=0)]
        sigmas = np.sqrt(self._scale(coordinates, self._g) / rng.chisquare(self._df, len(self._g)))
        kept = np.where(np.arange(len(columns))[:, None] < space.flat_count, 1, self._g / (1 + self._g))
        drawn = kept * coordinates + np.sqrt(kept) * sigmas * rng.standard_normal(coordinates.shape)
        coefficients = np.zeros_like(self._products)
        coefficients[columns] = solve_lower(root.T, drawn, transposed=True)
        means = coefficients.T @ self._design.T
        for data, latent, mean, sigma in zip(space.outputs, self._latent, means, sigmas, strict=True):
            limit, side = data.y[data.censored], data.side[data.censored]
            with uninterrupted():
                excess = draw_positive(side * (mean[data.censored] - limit) / sigma, rng)
            latent[data.censored] = limit + side * sigma * excess
        self._summarise()

    def accepts(self, old: np.ndarray, new: np.ndarray, log_odds: float, rng: np.random.Generator) -> bool:
        before, after = self._project(old), self._project(new)
        if before is None or after is None:
            return False
        gain = (self._score(after[2], self._g) - self._score(before[2], self._g)).sum()
        return bool(gain + log_odds + rng.standard_exponential() > 0)


@dataclass(frozen=True, eq=False)
class _Chain:
    walk: Walk
    moves: Moves
    rng: np.random.Generator
    warm_up: int  # iterations still to discard

    def iterate(self, log_prior: float) -> float:
        """Takes and returns the log prior of the current model."""
        walk, rng = self.walk, self.rng
        self.moves.refresh(walk.included, rng)
        neighbours = walk.totals[MOVABLE] + 1
        pick = int(rng.random() * neighbours)
        if pick == neighbours - 1 or not can_toggle(walk, term := walk.movable[pick]):
            return log_prior
        old = walk.included.copy()
        toggle(walk, term)
        new_log_prior = log_model_prior(walk)
        log_odds = new_log_prior - log_prior + math.log(neighbours / (walk.totals[MOVABLE] + 1))
        if self.moves.accepts(old, walk.included, log_odds, rng):
            return new_log_prior
        toggle(walk, term)
        return log_prior


def _advance(evidence: Evidence, chain: _Chain, draws: int, spacing: int) -> tuple[Draws, _Chain]:
    included, log_prior = chain.walk.included, log_model_prior(chain.walk)
    shape = (draws, len(included))
    found = Draws(np.empty(shape, dtype=bool), np.zeros(shape), *np.empty((2, draws)))
    with threads_for(len(included)):
        for _ in progress_bar("Warming up", range(chain.warm_up)):
            log_prior = chain.iterate(log_prior)
        for draw in progress_bar("Visiting models", range(draws)):
            for _ in range(spacing):
                log_prior = chain.iterate(log_prior)
                found.shares[draw] += included
            found.included[draw], found.log_prior[draw] = included, log_prior
            found.log_bayes_factor[draw] = evidence(included)
    return found._replace(shares=found.shares / spacing), replace(chain, warm_up=0)


def run_censored_search(
    evidence: Evidence,
    moves: type[Moves],
    iterations: int,
    chains: int,
    rng: np.random.Generator,
    diagnose: Diagnose | None,
) -> ModelPosterior:
    """Each chain discards a quarter of `iterations` and then keeps that many, rounded up to whole draws."""
    models, starts = evidence.space.models, []
    for number, own in enumerate(map(np.random.default_rng, rng.integers(2**63, size=chains))):
        # Chains start ever smaller, so that they agree only if they mix.
        wanted = (models.orders == 1) | (own.random(len(models)) >= number / chains)
        walk = models.walk()
        for term in np.flatnonzero(evidence.fullest & wanted & ~models.forced):
            if can_toggle(walk, term):
                toggle(walk, term)
        starts.append(_Chain(walk, moves(evidence), own, iterations // 4))
    found, _, total = run_search_chains(partial(_advance, evidence), starts, iterations, MOST_DRAWS, diagnose)
    return ModelPosterior.from_draws(found, total)
