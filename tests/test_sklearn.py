import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import basisfit as bf
from basisfit.sklearn import BasisClassifier, BasisRegressor, BasisTransformer

# Held-out rows lie beyond the fitted ones, and scikit-learn's own data are often too few for the model.
pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (120, 2))
    return X, X[:, 0] ** 3 + X[:, 0] * X[:, 1] + rng.normal(0, 0.05, 120), rng.uniform(0.5, 2, 120)


@pytest.fixture(scope="module")
def frame(data):
    X, y, _ = data
    days = np.datetime64("2024-01-01") + np.arange(120)
    table = pd.DataFrame(
        {"a": X[:, 0], "g": np.where(X[:, 1] > 0, "p", "q"), "day": days}, index=range(240, 0, -2)
    )
    return table, pd.Series(y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [BasisRegressor(), BasisClassifier("."), BasisTransformer()], ids=repr)
def test_check_estimator(estimator):
    results = estimator_checks.check_estimator(estimator)
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {"check_array_api_input"}
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_the_checks_of_names_and_output_that_check_estimator_leaves_out(check):
    getattr(estimator_checks, check)("BasisTransformer", BasisTransformer())


def test_both_match_polynomial_features_and_ridge(data):
    X, y, w = data
    features = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    np.testing.assert_allclose(BasisTransformer("poly(., 3)").fit_transform(X), features, atol=1e-14)
    peer, ours = Ridge(0.3).fit(features, y, w), BasisRegressor("poly(., 3)", ridge=0.3).fit(X, y, w)
    np.testing.assert_allclose([ours.intercept_, *ours.coef_], [peer.intercept_, *peer.coef_], atol=1e-10)
    np.testing.assert_allclose(ours.predict(X), peer.predict(features), atol=1e-10)


def test_grid_search_in_two_processes(data):
    X, y, _ = data
    models = ["x1 + x2", bf.poly("x1", "x2", 3), "spline(x1, k=5)"]
    for steps, name in [
        ([BasisRegressor()], "basisregressor"),
        ([BasisTransformer(), Ridge(1e-6)], "basistransformer"),
    ]:
        search = GridSearchCV(
            make_pipeline(StandardScaler(), *steps), {f"{name}__model": models}, cv=3, n_jobs=2
        )
        assert search.fit(X, y).best_index_ == 1 and search.best_score_ > 0.95


def test_frames_keep_their_factors_and_dates_and_rows_match_by_position(frame):
    X, y = frame
    model = 'spline(a, k=6, penalty=0) + g + fourier(day, 1, period="7d")'
    regressor = BasisRegressor(model).fit(X, y)
    transformer = BasisTransformer(model).set_output(transform="pandas")
    pipeline = pickle.loads(pickle.dumps(make_pipeline(transformer, LinearRegression()).fit(X, y)))
    np.testing.assert_allclose(pipeline.predict(X[:9]), regressor.predict(X[:9]), atol=1e-10)
    columns = transformer.transform(X[:9])
    assert list(columns) == list(regressor.fit_.names[1:]) and columns.index.equals(X.index[:9])
    np.testing.assert_allclose(clone(regressor).fit(pl.from_pandas(X), y).coef_, regressor.coef_)


def test_the_transformer_chooses_from_y_what_the_model_leaves_open(data):
    x = data[0][:, :1]
    transformer = BasisTransformer("poly(x)", include_bias=True).fit(x, 1 + x[:, 0] ** 3)
    assert list(transformer.get_feature_names_out()) == ["Intercept", "x", "x^2", "x^3"]
    with pytest.raises(bf.BasisfitError, match="degree"):
        BasisTransformer("poly(x)").fit(x)


def test_missing_values_are_refused_unless_they_are_to_be_dropped(frame):
    X, y = frame
    gappy = X.assign(a=np.where(np.arange(120) == 4, np.nan, X.a))
    with pytest.raises(ValueError, match="a has no value"):
        BasisRegressor("a").fit(X, y).predict(gappy)
    lenient = BasisRegressor("a", missing="drop").fit(gappy, y)
    assert lenient.fit_.n == 119 and np.flatnonzero(np.isnan(lenient.predict(gappy))).tolist() == [4]


def test_a_computed_left_side_is_refused(data):
    with pytest.raises(bf.BasisfitError, match="TransformedTargetRegressor"):
        BasisRegressor("exp(y) ~ x1").fit(*data)


def test_names_come_through_a_step_that_gives_arrays():
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["x2", "body mass"])
    pipeline = make_pipeline(StandardScaler(), BasisTransformer("poly(., 2) + exp(x1)")).fit(frame)
    direct = BasisTransformer("poly(., 2) + exp(x2)").fit(frame)
    assert list(pipeline.get_feature_names_out()) == list(direct.get_feature_names_out())
