"""Models as scikit-learn estimators. This needs the extra: pip install 'basisfit[sklearn]'."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "basisfit.sklearn needs scikit-learn 1.6 or later. Run: pip install 'basisfit[sklearn]'"
    ) from error

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.expression import quoted
from basisfit.data.table import Table
from basisfit.errors import BasisfitError
from basisfit.fitting.fit import fit_job
from basisfit.fitting.request import request, split_options
from basisfit.io import open_table
from basisfit.loop.job import Options
from basisfit.model.binding import read_model
from basisfit.model.learning import learn
from basisfit.model.terms import Model
from basisfit.result.new_rows import each_row, inputs_only
from basisfit.result.prediction import checked_curve
from basisfit.result.scale import scale_of
from basisfit.search.choose import choose

DEFAULT_MODEL = "poly(., 2)"


class _BasisEstimator(BaseEstimator):
    """Reading X as scikit-learn expects, except that a DataFrame keeps its factors and dates."""

    model: str | Model
    missing: str

    def _table(self, X: Any, reset: bool = False) -> Table:
        if not reset:
            check_is_fitted(self)
        names = getattr(X, "column_names", getattr(X, "columns", ()))
        if len(names) and all(isinstance(name, str) for name in names):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):
                return open_table(X)
            X = check_array(X, ensure_all_finite=self._finite)
        else:
            X = validate_data(self, X, reset=reset, ensure_all_finite=self._finite)
        # The model reads a boolean array as numbers, since nothing names it a factor.
        X = X.astype(float) if X.dtype == bool else X
        return open_table(X, names=list(getattr(self, "feature_names_in_", ())))

    @property
    def _finite(self) -> bool | str:
        return "allow-nan" if self.missing == "drop" else True

    def _numbers(self, values: Any, name: str) -> Vector:
        """As an array: scikit-learn matches rows by position, whatever their pandas index."""
        values = check_array(
            values, ensure_2d=False, dtype=float, ensure_all_finite=self._finite, input_name=name
        )
        return column_or_1d(values, warn=True)

    def _weights(self, sample_weight: Any) -> Any:
        if sample_weight is None or np.isscalar(sample_weight):
            return sample_weight
        return self._numbers(sample_weight, "sample_weight")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags


class _BasisPredictor(_BasisEstimator):
    """What a regressor and a classifier share: the fit, and its curve at new rows."""

    def _check_response(self, y: Any) -> None:
        if y is None:
            raise BasisfitError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        response = read_model(self.model)[0]
        if response is not None and response.operation != "column":
            raise BasisfitError(
                f"a regressor predicts y itself, and not {response}. Leave out the model's left side, and wrap "
                "the regressor in scikit-learn's TransformedTargetRegressor."
            )

    def _fit(self, table: Table, y: Vector, sample_weight: Any, **settled: Any) -> tuple[float, Vector]:
        """Returns the intercept and the other coefficients. Classes that separate can be predicted all the same."""
        given = self.get_params(deep=False) | settled | {"weights": self._weights(sample_weight)}
        model = given.pop("model")
        reading, options, _ = split_options(given)
        job = request(model, table, y, **reading).surveyed(options, False)
        self.fit_ = fit_job(job.with_rounds(may_separate=isinstance(self, ClassifierMixin)))
        has_intercept = int(self.fit_.design.has_intercept)
        return float(self.fit_.coef[0]) if has_intercept else 0.0, self.fit_.coef[has_intercept:]

    def _curve(self, X: Any, scale: str | None = None) -> Vector:
        table = self._table(X)
        recipe = inputs_only(self.fit_.recipe, refuse_missing=self.missing != "drop")
        with checked_curve(self.fit_, table) as curve:
            return scale_of(self.fit_, scale).undone(each_row(table, recipe, curve, fitted=self.fit_))


class BasisRegressor(RegressorMixin, _BasisPredictor):
    """Least squares on a model's basis functions, as in BasisRegressor("spline(age) + education").

    A DataFrame's columns go by their names, and an array's are x1, x2, …. The options are those of
    `basisfit.fit`, except that a missing value is refused unless `missing` is "drop".

    Attributes:
        fit_: The `basisfit.Fit`, with its summary, intervals, plots and exports.
        coef_, intercept_: The coefficients of the textbook columns, and the constant apart from them.
    """

    def __init__(
        self,
        model: str | Model = DEFAULT_MODEL,
        *,
        sigma: float | str | None = None,
        sigma_x: Any = None,
        noise: str = "auto",
        family: str | None = None,
        link: str | None = None,
        quantile: float | None = None,
        ridge: float | str = 0,
        loss: str = "squared",
        through: Any = None,
        select: str | None = None,
        tol: float | None = None,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        missing: str = "error",
        device: str = "cpu",
    ) -> None:
        self.model = model
        self.sigma = sigma
        self.sigma_x = sigma_x
        self.noise = noise
        self.family = family
        self.link = link
        self.quantile = quantile
        self.ridge = ridge
        self.loss = loss
        self.through = through
        self.select = select
        self.tol = tol
        self.start = start
        self.bounds = bounds
        self.missing = missing
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` is relative, and proportional to 1 / variance."""
        self._check_response(y)
        table = self._table(X, reset=True)
        self.intercept_, self.coef_ = self._fit(table, self._numbers(y, "y"), sample_weight)
        return self

    def predict(self, X: Any) -> Vector:
        return self._curve(X)


