"""The `estimator` of `Model.fit`: a user's classifier, fitted on the table and not its encoding."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.multiclass import type_of_target

from nusa.classifiers.base import Classifier
from nusa.classifiers.estimator_input import as_estimator_input, input_columns
from nusa.classifiers.stored_estimator import EstimatorOutput
from nusa.preprocessing.column_encoder import MAX_CATEGORIES
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.user_code import describe_error

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
UNKNOWN_ORDINAL = -1


class UserEstimator(Classifier[EstimatorOutput]):
    """A copy of a user's estimator, as a classifier of the schema's matrix.

    It gets the user's own column names, dtypes, categories and labels, so it learns what it would
    learn without nusa. Only what would make it fail is changed:

    1. If it has no step that selects or encodes columns, text columns get the dtype "category".
       If it does not take that either, they are one-hot encoded.
    2. Its encoders accept categories that they have not seen.
    3. A missing value that it refuses becomes the column's median, or its commonest category.

    Parameters
    ----------
    estimator : scikit-learn classifier
        It is not changed.
    schema : Schema
        Describes the matrix.
    labels : sequence
        The user's label for each class index.
    users_frame : DataFrame or None
        The table that the schema was inferred from.
    seed : int
        Replaces each `random_state` that is None.

    Attributes
    ----------
    estimator_ : scikit-learn classifier
        The fitted copy.
    class_indices_ : ndarray
        The class index for each of its `classes_`.
    fill_values_ : ndarray of shape (n_features,)
        What a missing value becomes in each column of the matrix. NaN leaves it missing.
    """

    def __init__(
        self,
        estimator: Any,
        schema: Schema,
        labels: Sequence[Any],
        users_frame: pd.DataFrame | None,
        seed: int,
    ) -> None:
        self.name = estimator_name(estimator)
        self.schema = schema
        self.labels = np.array(labels)
        self.columns = input_columns(schema, users_frame)
        self.template = _configured_copy(estimator, seed)
        self.one_hot_encoded: list[str] = []
        self._prepare_categories()

    def fit(self, x: Array, y: Array) -> Self:
        """Fit a copy of the estimator. `y` need not have every class."""
        labels, first_rows, codes = np.unique(
            self.labels[y], return_index=True, return_inverse=True
        )
        self.class_indices_ = y[first_rows]
        is_xgboost = any(library_of(step) == "xgboost" for step in steps_of(self.template))
        needs_codes = is_xgboost or type_of_target(labels[codes]) == "continuous"
        target = codes if needs_codes else labels[codes]

        typical = self._typical_values(x)
        has_missing = np.isnan(x).any(axis=0)
        self.fill_values_ = np.full(x.shape[1], np.nan)
        error = self._try_to_fit(x, target)
        if error and has_missing.any():
            self.fill_values_[has_missing] = typical[has_missing]
            error = self._try_to_fit(x, target) and error
        if error:
            raise InputError(self._describe_failure(error)) from error
        self._filled_in_training = np.flatnonzero(~np.isnan(self.fill_values_))
        refused = self._columns_that_refuse_missing(x[:1])
        self.fill_values_[refused] = typical[refused]
        return self

    def forward(self, x: Array) -> EstimatorOutput:
        """Return the fitted estimator's classes and probabilities."""
        samples = self.estimator_input(x)
        with warnings.catch_warnings(action="ignore"):  # encoders warn of unseen categories
            labels = self.estimator_.predict(samples)
            has_probabilities = hasattr(self.estimator_, "predict_proba")
            own_order = self.estimator_.predict_proba(samples) if has_probabilities else np.nan
        probabilities = np.zeros((len(x), len(self.labels)))
        probabilities[:, self.class_indices_] = own_order
        predicted = self.class_indices_[np.searchsorted(self.estimator_.classes_, labels)]
        return EstimatorOutput.of(predicted, probabilities)

    def estimator_input(self, x: Array) -> Any:
        """Return the data frame or array that the estimator gets for the schema's matrix."""
        filled = np.where(np.isnan(x), self.fill_values_, x)
        for position, column in enumerate(self.columns):
            if column.categories is not None and pd.isna(column.unseen):
                filled[filled[:, position] < 0, position] = self.fill_values_[position]
        return as_estimator_input(filled, self.columns, self.schema.text_column)

    def describe_changes(self) -> list[str]:
        """Return a sentence for each change to the samples that it was fitted on."""
        sentences = []
        if self.one_hot_encoded:
            sentences.append(
                f"{self.name} cannot take these categories, so they are one-hot encoded for it: "
                f"{format_names(self.one_hot_encoded)}. To choose, pass a Pipeline with an encoder."
            )
        if len(self._filled_in_training):
            names = format_names(self.columns[i].name for i in self._filled_in_training)
            sentences.append(
                f"{self.name} cannot take missing values, so it gets the median or the commonest "
                f"category in: {names}. To choose, pass a Pipeline with an imputer."
            )
        lacks_columns = len(self.schema.header) > len(self.columns)
        if lacks_columns and any(map(_selects_by_position, steps_of(self.template))):
            numbered = format_names(f"{i} {column.name}" for i, column in enumerate(self.columns))
            sentences.append(
                f"A ColumnTransformer selects by position, among the features alone: {numbered}. "
                "Names are safer."
            )
        return sentences

    def _prepare_categories(self) -> None:
        texts = [column for column in self.columns if column.is_text]
        steps = steps_of(self.template)
        if texts and not any(isinstance(step, (ColumnTransformer, *ENCODERS)) for step in steps):
            most_categories = max(len(column.categories or ()) for column in texts)
            if all(_takes_categories(step, most_categories) for step in steps):
                self.columns = [column.as_pandas_categorical() for column in self.columns]
            else:
                self.one_hot_encoded = [column.name for column in texts]
                self.template = make_pipeline(_one_hot(self.one_hot_encoded), self.template)
        if any(isinstance(step, ENCODERS) for step in steps_of(self.template)):
            self.columns = [column.with_unseen_category() for column in self.columns]

    def _typical_values(self, x: Array) -> Array:
        """Return each named column's median or commonest category, and 0 where there is none."""
        typical = np.zeros(x.shape[1])
        for position, column in enumerate(self.columns):
            present = x[~np.isnan(x[:, position]), position]
            if len(present) and column.categories is None:
                typical[position] = np.median(present)
            elif len(present):
                typical[position] = np.bincount(present.astype(int)).argmax()
        return typical

    def _try_to_fit(self, x: Array, target: Array) -> Exception | None:
        try:
            self.estimator_ = clone(self.template).fit(self.estimator_input(x), target)
        except Exception as error:  # the user's estimator can raise anything
            return error
        return None

    def _describe_failure(self, error: Exception) -> str:
        message = f"{self.name} could not be fitted. {describe_error(error)}"
        if not self.columns:
            return f"{message} It gets an array of {self.schema.n_features:,} unnamed features."
        message += f" It gets the columns {format_names(column.name for column in self.columns)}."
        return f"{message} To add one that was left out, use {spell_option('keep')}."

    def _columns_that_refuse_missing(self, sample: Array) -> list[int]:
        def refuses(positions: list[int]) -> bool:
            trial = sample.astype(np.float64)
            trial[:, positions] = np.nan
            try:
                self.forward(trial)
            except (ValueError, TypeError):
                return True
            return False

        named = list(range(len(self.columns)))
        if not named or not refuses(named):
            return []
        if not any(isinstance(step, ColumnTransformer) for step in steps_of(self.template)):
            return named  # it treats all columns alike
        return [position for position in named if refuses([position])]


