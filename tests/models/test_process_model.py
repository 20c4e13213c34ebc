"""A Gaussian process's PyMC model and pointwise log likelihood, against dense formulas."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import textbook
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats
from textbook import SPACE, correlation, proper_evidence

import lightemu as le

X, Y = textbook.problem(18, noise=0.1)
Y = Y.set_axis(["t0", "t1", "t2"], axis=1) + 3
NEW = textbook.problem(3, seed=1)[0]
REPEATED = pd.concat([X[:13], X[:5]], ignore_index=True)
PRIOR = le.ConjugatePrior(np.full((1, 1), 2.0), np.full((1, 1), 1.5), 0.8, 7.0)
SCALED = replace(PRIOR, scale=0.8 * np.eye(3))
ONES, TIMES = np.ones((18, 1)), pd.DataFrame({"time": [0, 0.5, 1.0]})
OPTIONS = {"prior": PRIOR, "trend": "constant", "r_prior": pm.LogNormal.dist(0, 0.5)}
CASES = {
    "full": (le.GaussianProcess(**OPTIONS), X),
    "diagonal, with replicates": (le.GaussianProcess(covariance="diagonal", **OPTIONS), REPEATED),
    "separate": (le.GaussianProcess(covariance="separate", **OPTIONS), X),
    "components": (le.PrincipalComponentGP(3, **OPTIONS), X),
    "time": (le.TimeInputGP(**OPTIONS), REPEATED),
}


@pytest.fixture(autouse=True)
def _skip_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def trace_at(model, values, draws=1):
    """One point over and over."""
    variables = {
        name: (("chain", "draw", *model.named_vars_to_dims.get(name, ())), np.array([[value] * draws]))
        for name, value in values.items()
    }
    coords = {dim: list(labels) for dim, labels in model.coords.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def with_draws(fit, trace):
    with pytest.warns(le.DataWarning, match="not converged"):
        return fit.with_trace(trace)


class Case:
    """A fit, a point of its model, and the dense distribution there of the outputs, run after run."""

    def __init__(self, name):
        (emulator, self.x), self.name, rng = CASES[name], name, np.random.default_rng(0)
        self.fit = emulator.fit(self.x, Y, space=SPACE)
        shapes = {each.name: each.shape.eval() for each in self.fit.model.free_RVs}
        self.values = {name: rng.uniform(0.3, 1.2, shape) for name, shape in shapes.items()}
        if name == "full":
            self.values["Sigma"] = textbook.positive_definite(3, rng)
        self.loadings = self.fit.loadings.to_numpy() if name == "components" else np.eye(3)
        self.offset = Y.mean().to_numpy() if name == "components" else 0

    def rows(self, x, kernel=...):
        r, nugget = self.values["r"][kernel], self.values["nugget"][kernel]
        return correlation(x, x, r[:4]) + nugget * np.eye(len(x))

    @property
    def times(self):
        smooth, jump = self.values["r"][4:]
        return correlation(TIMES, TIMES, [smooth]) * np.exp(-jump * (1 - np.eye(3)))

    def normal(self, x):
        values = self.values
        mean = np.tile(np.broadcast_to(values["B"][0], 3) @ self.loadings + self.offset, len(x))
        if self.name in ("separate", "components"):
            each = enumerate(values["sigma"][:, None] * self.loadings)
            return mean, sum(np.kron(self.rows(x, kernel), np.outer(row, row)) for kernel, row in each)
        if self.name == "time":
            return mean, np.kron(self.rows(x), values["sigma"] ** 2 * self.times)
        return mean, np.kron(
            self.rows(x), values["Sigma"] if "Sigma" in values else np.diag(values["sigma"] ** 2)
        )

    def evidence(self, kept):
        x, y, ones = self.x[kept], Y[kept].to_numpy(), ONES[kept]
        one = replace(PRIOR, scale=0.8 * np.eye(1))
        if self.name == "time":
            A = np.kron(self.rows(x), self.times)
            return proper_evidence(np.ones((y.size, 1)), y.reshape(-1, 1), one, A, joint=False)
        if self.name in ("separate", "components"):
            scores = (y - self.offset) @ np.linalg.inv(self.loadings)
            each = [proper_evidence(ones, scores[:, [j]], one, self.rows(x, j), False) for j in range(3)]
            return sum(each) - len(y) * np.linalg.slogdet(self.loadings)[1]
        prior = replace(SCALED, mean=np.full((1, 3), 2.0))
        return proper_evidence(ones, y, prior, self.rows(x), self.name == "full")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(request.param)


def assert_normal(draws, mean, covariance):
    """Whitened, they must be independent and standard."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws.reshape(-1, len(mean)) - mean).T)
    root = np.sqrt(whitened.shape[1])
    assert np.abs(whitened.mean(axis=1)).max() < 4.5 / root
    assert np.abs(np.cov(whitened) - np.eye(len(mean))).max() < 5.5 / root
    assert whitened.var() == pytest.approx(1, abs=5 / np.sqrt(whitened.size))


