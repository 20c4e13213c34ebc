"""What a search found: models with their probabilities, and the chains behind them if there were any."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lightemu.inference.mcmc.convergence import MOST_ENTRIES, Convergence, diagnose
from lightemu.inference.mcmc.driver import run_until_converged

BATCHES = 8  # of each chain, for Monte Carlo errors
SETTLED = 0.02  # a term this close to never or always present has too few moves to diagnose


class Draws(NamedTuple):
    """Evenly spaced states. The arrays of one chain lead with draws; those of several, chains by draws."""

    included: np.ndarray  # by terms
    shares: np.ndarray  # by terms: the share of the iterations since the last draw that held each
    log_bayes_factor: np.ndarray
    log_prior: np.ndarray


type Diagnose = Callable[[Draws], Convergence]


@dataclass(frozen=True, eq=False)
class ModelPosterior:
    packed: np.ndarray  # one row a model, as `np.packbits(included, bitorder="little")`
    probability: np.ndarray
    log_bayes_factor: np.ndarray
    log_prior: np.ndarray  # up to a constant
    inclusion: np.ndarray
    inclusion_error: np.ndarray
    draws: Draws | None = None
    iterations: int = 0  # of each chain, after its warm-up

    @classmethod
    def from_draws(cls, draws: Draws, iterations: int, unweighted: Sequence[Draws] = ()) -> "ModelPosterior":
        """`unweighted` states are listed too, such as the best that a chain passed between two draws."""
        chains, count, terms = draws.included.shape
        flat = Draws(*(part.reshape(chains * count, *part.shape[2:]) for part in draws))
        states = Draws(*map(np.concatenate, zip(flat, *unweighted, strict=True)))
        packed = np.packbits(states.included, axis=1, bitorder="little")
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, first, model_of_state = np.unique(keys, return_index=True, return_inverse=True)
        visits = np.bincount(model_of_state[: chains * count], minlength=len(first))
        batches = np.vstack(
            [part.mean(axis=1) for part in np.array_split(draws.shares, min(BATCHES, count), 1)]
        )
        error = (
            batches.std(axis=0) / np.sqrt(len(batches) - 1) if len(batches) > 1 else np.full(terms, np.nan)
        )
        scores = states.log_bayes_factor[first], states.log_prior[first]
        return cls(
            packed[first], visits / visits.sum(), *scores, flat.shares.mean(axis=0), error, draws, iterations
        )

    def included(self, models: np.ndarray) -> np.ndarray:
        """Which terms each of these models holds, as models by terms."""
        return np.unpackbits(self.packed[models], axis=1, count=len(self.inclusion), bitorder="little") > 0

    def ranked(self, count: int) -> np.ndarray:
        """The most probable models, best first."""
        loss = -(self.log_bayes_factor + self.log_prior)
        leading = np.flatnonzero(
            loss <= np.partition(loss, min(count, len(loss)) - 1)[min(count, len(loss)) - 1]
        )
        return leading[np.argsort(loss[leading], kind="stable")[:count]]

    def thinned(self, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """At most that many models, and weights whose expectations are their probabilities.

        Heavy models keep their weight. The rest share theirs through a systematic sample, since
        keeping only the best would understate the uncertainty of a diffuse posterior.
        """
        order = np.flatnonzero(self.probability > 1e-12 * self.probability.max())
        order = order[np.argsort(-self.probability[order], kind="stable")]
        weights = self.probability[order] / self.probability[order].sum()
        if len(order) <= most:
            return order, weights
        quotas = np.cumsum(weights[::-1])[::-1][:most] / np.arange(most, 0, -1)
        heavy = int(np.argmax(weights[:most] <= quotas))
        marks = (np.arange(most - heavy) + rng.random()) * quotas[heavy]
        drawn = heavy + np.searchsorted(np.cumsum(weights[heavy:-1]), marks)
        return order[np.r_[:heavy, drawn]], np.r_[weights[:heavy], np.full(len(drawn), quotas[heavy])]


def assess_search(draws: Draws, names: Sequence[str]) -> Convergence:
    """The diagnostics of the model's size and of the terms that are most in doubt."""
    doubt = 0.5 - np.abs(draws.included.mean(axis=(0, 1)) - 0.5)
    terms = np.argsort(-doubt, kind="stable")[: min(MOST_ENTRIES, (doubt > SETTLED).sum())]
    columns = np.dstack([draws.included.sum(axis=2), draws.included[:, :, terms]])
    labels = ["size", *(f"included[{names[term]}]" for term in terms)]
    return Convergence(diagnose(columns.astype(float), labels, may_rest=True), 0, *columns.shape[:2])


def as_trace(draws: Draws, names: Sequence[str]) -> Any:
    import xarray as xr

    dims = ("chain", "draw")
    coords = {dim: np.arange(size) for dim, size in zip(dims, draws.log_prior.shape, strict=True)}
    posterior = {
        "included": ((*dims, "term"), draws.included.astype(np.int8)),
        "size": (dims, draws.included.sum(axis=2)),
    }
    stats = {"lp": (dims, draws.log_bayes_factor + draws.log_prior)}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, coords | {"term": list(names)}),
            "sample_stats": xr.Dataset(stats, coords),
        }
    )


def run_search_chains(
    advance: Callable[[Any, int, int], tuple[Draws, Any]],
    chains: Sequence[Any],
    iterations: int,
    most_draws: int,
    diagnose: Diagnose | None,
) -> tuple[Draws, Sequence[Any], int]:
    """The draws, the chains as they end, and the iterations that each ran, rounded up to whole draws.

    `advance(chain, draws, spacing)` gives that many draws and the chain that continues from them.
    With `diagnose`, poor chains run longer.
    """
    draws = min(most_draws, iterations)
    spacing = math.ceil(iterations / draws)
    found, chains, thinning = run_until_converged(
        chains,
        advance=lambda chain, thinning: advance(chain, draws, spacing * thinning),
        merge=_merged,
        diagnose=(lambda found: diagnose(_stacked(found))) if diagnose else None,
    )
    return _stacked(found), chains, draws * spacing * thinning


def _stacked(chains: Sequence[Draws]) -> Draws:
    return Draws(*map(np.stack, zip(*chains, strict=True)))


def _merged(earlier: Draws, later: Draws) -> Draws:
    whole = Draws(*map(np.concatenate, zip(earlier, later, strict=True)))
    return Draws(*(part[1::2] for part in whole))._replace(
        shares=(whole.shares[::2] + whole.shares[1::2]) / 2
    )
