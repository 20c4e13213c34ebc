"""Exact draws from any smooth density with one mode, built on its Laplace approximation.

Newton's method finds the mode. Proposals from around it are scored in batches and corrected by Metropolis
and Hastings's rule. Where the approximation is rough, the proposal is refitted to its own weighted draws.
If that does not serve either, each draw also takes a Hamiltonian move.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg, special

from lightemu.errors import InputError
from lightemu.inference.mcmc.hmc import State, Tuner, transition
from lightemu.inference.mcmc.proposal import MixtureProposal, within_sampling_error
from lightemu.numerics.linalg import invert_triangle
from lightemu.progress import progress_bar

type Expansion = tuple[float, np.ndarray, np.ndarray]  # value, gradient and negative Hessian

MOST_NEWTON_STEPS = 200
PILOT_PROPOSALS = 128
LOWEST_ACCEPTANCE = 0.3  # below this, proposals alone mix too slowly
MOST_PER_DRAW = 32
REFIT_PROPOSALS = 4096
LARGEST = 1e300
HEAVIEST = 10  # weights that are capped in a refit
MOST_REFITS = 6
FEWEST_REFITTED_DRAWS = 200  # for fewer, Hamiltonian moves cost less than refitting does
STICKINESS = 0.008  # the chance that is allowed of a draw repeating the last
# Proposals for each draw. Where more are needed, chains stick in tails that a pilot does not see.
REFITTED_COUNTS = (4, 6, 8, 12, 16, 24, MOST_PER_DRAW)
MOST_PROPOSALS = 4096  # in one batch
CHEAP_VALUES = 5_000  # with no more in the rows of a likelihood, extra moves cost next to nothing
FEWEST_PER_PARAMETER = 10  # with fewer informative values, a posterior's tails are far from normal


class Density(Protocol):
    """A log density of θ, up to a constant that its two methods share."""

    def log_densities(self, thetas: np.ndarray) -> np.ndarray:
        """The log density at each row."""

    def log_density(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density at one point, and its gradient."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode, and the normal approximation around it."""

    theta: np.ndarray
    root: np.ndarray  # upper triangular; root·root′ is the inverse of the negative Hessian there
    log_density: float

    @cached_property
    def inverse_root(self) -> np.ndarray:
        return linalg.solve_triangular(self.root, np.eye(len(self.root)))

    def whitened(self, thetas: np.ndarray) -> np.ndarray:
        return (thetas - self.theta) @ self.inverse_root.T

    def distances(self, thetas: np.ndarray) -> np.ndarray:
        """Mahalanobis distances from the mode."""
        whitened = self.whitened(thetas)
        return np.sqrt(np.einsum("...i,...i->...", whitened, whitened))


def newton_mode(expand: Callable[[np.ndarray], Expansion], theta: np.ndarray, rough: bool = False) -> Mode:
    """The mode, by Newton's method from `theta`."""
    value, gradient, precision = expand(theta)
    # In squared standard errors. Where an evaluation is costly, the last step is taken on trust.
    tolerance = 1e-2 if rough else 1e-8
    for _ in progress_bar("Finding the mode", iter(range(MOST_NEWTON_STEPS))):
        try:
            root = invert_triangle(np.linalg.cholesky(np.asarray_chkfinite(precision)).T)
        except (np.linalg.LinAlgError, ValueError):
            break
        step = root @ (gradient @ root)
        gain = gradient @ step
        if gain < tolerance:
            return Mode(theta + step, root, value + gain / 2)
        for share in 0.5 ** np.arange(40):
            trial = expand(theta + share * step)
            if trial[0] > value:
                break
        else:  # Rounding error now hides any rise.
            return Mode(theta, root, value)
        theta, (value, gradient, precision) = theta + share * step, trial
    raise InputError(
        "The posterior's mode could not be found, as these runs barely determine some coefficients. "
        "Use fewer terms, or give a proper prior."
    )


