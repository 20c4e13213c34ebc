import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lightemu.likelihoods import Binomial, Family, NegativeBinomial, Poisson


@pytest.mark.parametrize(
    ("family", "parameter"), [(Poisson(), 0.0), (NegativeBinomial(), 1.5), (Binomial(90), 90.0)]
)
def test_the_general_solvers_agree_with_the_recurrence(family, parameter):
    rng = np.random.default_rng(0)
    eta = np.linspace(-6, 4, 41)[:, None, None] + 0.2 * rng.standard_normal((41, 1, 7))
    parameter = np.full((1, 1), parameter)
    walked, general = family.mixture(eta, parameter), Family.mixture(family, eta, parameter)
    for probability in (1e-4, 0.3, 0.5, 0.99):
        assert_array_equal(general.quantile(probability), walked.quantile(probability))
    for y in (0.0, 3.0, walked.quantile(0.7), 80.0):
        assert_allclose(general.crps(y), walked.crps(y), rtol=2e-3, atol=1e-6)
