import joblib
import numpy as np
import pandas as pd
import pytest
from declared import in_user_units
from scipy import optimize, special, stats

import lightemu as le
from lightemu.inference.censored import search as censored_search

MODELS = [(), ("a",), ("b",), ("a", "b")]
UPPER = 0.9


def simulate(count=24, seed=3, slope=1.3):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (count, 2)), columns=["a", "b"])
    return X, (slope * X.a + 0.5 * X.b - 0.3 + rng.standard_normal(count)).clip(0, UPPER).rename("y")


def log_evidence_given_g(design, shrunk, y, g):
    """Gauss and Hermite's product rule over the coefficients and log sigma, with the textbook densities."""
    gram, inside = design[:, shrunk].T @ design[:, shrunk], (y > 0) & (y < UPPER)

    def log_joint(points):
        sd = np.exp(points[:, -1:])
        scores = (y - points[:, :-1] @ design.T) / sd
        likelihood = -(scores[:, inside] ** 2 / 2 + np.log(sd)).sum(axis=1)
        likelihood += special.log_ndtr(scores[:, ~inside] * np.where(y[~inside] > 0, -1, 1)).sum(axis=1)
        squares, variance = ((points[:, shrunk] @ gram) * points[:, shrunk]).sum(axis=1), g * sd[:, 0] ** 2
        prior = np.linalg.slogdet(gram)[1] - squares / variance - len(gram) * np.log(2 * np.pi * variance)
        return likelihood + prior / 2

    size, (axis, weights) = design.shape[1] + 1, np.polynomial.hermite_e.hermegauss(11)
    places = np.indices([len(axis)] * size).reshape(size, -1).T
    log_weights = (np.log(weights) + axis**2 / 2)[places].sum(axis=1)
    mode = optimize.minimize(lambda point: -log_joint(point[None])[0], np.zeros(size))
    steps = 1e-3 * np.eye(size)
    corners = [
        a * b * log_joint((mode.x + a * steps + b * steps[:, None]).reshape(-1, size))
        for a in (1, -1)
        for b in (1, -1)
    ]
    root = 1.2 * np.linalg.cholesky(np.linalg.inv(-sum(corners).reshape(size, size) / 4e-6))
    return (
        special.logsumexp(log_joint(mode.x + axis[places] @ root.T) + log_weights)
        + np.log(root.diagonal()).sum()
    )


def log_evidence_by_quadrature(H, y, g):
    n = len(y)
    if g == "paper":
        return log_evidence_given_g(np.c_[np.ones(n), H], slice(0, H.shape[1] + 1), y, n)
    design, gs = np.c_[np.ones(n), H - H.mean(axis=0)], np.exp(np.arange(-5.0, 15))
    each = [log_evidence_given_g(design, slice(1, design.shape[1]), y, g) for g in gs]
    weights = (1 + gs / n) ** -1.5 * gs
    return special.logsumexp(each, b=weights / weights.sum())


@pytest.fixture(scope="module", params=["hyper-g/n", "paper"])
def quadrature(request):
    X, y = simulate(slope=0.3)
    scores = [log_evidence_by_quadrature(X[list(terms)].values, y.values, request.param) for terms in MODELS]
    return request.param, np.array(scores) - scores[0]


def search_small(g, **options):
    tobit = le.Tobit("linear", upper=UPPER)
    search = le.select_terms(tobit, *simulate(slope=0.3), g=g, model_prior="uniform", seed=0, **options)
    return search.top_models(4).set_index("terms").to_dict("index")


@pytest.mark.parametrize("method", ["enumerate", "mc3", "gibbs"])
def test_model_probabilities_match_quadrature(quadrature, method):
    g, expected = quadrature
    found = search_small(g, method=method, iterations=3000)
    assert [found[terms]["log_bayes_factor"] for terms in MODELS] == pytest.approx(expected, abs=0.04)
    assert [found[terms]["probability"] for terms in MODELS] == pytest.approx(
        special.softmax(expected), abs=0.01 if method == "enumerate" else 0.03
    )


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
def test_quadrature_exposes_a_joint_ratio_without_its_power(quadrature, monkeypatch):
    def as_printed(self, coordinates, g):
        return -len(coordinates) * np.log1p(g) / 2 - np.log(self._scale(coordinates, g))

    monkeypatch.setattr(censored_search.JointMoves, "_score", as_printed)
    g, expected = quadrature
    found = search_small(g, method="gibbs", iterations=1000)
    assert found[()]["probability"] > special.softmax(expected)[0] + 0.08


def test_laplace_needs_no_correction_with_many_rows():
    X, y = simulate(1500, slope=0.3)
    search = le.select_terms(le.Tobit("linear", upper=UPPER), X, y, g="paper")
    found = search.top_models(4).set_index("terms")["log_bayes_factor"].to_dict()
    exact = np.array(
        [log_evidence_by_quadrature(X[list(terms)].values, y.values, "paper") for terms in MODELS]
    )
    assert [found[terms] for terms in MODELS] == pytest.approx(list(exact - exact[0]), abs=0.04)


def test_with_nothing_censored_it_is_the_ordinary_search():
    X, _ = simulate(40)
    y = X.a + X.a * X.b + 0.5 * np.random.default_rng(0).standard_normal(40)
    ours, ordinary = (le.select_terms(each, X, y) for each in (le.Tobit(lower=None), le.Lightweight()))
    pd.testing.assert_frame_equal(ours.inclusion, ordinary.inclusion, atol=0.01)


