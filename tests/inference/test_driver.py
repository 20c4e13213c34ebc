import numpy as np
import pytest

from lightemu.inference.mcmc.convergence import Convergence, diagnose
from lightemu.inference.mcmc.driver import run_until_converged


def count_on(iterations, thinning):
    """A chain whose draws are the numbers of its iterations, so it never converges."""
    draws = iterations + thinning * np.arange(1, 41)
    return draws, draws[-1]


def diagnosed(draws):
    return Convergence(diagnose(np.array(draws)[..., None], ["a"]), 0, *np.shape(draws))


def halved(earlier, later):
    return np.r_[earlier, later][1::2]


@pytest.mark.parametrize(("merge", "discarded"), [(halved, 0), (None, 40 + 80)])
def test_poor_chains_end_evenly_thinned_at_the_limit(merge, discarded):
    draws, _, thinning = run_until_converged([0, 1000], count_on, merge, diagnosed, longest=4)
    assert thinning == 4
    np.testing.assert_array_equal(draws, [[0], [1000]] + (discarded + 4 * np.arange(1, 41)))


def test_chains_stop_once_pooling_has_made_them_agree():
    def advance(chain, thinning):
        centre, rng = chain
        return rng.normal(centre, 1, 500), chain

    def pool(chains):
        return [(0, rng) for _, rng in chains]

    chains = list(zip([-3, 3], np.random.default_rng(0).spawn(2), strict=True))
    assert run_until_converged(chains, advance, None, diagnosed, pool)[2] == 2
