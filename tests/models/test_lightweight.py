import numpy as np
import pandas as pd
import pytest
import textbook
from numpy.testing import assert_allclose
from scipy import stats
from textbook import linear_design, problem, proper_prior

import lightemu as le

X, Y = problem(30, noise=0.1)
NEW = problem(5, seed=1)[0]


@pytest.mark.parametrize("prior", ["weak", "jeffreys", "paper", proper_prior(4, 3)])
@pytest.mark.parametrize(
    ("terms", "names", "columns"),
    [
        (["x1", "c"], ["x1", "c[b]", "c[c]"], lambda X: [X.x1, X.c == "b", X.c == "c"]),
        (
            ["x1", "x2", "x1:x2"],
            ["x1", "log(x2)", "x1:log(x2)"],
            lambda X: [X.x1, np.log(X.x2), X.x1 * np.log(X.x2)],
        ),
        (
            ["x1^2", "x2:c"],
            ["x1^2", "log(x2):c[b]", "log(x2):c[c]"],
            lambda X: [X.x1**2, np.log(X.x2) * (X.c == "b"), np.log(X.x2) * (X.c == "c")],
        ),
    ],
)
def test_the_fit_is_the_dense_regression_in_the_users_units(prior, terms, names, columns):
    inputs, new = (table.assign(x1=3 + 4 * table.x1, x2=np.exp(1 + 2 * table.x2)) for table in (X, NEW))
    H, H0 = (np.column_stack([np.ones(len(table)), *columns(table)]) for table in (inputs, new))
    fit = le.Lightweight(terms, prior).fit(inputs, Y + 10, space=le.Space.from_data(inputs, log=["x2"]))
    mean, omega, scale, df = textbook.posterior(H, Y + 10, prior)

    table = fit.coefficients(0.9)
    predictive = stats.t(
        df, mean.T.ravel(), np.sqrt(np.outer(scale.diagonal(), omega.diagonal()) / df).ravel()
    )
    assert list(table.index) == [(output, term) for output in Y for term in ["Intercept", *names]]
    assert_allclose(
        table, np.column_stack([predictive.mean(), predictive.std(), *predictive.interval(0.9)]), atol=1e-8
    )

    prediction = fit.predict(new)
    assert_allclose(prediction.mean, H0 @ mean)
    assert_allclose(
        prediction.sd**2, np.outer(1 + (H0 @ omega @ H0.T).diagonal(), scale.diagonal()) / (df - 2)
    )
    if not isinstance(prior, str):
        assert fit.log_evidence == pytest.approx(textbook.proper_evidence(H, Y + 10, prior, np.eye(30)))


def test_a_proper_prior_allows_more_terms_than_runs():
    prior = proper_prior(6, 3)
    mean = textbook.posterior(linear_design(X[:4]), Y[:4], prior)[0]
    assert_allclose(
        le.Lightweight("linear", prior).fit(X[:4], Y[:4]).predict(NEW).mean, linear_design(NEW) @ mean
    )


def test_intervals_cover_on_data_simulated_from_the_model():
    """64 runs, 34 coefficients and 5 outputs. The standard error of the coverage is about 0.0015."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((128, 5)), np.arange(128) % 2, np.arange(128) // 2 % 2])
    inputs = pd.DataFrame(x).astype({5: bool, 6: bool})
    products = [x[:, i] * x[:, j] for i in range(7) for j in range(i, 7) if i != j or i < 5]
    H = np.column_stack([np.ones(128), x, *products])
    root = np.linalg.cholesky(textbook.positive_definite(5, rng))
    # Each output's intervals depend on that output alone, so one fit holds many data sets.
    sets = [H @ rng.standard_normal((34, 5)) + rng.standard_normal((128, 5)) @ root.T for _ in range(200)]
    y = np.hstack(sets)
    lower, upper = le.Lightweight().fit(inputs[:64], y[:64]).predict(inputs[64:]).interval(0.95)
    alone = le.Lightweight().fit(inputs[:64], y[:64, :5]).predict(inputs[64:]).interval(0.95)
    assert_allclose(alone, [lower.iloc[:, :5], upper.iloc[:, :5]], atol=1e-9)
    coverage = ((lower <= y[64:]) & (y[64:] <= upper)).to_numpy().mean()
    assert coverage == pytest.approx(0.95, abs=0.005)


def test_a_proper_prior_lost_to_rounding_is_not_blamed_on_the_terms():
    emulator = le.Lightweight("quadratic", le.ConjugatePrior(0, 100, 1, 3))
    with pytest.raises(le.InputError, match="Centre inputs"):
        emulator.fit(X.assign(**X.iloc[:, :3] + 1e6), Y)
