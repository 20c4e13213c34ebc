"""One of each kind of emulator, and a problem to try them all on."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from textbook import problem

import lightemu as le


class TobitAtMode(le.Tobit):
    def fit(self, X, Y, **options):
        return le.Tobit(lower=self.lower, upper=self.upper).fit(X, Y, draws=0, **options)


# Append an emulator here to hold it to every test of hard inputs.
SEPARATE = le.GaussianProcess(covariance="separate")
COMPONENTS = le.PrincipalComponentGP()
TIME_INPUT = le.TimeInputGP()  # It reads the times off y1, y2 and y3.
DEFAULT = le.DefaultEmulator()
TOBIT = TobitAtMode(lower=None, upper=3.6)  # It censors some runs of y1 and y2.
TRANSFORMED = le.GaussianProcess(transform="sqrt")
EMULATORS = [
    le.Lightweight("quadratic"),
    le.GaussianProcess(),
    SEPARATE,
    COMPONENTS,
    TIME_INPUT,
    le.AveragedPolynomial(),
    DEFAULT,
    TOBIT,
    TRANSFORMED,
]
NAMES = {id(SEPARATE): "separate", id(TRANSFORMED): "transformed"}

X, Y = problem()
NEW, TRUTH = problem(40, seed=1)
Y, TRUTH = Y + 2, TRUTH + 2  # positive, for the transform


@cache
def base_fit(emulator):
    return emulator.fit(X, Y, seed=0)


def at_times(emulator, times):
    """For outputs whose names hold no times."""
    return replace(emulator, times=list(times)) if emulator is TIME_INPUT else emulator


def error(fit):
    return np.sqrt(((fit.predict(NEW).mean[list(Y)] - TRUTH) ** 2).to_numpy().mean())


def assert_unchanged(prediction, emulator, scale=1.0, shift=0.0, tolerance=1e-9):
    """The tolerance is a share of the predictive sd."""
    base = base_fit(emulator).predict(NEW)
    floor = 1e-5 * (emulator is TOBIT)  # Far past its limit, an sd is below the rounding error of the mean.
    gaps = (prediction.mean[list(Y)] - shift) / scale - base.mean
    assert_allclose(gaps / base.sd.clip(lower=floor), 0, atol=tolerance)
    assert_allclose(prediction.sd[list(Y)] / scale, base.sd, rtol=tolerance, atol=floor * tolerance)


def with_repeat(move=0.0, change=0.0):
    inputs = pd.concat([X, X[7:8].assign(x1=X.x1[7] + move)], ignore_index=True)
    return inputs, pd.concat([Y, Y[7:8] + change], ignore_index=True)