def test_the_density_of_the_outputs(case):
    model = case.fit.model
    found = pm.compute_log_likelihood(trace_at(model, case.values), model=model, progressbar=False)
    expected = stats.multivariate_normal(*case.normal(case.x)).logpdf(Y.to_numpy().ravel())
    assert found["log_likelihood"]["Y"].item() == pytest.approx(expected)


def assert_gradient(model):
    both, rng = model.compile_fn([model.logp(), model.dlogp()]), np.random.default_rng(0)
    start = {name: value + rng.normal(0, 0.1, value.shape) for name, value in model.initial_point().items()}
    direction = {name: rng.normal(size=value.shape) for name, value in start.items()}
    ahead, behind = (
        both({name: start[name] + step * direction[name] for name in start})[0] for step in (1e-5, -1e-5)
    )
    along = both(start)[1] @ np.concatenate([direction[each.name].ravel() for each in model.value_vars])
    assert along == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_the_gradient(case):
    assert_gradient(case.fit.model)


def test_the_gradient_under_varying_noise_and_the_weak_prior():
    assert_gradient(le.GaussianProcess(noise="varying", noise_terms=3).fit(REPEATED, Y, space=SPACE).model)


def test_draws_at_the_runs_and_given_them(case):
    trace, known = trace_at(case.fit.model, case.values, 300), Y.size

    def drawn(model):
        found = pm.sample_posterior_predictive(trace, model=model, random_seed=0, progressbar=False)
        return found["posterior_predictive"]["Y"].values

    mean, covariance = case.normal(pd.concat([case.x, NEW]))
    assert_normal(drawn(case.fit.model), mean[:known], covariance[:known, :known])
    weights = np.linalg.solve(covariance[:known, :known], covariance[:known, known:]).T
    assert_normal(
        drawn(case.fit.model_at(NEW)),
        mean[known:] + weights @ (Y.to_numpy().ravel() - mean[:known]),
        covariance[known:, known:] - weights @ covariance[:known, known:],
    )


def test_the_log_likelihood_is_the_ratio_of_evidences_with_and_without_the_run(case):
    found = with_draws(case.fit, trace_at(case.fit.model, case.values)).trace["log_likelihood"]["Y"]
    runs = np.arange(18)
    assert_allclose(found[0, 0], [case.evidence(runs >= 0) - case.evidence(runs != run) for run in runs])


def test_prior_predictive_draws_have_the_priors_moments(case):
    drawn = pm.sample_prior_predictive(200, model=case.fit.model, random_seed=0)
    nugget = drawn["prior"]["nugget"].values.reshape(200, -1)
    scores = (drawn["prior_predictive"]["Y"].values[0, :, 0] - case.offset) @ np.linalg.inv(case.loadings)
    standard = (scores[:, 1] - 2) / np.sqrt((1.5 + 1 + nugget[:, min(1, nugget.shape[1] - 1)]) * 0.8 / 7)
    assert stats.kstest(standard, stats.t(7).cdf).pvalue > 0.001