class BasisClassifier(ClassifierMixin, _BasisPredictor):
    """The probability of one of two classes, as in BasisClassifier("spline(age) + education").

    It is `basisfit.fit` with family="binomial", and reads X as `BasisRegressor` does. For more classes, wrap it in
    scikit-learn's OneVsRestClassifier.

    Attributes:
        fit_: The `basisfit.Fit` of the probability of `classes_[1]`.
        classes_: The two labels, sorted.
        coef_, intercept_: On the link's scale, in the shapes that LogisticRegression has.
    """

    def __init__(
        self,
        model: str | Model = DEFAULT_MODEL,
        *,
        link: str | None = None,
        noise: str = "auto",
        ridge: float | str = 0,
        through: Any = None,
        select: str | None = None,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        missing: str = "error",
        device: str = "cpu",
    ) -> None:
        self.model = model
        self.link = link
        self.noise = noise
        self.ridge = ridge
        self.through = through
        self.select = select
        self.start = start
        self.bounds = bounds
        self.missing = missing
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row of weight 2 counts as two rows."""
        self._check_response(y)
        table = self._table(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        self.classes_, outcomes = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise BasisfitError(
                f"Only binary classification is supported, and y has {count} class{'es' * (count != 1)}. For more "
                "than two, wrap the classifier in scikit-learn's OneVsRestClassifier."
            )
        intercept, coef = self._fit(table, outcomes.astype(float), sample_weight, family="binomial")
        self.intercept_, self.coef_ = np.array([intercept]), coef[None]
        return self

    def decision_function(self, X: Any) -> Vector:
        """The linear predictor, less the value at which the two classes are equally likely."""
        return self._curve(X, "link") - scale_of(self.fit_, None).applied(np.array(0.5))

    def predict_proba(self, X: Any) -> Matrix:
        second = self._curve(X).clip(0, 1)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Vector:
        if np.isnan(scores := self.decision_function(X)).any():
            raise BasisfitError("a row that lacks an input has no class. Fill it in, or use predict_proba.")
        return self.classes_[(scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class BasisTransformer(TransformerMixin, _BasisEstimator):
    """The textbook columns of a model, as in BasisTransformer("spline(x1, k=8) + fourier(x2, 2)").

    `fit` freezes knots, levels and centres. The column of ones is left out unless `include_bias` is true.

    Attributes:
        formula_: The model, with what was learned filled in.
    """

    def __init__(
        self, model: str | Model = DEFAULT_MODEL, *, include_bias: bool = False, missing: str = "error"
    ) -> None:
        self.model = model
        self.include_bias = include_bias
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is used only to choose what the model leaves open, such as the degree of poly(x)."""
        table, weights = self._table(X, reset=True), self._weights(sample_weight)
        terms = read_model(self.model)[1]
        try:
            asked = request(terms, table, weights=weights, missing=self.missing, needs_response=False)
            job = asked.surveyed(Options(), False)
            learned = learn(job.formula, job.survey)
        except BasisfitError:
            if y is None:
                raise
            asked = request(terms, table, self._numbers(y, "y"), weights, missing=self.missing)
            job = asked.surveyed(Options(), False)
            learned = learn(replace(choose(job).solved.formula, response=None), job.survey)
        self._textbook = learned.textbook
        self._recipe = inputs_only(job.rows.recipe, refuse_missing=self.missing != "drop")
        self._kept = slice(int(learned.design.has_intercept and not self.include_bias), None)
        self.formula_ = str(learned.formula)
        return self

    def transform(self, X: Any) -> Matrix:
        table, textbook = self._table(X), self._textbook
        return each_row(table, self._recipe, textbook.columns, (len(textbook.names),))[self._kept].T

    def get_feature_names_out(self, input_features: Any = None) -> Vector:
        """The names of the columns. `input_features` stand in for an array's x1, x2, …."""
        check_is_fitted(self)
        names = self._textbook.names[self._kept]
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise BasisfitError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise BasisfitError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}), "
                    f"got {len(input_features)}."
                )
            if not hasattr(self, "feature_names_in_"):
                given = {f"x{i}": quoted(str(name)) for i, name in enumerate(input_features, 1)}
                if len(given) == 1:
                    given["x"] = given["x1"]
                names = tuple(re.sub(r"\bx\d*\b", lambda m: given.get(m[0], m[0]), name) for name in names)
        return np.array(names, object)
