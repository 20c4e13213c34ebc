"""Files written by each released format still open, and predict as they did.

The files under `formats/` are never rewritten. Running this file adds those that the current format lacks.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import problem

import lightemu as le
from lightemu.models.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "formats"
X, Y = problem(24, noise=0.05)
NEW = problem(3, seed=1)[0]
CENSORED = (Y - Y.quantile(0.3)).clip(lower=0)
SHORT = {"draws": 20, "chains": 2, "seed": 0}


def with_own_priors():
    import pymc as pm

    prior = le.ConjugatePrior(covariance=100, scale=1, df=3)
    return le.GaussianProcess("matern32", prior=prior, r_prior=pm.Gamma.dist(2, 1), levels="ordinal").fit(
        X, Y
    )


def field():
    cells = np.add.outer(np.linspace(0, 1, 6), np.linspace(0, 1, 6))
    depth = np.maximum((X.x1 + X.x2**2).to_numpy()[:, None, None] + 0.3 - cells**1.5, 0)
    return le.FieldEmulator().fit(X, depth, seed=0)


FITS = {
    "default": lambda: le.fit(X, Y),
    "lightweight": lambda: le.Lightweight("linear", transform="sqrt").fit(X, CENSORED).sample(**SHORT),
    "process": lambda: le.GaussianProcess(warp=True).fit(X, Y).sample(**SHORT),
    "priors": with_own_priors,
    "separate": lambda: le.GaussianProcess(covariance="separate").fit(X, Y),
    "components": lambda: le.PrincipalComponentGP(components=2).fit(X, Y),
    "time-input": lambda: le.TimeInputGP().fit(X, Y),
    "averaged": lambda: le.AveragedPolynomial(components=8).fit(X, Y, seed=0),
    "tobit": lambda: le.Tobit("linear").fit(X, CENSORED, **SHORT),
    "tobit-mode": lambda: le.Tobit("linear").fit(X, CENSORED, draws=0, seed=0),
    "counts": lambda: le.GeneralizedLinear("linear").fit(X, (5 * CENSORED).round(), **SHORT),
    "field": field,
}


def moments(fit):
    prediction = fit.predict(NEW)
    return np.array([prediction.mean, prediction.sd])


@pytest.mark.filterwarnings("ignore::lightemu.DataWarning")
@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.nc")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_saved_emulator_predicts_as_it_did(path):
    assert_allclose(
        moments(le.load(path)), json.loads(path.with_suffix(".json").read_text()), rtol=1e-5, atol=1e-8
    )


def test_the_current_format_has_a_file_for_each_emulator():
    assert {path.stem for path in (FOLDER / str(FORMAT_VERSION)).glob("*.nc")} == set(FITS)


if __name__ == "__main__":
    for name, make in FITS.items():
        target = FOLDER / str(FORMAT_VERSION) / f"{name}.nc"
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            fit = make()
            fit.save(target)
            target.with_suffix(".json").write_text(json.dumps(moments(fit).round(12).tolist()) + "\n")
