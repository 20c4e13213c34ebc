import numpy as np
import pandas as pd
import pytest

import lightemu as le


def uniform(count, inputs, seed):
    return pd.DataFrame(np.random.default_rng(seed).random((count, len(inputs))), columns=list(inputs))


@pytest.mark.parametrize(
    ("formula", "inputs", "runs"),
    [
        ("0.2 * sin(55 * a) + 3 * a**2", "a", 55),
        ("0.1 * cos(400 * a) + exp(2 * a)", "a", 700),
        ("0.2 * sin(50 * b) + a + c**2", "abc", 400),
        ("0.2 * sin(25 * a + 20 * b) + a * b", "ab", 500),
    ],
)
def test_a_wiggle_is_not_taken_for_noise(formula, inputs, runs):
    X, new = uniform(runs, inputs, 0), 0.05 + 0.9 * uniform(300, inputs, 1)
    predicted = le.GaussianProcess().fit(X, X.eval(formula).rename("y")).predict(new).mean["y"]
    assert (predicted - new.eval(formula)).std() < 0.02  # As noise it would leave 0.07 or more.


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_not_taken_for_a_wiggle(seed):
    X, new = uniform(60, "a", seed), uniform(300, "a", 9)
    y = X.a**2 + np.random.default_rng(seed + 10).normal(0, 0.1, len(X))
    assert (le.GaussianProcess().fit(X, y.rename("y")).predict(new).mean["y"] - new.a**2).std() < 0.05