@dataclass(frozen=True, eq=False)
class Proposal:
    """Student's t around the mode. Its tails outlast the posterior's, so no weight is unbounded."""

    target: Density
    mode: Mode
    df: float | None = None

    @cached_property
    def _student(self) -> MixtureProposal:
        mode = self.mode
        # With fewer, the distances from the mode would vary more than a normal posterior's do.
        df = self.df or 10.0 * len(mode.theta)
        return MixtureProposal(np.ones(1), mode.theta[None], mode.root[None], mode.inverse_root[None], df)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._student.draw(count, rng)

    def log_density(self, thetas: np.ndarray) -> np.ndarray:
        return self._student.log_density(thetas)

    def log_weights(self, thetas: np.ndarray) -> np.ndarray:
        """The target's log density less the proposal's. Where it overflows, any other weight beats it."""
        return np.fmax(self.target.log_densities(thetas) - self.log_density(thetas), -LARGEST)

    def pilot(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws, and their importance weights, which are positive and add up to one."""
        thetas = self.draw(count, rng)
        return thetas, np.maximum(special.softmax(self.log_weights(thetas)), 1 / LARGEST)

    def refitted(self, thetas: np.ndarray, weights: np.ndarray) -> "Proposal":
        """With a pilot's mean and covariance, so far as its few heaviest draws do not decide them."""
        size, mode = len(self.mode.theta), self.mode
        weights = np.minimum(weights, np.sort(weights)[-HEAVIEST])
        weights /= weights.sum()
        whitened = mode.whitened(thetas)
        shift = weights @ whitened
        spread = (whitened - shift) * np.sqrt(weights)[:, None]
        variances, axes = np.linalg.eigh(spread.T @ spread)
        # What chance alone could give is left out: of the shift as by James and Stein, and of the variances.
        noise, typical = size * (weights @ weights), np.median(variances)
        shift *= max(0.0, 1 - noise * typical / (shift @ shift))
        by_chance = within_sampling_error(variances / typical, 1.44 * noise)
        variances[by_chance] = variances[by_chance].sum() / max(1, by_chance.sum())
        root = linalg.rq(mode.root @ (axes * np.sqrt(np.maximum(variances, 0.25))), mode="r")
        return replace(self, mode=replace(mode, theta=mode.theta + mode.root @ shift, root=root))


def _leaving_chances(weights: np.ndarray) -> np.ndarray:
    """The chance that a proposal is accepted from each draw of a pilot, whose weights are in rising order."""
    lighter = np.cumsum(weights) - weights
    return (lighter / weights + np.arange(len(weights), 0, -1)) / len(weights)


@dataclass(frozen=True, eq=False)
class LaplaceSampler:
    proposal: Proposal
    proposals_per_draw: int
    hamiltonian: bool

    @classmethod
    def planned(
        cls,
        proposal: Proposal,
        rng: np.random.Generator,
        draws: int,
        skewed: bool,
        cheap: bool,
        lowest_acceptance: float = LOWEST_ACCEPTANCE,
    ) -> "LaplaceSampler":
        """The moves for so many `draws`. `skewed` says there is a long tail, which a small pilot can miss."""
        if not skewed:
            weights = np.sort(proposal.pilot(PILOT_PROPOSALS, rng)[1])
            if (acceptance := weights @ _leaving_chances(weights)) >= lowest_acceptance:
                return cls(
                    proposal, 4 if cheap else min(MOST_PER_DRAW, math.ceil((0.75 / acceptance) ** 2)), False
                )
        refitted = cls._refitted(proposal, rng) if draws >= FEWEST_REFITTED_DRAWS else None
        return refitted or cls(proposal, 1, True)

    @classmethod
    def _refitted(cls, proposal: Proposal, rng: np.random.Generator) -> "LaplaceSampler | None":
        """One whose proposals alone would seldom leave a chain where it is, even in the posterior's tails."""
        proposal = replace(proposal, df=4.0 + len(proposal.mode.theta))
        best = None
        for refits in progress_bar("Fitting the proposal", range(MOST_REFITS + 1)):
            thetas, weights = proposal.pilot(REFIT_PROPOSALS, rng)
            ranked = np.sort(weights)
            staying = 1 - _leaving_chances(ranked)
            each = next((count for count in REFITTED_COUNTS if ranked @ staying**count < STICKINESS), None)
            if best and (not each or each >= best.proposals_per_draw):
                break
            if each and refits:  # The first pilot may be too narrow to see a tail.
                best = cls(proposal, each, False)
                if each == REFITTED_COUNTS[0]:
                    break
            proposal = proposal.refitted(thetas, weights)
        return best

    def tuner(self, length: int) -> Tuner:
        return Tuner(self.proposal.mode.root, 0.5, length)

    def chain(
        self, theta: np.ndarray, length: int, rng: np.random.Generator, tuner: Tuner, tune: int = 0
    ) -> Iterator[tuple[np.ndarray, float]]:
        """Endless draws of θ, each with the share of its proposals accepted. `length` sizes the batches."""
        proposal, each = self.proposal, self.proposals_per_draw
        count = max(1, min(length, MOST_PROPOSALS // each)) * each
        if tune and not self.hamiltonian:
            # A start far out in a tail can outweigh every proposal, and so never be left.
            theta = proposal.draw(1, rng)[0]
        while True:
            offers = proposal.draw(count, rng)
            weight, *weights = proposal.log_weights(np.vstack([theta, offers])).tolist()
            slack = rng.standard_exponential(count).tolist()
            for first in range(0, count, each):
                accepted = 0
                for offer in range(first, first + each):
                    if weights[offer] + slack[offer] > weight:
                        theta, weight, accepted = offers[offer], weights[offer], accepted + 1
                if self.hamiltonian:
                    density = proposal.target.log_density
                    move = transition(State(theta, *density(theta)), density, tuner, rng)
                    theta = move.state.position
                    weight = move.state.log_density - proposal.log_density(theta[None])[0]
                    if (tune := tune - 1) >= 0:
                        tuner.learn(move)
                yield theta, accepted / each
