"""What every fit provides."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from lightemu.distributions.marginals import Marginals
from lightemu.errors import InputError, listing, require_choice, require_count, warn
from lightemu.inference.mcmc.convergence import Convergence, assess
from lightemu.inference.pointwise import break_ties, log_likelihood_by_run
from lightemu.inputs.columns import Table, name_runs
from lightemu.inputs.runs import Runs
from lightemu.inputs.seeds import Seed, as_generator
from lightemu.inputs.space import Space
from lightemu.likelihoods.transforms import TRANSFORMS
from lightemu.models.prediction import Prediction, central
from lightemu.predictive.predictive import Predictive
from lightemu.storage.netcdf import save
from lightemu.storage.stored import Stored

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Stored, ABC):
    """An immutable fit. Its fields are what is saved, and all else is derived from them.

    Attributes
    ----------
    emulator : Emulator
        The specification that was fitted.
    runs : Runs
        The runs that it was fitted to.
    space : Space
        The inputs.
    outputs : tuple of str
        The outputs' names.
    trace : DataTree or None
        The posterior draws for ArviZ, once sampled.
    seconds : float
        The time spent on fitting and sampling.
    """

    emulator: Any
    runs: Runs
    trace: Any = field(default=None, kw_only=True)  # an ArviZ DataTree, once sampled
    seconds: float = field(default=0.0, kw_only=True)  # spent on fitting and sampling

    @property
    def space(self) -> Space:
        return self.runs.space

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.runs.outputs

    @property
    def failed_runs(self) -> tuple[Any, ...]:
        """The labels of the runs left out for outputs that are missing, infinite or failure codes."""
        return self.runs.failed_labels

    @cached_property
    def likelihood(self) -> Any:
        """How the outputs arise from the latent function: a `lightemu.likelihoods.Likelihood`."""
        return self.emulator.likelihood(self.outputs)

    @cached_property
    def modelled(self) -> Runs:
        """The runs, with their outputs on the scale that is modelled."""
        return self.emulator.modelled(self.runs)

    @cached_property
    def latent(self) -> Predictive:
        return self._latent()

    @cached_property
    def predictive(self) -> Predictive:
        return self.emulator.observed(self.latent, self.outputs)

    @cached_property
    def model(self) -> "pm.Model":
        """The PyMC model that this fit solves."""
        return self._declare()

    def model_at(self, X: Table) -> "pm.Model":
        """The same model with `Y` at new inputs, for `pm.sample_posterior_predictive`.

        Parameters
        ----------
        X : table
            Points by inputs, in the user's units.

        Returns
        -------
        pm.Model
            Its free variables are those of `model`, and `Y` is on the scale that is modelled.
        """
        return self._declare_at(self.runs.encode(X)[0])

    def __getstate__(self) -> dict[str, Any]:
        """What is derived may not pickle, as a PyMC model does not, and is quickly made again."""
        return self.stored()

    def remember(self, **derived: Any) -> Self:
        """Hands a fit that was just made the cached properties that fitting has already worked out."""
        vars(self).update(derived)
        return self

    def timed(self, start: float) -> Self:
        """Adds the time since `start` to a fit that was just made. A copy would lose what it has cached."""
        object.__setattr__(self, "seconds", self.seconds + time.perf_counter() - start)
        return self

    def predict(self, X: Table, *, noise: bool = True) -> Prediction:
        """Predict the outputs at new inputs.

        Parameters
        ----------
        X : table
            Points by inputs, in the user's units.
        noise : bool
            True predicts one more run. False predicts the mean response, without the nugget or residual.
            Under a transform or limits, that is the mean on the modelled scale carried back: the median run.

        Returns
        -------
        Prediction
            The predictive distribution, with results of points by outputs.
        """
        x, extrapolated = self.runs.encode(X)
        predictive = self.predictive if noise else self.predictive.without_noise()
        return Prediction(predictive, x, self.outputs, extrapolated, self.runs.units, self.runs.grid)

    def sample(self, draws: int = 1000, chains: int = 4, seed: Seed = None) -> Self:
        """Sample the posterior, for a fully Bayesian fit.

        Chains that have not converged run longer and are thinned to `draws`. If that is not enough, it warns.
        Under 800 draws in all, they run only until they mix, and `convergence` says what they lack.

        Parameters
        ----------
        draws, chains : int
            The number of draws kept from each chain, and the number of chains.
        seed : int or Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Fit
            A new fit, with its posterior draws in `trace`.
        """
        require_count("draws", draws)
        require_count("chains", chains)
        if not self.runs.varying.any():
            raise InputError("Every output is constant, so there is no posterior to sample.")
        start = time.perf_counter()
        fit = self._sample(draws, chains, as_generator(seed)).timed(start)
        fit.record_log_likelihood()
        fit.record_log_prior(self)
        break_ties(fit.trace)
        # Only chains that were run longer can have fallen short.
        thinning = fit.trace["posterior"].attrs.get("thinning", 1)
        if thinning > 1 and fit.convergence.should_run_longer:
            warn(
                f"The chains have not converged after running {thinning} times as long as asked: "
                f"{'; '.join(fit.convergence.problems)}. Ask for more draws, or use a tighter prior."
            )
        return fit

    def with_trace(self, trace: Any) -> Self:
        """A fit that predicts from your own draws on `model`. It warns if the chains have not converged.

        Parameters
        ----------
        trace : DataTree
            As `pm.sample(model=fit.model)` returns it, with draws of every free variable. It is not changed.

        Returns
        -------
        Fit
            A new fit. Its `trace` is a copy of the draws, with their log likelihood and log prior.
        """
        from lightemu.inference.mcmc.traces import checked_trace

        fit = self._with_trace(checked_trace(trace, self.model))
        fit.record_log_likelihood()
        fit.record_log_prior(self)
        break_ties(fit.trace)
        if not fit.convergence.ok:
            warn(f"These chains have not converged: {'; '.join(fit.convergence.problems)}. Run them longer.")
        return fit

    def _with_trace(self, trace: Any) -> Self:
        """`trace` is checked against `model`, and is the new fit's to keep."""
        return replace(self, trace=trace)

    @property
    def _user_design(self) -> np.ndarray | None:
        """H for the coefficients in the trace, if the runs are independent given those."""
        return None

    def record_log_likelihood(self) -> None:
        """Of each run under each draw, for the outputs as given. A square root gives zero a chance."""
        if (design := self._user_design) is not None:
            self.trace["log_likelihood"] = log_likelihood_by_run(self.trace, design, self.likelihood)

    def record_log_prior(self, source: "Fit") -> None:
        """Of each variable under each draw. `source` is the fit on whose model they were drawn."""
        from lightemu.inference.mcmc.traces import log_prior

        self.trace["log_prior"] = log_prior(self.trace["posterior"].to_dataset(), source.model)

    @cached_property
    def convergence(self) -> Convergence:
        """R-hat, effective sample sizes and divergences of the trace."""
        if self.trace is None:
            raise InputError(
                "This fit has not been sampled, so it has no chains to judge. Call fit.sample()."
            )
        return assess(self.trace)

    def plug_in(self, estimate: str = "mode") -> Self:
        """Fix the kernel at a posterior estimate. B and Σ stay uncertain.

        Parameters
        ----------
        estimate : {"mode", "median", "mean"}
            The mean of r need not exist, so "mean" is the geometric mean, exp(E log r).

        Returns
        -------
        Fit
            A fit with no trace.
        """
        require_choice("The estimate", estimate, ("mode", "median", "mean"))
        return replace(self, trace=None)

    def require_refittable(self) -> None:
        """A fit that is only a view of another raises an `InputError`."""
        return None

    def refit(self, runs: Runs, rng: np.random.Generator) -> "Fit":
        """The same procedure on other runs, as cross-validation needs."""
        self.require_refittable()
        fit = self.emulator.fit_prepared(runs, rng)
        if self.trace is None:
            return fit
        sizes = self.trace["posterior"].sizes
        return fit.sample(sizes["draw"], sizes["chain"], rng)

    @property
    def input_inclusion(self) -> pd.Series | None:
        """For each input, the probability of its likeliest term, if the fit holds an averaged polynomial."""
        return None

    @property
    def tuned_count(self) -> int:
        """How many things were chosen to suit all the runs, which flatters `leave_one_out`."""
        return 0

    def leave_one_out(self) -> Marginals | None:
        """Each run predicted from the others with the kernel held fixed, if there is a closed form."""
        return self.predictive.leave_out(self.runs.x, self.runs.y, self.runs.near_copies)

    def held_out(self) -> tuple[np.ndarray, Marginals] | None:
        """Runs that fitting itself predicted from the others, and those predictions."""
        return None

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """The polynomial's coefficients, in the user's units.

        Parameters
        ----------
        level : float
            The probability that each interval holds.

        Returns
        -------
        DataFrame
            `mean`, `sd`, `lower` and `upper`, with one row for each output and term.
        """
        names, marginals = self.predictive.coefficients()
        lower, upper = map(marginals.quantile, central(level))
        columns = {"mean": marginals.mean, "sd": marginals.sd, "lower": lower, "upper": upper}
        index = pd.MultiIndex.from_product([self.outputs, names], names=["output", "term"])
        return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index=index)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `load` opens.

        Parameters
        ----------
        path : str or path
            Where to write. If writing fails, a file already there stays as it was.
        """
        save(self, path)

    @abstractmethod
    def _latent(self) -> Predictive:
        """The predictive distribution on the scale that is modelled."""

    @abstractmethod
    def _declare(self) -> "pm.Model": ...

    @abstractmethod
    def _declare_at(self, x: np.ndarray) -> "pm.Model":
        """With `Y` at these encoded points."""

    @abstractmethod
    def _sample(self, draws: int, chains: int, rng: np.random.Generator) -> Self: ...

    @abstractmethod
    def _describe(self) -> list[str]:
        """A title, then any lines that are particular to this emulator."""

    @property
    def sampled_title(self) -> str:
        return "Fully Bayesian"

    def __repr__(self) -> str:
        runs = self.runs
        title, *details = self._describe()
        lines = [
            f"{len(runs)} runs, {len(runs.space)} input(s), {len(runs.outputs)} output(s)"
            + ("" if runs.grid else f": {listing(runs.outputs, 6)}"),
            *details,
        ]
        if self.emulator.transform in TRANSFORMS:
            lines.append(f"Fitted to the {self.emulator.transform} of the outputs")
        if runs.failed_labels:
            lines.append(f"Left out as failed: {name_runs(runs.failed_labels)}")
        if runs.constants:
            lines.append(f"Ignored as constant: {listing(runs.constants)}")
        if not (runs.grid or runs.varying.all()):
            lines.append(f"Constant outputs: {listing(np.array(runs.outputs)[~runs.varying])}")
        if self.trace is not None:
            lines.append(f"{self.sampled_title}, {self.convergence!r}")
        return "\n  ".join([title, *lines])


def output_positions(outputs: tuple[str, ...], names: Sequence[str]) -> np.ndarray:
    unknown = [name for name in names if name not in outputs]
    if unknown or not names or len(set(names)) < len(names):
        fault = f"There is no output {listing(unknown)}" if unknown else "Name one output or more, once each"
        raise InputError(f"{fault}. The emulator's outputs are {listing(outputs)}.")
    return np.array([outputs.index(name) for name in names])


def require_fit(fit: object, whole_field: bool = False) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"Give a fitted emulator, such as le.fit(X, Y), not a {type(fit).__name__}.")
    if fit.runs.grid and not whole_field:
        raise InputError("A whole field is analysed at chosen locations: pass fit.at(locations).")
