"""The options of every Gaussian process, and the kernel that they stand for."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from lightemu.errors import InputError, listing, require_choice, require_count, require_free_names
from lightemu.inference.conjugate.priors import Prior, check_prior, prior_rows
from lightemu.inference.conjugate.update import FEWEST_DF
from lightemu.inference.process.evidence import NUGGET_PRIOR
from lightemu.inference.process.noise_basis import NoiseBasis
from lightemu.inference.process.varying_noise import VaryingNoise
from lightemu.inputs.kinds import Categorical
from lightemu.inputs.runs import Runs
from lightemu.inputs.terms import Terms, check_terms
from lightemu.kernels.kernel import Domain, Kernel
from lightemu.kernels.levels import check_level_form, level_correlation
from lightemu.kernels.parameters import R_PRIORS, Parameter
from lightemu.kernels.parameters import Prior as ParameterPrior
from lightemu.kernels.stationary import Product, require_power
from lightemu.kernels.user_prior import NamedDistribution, UserPrior, check_user_prior
from lightemu.models.emulator import Emulator, Plan, Remedy
from lightemu.models.fit import Fit


@dataclass(frozen=True, kw_only=True)
class KernelEmulator[F: Fit](Emulator[F]):
    """The options that the Gaussian process emulators share. `GaussianProcess` describes each."""

    kernel: str | Kernel = "matern52"
    trend: Terms = "constant"
    nugget: Any = "estimate"
    prior: Prior = "weak"
    power: float = 1.9
    levels: Any = "exchangeable"
    r_prior: Any = None
    warp: bool = False
    noise: str = "constant"
    noise_terms: int = 60

    learnt_once = "The kernel was fitted"

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            Product(self.kernel)  # It checks the name.
        check_prior(self.prior)
        if hasattr(self.nugget, "owner"):
            object.__setattr__(self, "nugget", check_user_prior("nugget", self.nugget))
        elif not isinstance(self.nugget, NamedDistribution) and not (
            0 <= float(self.nugget) < np.inf
            if isinstance(self.nugget, Real)
            else str(self.nugget) == "estimate"
        ):
            raise InputError(
                f"The nugget is {self.nugget!r}; give 'estimate', a number of at least 0, or a prior such as "
                "pm.LogNormal.dist(-8, 4)."
            )
        require_choice("The noise", self.noise, ("constant", "varying"))
        require_count("noise_terms", self.noise_terms)
        if self.noise == "varying" and self.fixed_nugget == 0:
            raise InputError("With nugget=0 there is no noise to vary. Drop it, or noise='varying'.")
        require_power(self.power)
        object.__setattr__(self, "trend", check_terms(self.trend))
        object.__setattr__(self, "levels", _check_levels(self.levels))
        if isinstance(self.r_prior, str):
            require_choice("r_prior (unless it is a PyMC distribution)", self.r_prior, R_PRIORS)
        elif self.r_prior is not None:
            object.__setattr__(self, "r_prior", check_user_prior("r_prior", self.r_prior))

    @property
    def fixed_nugget(self) -> float | None:
        return float(self.nugget) if isinstance(self.nugget, Real) else None

    @property
    def nugget_prior(self) -> ParameterPrior:
        return NUGGET_PRIOR if isinstance(self.nugget, str | Real) else UserPrior(self.nugget, 1, "nugget")

    def kernel_over(self, runs: Runs) -> Kernel:
        space, everywhere = runs.space, isinstance(self.levels, str)
        forms = dict.fromkeys(space.categorical, self.levels) if everywhere else dict(self.levels)
        if unknown := set(forms) - {*space.categorical, *runs.constants}:
            raise InputError(
                f"levels names {listing(sorted(unknown))}, but the categorical inputs are "
                f"{listing(space.categorical) or 'none'}."
            )
        levels = {
            name: level_correlation(name, kind, forms.get(name, "exchangeable"))
            for name, kind in space.items()
            if isinstance(kind, Categorical)
        }
        kernel = self.kernel if isinstance(self.kernel, Kernel) else Product(self.kernel)
        kernel = kernel.over(Domain(space, levels, tuple(runs.constants), bool(self.warp), self.power))
        require_free_names([each.name for each in kernel.parameters], "nugget", "Sigma", "sigma")
        return kernel

    def noise_over(self, runs: Runs, outputs: int) -> VaryingNoise | None:
        """To be learnt from so many outputs. None if it is constant."""
        if self.noise == "constant":
            return None
        return VaryingNoise(
            NoiseBasis.over(runs.space, runs.x, self.noise_terms), len(runs) * max(outputs, 1)
        )

    def with_r_prior(self, parameter: Parameter, order: int) -> Parameter:
        """For a kernel in which `order` inputs act together."""
        if parameter.name != "r":
            return parameter
        if self.r_prior is None or isinstance(self.r_prior, str):
            return replace(parameter, prior=R_PRIORS[self.r_prior or "half-cauchy"](order))
        return replace(parameter, prior=UserPrior(self.r_prior, len(parameter.labels)))

    def remedies(self, runs: Runs) -> list[Remedy]:
        remedies = [] if self.fixed_nugget is None else [Remedy.of("nugget", "estimate")]
        if self.kernel not in ("matern32", Product("matern32")):
            remedies.append(Remedy.of("kernel", "matern32"))
        if self.trend == "constant":
            remedies.append(Remedy.of("trend", "linear"))
        return remedies

    def needs(self, plan: Plan) -> tuple[int, int]:
        count = plan.coefficients(self.trend)
        prior = prior_rows(self.prior, count, plan.outputs, plan.outputs)
        return max(prior.fewest_runs(), len(plan.space) + prior.flat_count + FEWEST_DF), count


def _check_levels(levels: Any) -> Any:
    if isinstance(levels, str):
        return check_level_form(levels)
    try:
        named = dict(levels)
        if isinstance(levels, list):
            raise TypeError
    except (TypeError, ValueError):
        raise InputError(
            "Give groups of levels by input, as in levels={'base': [['a', 'b'], ['c']]}."
        ) from None
    return tuple((str(name), check_level_form(form)) for name, form in named.items())
