"""Compiling our models is quiet about object mode, and a user's own variables still warn."""

import warnings

import numpy as np
import pymc as pm

import lightemu as le


def test_only_the_users_own_variable_warns():
    x = np.linspace(0, 1, 8)
    prior = le.ConjugatePrior(mean=0.0, covariance=4.0, scale=2.0, df=4)
    fit = le.GaussianProcess(prior=prior, nugget=0.0).fit(x[:, None], np.sin(5 * x), seed=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with fit.model.copy():
            pm.CustomDist("mine", random=lambda rng, size: rng.normal(size=size))
            pm.sample_prior_predictive(2, random_seed=0, backend="numba")
    notices = [str(each.message) for each in caught if "object mode" in str(each.message)]
    assert len(notices) == 1 and "mine" in notices[0]
