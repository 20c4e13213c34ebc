"""MC³: a Metropolis chain over models, which adds or drops one term at a time.

It proposes uniformly among a model's neighbours and the model itself. Marginality makes their number
vary, so the ratio of the two numbers enters the acceptance probability.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lightemu.inference.search.g_priors import GPrior
from lightemu.inference.search.model_posterior import Diagnose, Draws, ModelPosterior, run_search_chains
from lightemu.inference.search.model_space import (
    MOVABLE,
    ModelSpace,
    Walk,
    can_toggle,
    log_model_prior,
    toggle,
)
from lightemu.inference.search.projection import (
    Projection,
    Regression,
    prepare_addition,
    prepare_removal,
    resize,
    score,
)
from lightemu.numerics.compiled import compiled, compiled_inline
from lightemu.progress import progress_bar

MOST_DRAWS = 1000
BLOCK = 50_000  # iterations between fresh starts of the projection, so that rounding cannot build up
CACHE_SIZE = 1 << 14


@dataclass(frozen=True, eq=False)
class _Chain:
    included: np.ndarray
    rng: np.random.Generator
    warm_up: int  # iterations still to discard
    best: Draws | None = None


def start_at(
    models: ModelSpace, regression: Regression, wanted: np.ndarray
) -> tuple[Walk, Projection, GPrior]:
    """The state with the forced terms, and as many of the wanted ones as are allowed."""
    walk, (state, prior) = models.walk(), regression.at_intercept()
    _take_up(walk, state, wanted)
    return walk, state, prior


@compiled
def _take_up(walk: Walk, state: Projection, wanted: np.ndarray) -> None:
    for term in range(len(wanted)):
        if walk.included[term]:
            size = prepare_addition(state, term)
            if size >= 0:  # A term on the verge of aliasing may fail in another order of columns.
                resize(state, size)
    for term in range(len(wanted)):
        if wanted[term] and not walk.included[term] and can_toggle(walk, term):
            size = prepare_addition(state, term)
            if size >= 0:
                resize(state, size)
                toggle(walk, term)


@compiled
def _run(
    walk: Walk,
    state: Projection,
    prior: GPrior,
    uniforms: np.ndarray,
    codes: np.ndarray,
    keys: np.ndarray,
    scores: np.ndarray,
    draws: Draws,
) -> None:
    """Fill `draws`, whose last row takes the best model met. `uniforms` is draws by spacing by 2.

    A model's key is the exclusive or of its terms' `codes`; `keys` and `scores` remember recent models.
    """
    terms, spacing, last = len(codes), uniforms.shape[1], len(uniforms)
    key = 0
    for term in range(terms):
        key ^= codes[term] * walk.included[term]
    factor, log_prior, best = score(state, prior), log_model_prior(walk), -np.inf
    for draw in range(last):
        for term in range(terms):
            draws.shares[draw, term] = walk.included[term] * spacing
        for step in range(spacing):
            if factor + log_prior > best:
                best = factor + log_prior
                _record(draws, last, walk.included, factor, log_prior)
            neighbours = walk.totals[MOVABLE] + 1
            pick = int(uniforms[draw, step, 0] * neighbours)
            if pick >= neighbours - 1 or not can_toggle(walk, walk.movable[pick]):
                continue
            term = walk.movable[pick]
            toggle(walk, term)
            new_key, new_log_prior = key ^ codes[term], log_model_prior(walk)
            odds = uniforms[draw, step, 1] * (walk.totals[MOVABLE] + 1) / neighbours
            needed = math.log(odds) + factor + log_prior - new_log_prior
            slot = new_key & (len(keys) - 1)
            if keys[slot] != new_key or scores[slot] > needed:
                before = state.size[0]
                size = prepare_addition(state, term) if walk.included[term] else prepare_removal(state, term)
                keys[slot], scores[slot] = new_key, -np.inf
                if size >= 0:
                    resize(state, size)
                    scores[slot] = score(state, prior)
                    if scores[slot] > needed:
                        key, factor, log_prior = new_key, scores[slot], new_log_prior
                        draws.shares[draw, term] += (2 * walk.included[term] - 1) * (spacing - step)
                        continue
                    resize(state, before)
            toggle(walk, term)
        _record(draws, draw, walk.included, factor, log_prior)


@compiled_inline
def _record(draws: Draws, row: int, included: np.ndarray, factor: float, log_prior: float) -> None:
    for term in range(len(included)):
        draws.included[row, term] = included[term]
    draws.log_bayes_factor[row], draws.log_prior[row] = factor, log_prior


def _iterate(
    models: ModelSpace, regression: Regression, chain: _Chain, draws: int, spacing: int
) -> tuple[Draws, _Chain]:
    codes = np.random.default_rng(0).integers(1, 2**63, len(models))
    keys, scores = np.full(CACHE_SIZE, -1), np.empty(CACHE_SIZE)
    included, parts, bests = chain.included, [], [chain.best] if chain.best else []
    per_block = max(1, BLOCK // spacing)
    with progress_bar("Visiting models", total=draws * spacing) as bar:
        for start in range(0, draws, per_block):
            count = min(per_block, draws - start)
            shape = (count + 1, len(models))
            block = Draws(np.empty(shape, dtype=bool), np.zeros(shape), *np.empty((2, count + 1)))
            uniforms = chain.rng.random((count, spacing, 2))
            _run(*start_at(models, regression, included), uniforms, codes, keys, scores, block)
            parts.append(Draws(*(part[:-1] for part in block)))
            bests.append(Draws(*(part[-1:] for part in block)))
            included = block.included[-2]
            bar.update(count * spacing)
    found = Draws(*map(np.concatenate, zip(*parts, strict=True)))
    best = max(bests, key=lambda state: state.log_bayes_factor[0] + state.log_prior[0])
    return found._replace(shares=found.shares / spacing), replace(chain, included=included, best=best)


def _advance(
    models: ModelSpace, regression: Regression, chain: _Chain, draws: int, spacing: int
) -> tuple[Draws, _Chain]:
    if chain.warm_up:
        # The linear terms are held at first. One that matters only through its children would
        # otherwise be dropped before they were tried, and seldom come back.
        start = start_at(models, regression, chain.included)[0].included
        held = replace(models, forced=models.forced | start & (models.orders == 1))
        pieces = 1 + chain.warm_up // BLOCK
        for stage in (held, models):
            chain = _iterate(stage, regression, chain, pieces, 1 + chain.warm_up // (2 * pieces))[1]
            chain = replace(chain, best=None)
    return _iterate(models, regression, replace(chain, warm_up=0), draws, spacing)


def run_mc3(
    models: ModelSpace,
    regression: Regression,
    iterations: int,
    chains: int,
    rng: np.random.Generator,
    diagnose: Diagnose | None = None,
    most_draws: int = MOST_DRAWS,
) -> ModelPosterior:
    """Each chain discards half of `iterations` and then keeps that many, rounded up to whole draws."""
    # Chains start ever larger, so that they agree only if they mix.
    fullest = min(1, models.most_columns / (2 * models.widths.sum()))
    starts = [
        _Chain(
            (models.orders == 1) | (own.random(len(models)) < fullest * number / chains), own, iterations // 2
        )
        for number, own in enumerate(map(np.random.default_rng, rng.integers(2**63, size=chains)))
    ]
    advance = partial(_advance, models, regression)
    found, ended, total = run_search_chains(advance, starts, iterations, most_draws, diagnose)
    return ModelPosterior.from_draws(found, total, [chain.best for chain in ended])
