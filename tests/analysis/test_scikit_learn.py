import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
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


@pytest.mark.parametrize(
    ("emulator", "option", "one", "other"),
    [
        (le.Lightweight(), "terms", "constant", "linear"),
        (le.GaussianProcess(), "nugget", 1000.0, "estimate"),
        (le.GaussianProcess(nugget=0), "kernel", "gaussian", "matern32"),
        (None, "transform", "log", None),
    ],
)
def test_a_search_tunes_the_emulators_options_in_a_pipeline(emulator, option, one, other):
    key, y = f"sklearnregressor__emulator__{option}", Y.y1 - Y.y1.min() + 0.5
    pipeline = make_pipeline(StandardScaler(), le.SklearnRegressor(emulator))
    search = GridSearchCV(pipeline, {key: [one, other]}, cv=2, error_score="raise").fit(NUMERIC, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert getattr(search.best_estimator_[-1].fit_.emulator, option) == search.best_params_[key]
    assert pipeline[-1].emulator is emulator


def test_options_are_parameters():
    regressor = le.SklearnRegressor().set_params(emulator__kernel="gaussian", emulator=le.GaussianProcess())
    assert clone(regressor).get_params()["emulator__kernel"] == "gaussian"
    assert le.SklearnRegressor().set_params(**regressor.get_params()).emulator == regressor.emulator
    with pytest.raises(le.InputError, match="no option 'terms'"):
        regressor.set_params(emulator__terms=1)


def test_feature_names_are_those_of_the_last_fit_and_sparse_inputs_are_taken():
    regressor = le.SklearnRegressor(le.Lightweight("linear")).fit(NUMERIC, Y)
    names, expected = regressor.feature_names_in_, regressor.predict(NUMERIC)
    assert names.dtype == object and list(names) == list(NUMERIC)
    regressor.fit(sparse.csr_array(NUMERIC), Y)
    assert_allclose(regressor.predict(sparse.coo_matrix(NUMERIC)), expected)
    assert not hasattr(regressor, "feature_names_in_") and regressor.n_features_in_ == 3
