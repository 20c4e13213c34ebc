import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.inference.smc.particles import Particles
from lightemu.inference.smc.subset_simulation import subset_simulation
from lightemu.inference.smc.tempering import temper


def test_a_ball_that_narrows_many_directions_has_its_volume():
    def target(z):
        distances = np.linalg.norm(special.ndtr(z[:, :20]) - 0.4, axis=1)
        return np.column_stack([-(z**2).sum(axis=1) / 2, distances / 0.3])

    shares, _ = subset_simulation(60, target, np.random.default_rng(4))
    assert 0.5 < shares.mean() / (np.pi**10 / special.factorial(10) * 0.3**20) < 2


def test_tempering_reaches_a_narrow_posterior_far_from_the_prior():
    def target(z):
        return np.column_stack([-(z**2).sum(axis=1) / 2, -(((z - 3) / 0.01) ** 2).sum(axis=1) / 2])

    rng = np.random.default_rng(0)
    prior = rng.standard_normal((1000, 3))
    found = temper(Particles(prior, target(prior)), target, rng).positions
    assert_allclose(found.mean(axis=0), 3, atol=0.003)
    assert_allclose(found.std(axis=0), 0.01, rtol=0.2)


def test_the_proposal_draws_from_its_own_normalised_density():
    roots = np.array([[[1.0, 0], [0.5, 2]], [[0.3, 0], [-0.2, 0.1]]])
    weights, centres = np.array([0.3, 0.7]), np.array([[-50.0, 0], [50, 1]])
    mixture = MixtureProposal(weights, centres, roots, np.linalg.inv(roots), df=8)
    drawn = mixture.draw(40_000, np.random.default_rng(0))
    parts = [stats.multivariate_t(centres[at], roots[at] @ roots[at].T, df=8).pdf(drawn) for at in range(2)]
    assert_allclose(mixture.log_density(drawn), np.log(weights @ parts))
    right = drawn[drawn[:, 0] > 0]
    assert_allclose(len(right) / len(drawn), 0.7, atol=0.01)
    assert_allclose(np.cov(right.T), roots[1] @ roots[1].T * 8 / 6, rtol=0.05)
