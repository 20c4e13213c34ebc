import numpy as np
import pytest
from scipy import integrate, special, stats

from lightemu.distributions.marginals import StudentT
from lightemu.distributions.normal_mixture import NormalMixture
from lightemu.likelihoods import Gaussian, Likelihood, NegativeBinomial


def censored(location, scale, transform, lower, upper=np.inf):
    return Gaussian(transform, (np.array([lower]), np.array([upper]))).observed(
        NormalMixture(location, scale)
    )


@pytest.mark.parametrize("upper", [np.inf, 4.0])
@pytest.mark.parametrize("transform", [None, "log", "log1p", "sqrt"])
def test_a_censored_mixture_agrees_with_simulation(transform, upper):
    location, scale = np.array([0.2, 1.1]), np.array([0.9, 0.5])
    mixture = censored(location[None, None], scale[None, None], transform, 0.5, upper)
    z = (location + scale * special.ndtri((np.arange(200_000)[:, None] + 0.5) / 200_000)).ravel()
    y = {None: z, "log": np.exp(z), "log1p": np.expm1(z), "sqrt": z.clip(0) ** 2}[transform]
    floor = 0 if transform == "log" else 0.5
    y = np.sort(np.where(y <= 0.5, floor, np.minimum(y, upper)))
    ours = [
        mixture.mean,
        mixture.sd,
        mixture.censoring[0],
        mixture.censoring[1],
        mixture.quantile(0.01),
        mixture.quantile(0.8),
    ]
    theirs = [y.mean(), y.std(), (y == floor).mean(), (y == upper).mean(), *np.quantile(y, [0.01, 0.8])]
    np.testing.assert_allclose(np.ravel(ours), theirs, rtol=1e-3, atol=1e-5)
    spread = y @ (2 * np.arange(len(y)) + 1 - len(y)) / len(y) ** 2
    for value in (floor, 1.3, 4.0):
        assert mixture.crps(np.array([[value]])).item() == pytest.approx(
            np.abs(y - value).mean() - spread, abs=1e-4
        )
        assert mixture.cdf(np.array([[value]])).item() == pytest.approx((y <= value).mean(), abs=1e-4)
    inside = integrate.quad(lambda v: np.exp(mixture.logpdf(np.array([[v]])).item()), 0.5, 3)[0]
    mass = np.exp(mixture.logpdf(np.array([[floor]], dtype=float)).item())
    assert mass + inside == pytest.approx((y <= 3).mean(), abs=1e-4)


@pytest.mark.parametrize("spread", [0.3, 100.0])
def test_a_mixture_of_normals_matches_scipy_far_into_its_tails(spread):
    rng = np.random.default_rng(0)
    location, scale = 1e4 + spread * rng.standard_normal((20, 2, 37)), rng.lognormal(0, 0.5, (1, 2, 37))
    ours, theirs = NormalMixture(location, scale), stats.norm(location, scale)
    for probability in (1e-100, 1e-6, 0.3, 0.975, 1 - 1e-9):
        z = ours.quantile(probability)
        below, above = theirs.cdf(z[..., None]).mean(axis=-1), theirs.sf(z[..., None]).mean(axis=-1)
        np.testing.assert_allclose(
            [ours.tail_probability(z, side) for side in (-1, 1)], [below, above], rtol=1e-11
        )
        np.testing.assert_allclose([below / probability, above / (1 - probability)], 1, rtol=1e-4)


def test_log_scale_moments_stay_finite_however_wide_the_mixture():
    location, scale = np.array([[[0.0, 900.0]], [[-900.0, -5.0]]]), np.array([[[60.0, 1.0]], [[1.0, 1e-3]]])
    mixture = censored(location, scale, "log", 0.1)
    assert np.isfinite(
        [mixture.mean, mixture.sd, mixture.quantile(0.99), mixture.crps(np.ones((2, 1)))]
    ).all()
    assert mixture.mean[1] == mixture.quantile(0.99)[1] == 0


def test_limits_apply_to_students_t_too():
    latent = StudentT(np.full((1, 1), 0.4), np.full((1, 1), 0.7), 30.0)
    ours = Gaussian(limits=(np.zeros(1), np.full(1, 1.5))).observed(latent)
    y = stats.t(30, 0.4, 0.7).ppf((np.arange(100_000) + 0.5) / 100_000).clip(0, 1.5)
    spread = y @ (2 * np.arange(len(y)) + 1 - len(y)) / len(y) ** 2
    found = [*ours.censoring, ours.quantile(0.6), ours.crps(np.ones((1, 1)))]
    expected = [(y == 0).mean(), (y == 1.5).mean(), np.quantile(y, 0.6), np.abs(y - 1).mean() - spread]
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-4)
    np.testing.assert_allclose([ours.mean.item(), ours.sd.item()], [y.mean(), y.std()], atol=0.01)


@pytest.mark.parametrize("likelihood", [Gaussian(limits=(np.zeros(1), np.full(1, 3.0))), NegativeBinomial()])
def test_derivatives_by_formula_and_by_differences_agree(likelihood):
    given = np.arange(4.0)[:, None], np.array([[0.4], [1.7], [-0.3], [2.0]]), 1.3
    np.testing.assert_allclose(
        likelihood.derivatives(*given), Likelihood.derivatives(likelihood, *given), atol=1e-5
    )
