"""Replicates cost only their distinct points, and give what the dense calculation gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import textbook
from numpy.testing import assert_allclose

import lightemu as le

RNG = np.random.default_rng(0)
ROWS = RNG.permutation(np.repeat(np.arange(25), RNG.integers(1, 6, 25)))
X, Y = (table.iloc[ROWS].reset_index(drop=True) for table in textbook.problem(25))
Y = Y + RNG.normal(0, 0.1, Y.shape)
NEW = textbook.problem(6, seed=1)[0]


@pytest.mark.parametrize("emulator", [le.GaussianProcess(trend="linear"), le.TimeInputGP()])
def test_the_evidence_predictions_and_leave_out_are_those_of_the_dense_solver(emulator):
    fit = emulator.fit(X, Y)
    model, theta, runs = fit.parts[0], fit.theta + 0.3, fit.runs
    dense = replace(model)
    vars(dense)["evidence"] = replace(model.evidence, replicates=None)
    for found, expected in zip(
        *(each.evidence.value_and_gradient(theta) for each in (model, dense)), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-6)
    ours, theirs = model.leaf(theta), dense.leaf(theta)
    assert (len(ours.process), len(theirs.process)) == (25, len(X))
    for predict in (
        lambda leaf: leaf.marginals(runs.encode(NEW)[0]),
        lambda leaf: leaf.leave_out(runs.x, runs.y, runs.groups),
        lambda leaf: leaf.leave_out(runs.x, runs.y, np.arange(len(X))),
        lambda leaf: leaf.leave_out(runs.x, runs.y, np.arange(len(X)) % 7),
    ):
        assert_allclose(predict(ours).mean, predict(theirs).mean, atol=1e-7)
        assert_allclose(predict(ours).sd, predict(theirs).sd, rtol=1e-6)


def test_the_limit_counts_distinct_points():
    many = pd.DataFrame({"a": np.repeat(np.linspace(0, 1, 30), 400)})
    y = np.sin(5 * many.a.to_numpy()) + np.random.default_rng(0).normal(size=len(many))
    at = np.array([0.2, 0.7])
    prediction = le.GaussianProcess().fit(many, y).predict(pd.DataFrame({"a": at}))
    assert_allclose(prediction.mean.squeeze(), np.sin(5 * at), atol=0.07)
    assert_allclose(prediction.sd, 1, atol=0.03)
