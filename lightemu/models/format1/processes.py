"""Gaussian processes and the default emulator, from format 1."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightemu.inference.mcmc.convergence import EXACT
from lightemu.inference.mcmc.thinning import Thinning
from lightemu.kernels.user_prior import NamedDistribution
from lightemu.models.combinations import Combinations
from lightemu.models.default.emulator import DefaultEmulator
from lightemu.models.default.fit import DefaultFit
from lightemu.models.gaussian_process import GaussianProcess
from lightemu.models.principal_components import Components, PrincipalComponentFit, PrincipalComponentGP
from lightemu.models.process.fit import ProcessFit
from lightemu.models.process.options import KernelEmulator
from lightemu.models.process.outputs import OutputBasis
from lightemu.models.time_input import TimeInputFit, TimeInputGP


def _process(kind: type[ProcessFit], **fields: Any) -> ProcessFit:
    fit = kind(**fields, jitter=5e-14)
    if kind is PrincipalComponentFit:
        components = Components(fit.emulator, fit.runs, folds=20, spare_directions=200)
        fit = replace(fit, output_basis=components.basis(len(fit.theta)))
    elif fit.theta.ndim == 2:
        combinations = Combinations(fit.runs, tolerance=1e-6, largest_weights=3.0)
        fit = replace(fit, output_basis=OutputBasis.of_outputs(fit.runs, combinations))
    thinning = Thinning(kept=256, stride=4, sweeps=3, squares_weight=0.3)
    if fit.trace is None:
        return fit
    for name in {"B", "Sigma", "sigma"} & set(fit.trace["posterior"].data_vars):
        fit.trace["posterior"][name].attrs |= EXACT
    return fit.with_draws(fit.trace, thinning, fewest_runs=4)


def _emulator(kind: type[KernelEmulator[Any]], r_prior: Any, nugget: Any, **fields: Any) -> Any:
    """With the priors that its mode and draws were found under."""
    nugget = NamedDistribution("HalfCauchy", (np.array(1.0),)) if nugget == "estimate" else nugget
    return kind(**fields, r_prior=r_prior or "paper", nugget=nugget)


BUILDERS: dict[str, Any] = {
    "RPrior": NamedDistribution,
    "GaussianProcess": partial(_emulator, GaussianProcess),
    "PrincipalComponentGP": partial(_emulator, PrincipalComponentGP),
    "TimeInputGP": partial(_emulator, TimeInputGP),
    "DefaultEmulator": DefaultEmulator,
    "KernelFit": partial(_process, ProcessFit),
    "PrincipalComponentFit": partial(_process, PrincipalComponentFit),
    "TimeInputFit": partial(_process, TimeInputFit),
    "DefaultFit": partial(DefaultFit, widening=6.0),
}
