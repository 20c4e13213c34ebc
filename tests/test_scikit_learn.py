import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from textbook import SPACE, problem

import lightemu as le

X, Y = problem(40, noise=0.05)
NUMERIC = X.drop(columns="c")


@pytest.mark.parametrize("y", [Y, Y.y1, Y.y1.to_numpy()], ids=["frame", "series", "array"])
def test_a_linear_emulator_in_a_pipeline_scores_as_least_squares_does(y):
    ours = make_pipeline(StandardScaler(), le.SklearnRegressor(le.Lightweight("linear")))
    assert_allclose(cross_val_score(ours, NUMERIC, y), cross_val_score(LinearRegression(), NUMERIC, y))
    assert ours.fit(NUMERIC, y).predict(NUMERIC).shape == y.shape


def test_by_default_it_predicts_as_fit_does():
    mean, sd = le.SklearnRegressor().fit(X, Y).predict(X[:3], return_std=True)
    expected = le.fit(X, Y).predict(X[:3])
    assert_allclose(mean, expected.mean)
    assert_allclose(sd, expected.sd)


def test_a_search_can_choose_among_emulators_with_categorical_inputs():
    choices = {"emulator": [le.Lightweight("constant"), le.GaussianProcess()]}
    search = GridSearchCV(le.SklearnRegressor(space=SPACE), choices, cv=3).fit(X, Y)
    assert search.best_params_["emulator"] == le.GaussianProcess()
    with pytest.raises(le.InputError, match="40 rows"):
        le.SklearnRegressor().fit(X, Y[:30])
    with pytest.raises(NotFittedError):
        le.SklearnRegressor().predict(X)