def test_an_improper_prior_has_no_draws():
    with pytest.raises(le.InputError, match="improper"):
        pm.sample_prior_predictive(2, model=le.GaussianProcess().fit(X, Y).model)


@pytest.mark.parametrize(
    "outputs", [Y[["t0"]], Y, Y.assign(total=Y.sum(axis=1))], ids=["one", "full", "singular"]
)
def test_under_the_weak_prior_the_model_is_the_posterior_that_is_sampled(outputs):
    fit = le.GaussianProcess(nugget=0.05).fit(X, outputs, space=SPACE)
    model, rng, k, gaps = fit.model, np.random.default_rng(0), outputs.shape[1], []
    logp = pm.model.transform.conditioning.remove_value_transforms(model).compile_logp()
    for r in rng.uniform(0.2, 3, (4, 4)):
        mean, omega, scale, df = textbook.posterior(ONES, outputs, A=correlation(X, X, r) + 0.05 * np.eye(18))
        B, sds = mean + rng.normal(0, 0.1, mean.shape), rng.uniform(0.5, 2, k)
        if k < 4:
            spread = {"Sigma": (covariance := textbook.positive_definite(k, rng))}
            given = stats.invwishart(df + k - 1, scale).logpdf(covariance)
        else:
            spread, covariance = {"sigma": sds}, np.diag(sds**2)
            given = (stats.invgamma(df / 2, scale=scale.diagonal() / 2).logpdf(sds**2) + np.log(sds)).sum()
        given += stats.matrix_normal(mean, omega, covariance).logpdf(B)
        kernel = replace(fit, theta=np.log(r)).log_evidence + pm.logp(model["r"], r).sum().eval()
        gaps.append(logp({"r": r, "B": B} | spread) - given - kernel)
    assert np.ptp(gaps) < 1e-6


def test_what_the_components_leave_has_its_density_too():
    """With a nugget this large the scores are independent, so it is a regression on a constant."""
    fit = le.PrincipalComponentGP(1, nugget=1e9).fit(X, Y, space=SPACE)
    values = {"r": np.ones((1, 4)), "B": np.zeros((1, 1)), "sigma": np.ones(1)}
    found = with_draws(fit, trace_at(fit.model, values)).trace["log_likelihood"]["Y"].values[0, 0]
    weights = np.linalg.lstsq(Y - Y.mean(), fit.output_basis.scores)[0]
    basis = np.c_[weights, np.linalg.svd(weights)[0][:, 1:]]
    score, rest = np.hsplit(Y.to_numpy() @ basis, [1])

    def left_out(H, y, run):
        mean, omega, scale, df = textbook.posterior(np.delete(H, run, 0), np.delete(y, run, 0))
        shape = (1 + H[run] @ omega @ H[run]) * scale / df
        return stats.multivariate_t(H[run] @ mean, shape, df).logpdf(y[run])

    expected = [left_out(ONES, score, run) + left_out(np.c_[ONES, score], rest, run) for run in range(18)]
    assert_allclose(found, expected + np.linalg.slogdet(basis)[1], atol=1e-6)