@pytest.mark.parametrize("method", ["mc3", "gibbs"])
def test_chains_match_enumeration_with_two_outputs_and_a_forced_term(method):
    X, y = simulate(400)
    Y = pd.DataFrame({"y": y, "w": (0.5 * X.a * X.b + np.random.default_rng(0).normal(size=400)).clip(0)})
    tobit = le.Tobit(upper={"y": UPPER})
    exact, chains = (le.select_terms(tobit, X, Y, force=["b"], method=m, seed=0) for m in (None, method))
    assert chains.inclusion.posterior.values == pytest.approx(exact.inclusion.posterior.values, abs=0.05)
    assert chains.trace["posterior"]["included"].sel(term="b").all()
    assert chains.method == method and chains.convergence.ok


def test_chains_in_other_processes_give_the_same_draws():
    here = search_small("n", iterations=2000, chains=2)
    with joblib.parallel_config(n_jobs=2):
        assert search_small("n", iterations=2000, chains=2) == here


@pytest.fixture(scope="module")
def search():
    return le.select_terms(le.Tobit("linear", upper=UPPER), *simulate(40), seed=0)


def test_the_sampled_average_mixes_its_polynomials(search):
    X, y = simulate(40)
    top, average = search.top_models(4), search.average().sample(1000, 2, seed=0)
    fits = [le.Tobit(terms, upper=UPPER).fit(X, y, chains=2, seed=0) for terms in top.terms]
    for name in ("mean", "censored"):
        mixed = sum(w * getattr(fit.predict(X), name) for w, fit in zip(top.probability, fits, strict=True))
        assert getattr(average.predict(X), name).values == pytest.approx(mixed.values, abs=0.02)
        assert getattr(search.average().predict(X), name).values == pytest.approx(mixed.values, abs=0.05)
    present = (average.trace["posterior"]["B"].sel(term="b") != 0).mean()
    assert float(present) == pytest.approx(search.inclusion.posterior["b"], abs=0.04)
    assert search.best().terms == search.terms


def test_the_averages_model_declares_the_censored_likelihood(search):
    (X, y), average = simulate(40), search.average()
    model = in_user_units(average.model, ["B", "sigma"])
    logp, start, gaps = (
        model.compile_logp(jacobian=False, mode="FAST_COMPILE"),
        model.initial_point(),
        [],
    )
    for factor in (1, 1.3):
        predictive = stats.norm(np.c_[np.ones(40), X] @ start["B"][:, 0] * factor, factor)
        each = np.where(
            y == 0, predictive.logcdf(y), np.where(y == UPPER, predictive.logsf(y), predictive.logpdf(y))
        )
        point = start | {"B": start["B"] * factor, "sigma": np.array([factor], float)}
        gaps.append(logp(point) - each.sum() + np.log(factor))
    assert gaps[0] == pytest.approx(gaps[1])
    smallest = np.array(average.included.sum(axis=1).argmin())
    assert logp(start | {"B": start["B"] + 1, "polynomial": smallest}) == -np.inf


@pytest.mark.parametrize("sampled", [False, True])
def test_an_average_saves_and_validates(search, tmp_path, sampled):
    average = search.average().sample(300, 2, seed=0) if sampled else search.average()
    average.save(tmp_path / "average.nc")
    loaded, (X, y) = le.load(tmp_path / "average.nc"), simulate(200, seed=9)
    pd.testing.assert_frame_equal(loaded.predict(X).quantile(0.9), average.predict(X).quantile(0.9))
    pd.testing.assert_frame_equal(loaded.inclusion, search.inclusion)
    assert "brier" in repr(le.validate(loaded, X, y)).lower()


def test_cross_validation_searches_again(search):
    assert "brier" in repr(le.cross_validate(search.average(), folds=3, seed=0)).lower()


@pytest.mark.parametrize("method", ["enumerate", "mc3"])
def test_an_exact_hinge_gets_exactly_its_terms(method):
    X, _ = simulate(60)
    search = le.select_terms(le.Tobit(), X, (X.a + X.b**2 - 0.3).clip(0), method=method, seed=0)
    assert set(search.terms) == {"a", "b", "b^2"}
    assert search.average().predict(X).mean.values[:, 0] == pytest.approx(
        (X.a + X.b**2 - 0.3).clip(0), abs=1e-3
    )


def test_an_aliased_term_and_a_level_that_is_always_censored():
    X, y = simulate(90)
    X = X.assign(twice=2 * X.a, site=["dry", "wet", "damp"] * 30)
    with pytest.warns(le.DataWarning, match="aliased"):
        search = le.select_terms(le.Tobit("linear", upper=UPPER), X, y * (X.site != "dry"), seed=0)
    assert search.inclusion.posterior["site"] > 0.99
    assert search.inclusion.posterior[["a", "twice"]].sum() == pytest.approx(1, abs=0.01)
    with pytest.warns(le.DataWarning, match="only censored values"):
        assert search.average().sample(200, 2, seed=0).predict(X[::3]).censored.values.mean() > 0.95


@pytest.mark.parametrize(
    ("emulator", "options", "message"),
    [
        (le.Tobit(), {"g": "empirical-bayes"}, "hyper-g/n"),
        (le.Tobit(), {"directions": 1}, "Leave out directions"),
        (le.Tobit(lower=9), {}, "censored for output 'y'"),
        (le.Tobit(lower=0.5), {"force": ["a:b", "a^2", "b^2"]}, "uncensored values"),
        (le.Lightweight(), {"method": "gibbs"}, "Tobit"),
    ],
)
def test_bad_input_is_refused(emulator, options, message):
    with pytest.raises(le.InputError, match=message):
        le.select_terms(emulator, *simulate(), **options)
