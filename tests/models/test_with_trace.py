import numpy as np
import pytest
import textbook
import xarray as xr
from numpy.testing import assert_allclose

import lightemu as le

X, Y = textbook.problem(24, noise=0.1)
FIT = le.GaussianProcess(covariance="diagonal").fit(X, Y)


@pytest.fixture(scope="module")
def sampled():
    return FIT.sample(100, 2, seed=0)


def posterior_of(sampled):
    return sampled.trace["posterior"].to_dataset().copy(deep=True)


def test_draws_are_read_by_label_and_left_as_they_are(sampled):
    shuffled = posterior_of(sampled).isel(parameter=[3, 1, 0, 2]).transpose("output", "draw", ...)
    trace = xr.DataTree.from_dict({"posterior": shuffled.assign(mine=2 * shuffled["nugget"])})
    before, fit = trace.copy(deep=True), FIT.with_trace(trace)
    xr.testing.assert_identical(trace, before)
    assert "mine" in fit.trace["posterior"] and FIT.trace is None
    assert not np.shares_memory(fit.trace["posterior"]["mine"].values, trace["posterior"]["mine"].values)
    for group in ("log_likelihood", "log_prior", "observed_data"):
        xr.testing.assert_allclose(fit.trace[group].to_dataset(), sampled.trace[group].to_dataset())
    assert_allclose(fit.predict(X).sd, sampled.predict(X).sd)


def test_chains_that_disagree_get_a_warning(sampled):
    posterior = posterior_of(sampled)
    posterior["nugget"][0] *= 100
    with pytest.warns(le.DataWarning, match="R-hat is .* for nugget"):
        FIT.with_trace(xr.DataTree.from_dict({"posterior": posterior}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda draws: draws.drop_vars("B"), "no draws of 'B'"),
        (lambda draws: draws.isel(chain=0), "need the dimensions"),
        (lambda draws: draws.isel(draw=slice(0)), "one draw or more"),
        (lambda draws: draws.isel(parameter=[0, 1]), "parameter labels of r"),
        (lambda draws: draws.assign(sigma=draws["sigma"].where(draws["draw"] > 0)), "sigma are missing"),
        (lambda draws: draws.assign(r=-draws["r"]), "of r are impossible"),
    ],
)
def test_unusable_draws_are_refused(sampled, change, message):
    with pytest.raises(le.InputError, match=message):
        FIT.with_trace(xr.DataTree.from_dict({"posterior": change(posterior_of(sampled))}))


def test_what_is_not_a_trace_is_refused(sampled):
    for wrong in (sampled, posterior_of(sampled), xr.DataTree()):
        with pytest.raises(le.InputError, match="posterior group"):
            FIT.with_trace(wrong)
