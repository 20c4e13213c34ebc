"""Every model of a small space, scored exactly."""

import numpy as np

from lightemu.inference.search.g_priors import GPrior
from lightemu.inference.search.mc3 import start_at
from lightemu.inference.search.model_posterior import ModelPosterior
from lightemu.inference.search.model_space import ModelSpace, Walk, can_toggle, log_model_prior, toggle
from lightemu.inference.search.projection import Projection, Regression, prepare_addition, resize, score
from lightemu.numerics.compiled import compiled
from lightemu.progress import progress_bar

BLOCK = 100_000


@compiled
def _visit(
    walk: Walk,
    state: Projection,
    prior: GPrior,
    path: np.ndarray,
    bits: np.ndarray,
    packed: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Go on depth first until `packed` is full or no model is left, and say how many were scored.

    `path` holds the depth and then the terms added, and `bits` the model that is next to be scored.
    """
    for row in range(len(packed)):
        for byte in range(len(bits)):
            packed[row, byte] = bits[byte]
        scores[row, 0], scores[row, 1] = score(state, prior), log_model_prior(walk)
        term = path[path[0]] + 1 if path[0] else 0
        while True:
            if term == len(walk.included):
                if path[0] == 0:
                    return row + 1
                term = path[path[0]]
                path[0] -= 1
                size = state.size[0] - (state.starts[term + 1] - state.starts[term])
            else:
                size = prepare_addition(state, term) if can_toggle(walk, term) else -1
            if size >= 0:
                resize(state, size)
                toggle(walk, term)
                bits[term >> 3] ^= 1 << (term & 7)
                if walk.included[term]:
                    path[0] += 1
                    path[path[0]] = term
                    break
            term += 1
    return len(packed)


def enumerate_models(models: ModelSpace, regression: Regression) -> ModelPosterior:
    """Models that are aliased or too large are left out."""
    assert models.count is not None
    walk, state, prior = start_at(models, regression, models.forced)
    path, bits = np.zeros(len(models) + 1, dtype=int), np.packbits(models.forced, bitorder="little")
    packed, scores = np.empty((models.count, len(bits)), dtype=np.uint8), np.empty((models.count, 2))
    done = 0
    with progress_bar("Scoring models", total=models.count) as bar:
        while done == 0 or path[0]:
            block = slice(done, done + BLOCK)
            scored = _visit(walk, state, prior, path, bits, packed[block], scores[block])
            done += scored
            bar.update(scored)
    return weigh_models(packed[:done], scores[:done, 0], scores[:done, 1], len(models))


def weigh_models(
    packed: np.ndarray, log_factor: np.ndarray, log_prior: np.ndarray, terms: int
) -> ModelPosterior:
    """The exact posterior over a complete list of models."""
    log_posterior = log_factor + log_prior
    probability = np.exp(log_posterior - log_posterior.max())
    probability /= probability.sum()
    bits_of_byte = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    shares = [np.bincount(byte, probability, minlength=256) for byte in packed.T]
    inclusion = np.concatenate([share @ bits_of_byte / share.sum() for share in shares])[:terms]
    return ModelPosterior(
        packed, probability, log_factor, log_prior, np.minimum(inclusion, 1), np.zeros(terms)
    )