def is_estimator(value: Any) -> bool:
    """Return whether a value is an instance with scikit-learn's interface."""
    return hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type)


def steps_of(estimator: Any) -> list[Any]:
    """Return the estimator and all estimators within it, such as the steps of a pipeline."""
    parameters = estimator.get_params(deep=True).values()
    return [estimator, *(value for value in parameters if is_estimator(value))]


def library_of(step: Any) -> str:
    """Return the name of the package that defines an estimator's class, such as "sklearn"."""
    return type(step).__module__.partition(".")[0]


def estimator_name(estimator: Any) -> str:
    """Return the name of an estimator's class, or of its last step's if it is a pipeline."""
    if isinstance(estimator, Pipeline):
        return estimator_name(estimator[-1])
    return type(estimator).__name__


def _configured_copy(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy that is seeded, and whose encoders accept unseen categories."""
    copy = deepcopy(clone(estimator))
    for step in steps_of(copy):
        _seed(step, seed)
        if isinstance(step, OneHotEncoder) and step.handle_unknown == "error":
            step.set_params(handle_unknown="ignore")
        if isinstance(step, OrdinalEncoder) and step.handle_unknown == "error":
            step.set_params(handle_unknown="use_encoded_value", unknown_value=UNKNOWN_ORDINAL)
    return copy


def _seed(step: Any, seed: int) -> None:
    """Seed a step that would use NumPy's global generator. LightGBM and XGBoost do not."""
    random_state = getattr(step, "random_state", seed)
    if library_of(step) != "sklearn" or (isinstance(step, TargetEncoder) and not step.shuffle):
        return
    if random_state is None:
        step.random_state = seed
    elif isinstance(step, TargetEncoder) and random_state == "deprecated" and type(step.cv) is int:
        step.cv = StratifiedKFold(step.cv, shuffle=True, random_state=seed)  # since version 1.9


def _takes_categories(step: Any, n_categories: int) -> bool:
    """Return whether a step takes, or only passes on, columns of the dtype "category"."""
    if isinstance(step, HistGradientBoostingClassifier):
        return step.categorical_features is not None and n_categories <= step.max_bins
    if library_of(step) == "xgboost":
        return bool(step.enable_categorical)
    is_search = hasattr(step, "refit") and hasattr(step, "estimator")
    return library_of(step) == "lightgbm" or isinstance(step, Pipeline) or is_search


def _selects_by_position(step: Any) -> bool:
    if not isinstance(step, ColumnTransformer):
        return False
    keys = [[k.start, k.stop] if isinstance(k, slice) else k for _, _, k in step.transformers]
    return any(isinstance(item, Integral) for key in keys for item in np.array(key, object).flat)


def _one_hot(names: list[str]) -> ColumnTransformer:
    encoder = OneHotEncoder(
        max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    return ColumnTransformer([("categories", encoder, names)], remainder="passthrough")