def test_under_a_square_root_a_zero_has_a_chance_and_the_rest_a_jacobian():
    y = (Y[["t0", "t1"]] - [0, 4]).clip(0)
    fit = le.GaussianProcess(nugget=0.1, transform="sqrt").fit(X, y, space=SPACE)
    values = {"r": np.ones(4), "B": np.zeros((1, 2)), "Sigma": np.eye(2)}
    found = with_draws(fit, trace_at(fit.model, values)).trace["log_likelihood"]["Y"].values[0, 0]
    A, roots = correlation(X, X, np.ones(4)) + 0.1 * np.eye(18), np.sqrt(y.to_numpy())
    assert 2 < (y.t1 == 0).sum() < 16
    for run, root in enumerate(roots):
        kept = np.arange(18) != run
        mean, omega, scale, df = textbook.posterior(ONES[kept], roots[kept], A=A[kept][:, kept])
        w = np.linalg.solve(A[kept][:, kept], A[run, kept])
        errors = root - mean[0] - w @ (roots[kept] - mean)
        shape = (1.1 - w @ A[run, kept] + (1 - w.sum()) ** 2 * omega.item()) * scale / df
        slope, distance = shape[0, 1] / shape[0, 0], errors[0] ** 2 / shape[0, 0]
        width = np.sqrt((shape[1, 1] - slope * shape[0, 1]) * (df + distance) / (df + 1))
        second = stats.t(df + 1, slope * errors[0], width)
        expected = stats.t(df, scale=np.sqrt(shape[0, 0])).logpdf(errors[0]) - np.log(2 * root[0])
        expected += second.logpdf(errors[1]) - np.log(2 * root[1]) if root[1] else second.logcdf(errors[1])
        assert found[run] == pytest.approx(expected)


LINE = pd.DataFrame({"x": np.linspace(0, 1, 14) ** 1.2})
WAVE = pd.DataFrame({"y": np.sin(7 * LINE.x) + np.random.default_rng(0).normal(0, 0.1, 14) + 2})


@pytest.fixture(scope="module")
def sampled():
    emulator = le.GaussianProcess(nugget=0.02, prior=PRIOR, r_prior=pm.LogNormal.dist(2, 1))
    return emulator.fit(LINE, WAVE).sample(500, 2, seed=0)


# One run's weights all lie within 10% of their mean, and so have no tail to fit.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_matches_refits_by_quadrature(sampled):
    rates, prior = np.exp(np.linspace(-3, 7, 50)), replace(PRIOR, scale=0.8 * np.eye(1))
    matrices = [correlation(LINE, LINE, [r]) + 0.02 * np.eye(14) for r in rates]

    def evidence(kept):
        each = [
            proper_evidence(ONES[:14][kept], WAVE[kept], prior, A[kept][:, kept], False) for A in matrices
        ]
        return special.logsumexp(each + stats.norm(2, 1).logpdf(np.log(rates)))

    runs, loo = np.arange(14), az.loo(sampled.trace, pointwise=True)
    expected = evidence(runs >= 0) - np.array([evidence(runs != run) for run in runs])
    assert_allclose(loo.elpd_i, expected, atol=0.05)
    line = le.Lightweight("linear").fit(LINE, WAVE).sample(500, 2, seed=0)
    assert az.compare({"line": line.trace, "process": sampled.trace}).index[0] == "process"


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz_stats")
def test_the_log_prior_is_pymcs_and_serves_psense(sampled):
    few = sampled.trace.isel(draw=slice(5), missing_dims="ignore")
    expected = pm.stats.compute_log_prior(
        few, model=sampled.model, extend_inferencedata=False, progressbar=False
    )
    for name, values in expected.items():
        assert_allclose(few["log_prior"][name], values.values.reshape(2, 5, -1).sum(axis=2))
    assert (az.psense_summary(sampled.trace)[["prior", "likelihood"]] > 0).all(axis=None)


@pytest.mark.filterwarnings("ignore:These chains have not converged")
def test_stock_nuts_agrees_with_our_sampler(sampled):
    trace = pm.sample(300, tune=200, chains=1, model=sampled.model, random_seed=0, quiet=True)
    for name in ("r", "B", "Sigma"):
        theirs, ours = (each["posterior"][name].values.ravel() for each in (trace, sampled.trace))
        assert stats.ks_2samp(theirs, ours).statistic < 0.15
    new = pd.DataFrame({"x": [0.33, 0.8]})
    theirs, ours = sampled.plug_in().with_trace(trace).predict(new), sampled.predict(new)
    assert_allclose([theirs.mean, theirs.sd], [ours.mean, ours.sd], rtol=0.05)
