"""How the outputs are put together from quantities that each have a kernel of their own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightemu.inference.conjugate.priors import ConjugatePrior, Prior
from lightemu.inference.conjugate.update import Posterior
from lightemu.inference.process.left_out import left_out_of_regression
from lightemu.inputs.runs import Runs
from lightemu.models.combinations import Combinations
from lightemu.models.process.model import JITTER_PER_RUN, ProcessModel
from lightemu.models.process.options import KernelEmulator
from lightemu.models.trend import DISTINCT_SHARE, EXACT, MOST_JOINT_OUTPUTS, Trend, rounding_error
from lightemu.numerics.linalg import independent_columns, squared_norms
from lightemu.predictive.conditional import Conditional
from lightemu.storage.stored import Stored


@dataclass(frozen=True, eq=False)
class OutputBasis(Stored, tag="output-basis"):
    """Y = offset + scores·loadings + a remainder. Each score is an output or a principal component."""

    scores: np.ndarray  # runs by kernels
    offset: np.ndarray
    loadings: np.ndarray | None  # kernels by outputs; None where each output is its own score, or constant
    sources: np.ndarray | None = None  # the output that each score is, unless they are components
    remainder: np.ndarray | None = None  # its cross product is the remainder's sum of squares over the runs

    @classmethod
    def of_outputs(cls, runs: Runs, combinations: Combinations) -> "OutputBasis":
        weights, sources = combinations.weights, combinations.sources
        if weights is None:
            return cls(
                runs.y[:, runs.fitted_outputs],
                np.where(runs.varying, 0.0, runs.centre),
                None,
                runs.fitted_outputs,
            )
        return cls(runs.y[:, sources], runs.centre - runs.centre[sources] @ weights, weights, sources)

    @property
    def kind(self) -> str:
        return "component" if self.sources is None else "output"

    def matrix(self, runs: Runs) -> Any:
        """The loadings, which are sparse where each output is its own score."""
        if self.loadings is not None or self.sources is None:
            return self.loadings
        from scipy.sparse import csr_array

        places = np.arange(len(self.sources)), self.sources
        return csr_array(
            (runs.varying[self.sources].astype(float), places), (len(self.sources), len(self.offset))
        )

    def weights(self, runs: Runs) -> np.ndarray:
        """W, outputs by components, for which (Y − offset)·W are the scores of the runs."""
        standard = runs.centred / runs.spread
        return np.linalg.lstsq(standard, self.scores, rcond=EXACT)[0] / runs.spread[:, None]

    def left_out_beyond_scores(self, runs: Runs) -> np.ndarray:
        """What turns the log density of each run's components, given the other runs, into its outputs'.

        The scores stand in for as many outputs, with a Jacobian. The rest are regressed on the scores.
        """
        from scipy.linalg import qr

        weights, count = self.weights(runs), self.scores.shape[1]
        replaced, rest = np.split(qr(weights.T * runs.spread, mode="r", pivoting=True)[1], [count])
        jacobian = np.linalg.slogdet(weights[replaced])[1]
        design = np.column_stack([np.ones(len(runs)), self.scores])
        residuals = (runs.centred - self.scores @ self.loadings)[:, rest]
        sizes = np.sqrt(squared_norms(residuals))
        unexplained = sizes > np.sqrt(len(runs)) * rounding_error(runs)[rest]
        residuals, sizes = residuals[:, unexplained], sizes[unexplained]
        if not len(sizes) or len(runs) < count + 3:
            return np.full(len(runs), jacobian)
        joint = len(sizes) <= min(MOST_JOINT_OUTPUTS, len(runs) - count - 2)
        joint = joint and len(independent_columns(residuals, DISTINCT_SHARE * sizes)) == len(sizes)
        return jacobian + left_out_of_regression(design, residuals, joint)

    def models(
        self, emulator: KernelEmulator, runs: Runs, jitter: float = JITTER_PER_RUN
    ) -> list[ProcessModel]:
        if self.sources is None:
            named = [(f"PC{number + 1}", emulator) for number in range(self.scores.shape[1])]
        else:
            regressors = len(Trend.checked(runs, emulator.trend, emulator.prior, joint=False).basis)
            named = [
                (runs.outputs[at], replace(emulator, prior=_for_output(emulator.prior, at, regressors, runs)))
                for at in self.sources.tolist()
            ]
        return [
            ProcessModel(own, replace(runs, y=scores[:, None].copy(), outputs=(name,)), jitter=jitter)
            for (name, own), scores in zip(named, self.scores.T, strict=True)
        ]

    def noise(self, trend: Trend) -> Conditional | None:
        """The remainder, with mean zero. It has the regressors of a score's `trend`."""
        if self.remainder is None:
            return None
        zeros, df = np.zeros((len(trend.basis), len(self.offset))), len(self.scores)
        posterior = Posterior(zeros, trend.regression.row_root, self.remainder, df)
        return Conditional.given(trend.basis, posterior, zeros[0], df)


def _for_output(prior: Prior, output: int, regressors: int, runs: Runs) -> Prior:
    if not isinstance(prior, ConjugatePrior):
        return prior
    outputs = len(runs.outputs)
    mean = prior.mean[:, None] if prior.mean.shape == (regressors,) else prior.mean
    scale = prior.scale.diagonal() if prior.scale.ndim == 2 else prior.scale
    return replace(
        prior,
        mean=np.broadcast_to(mean, (regressors, outputs))[:, output],
        scale=np.broadcast_to(scale, outputs)[output],
    )
