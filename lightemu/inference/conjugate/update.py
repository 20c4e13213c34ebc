"""The matrix-normal inverse-Wishart update that every emulator shares.

Y | B, Σ ~ MN(HB, A, Σ),  B | Σ ~ MN(M, Ω, Σ),  Σ ~ IW(S, δ) in Dawid's notation,
for n runs, m regressors and k outputs. Callers whiten H and Y by A first.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import multigammaln

from lightemu.numerics.linalg import (
    invert_triangle,
    invert_triangles,
    log_determinant,
    squared_norms,
    triangular_factor,
)

FEWEST_DF = 3  # Student's t needs more than two for its variance to exist


@dataclass(frozen=True, eq=False)
class PriorRows:
    """A prior written as extra runs, so that one QR decomposition does the whole update."""

    precision_root: np.ndarray  # P with P′P = Ω⁻¹: one row for each coefficient that is not flat
    target: np.ndarray  # PM
    scale_root: np.ndarray  # its cross product is S; no rows where S = 0
    df: float  # δ
    evidence_df: float  # ν₀, which is δ + k − 1 for every prior but the weak one

    @classmethod
    def flat(cls, regressors: int, outputs: int, df: float = 0.0, evidence_df: float = 0.0) -> "PriorRows":
        """Flat on B, with S = 0. The defaults give the weak prior."""
        return cls(np.empty((0, regressors)), np.empty((0, outputs)), np.empty((0, outputs)), df, evidence_df)

    @property
    def flat_count(self) -> int:
        """m₀, the number of coefficients with a flat prior."""
        return self.precision_root.shape[1] - len(self.precision_root)

    @property
    def has_scale(self) -> bool:
        return len(self.scale_root) > 0

    @cached_property
    def rows(self) -> np.ndarray:
        padding = np.zeros((len(self.scale_root), self.precision_root.shape[1]))
        return np.block([[self.precision_root, self.target], [padding, self.scale_root]])

    @cached_property
    def log_precision(self) -> float:
        """log|Ω⁻¹| over the coefficients that are not flat."""
        return log_determinant(triangular_factor(self.precision_root.T)) if len(self.precision_root) else 0.0

    def fewest_runs(self, df: float = FEWEST_DF) -> int:
        """That make the posterior proper, with a δ̂ of at least `df`."""
        determining = self.flat_count if self.has_scale else self.flat_count + 1
        return max(determining, math.ceil(df + self.flat_count - self.df))

    def rescaled(self, to_user: np.ndarray, centre: np.ndarray) -> "PriorRows":
        """The same prior on β, where B is to_user·β with `centre` added to the intercept."""
        root = self.precision_root
        return replace(self, precision_root=root @ to_user, target=self.target - np.outer(root[:, 0], centre))

    def for_outputs(self, outputs: np.ndarray) -> "PriorRows":
        return replace(self, target=self.target[:, outputs], scale_root=self.scale_root[:, outputs])


@dataclass(frozen=True, eq=False)
class Posterior:
    """B | Σ ~ MN(M̂, Ω̂, Σ) and Σ ~ IW(Ŝ, δ̂), held as square roots so that Ŝ may be singular."""

    mean: np.ndarray  # M̂: m by k
    row_root: np.ndarray  # m by m, with Ω̂ = row_root · row_root′
    scale_root: np.ndarray  # at most k by k, with Ŝ = scale_root′ · scale_root
    df: float  # δ̂

    @cached_property
    def scale_diagonal(self) -> np.ndarray:
        return squared_norms(self.scale_root)

    def draw_mixers(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of an upper triangular G, such that Σ = F′F with F = G·scale_root."""
        rank = len(self.scale_root)
        # Bartlett's construction, in the order that suits an upper triangle.
        bartlett = np.triu(rng.standard_normal((count, rank, rank)), 1)
        diagonal = np.arange(rank)
        bartlett[:, diagonal, diagonal] = np.sqrt(rng.chisquare(self.df + diagonal, (count, rank)))
        return invert_triangles(bartlett)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of B and of F, where Σ = F′F. F is Σ's Cholesky factor if `scale_root` is triangular."""
        signs = np.where(self.scale_root.diagonal() < 0, -1.0, 1.0)
        roots = self.draw_mixers(count, rng) @ (signs[:, None] * self.scale_root)
        noise = rng.standard_normal((count, len(self.mean), roots.shape[1]))
        return self.mean + self.row_root @ noise @ roots, roots

    def draw_sds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of each output's standard deviation, independent between outputs."""
        return np.sqrt(self.scale_diagonal / rng.chisquare(self.df, (count, self.mean.shape[1])))

    def draw_independent(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws of B and of the standard deviations, where Σ is diagonal."""
        sds = self.draw_sds(count, rng)
        noise = rng.standard_normal((count, *self.mean.shape))
        return self.mean + self.row_root @ noise * sds[:, None, :], sds

    def for_outputs(self, outputs: np.ndarray) -> "Posterior":
        return replace(
            self, mean=self.mean[:, outputs], scale_root=triangular_factor(self.scale_root[:, outputs])
        )


def update(design: np.ndarray, outputs: np.ndarray, prior: PriorRows) -> Posterior:
    """The posterior given whitened H and Y. Its roots are upper triangular."""
    runs, regressors = design.shape
    stacked = np.empty((runs + len(prior.rows), regressors + outputs.shape[1]), order="F")
    stacked[:runs, :regressors] = design
    stacked[:runs, regressors:] = outputs
    stacked[runs:] = prior.rows
    triangle = triangular_factor(stacked)
    row_root = invert_triangle(triangle[:regressors, :regressors])
    return Posterior(
        mean=row_root @ triangle[:regressors, regressors:],
        row_root=row_root,
        scale_root=triangle[regressors:, regressors:],
        df=prior.df + runs - prior.flat_count,
    )


def evidence_df(prior: PriorRows, posterior: Posterior) -> float:
    """ν, the power of |Ŝ|^(−1/2) in the evidence."""
    return prior.evidence_df + posterior.df - prior.df


def log_evidence(
    prior: PriorRows, posterior: Posterior, joint: bool, log_det_correlation: float = 0.0
) -> float:
    """log p(Y | A), with Σ full (`joint`) or diagonal. An improper prior leaves a constant out."""
    outputs = posterior.mean.shape[1]
    nu = evidence_df(prior, posterior)

    def log_normaliser(scale_root: np.ndarray, df: float) -> float:
        if joint:
            triangle = scale_root if len(scale_root) == outputs else triangular_factor(scale_root)
            return _log_multigamma(df / 2, outputs) - df / 2 * log_determinant(triangle)
        return outputs * _log_multigamma(df / 2, 1) - df / 2 * np.log(squared_norms(scale_root)).sum()

    value = log_normaliser(posterior.scale_root, nu)
    if prior.has_scale and prior.df > 0:
        value -= log_normaliser(prior.scale_root, prior.evidence_df)
    volume = log_determinant(posterior.row_root) + prior.log_precision - log_det_correlation
    return float(value + outputs / 2 * (volume - (posterior.df - prior.df) * np.log(np.pi)))


_log_multigamma = lru_cache(maxsize=64)(multigammaln)
