"""Two encodings of categorical columns that suit many categories better than one-hot does."""

from typing import Self

import numpy as np

from nusa.support.arrays import Array
from nusa.support.state import StoresArrays

MIN_CATEGORIES_TO_TARGET_ENCODE = 9
PRIOR_WEIGHT = 2.0  # in samples
N_FOLDS = 10
MAX_TARGET_FEATURES = 32  # for a column; with more classes, their shares are projected at random
MAX_NATIVE_CATEGORIES = 255  # the limit of scikit-learn's gradient boosting


class TargetEncoding(StoresArrays):
    """Replaces a category by the smoothed share of each class in it, as `TargetEncoder` does.

    Its input is the codes of `FeatureSchema`. Columns with few categories are left out.

    Attributes
    ----------
    columns_ : ndarray
        The positions of the encoded columns among the codes.
    offsets_ : ndarray
        The row of `table_` at which each of those columns starts.
    table_ : ndarray of shape (n_codes, n_features_per_column)
        The class shares of each code, less those of all samples. An unseen code has zeros.
    """

    stored_attributes = ("columns_", "offsets_", "table_")

    def fit_transform(self, codes: Array, y: Array, n_codes: Array, seed: int) -> Array:
        """Fit, and return the encoding of each sample from the other folds' labels alone."""
        n_classes = y.max() + 1
        n_seen = np.array([len(np.unique(column)) for column in codes.T], int)
        is_encoded = (n_seen >= MIN_CATEGORIES_TO_TARGET_ENCODE) & (n_classes > 1)
        self.columns_ = np.flatnonzero(is_encoded)
        sizes = n_codes[self.columns_]
        self.offsets_ = np.cumsum(sizes) - sizes

        rng = np.random.default_rng(seed)
        class_vectors = np.eye(n_classes)
        if n_classes > MAX_TARGET_FEATURES:
            shape = (n_classes, MAX_TARGET_FEATURES)
            class_vectors = rng.normal(size=shape) / np.sqrt(MAX_TARGET_FEATURES)
        class_vectors -= np.bincount(y) @ class_vectors / len(y)

        rows = codes[:, self.columns_] + self.offsets_
        self.table_ = _smoothed_means(rows, class_vectors[y], sizes.sum())
        encoded = np.empty((*rows.shape, class_vectors.shape[1]))
        folds = rng.permutation(len(y)) % N_FOLDS
        for fold in range(N_FOLDS if rows.size else 0):
            others = folds != fold
            table = _smoothed_means(rows[others], class_vectors[y[others]], sizes.sum())
            encoded[~others] = table[rows[~others]]
        return encoded.reshape(len(y), -1)

    def transform(self, codes: Array) -> Array:
        """Return the class shares of each sample's categories, column after column."""
        shares = self.table_[codes[:, self.columns_] + self.offsets_]
        return shares.reshape(len(codes), len(self.columns_) * self.table_.shape[1])


class FrequencyRanks(StoresArrays):
    """Numbers each column's categories from 0 by their frequency, as gradient boosting needs.

    The rarest categories of a column with too many share the last number. A category that was
    not seen gets the number of the rarest.

    Attributes
    ----------
    offsets_ : ndarray
        Where each column's codes start in `ranks_`.
    ranks_ : ndarray of shape (n_codes,)
        The number of each code.
    """

    stored_attributes = ("offsets_", "ranks_")

    def fit(self, codes: Array, n_codes: Array) -> Self:
        """Count the categories."""
        self.offsets_ = np.cumsum(n_codes) - n_codes
        self.ranks_ = np.zeros(n_codes.sum(), int)
        for column, offset, size in zip(codes.T, self.offsets_, n_codes, strict=True):
            counts = np.bincount(column, minlength=size)
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            n_kept = min(int(np.count_nonzero(counts)), MAX_NATIVE_CATEGORIES)
            self.ranks_[offset : offset + size] = ranks.clip(max=n_kept - 1)
        return self

    def transform(self, codes: Array) -> Array:
        """Return the number of each code."""
        return self.ranks_[codes + self.offsets_]


def _smoothed_means(rows: Array, targets: Array, n_rows: int) -> Array:
    """Return the mean target of the samples that point at each row, shrunk towards zero."""
    sums = np.zeros((n_rows, targets.shape[1]))
    for column in rows.T:
        np.add.at(sums, column, targets)
    return sums / (np.bincount(rows.ravel(), minlength=n_rows) + PRIOR_WEIGHT)[:, None]
