import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from lightemu.distributions.marginals import StudentT
from lightemu.inference.process.output_scale import Scales
from lightemu.likelihoods.gaussian import Gaussian

SCALES = Scales(np.array([1.0, 1.5, 2, 4, 9]))


@given(st.floats(-8, 8), st.floats(-30, 40))
def test_every_value_maps_there_and_back_with_the_stated_jacobian(position, y):
    scale = SCALES(position)
    z = scale.forward(np.array(y))
    assert scale.inverse(z) == pytest.approx(y, abs=1e-7)
    derivative = (scale.inverse(z + 1e-5) - scale.inverse(z - 1e-5)) / 2e-5
    assert np.exp(scale.log_jacobian(z)) == pytest.approx(derivative, rel=1e-3)


@pytest.mark.parametrize("position", [-3, 2])
@pytest.mark.parametrize("lower", [None, 2.0])
def test_moments_agree_with_adaptive_quadrature(position, lower):
    likelihood = Gaussian(SCALES(position), lower and (np.array([lower]), np.array([np.inf])))
    found = likelihood.observed(StudentT(np.array([[2.5]]), np.array([[1.2]]), 1e12))

    def moment(power):
        def integrand(z):
            return likelihood.from_latent(np.array([z])).item() ** power * stats.norm.pdf(z, 2.5, 1.2)

        return integrate.quad(integrand, -10, 15, limit=200)[0]

    assert_allclose([found.mean.item(), found.sd.item() ** 2], [moment(1), moment(2) - moment(1) ** 2], 2e-3)
