"""The multi-output Gaussian process."""

from dataclasses import dataclass

from lightemu.errors import require_choice
from lightemu.inputs.runs import Runs
from lightemu.models.process.kernel_fit import KernelEmulator, Problem
from lightemu.models.process.separate_kernels import SeparateKernels
from lightemu.models.process.shared_kernel import SharedKernel


@dataclass(frozen=True)
class GaussianProcess(KernelEmulator):
    """A polynomial trend plus a Gaussian process. `KernelEmulator` describes the other options.

    `covariance` between the outputs is "full" or "diagonal", both with one kernel for all,
    or "separate": independent outputs, each with a kernel of its own.
    """

    kernel: str = "matern52"
    covariance: str = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("The covariance", self.covariance, ("full", "diagonal", "separate"))

    def problem(self, runs: Runs) -> Problem:
        if self.covariance == "separate":
            return SeparateKernels.for_outputs(self, runs)
        return SharedKernel(self, runs, joint=self.covariance == "full")
