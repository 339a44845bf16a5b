"""A pipeline's fitted transformers as parts of a graph. Each function mirrors a `transform`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import _safe_indexing  # public, despite its name

from nusa.export.estimators.columns import Columns
from nusa.export.estimators.converter import convert_step
from nusa.export.graph import Value
from nusa.preprocessing.column_encoder import NO_FEATURE
from nusa.support.arrays import Array

# What a `FunctionTransformer` may apply.
FUNCTIONS: dict[Any, Callable[[Value], Value]] = {
    np.abs: lambda x: x.op("Abs"),
    np.exp: Value.exp,
    np.log: Value.log,
    np.log1p: lambda x: (x + 1.0).log(),
    np.sqrt: Value.sqrt,
    np.square: lambda x: x * x,
}


def transform(step: Any, columns: Columns) -> Columns:
    """Return the output of a fitted transformer, or of "passthrough"."""
    if step is None or step == "passthrough":
        return columns
    if isinstance(step, SelectorMixin):
        return columns.select(step.get_support(indices=True))
    if type(step) in TRANSFORMERS:
        return TRANSFORMERS[type(step)](step, columns)
    [output], [example] = convert_step(step, columns)
    return Columns.of_numbers(output.cast(np.float64), example.shape[1])


def _pipeline(pipeline: Pipeline, columns: Columns) -> Columns:
    for _, step in pipeline.steps:
        columns = transform(step, columns)
    return columns


def _column_transformer(step: ColumnTransformer, columns: Columns) -> Columns:
    positions = pd.DataFrame([range(len(columns))], columns=_input_names(step))
    parts = []
    for name, transformer, key in step.transformers_:
        outputs = step.output_indices_[name]
        if outputs.stop > outputs.start:
            selected = np.ravel(_safe_indexing(positions, key, axis=1))
            parts.append(_weighted(step, name, transform(transformer, columns.select(selected))))
    return Columns.side_by_side(parts)


def _feature_union(step: FeatureUnion, columns: Columns) -> Columns:
    used = [(name, part) for name, part in step.transformer_list if part != "drop"]
    return Columns.side_by_side(
        [_weighted(step, name, transform(part, columns)) for name, part in used]
    )


def _weighted(step: ColumnTransformer | FeatureUnion, name: str, columns: Columns) -> Columns:
    weight = (step.transformer_weights or {}).get(name)
    if weight is None:
        return columns
    return Columns.of_numbers(columns.as_numbers() * float(weight), len(columns))


def _function(step: FunctionTransformer, columns: Columns) -> Columns:
    if step.func is None:
        return columns
    return Columns.of_numbers(FUNCTIONS[step.func](columns.as_numbers()), len(columns))


def _imputer(step: SimpleImputer, columns: Columns) -> Columns:
    marker = step.missing_values
    parts = []
    indicators = []
    for position, statistic in enumerate(step.statistics_):
        column = columns.select([position])
        [categories] = column.categories
        if categories is not None:
            marked = pd.isna(categories) if pd.isna(marker) else categories == marker
            is_missing = column.look_up(0, marked)
            column = Columns(
                column.matrix, [np.where(marked, np.array(statistic, object), categories)]
            )
        else:
            numbers = column.matrix
            is_missing = numbers.is_nan() if pd.isna(marker) else numbers.op("Equal", float(marker))
            if not isinstance(statistic, str):  # an encoder takes a text or NaN alike, as unseen
                column = Columns.of_numbers(is_missing.where(float(statistic), numbers), 1)
        if not pd.isna(statistic):  # a column that was empty in training is dropped
            parts.append(column)
        if step.add_indicator and position in step.indicator_.features_:
            indicators.append(Columns.of_numbers(is_missing.cast(np.float64), 1))
    return Columns.side_by_side(parts + indicators)


def _encoder(step: OneHotEncoder | OrdinalEncoder | TargetEncoder, columns: Columns) -> Columns:
    """Look each category up in a table of what the encoder makes of it."""
    inputs = [
        _as_categorical(columns.select([position]), known)
        for position, known in enumerate(step.categories_)
    ]
    encoded = _encode_every_category(step, [column.categories[0] for column in inputs])
    is_one_hot = isinstance(step, OneHotEncoder)
    widths = (
        step._n_features_outs if is_one_hot else [encoded.shape[1] // len(inputs)] * len(inputs)
    )
    parts = []
    for column, stop, width in zip(inputs, np.cumsum(widths), widths, strict=True):
        table = encoded[:, stop - width : stop]
        if is_one_hot:
            hot_feature = np.full(table.shape[0], NO_FEATURE)
            rows, features = table.nonzero()
            hot_feature[rows] = features
            output = column.look_up(0, hot_feature).op("Equal", np.arange(width)).cast(np.float64)
        else:
            output = column.look_up(0, table.toarray()).op("Squeeze", [1])
        parts.append(Columns.of_numbers(output, width))
    return Columns.side_by_side([part for part in parts if len(part)])


def _as_categorical(column: Columns, known: Array) -> Columns:
    """Return a numeric column as the categories: unseen, missing, and the `known` numbers."""
    if column.categories[0] is not None:
        return column
    numbers = known[~pd.isna(known)].astype(np.float64)
    categories = np.array([2 * np.abs(numbers).max(initial=0) + 1, np.nan, *numbers])
    matches = column.matrix.op("Equal", categories).cast(np.float64)
    codes = column.matrix.is_nan().where(1.0, matches.argmax().cast(np.float64))
    return Columns(codes, [categories.astype(object)])


def _encode_every_category(step: Any, categories: list[Any]) -> csr_array:
    """Return the encoder's output for a table whose i-th row has each column's i-th category."""
    n_rows = max(map(len, categories))
    table = pd.concat(
        [
            pd.Series(np.resize(values, n_rows), dtype=object if known.dtype == object else float)
            for values, known in zip(categories, step.categories_, strict=True)
        ],
        axis=1,
        keys=_input_names(step),
    )
    with warnings.catch_warnings(action="ignore"):  # of the unseen categories
        return csr_array(step.transform(table), dtype=np.float64)


def _input_names(step: Any) -> Array | None:
    return getattr(step, "feature_names_in_", None)


TRANSFORMERS: dict[type, Callable[[Any, Columns], Columns]] = {
    ColumnTransformer: _column_transformer,
    FeatureUnion: _feature_union,
    FunctionTransformer: _function,
    OneHotEncoder: _encoder,
    OrdinalEncoder: _encoder,
    Pipeline: _pipeline,
    SimpleImputer: _imputer,
    TargetEncoder: _encoder,
}
