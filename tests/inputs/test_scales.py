"""An input's scale for fitting is apart from its distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lightemu as le
from lightemu.analysis.matching.input_priors import OverRange

UNIFORM = le.Space({"a": le.Continuous(0.01, 10), "b": le.Continuous(0, 1)})
LOG_UNIFORM = le.Space({"a": le.Continuous(0.01, 10, log=True), "b": le.Continuous(0, 1)})
CASES = [
    (UNIFORM, UNIFORM.rescaled(log="a"), stats.uniform(0.01, 9.99), np.log),
    (LOG_UNIFORM, LOG_UNIFORM.rescaled(linear=["a"]), stats.loguniform(0.01, 10), lambda a: a),
    (LOG_UNIFORM, LOG_UNIFORM.rescaled(log=["a"]), stats.loguniform(0.01, 10), np.log),
]


@pytest.mark.parametrize(("space", "rescaled", "law", "shape"), CASES)
def test_a_scale_leaves_the_distribution_alone(space, rescaled, law, shape):
    X = le.latin_hypercube(space, 20, seed=0)
    assert X.equals(le.latin_hypercube(rescaled, 20, seed=0))
    assert le.extend_design(space, X, 5, seed=0).equals(le.extend_design(rescaled, X, 5, seed=0))
    chances = np.linspace(0.05, 0.95, 7)
    assert_allclose(rescaled.decode(rescaled.from_cube(np.c_[chances, chances])).a, law.ppf(chances))
    assert_allclose(OverRange(rescaled["a"]).value(stats.norm.ppf(chances)), law.ppf(chances))

    fit = le.Lightweight("linear").fit(X, shape(X.a) + 4 * X.b, space=rescaled)
    assert_allclose(fit.runs.spacing.x, space.encode(X), atol=1e-12)
    mean = law.expect(shape)
    variance = law.expect(lambda a: (shape(a) - mean) ** 2)
    assert_allclose(le.sobol(fit, draws=2).first.loc["a"], variance / (variance + 16 / 12), rtol=1e-5)
    effect = le.main_effects(fit)["a"].mean
    assert_allclose(effect.iloc[:, 0], shape(effect.index.to_numpy()) - mean, atol=1e-5)


def test_a_file_declares_both(tmp_path):
    path = tmp_path / "space.toml"
    path.write_text("a = { lower = 0.01, upper = 10, log = true, distribution = 'uniform' }")
    assert le.read_space(path)["a"] == UNIFORM.rescaled(log="a")["a"] != LOG_UNIFORM["a"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: UNIFORM.rescaled(log="b"), "'b'.*positive"),
        (lambda: UNIFORM.rescaled(log="c"), "'c'"),
        (lambda: UNIFORM.rescaled(log="a", linear="a"), "both"),
        (lambda: le.Space({"c": le.Categorical([1, 2])}).rescaled(log="c"), "categorical"),
        (lambda: le.Continuous(0, 1, distribution="log-uniform"), "positive"),
        (lambda: le.Continuous(1, 2, distribution="normal"), "'uniform', 'log-uniform'"),
    ],
)
def test_bad_scales_are_refused(make, message):
    with pytest.raises(le.InputError, match=message):
        make()
