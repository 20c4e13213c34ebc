from dataclasses import dataclass

import numpy as np
import pytest
from textbook import problem

import lightemu as le
from lightemu.kernels import Additive, Normal, Parameter, Radial, Separable

X, Y = problem(30, noise=0.02)
CONTINUOUS = ["x1", "x2", "x3"]


@dataclass(frozen=True)
class ByLength(Separable):
    name: str = "length"

    @property
    def parameters(self):
        return [Parameter(self.name, self.names, Normal(0, 2, positive=True), [1.0])]

    def along(self, values, axis, x, others):
        return np.exp(-(((x[:, None] - others) / values[self.name][axis]) ** 2))


def test_a_kernel_without_r_serves_over_time_too():
    fit = le.TimeInputGP(kernel=ByLength(inputs=CONTINUOUS)).fit(X, Y)
    assert list(fit.parameters["length"].index) == CONTINUOUS
    assert list(fit.r.index) == ["time", "time[jump]"]


@pytest.mark.parametrize("kernel", [Additive("gaussian"), Radial("gaussian"), "gaussian"], ids=str)
def test_time_has_the_family_that_was_asked_for(kernel):
    assert le.TimeInputGP(kernel=kernel).fit(X, Y).parts[0].time_kernel.parts[0].family == "gaussian"


@pytest.mark.parametrize("base", [Separable, le.likelihoods.Family])
def test_options_that_would_be_lost_are_refused(base):
    with pytest.raises(le.InputError, match="fields of a @dataclass"):
        type("Mine", (base,), {"__init__": lambda self, power=2: None})


def test_slips_are_named():
    with pytest.raises(le.InputError, match="'nugget' of its own"):
        le.GaussianProcess(ByLength("nugget")).fit(X, Y)
    with pytest.raises(le.InputError, match="'beta' of its own"):
        type("Mine", (le.likelihoods.Family,), {"parameter": "beta"})
    with pytest.raises(le.InputError, match=r"give ByLength\(\)"):
        le.GaussianProcess(ByLength)
