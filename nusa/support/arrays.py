"""Array types, and the operations on samples that several methods share."""

import math
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]  # what a fitted part stores, by name

VALUES_PER_BATCH = 2**21  # 16 MB in float64
MIN_BATCH_SIZE = 16
RELATIVE_ROUNDING = 1e-14


def normalize_rows(x: Array) -> Array:
    """Return each row scaled to length one. A zero row stays zero."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)


def class_means(x: Array, y: Array) -> Array:
    """Return the mean sample of each class, for labels `y` from 0 to k − 1."""
    return np.stack([x[y == label].mean(axis=0) for label in range(y.max() + 1)])


def duplicate_ids(x: Array) -> Array:
    """Return an integer for each row that is equal just for identical rows."""
    rows = np.ascontiguousarray(x + 0)  # -0.0 becomes 0.0
    row_as_bytes = np.dtype((np.void, rows.itemsize * rows.shape[1]))
    _, ids = np.unique(rows.view(row_as_bytes).ravel(), return_inverse=True)
    return ids


def first_occurrences(x: Array) -> Array:
    """Return the indices, in order, of the rows that repeat no earlier row."""
    _, first = np.unique(duplicate_ids(x), return_index=True)
    return np.sort(first)


def row_hashes(x: Array) -> Array:
    """Return a 64-bit hash of each row, which finds duplicates without keeping the rows."""
    digests = []
    for batch in batch_slices(len(x), max(x.shape[1], 1)):  # `x` may be memory-mapped
        rows = np.ascontiguousarray(x[batch], np.float64) + 0  # -0.0 becomes 0.0
        digests += [blake2b(row, digest_size=8).digest() for row in rows]
    return np.frombuffer(b"".join(digests), "<u8")


def is_varying(x: Array) -> Array:
    """Return for each column whether it varies by more than rounding."""
    return np.ptp(x, axis=0) > RELATIVE_ROUNDING * np.abs(x).max(axis=0)


def subsample_evenly(x: Array, max_rows: int) -> Array:
    """Return every k-th row, with the smallest k that leaves at most `max_rows`."""
    return x[:: max(math.ceil(len(x) / max_rows), 1)]


def batch_slices(n_rows: int, values_per_row: int) -> list[slice]:
    """Return slices of rows that each need little memory at `values_per_row` numbers a row."""
    size = max(MIN_BATCH_SIZE, VALUES_PER_BATCH // values_per_row)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def apply_in_batches(function: Callable[[Array], Array], x: Array, values_per_row: int) -> Array:
    """Return `function(x)`, computed on one of `batch_slices` at a time."""
    return np.concatenate([function(x[rows]) for rows in batch_slices(len(x), values_per_row)])
