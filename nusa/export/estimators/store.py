"""Turn a user's estimator into a graph that a model file can hold, or say why that cannot be."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from nusa.classifiers.stored_estimator import CLASS_INDEX, INPUT, PROBABILITIES, StoredEstimator
from nusa.classifiers.user_estimator import UserEstimator, is_estimator, library_of, steps_of
from nusa.export.estimators.classifiers import classify
from nusa.export.estimators.columns import Columns, NotStorableError
from nusa.export.estimators.transformers import FUNCTIONS
from nusa.export.graph import Graph
from nusa.preprocessing.column_encoder import MISSING
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.optional import import_optional
from nusa.support.user_code import describe_error

LIBRARIES = ("sklearn", "lightgbm", "xgboost")
TRIAL_FIT_SAMPLES = 300
MIN_TRIAL_SAMPLES_PER_CLASS = 10  # enough for a search with ten folds
MAX_CHECKED_SAMPLES = 2000
DIRTY_SHARE = 0.1  # of the made-up samples' cells that are missing, and that are unseen categories
TOLERANCE = 1e-4  # of a probability, since some steps compute in float32
WORKAROUND = (
    "Use other steps, or keep it in Python as nusa.OpenSetPipeline(classifier=...), which can be "
    "pickled."
)


def check_steps(estimator: Any) -> None:
    """Refuse an estimator whose steps show that it cannot be stored, before any data is read."""
    is_foreign = library_of(estimator) not in LIBRARIES
    if not is_estimator(estimator) or not (is_foreign or is_classifier(estimator)):
        raise InputError(
            f"{spell_option('estimator')} takes a scikit-learn classifier or pipeline, an "
            f"LGBMClassifier or an XGBClassifier, and not {estimator!r:.60}."
        )
    for step in steps_of(estimator):
        if obstacle := _obstacle(step):
            raise InputError(f"{type(step).__name__} cannot be stored: {obstacle}")
    for library in ("onnx", "onnxruntime"):
        import_optional(library, "estimator", "Storing an estimator")


def check_on_trial_fit(estimator: UserEstimator, x: Array, y: Array) -> None:
    """Refuse an estimator that cannot be stored once it is fitted on a few of the samples."""
    per_class = max(TRIAL_FIT_SAMPLES // len(estimator.labels), MIN_TRIAL_SAMPLES_PER_CLASS)
    by_class = [np.flatnonzero(y == label) for label in np.unique(y)]
    rows = np.concatenate([subsample_evenly(members, per_class) for members in by_class])
    with warnings.catch_warnings(action="ignore"):  # the real fit will give those that matter
        try:
            fitted = deepcopy(estimator).fit(x[rows], y[rows])
        except InputError:  # it may only need more samples
            fitted = deepcopy(estimator).fit(x, y)
    store_estimator(fitted, x[rows])


def store_estimator(estimator: UserEstimator, x: Array) -> StoredEstimator:
    """Return the fitted estimator as a graph, once they agree on `x` and on made-up samples."""
    samples = _samples_to_check(subsample_evenly(x, MAX_CHECKED_SAMPLES), estimator.schema)
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = _build_graph(estimator, estimator.estimator_input(x[:1]))
        stored = StoredEstimator.from_state({"graph": np.frombuffer(graph, np.uint8)})
        _check_agreement(stored, estimator, samples)
    except InputError:
        raise
    except Exception as error:  # such as from a version of a library with other attributes
        is_expected = isinstance(error, NotStorableError)
        reason = f"{error}." if is_expected else f"converting it failed. {describe_error(error)}"
        raise InputError(f"{estimator.name} cannot be stored: {reason} {WORKAROUND}") from error
    return stored


def _obstacle(step: Any) -> str:
    """Return why a step cannot be stored and what to do instead, or ""."""
    name = type(step).__name__
    if library_of(step) not in LIBRARIES:
        return (
            f"a model file holds no code, and {name} is not from scikit-learn, LightGBM or "
            f"XGBoost. {WORKAROUND}"
        )
    if name == "FrozenEstimator":
        return (
            "it has a frozen step, which may have been trained on the calibration samples. Pass "
            "that step without FrozenEstimator, to be fitted here."
        )
    if name.endswith("Vectorizer"):
        return f"it gets the embedding of a text, and not its words. Leave out {name}."
    if name == "FunctionTransformer" and step.func not in (None, *FUNCTIONS):
        known = format_names(f"np.{function.__name__}" for function in FUNCTIONS)
        return (
            "a model file holds no code, and a FunctionTransformer's function is not one of "
            f"{known}. Apply it to the table first. {WORKAROUND.replace('Use', 'Or use')}"
        )
    return ""


def _build_graph(estimator: UserEstimator, sample: Any) -> bytes:
    """Mirror `UserEstimator.forward`."""
    graph = Graph()
    n_features = estimator.schema.n_features
    n_classes = len(estimator.labels)
    x = graph.input(INPUT, np.float64, n_features)
    categories: list[Array | None] = [None] * n_features
    is_categorical = np.zeros(n_features, bool)
    unseen_is_missing = np.zeros(n_features, bool)
    for position in estimator.schema.categorical:
        column = estimator.columns[position]
        categories[position] = column.values
        is_categorical[position] = True
        unseen_is_missing[position] = pd.isna(column.unseen)

    is_missing = x.is_nan().op("Or", x.op("Equal", float(UNSEEN)).op("And", unseen_is_missing))
    left_missing = np.where(is_categorical, MISSING, np.nan)
    fill_values = np.where(np.isnan(estimator.fill_values_), left_missing, estimator.fill_values_)
    matrix = is_missing.where(fill_values, x) - np.where(is_categorical, float(MISSING), 0)

    predicted, probabilities = classify(estimator.estimator_, Columns(matrix, categories), sample)
    if probabilities is None:
        probabilities = x.zero_column() + np.full(n_classes, np.nan)
    graph.output(CLASS_INDEX, predicted.index_into(estimator.class_indices_), np.int64)
    in_class_order = probabilities.columns(np.argsort(estimator.class_indices_))
    graph.output(PROBABILITIES, in_class_order, np.float64, n_classes)
    return graph.serialize({})


def _samples_to_check(x: Array, schema: Schema) -> Array:
    """Return the samples, and as many that mix their cells with missing and unseen values."""
    rng = np.random.default_rng(0)
    mixed = rng.permuted(x.astype(np.float64), axis=0)
    named = mixed[:, : len(schema.columns)]
    for position in schema.categorical:
        named[rng.random(len(x)) < DIRTY_SHARE, position] = UNSEEN
    named[rng.random(named.shape) < DIRTY_SHARE] = np.nan
    return np.concatenate([x, mixed])


def _check_agreement(stored: StoredEstimator, estimator: UserEstimator, x: Array) -> None:
    actual = stored.classify(x)
    expected = estimator.forward(x)
    probabilities = np.exp(expected.logits)
    is_close = np.isclose(np.exp(actual.logits), probabilities, 0, TOLERANCE, equal_nan=True)
    difference = np.abs(probabilities[np.arange(len(x)), actual.predicted] - expected.confidence)
    same_class = (actual.predicted == expected.predicted) | (difference < TOLERANCE)
    if n_different := (~(same_class & is_close.all(axis=1))).sum():
        raise NotStorableError(
            f"as an ONNX graph it gives other answers for {n_different:,} of {len(x):,} samples"
        )
