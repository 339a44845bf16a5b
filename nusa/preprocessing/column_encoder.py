"""The default encoder: impute missing values, one-hot encode categories, and standardize."""

from collections.abc import Collection
from typing import Self

import numpy as np

from nusa.io.limits import check_size
from nusa.io.options import Scale
from nusa.preprocessing.encoder import (
    OUTPUT,
    UNCENTRED,
    WITH_CODES,
    Encoder,
    FeatureSchema,
    clip_features,
)
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, is_large, is_varying
from nusa.support.disclosure import Disclosure
from nusa.support.moments import column_means
from nusa.support.state import StoresArrays

MAX_CATEGORIES = 50  # one-hot features for a column; its rarer categories share the last one
MISSING = -2  # a missing category counts as one more category, encoded just below `UNSEEN`
NO_FEATURE = -1  # in the one-hot table, for a code that sets no feature


class ColumnEncoder(Encoder, StoresArrays):
    """Encodes a table as a `ColumnTransformer` would, with fitted state that is plain arrays.

    The output has three groups of features, in this order:

    1. The numeric columns. A missing value becomes the column's median, or its mean if the column
       had none in training.
    2. A missing-value indicator for each numeric column that had missing values in training.
    3. The one-hot encoded categories.

    Parameters
    ----------
    scale : {"standard", "none", "embedding"}, default="standard"
        With "standard" every feature is centred, and those of group 1 are divided by their
        standard deviation. Otherwise nothing is scaled.

    Attributes
    ----------
    numeric_columns_, indicator_columns_, categorical_columns_ : ndarray
        The input columns that each group is made from.
    fill_values_ : ndarray
        What a missing value becomes, for each numeric column.
    one_hot_table_ : ndarray
        For each categorical column in turn, and each of its codes from `MISSING` up, the output
        feature that is set to 1, or `NO_FEATURE`.
    one_hot_offsets_ : ndarray
        Where each categorical column's entries start in that table, and where the last ones end.
    mean_, scale_ : ndarray of shape (n_features_out,)
        What is subtracted from each feature, and what it is then divided by.
    """

    stored_attributes = (
        "numeric_columns_",
        "fill_values_",
        "indicator_columns_",
        "categorical_columns_",
        "one_hot_offsets_",
        "one_hot_table_",
        "mean_",
        "scale_",
    )
    disclosure = Disclosure(
        "single values",
        "The mean and deviation of each feature, and the median of a column with missing values, "
        "which can be one sample's cell.",
    )

    def __init__(self, scale: Scale = "standard") -> None:
        self.scale = scale

    @property
    def n_features_out(self) -> int:
        """The number of features that `transform` returns."""
        return len(self.scale_)

    def fit(self, x: Array, y: Array | None, schema: Schema) -> Self:
        """Learn the fill values, the categories and the scales. The labels are not used."""
        self.numeric_columns_ = schema.numeric
        means = column_means(x)[self.numeric_columns_]
        has_missing = np.isnan(means)
        self.indicator_columns_ = self.numeric_columns_[has_missing]
        self.fill_values_ = means
        if has_missing.any():
            self.fill_values_[has_missing] = _medians(x[:, self.indicator_columns_])
        n_features_out = self._fit_one_hot(x, schema)

        self.mean_ = np.zeros(n_features_out)
        self.scale_ = np.ones(n_features_out)
        if not self._changes_nothing:
            check_size("The encoded table", len(x), n_features_out)
        if self.scale == "standard":
            self._fit_scaling(self._unscaled(x), schema)
        return self

    def transform(self, x: Array) -> Array:
        """Return the encoded and scaled samples."""
        return self.encode(x, [OUTPUT])[OUTPUT]

    def encode(self, x: Array, names: Collection[str]) -> dict[str, Array]:
        """Return the features named `OUTPUT`, and those of the other names that are asked for."""
        values = self._unscaled(x)
        features = {UNCENTRED: clip_features(values / self.scale_)} if UNCENTRED in names else {}
        values -= self.mean_
        values /= self.scale_
        clip_features(values)
        if WITH_CODES in names:
            codes = np.nan_to_num(x[:, self.categorical_columns_], nan=MISSING) - MISSING
            features[WITH_CODES] = np.hstack([values, codes]) if codes.shape[1] else values
        return features | {OUTPUT: values}

    def encode_for_fitting(
        self, x: Array, names: Collection[str], in_batches: bool
    ) -> dict[str, Array]:
        """Return `encode` of the training samples, without a copy if that can be spared."""
        if in_batches and is_large(x) and self._changes_nothing:
            return dict.fromkeys(names, x)
        check_size("The encoded table", len(x), self.n_features_out)
        return self.encode(x, names)

    @property
    def _changes_nothing(self) -> bool:
        """Whether the training samples are their own encoding."""
        has_only_numbers = self.n_features_out == len(self.numeric_columns_)
        return has_only_numbers and self.scale != "standard"

    def feature_schema(self, x: Array, is_embedding: bool) -> FeatureSchema:
        """Describe the features that the fitted encoder makes."""
        sources = np.empty(self.n_features_out, int)
        not_one_hot = np.r_[self.numeric_columns_, self.indicator_columns_]
        sources[: len(not_one_hot)] = not_one_hot
        n_codes = np.diff(self.one_hot_offsets_)
        is_set = self.one_hot_table_ != NO_FEATURE
        sources[self.one_hot_table_[is_set]] = self.categorical_columns_.repeat(n_codes)[is_set]
        return FeatureSchema(
            n_numeric=len(self.numeric_columns_),
            sources=sources,
            code_sources=self.categorical_columns_,
            n_codes=n_codes,
            is_embedding=is_embedding,
        )

    def _unscaled(self, x: Array) -> Array:
        n_numeric = len(self.numeric_columns_)
        if self.n_features_out == n_numeric == x.shape[1]:  # numbers alone, the common case
            out = x.astype(np.float64, order="C")
        else:
            out = np.zeros((len(x), self.n_features_out))
            out[:, :n_numeric] = x[:, self.numeric_columns_]
            indicators = slice(n_numeric, n_numeric + len(self.indicator_columns_))
            out[:, indicators] = np.isnan(x[:, self.indicator_columns_])
        numbers = out[:, :n_numeric]
        np.copyto(numbers, self.fill_values_, where=np.isnan(numbers))

        for column, offset in zip(self.categorical_columns_, self.one_hot_offsets_, strict=False):
            codes = np.nan_to_num(x[:, column], nan=MISSING).astype(int)
            hot_features = self.one_hot_table_[offset + codes - MISSING]
            rows = np.flatnonzero(hot_features != NO_FEATURE)
            out[rows, hot_features[rows]] = 1
        return out

    def _fit_one_hot(self, x: Array, schema: Schema) -> int:
        """Build the one-hot table, and return the number of output features."""
        n_features_out = len(self.numeric_columns_) + len(self.indicator_columns_)
        tables = []
        for column, categories in schema.categorical.items():
            table = _one_hot_table(x[:, column], len(categories))
            tables.append(np.where(table == NO_FEATURE, NO_FEATURE, table + n_features_out))
            n_features_out += table.max() + 1
        self.categorical_columns_ = np.array(list(schema.categorical), int)
        self.one_hot_offsets_ = np.cumsum([0, *map(len, tables)])
        self.one_hot_table_ = np.concatenate([np.zeros(0, int), *tables])
        return n_features_out

    def _fit_scaling(self, unscaled: Array, schema: Schema) -> None:
        # Indicators are not divided by their standard deviation, which is tiny if they are rare.
        n_numeric = len(self.numeric_columns_)
        self.mean_ = unscaled.mean(axis=0)
        std = np.where(is_varying(unscaled), unscaled.std(axis=0), 1)
        self.scale_[:n_numeric] = std[:n_numeric]
        if schema.text_column and schema.columns:
            self._fit_text_scale(unscaled, schema)

    def _fit_text_scale(self, unscaled: Array, schema: Schema) -> None:
        """Give a text's embedding one scale, at which its total variance equals the other columns'.

        Standardizing its dimensions one by one would distort its distances.
        """
        n_numeric_table_columns = len(schema.columns) - len(schema.categorical)
        is_text = np.zeros(self.n_features_out, bool)
        is_text[n_numeric_table_columns : len(self.numeric_columns_)] = True
        variances = unscaled.var(axis=0)
        other_variance = max((variances / self.scale_**2)[~is_text].sum(), 1)
        self.scale_[is_text] = np.sqrt(variances[is_text].sum() / other_variance) or 1


def _medians(columns: Array) -> Array:
    """Return the median of each column's values, or 0 if it has none."""
    from sklearn.impute import SimpleImputer  # slow to import, and not needed to predict

    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    return np.nan_to_num(imputer.fit(columns).statistics_)


def _one_hot_table(codes: Array, n_categories: int) -> Array:
    """Return for each code from `MISSING` up which of the column's one-hot features it sets."""
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist")
    encoder.fit(np.nan_to_num(codes, nan=MISSING)[:, None])
    all_codes = np.arange(MISSING, n_categories, dtype=float)
    one_hot = encoder.transform(all_codes[:, None]).tocoo()
    table = np.full(len(all_codes), NO_FEATURE)
    table[one_hot.row] = one_hot.col
    return table
