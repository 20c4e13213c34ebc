"""Dense formulas, written for clarity and sharing no code with the library, and a small problem."""

import numpy as np
import pandas as pd
from scipy import stats

import lightemu as le

SPACE = le.Space({f"x{i}": le.Continuous(0, 1) for i in (1, 2, 3)} | {"c": le.Categorical(["a", "b", "c"])})


def problem(runs=60, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((runs, 3)), columns=["x1", "x2", "x3"])
    X["c"] = np.resize(["a", "b", "c"], runs)
    shift = np.resize([0.0, 0.5, -0.3], runs)
    Y = pd.DataFrame(
        {
            "y1": np.sin(4 * X.x1) + X.x2**2 + shift,
            "y2": np.exp(X.x1 * X.x3) + shift * X.x2,
            "y3": np.cos(3 * X.x2 + X.x3) - shift,
        }
    )
    return X, Y + noise * rng.standard_normal(Y.shape)


def linear_design(X):
    return np.column_stack([np.ones(len(X)), X.x1, X.x2, X.x3, X.c == "b", X.c == "c"])


def positive_definite(size, rng):
    root = rng.standard_normal((size, size + 3))
    return root @ root.T / size


def proper_prior(regressors, outputs, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.standard_normal((regressors, outputs))
    return le.ConjugatePrior(mean, positive_definite(regressors, rng), positive_definite(outputs, rng), 4.5)


def posterior(H, Y, prior="weak", A=None):
    """M̂, Ω̂, Ŝ and δ̂."""
    Y = np.asarray(Y)
    (n, m), k = H.shape, Y.shape[1]
    inverse = np.eye(n) if A is None else np.linalg.inv(A)
    if isinstance(prior, str):
        M, P, S = np.zeros((m, k)), np.zeros((m, m)), 0
        df = {"weak": 0, "jeffreys": 1 - k, "paper": -2 * k}[prior] + n - m
    else:
        M, P, S, df = prior.mean, np.linalg.inv(prior.covariance), prior.scale, prior.df + n
    omega = np.linalg.inv(H.T @ inverse @ H + P)
    mean = omega @ (H.T @ inverse @ Y + P @ M)
    errors = Y - H @ mean
    return mean, omega, S + errors.T @ inverse @ errors + (mean - M).T @ P @ (mean - M), df


def proper_evidence(H, Y, prior, A, joint=True):
    Y, mean, rows = np.asarray(Y), H @ prior.mean, A + H @ prior.covariance @ H.T
    if joint:
        return stats.matrix_t(mean, rows, prior.scale, df=prior.df).logpdf(Y)
    return sum(
        stats.multivariate_t(mean[:, j], rows * prior.scale[j, j] / prior.df, df=prior.df).logpdf(Y[:, j])
        for j in range(Y.shape[1])
    )


def weak_evidence(H, Y, A, joint=True, extra_df=0):
    """Up to a constant."""
    _, omega, scale, df = posterior(H, Y, A=A)
    log_scale = np.linalg.slogdet(scale)[1] if joint else np.log(scale.diagonal()).sum()
    volume = np.linalg.slogdet(omega)[1] - np.linalg.slogdet(A)[1]
    return len(scale) / 2 * volume - (df + extra_df) / 2 * log_scale


def correlation(X, other, r, kernel="matern52", power=1.9):
    """For inputs on [0, 1] and factors."""
    product = np.ones((len(X), len(other)))
    for name, rate in zip(X, r, strict=True):
        here, there = X[name].to_numpy()[:, None], other[name].to_numpy()
        if X[name].dtype.kind != "f":
            product *= np.exp(-rate * (here != there))
            continue
        d = np.abs(here - there)
        u3, u5 = np.sqrt(3 * rate) * d, np.sqrt(5 * rate) * d
        product *= {
            "matern52": (1 + u5 + u5**2 / 3) * np.exp(-u5),
            "matern32": (1 + u3) * np.exp(-u3),
            "gaussian": np.exp(-rate * d**2),
            "power-exponential": np.exp(-rate * d**power),
        }[kernel]
    return product


def process_prediction(X, Y, new, r, nugget, prior="weak", kernel="matern52"):
    """Q, C, Ŝ and δ̂ under a linear trend."""
    H, H0 = linear_design(X), linear_design(new)
    A, T = correlation(X, X, r, kernel) + nugget * np.eye(len(X)), correlation(X, new, r, kernel)
    mean, omega, scale, df = posterior(H, Y, prior, A)
    W = np.linalg.solve(A, T).T
    U = H0 - W @ H
    C = correlation(new, new, r, kernel) + nugget * np.eye(len(new)) - W @ T + U @ omega @ U.T
    return H0 @ mean + W @ (np.asarray(Y) - H @ mean), C, scale, df


def slopes(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (2 * step)


def log_prior(values, rates, inputs):
    """The default density of so many r, followed by any nugget, in a kernel over so many inputs."""
    r, nugget = np.split(values, [rates])
    of_r = stats.halfcauchy.logpdf(r, scale=min(1, 10 / inputs**3))
    return of_r.sum() + stats.lognorm.logpdf(nugget, 10, scale=np.exp(-16)).sum()
