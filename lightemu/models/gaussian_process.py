"""The multi-output Gaussian process."""

from dataclasses import dataclass, field

import numpy as np

from lightemu.errors import InputError, require_choice
from lightemu.inputs.columns import Table
from lightemu.inputs.failure_codes import Limit
from lightemu.inputs.run_limits import LimitedRuns
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.kernels.kernel import Kernel
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.models.censored_process import CensoredProcessFit
from lightemu.models.combinations import Combinations
from lightemu.models.emulator import Remedy
from lightemu.models.limits import Limits
from lightemu.models.process.fit import ProcessFit, find_modes
from lightemu.models.process.model import JITTER_PER_RUN, ProcessModel
from lightemu.models.process.options import KernelEmulator
from lightemu.models.process.outputs import OutputBasis

MOST_APART = 12  # outputs; with more, a kernel for each is too slow for a quick trial


@dataclass(frozen=True)
class GaussianProcess(Limits, KernelEmulator[ProcessFit], tag="gaussian-process"):
    """A polynomial trend plus a Gaussian process.

    Parameters
    ----------
    kernel : str or Kernel
        One of `lightemu.kernels`, or several joined by `+` and `*`. "matern52", "matern32", "gaussian" and
        "power-exponential" are short for a `Product` of that family.
    covariance : {"full", "diagonal", "separate"}
        Between the outputs. The first two have one kernel for all outputs, and the last has one for each.
    trend : str, int or list of str
        The polynomial's terms, as for `Lightweight`.
    nugget : "estimate", float or PyMC distribution
        The noise variance as a share of the process's, or a prior on that. 0 interpolates.
    prior : str or ConjugatePrior
        On the coefficients and the covariance, as for `Lightweight`.
    power : float
        Of the distance in the power-exponential family.
    levels : str or mapping
        "exchangeable", "multiplicative" or "ordinal", or a mapping from categorical inputs to one of those
        or to groups of levels.
    r_prior : {"half-cauchy", "log-normal", "paper"} or PyMC distribution, optional
        On each r. The default is half-Cauchy, with a scale that falls with the number of inputs, and "paper"
        has a scale of 1.
    warp : bool
        Whether each continuous input may matter more at one end of its range than at the other.
    transform : {"log", "log1p", "sqrt"}, optional
        The outputs are modelled on that scale, and predicted on their own.
    noise : {"constant", "varying"}
        Whether the noise variance depends on the inputs.
    noise_terms : int
        The most terms in the polynomial for the log of varying noise, though every linear term is kept.
    lower, upper : float, None or dict by output name
        A value at or beyond a limit is censored there, as for `Tobit`. With limits, the outputs are
        independent and each has its own kernel, whatever `covariance` says. The fit approximates the
        censored values by expectation propagation, and `fit.sample()` draws them exactly.

    Examples
    --------
    >>> import lightemu as le
    >>> X = le.latin_hypercube(le.simulators.branin.space, 30, seed=0)
    >>> kernel = le.kernels.Radial("matern52") + le.kernels.Additive("gaussian")
    >>> le.GaussianProcess(kernel).fit(X, le.simulators.branin(X)).predict(X[:3]).mean.shape
    (3, 1)
    """

    kernel: str | Kernel = "matern52"
    covariance: str = "full"
    lower: Limit = field(default=None, kw_only=True)
    upper: Limit = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("The covariance", self.covariance, ("full", "diagonal", "separate"))
        if self.censors:
            self._check_limits()

    @property
    def censors(self) -> bool:
        return self.lower is not None or self.upper is not None

    def likelihood(self, outputs: tuple[str, ...]) -> Gaussian:
        return super().likelihood(outputs) if self.censors else Gaussian(self.transform)

    @property
    def title(self) -> str:
        if self.censors:
            return "Censored Gaussian process"
        return (
            "Gaussian process" if self.covariance == "full" else "Gaussian process with independent outputs"
        )

    def remedies(self, runs: Runs) -> list[Remedy]:
        remedies = super().remedies(runs)
        if 1 < len(runs.outputs) <= MOST_APART and self.covariance != "separate" and not self.censors:
            remedies.append(Remedy("covariance", "separate", "--model separate"))
        return remedies

    def model(self, runs: Runs, jitter: float = JITTER_PER_RUN) -> ProcessModel:
        return ProcessModel(self, runs, self.covariance == "full", jitter)

    def fit(
        self,
        X: Table,
        Y: Table,
        *,
        space: Space | None = None,
        seed: Seed = None,
        lower: Table | None = None,
        upper: Table | None = None,
    ) -> ProcessFit:
        """Fit the emulator to a simulator's runs.

        Parameters
        ----------
        X, Y, space, seed
            As for `Emulator.fit`.
        lower, upper : table, optional
            A limit for each run: one column for every output, or columns by output name. They replace the
            emulator's limit on that side, and predictions are then not cut off there.

        Returns
        -------
        Fit
        """
        emulator, runs = self.prepare_limited(X, Y, space, lower, upper)
        return emulator.fit_prepared(runs, as_generator(seed))

    def _has_limits(self, runs: Runs) -> bool:
        return self.censors or isinstance(runs, LimitedRuns)

    def _fit_complete(self, runs: Runs, rng: np.random.Generator) -> ProcessFit:
        return self.fit_runs(runs, rng) if self._has_limits(runs) else super()._fit_complete(runs, rng)

    def fit_runs(self, runs: Runs, rng: np.random.Generator) -> ProcessFit:
        """With limits, it takes the outputs as given, since the limits are in their units."""
        if self._has_limits(runs):
            if self.noise != "constant":
                raise InputError(
                    "A censored process has constant noise. Give limits or varying noise, not both."
                )
            return CensoredProcessFit.fitted(self, runs)
        # A copy of a run says nothing new about a deterministic simulator, but forces the nugget to zero.
        runs = runs.without_copies()
        if self.covariance != "separate":
            model = self.model(runs)
            return ProcessFit.of([model], self, runs, model.find_mode())
        basis = OutputBasis.of_outputs(runs, Combinations(runs))
        parts = basis.models(self, runs)
        return ProcessFit.of(parts, self, runs, find_modes(parts), basis)
