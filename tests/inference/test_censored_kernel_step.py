"""The censored process's sampler, driven without `pm.sample`, against quadrature and its own prior."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import lightemu as le
from lightemu.inference.censored import propagation
from lightemu.inference.censored.orthant_draws import weigh
from lightemu.inference.censored.process import CensoredEvidence
from lightemu.inference.censored.process_step import CensoredKernelStep
from lightemu.inference.censored.propagation import Orthant
from lightemu.inference.mcmc.proposal import MixtureProposal
from lightemu.kernels import Normal

X = pd.DataFrame({"x": [0.0, 0.1, 0.25, 0.4, 0.5, 0.65, 0.8, 1.0]})
MEAN, SD, SCALE, DF, NUGGET = 2.0, 1.0, 4.0, 6.0, 1e-6  # of log r, then of σ²


@pytest.fixture(scope="module")
def plain():
    """With a prior mean of zero for the outputs as given."""
    emulator = le.GaussianProcess("gaussian", nugget=NUGGET, prior=le.ConjugatePrior(0, 1, SCALE, DF))
    evidence = emulator.fit(X, [1.0, -1, 2, -2, 1, -1, 3, -3]).parts[0].evidence
    (r,) = evidence.kernel_parameters
    return replace(evidence, kernel_parameters=(replace(r, prior=Normal(MEAN, SD, positive=True)),))


@pytest.fixture(scope="module")
def model(plain):
    with pm.Model() as model:
        plain.parameters.declare(model)
        pm.Flat("beyond")
    return model


def covariance(log_r):
    """Of the latent values with B integrated out, as a share of σ²."""
    return 1 + np.exp(-np.exp(log_r) * (X.values - X.values.T) ** 2) + NUGGET * np.eye(len(X))


def chain(plain, model, z, count, rng, kind=CensoredEvidence):
    """Draws of log r, and of the latent values that are censored at zero."""
    evidence = kind.of(replace(plain, outputs=z.clip(0)[:, None]), -1 * (z <= 0))
    step = CensoredKernelStep(
        model.free_RVs, evidence.anchored(np.array([MEAN])), 0.2 * np.eye(1), model=model
    )
    step.setup_chain(rng, 0, count)
    step._proposal = MixtureProposal(np.ones(1), np.array([[MEAN + 1]]), *np.ones((2, 1, 1, 1)))
    step.tuner.step_size, point, drawn = 1.0, {"r_log__": np.array([MEAN])}, []
    for _ in range(count):
        point = step.step(point)[0]
        drawn.append(np.r_[point["r_log__"], -point["beyond"]])
    return np.array(drawn)


@pytest.mark.parametrize("sweeps", [0, 60])
def test_weights_give_the_evidence_and_the_means_whatever_the_sites(sweeps, monkeypatch):
    monkeypatch.setattr(propagation, "MOST_SWEEPS", sweeps)
    rng, gaps = np.random.default_rng(0), np.subtract.outer(np.arange(5), np.arange(5))
    orthant = Orthant(np.array([0.5, -0.3, 0.2, -0.6, 1.0]), np.exp(-(gaps**2) / 8), 3.0, 4)
    sigmas = np.sqrt(3.0 / rng.chisquare(4, (400_000, 1)))
    values = orthant.mean + sigmas * rng.multivariate_normal(np.zeros(5), orthant.covariance, len(sigmas))
    inside = (values > 0).all(axis=1)
    exact = np.log(inside.mean() * special.gamma(2) / 2 / 1.5**2)

    found = orthant.approximate()
    ratios, drawn = map(np.array, zip(*(weigh(orthant, found, 8, rng) for _ in range(1500)), strict=True))
    estimate = found.log_evidence + np.log(np.exp(ratios).mean() / stats.t.pdf(0, 8))
    assert estimate == pytest.approx(exact, abs=0.04)
    assert np.average(drawn, 0, np.exp(ratios)) == pytest.approx(values[inside].mean(axis=0), rel=0.08)


class Tilted(CensoredEvidence):
    """An approximation that is wrong by a factor of r², which only the weights can undo."""

    def propagated(self, theta):
        near = super().propagated(theta)
        found = replace(near.found, log_evidence=near.found.log_evidence + 2 * theta[0])
        return near._replace(found=found, log_evidence=near.log_evidence + 2 * theta[0])

    def value_and_gradient(self, theta):
        value, gradient = super().value_and_gradient(theta)
        return value, gradient + 2


def test_the_draws_match_quadrature_even_from_a_poor_approximation(plain, model):
    z = np.array([1.0, 0.9, -1, -1, 0.3, 0.6, 0.9, 1.2])
    log_rs, depths = np.linspace(-1, 7, 81), (np.arange(150) + 0.5) / 150 * 2.5
    pairs = -(np.stack(np.meshgrid(depths, depths, indexing="ij"), -1).reshape(-1, 2) ** 2)
    filled = np.tile(z, (len(pairs), 1))
    filled[:, 2:4] = pairs
    log_mass = [
        stats.multivariate_t.logpdf(filled, shape=covariance(each) * SCALE / DF, df=DF)
        + stats.norm.logpdf(each, MEAN, SD)
        for each in log_rs
    ]
    mass = special.softmax(np.array(log_mass) + np.log(pairs.prod(axis=1)) / 2)
    grids = [(log_rs, mass.sum(axis=1)), *((each, mass.sum(axis=0)) for each in pairs.T)]
    drawn = chain(plain, model, z, 1000, np.random.default_rng(0), Tilted)
    for (values, weights), own in zip(grids, drawn.T, strict=True):
        sd = np.sqrt(np.cov(values, aweights=weights, ddof=0))
        assert own.mean() == pytest.approx(values @ weights, abs=0.2 * sd)
        assert own.std() == pytest.approx(sd, rel=0.2)


def test_the_truth_ranks_uniformly_among_the_draws(plain, model):
    """Simulation-based calibration. Every chain starts at the prior's centre, so one that stays put fails."""
    rng, ranks = np.random.default_rng(0), []
    while len(ranks) < 100:
        log_r, sigma = rng.normal(MEAN, SD), np.sqrt(SCALE / rng.chisquare(DF))
        z = sigma * rng.multivariate_normal(np.zeros(len(X)), covariance(log_r), method="cholesky")
        if 2 <= (z <= 0).sum() <= 6:
            drawn = chain(plain, model, z, 16, rng)[6::3]
            summaries = np.c_[drawn[:, :2], drawn[:, 1:].min(axis=1)]
            ranks.append((summaries < [log_r, z[z <= 0][0], z.min()]).sum(axis=0))
    for own in np.transpose(ranks):
        assert stats.chisquare(np.bincount(own, minlength=5)).pvalue > 0.005
