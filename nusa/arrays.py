"""Array types, and the operations on rows that several methods share."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]


def unit_rows(x: Array) -> Array:
    """Each row at length one. A zero row stays zero."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)


def class_means(x: Array, y: Array) -> Array:
    """The mean row of each class 0..k-1."""
    return np.stack([x[y == label].mean(0) for label in range(y.max() + 1)])


def identical_rows(x: Array) -> Array:
    """A number for each row, equal for identical rows."""
    rows = np.ascontiguousarray(x + 0)  # -0.0 becomes 0.0
    whole = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    return np.unique(whole, return_inverse=True)[1]


def first_occurrences(x: Array) -> Array:
    """The indices, in order, of the rows that repeat no earlier row."""
    return np.sort(np.unique(identical_rows(x), return_index=True)[1])


def row_hashes(x: Array) -> Array:
    """64 bits for each row, which tell copies apart from other rows without holding them."""
    rows = np.ascontiguousarray(x, np.float64) + 0
    return np.frombuffer(b"".join(blake2b(row, digest_size=8).digest() for row in rows), "<u8")


def varies(x: Array) -> Array:
    """For each column, whether it varies by more than rounding."""
    return np.ptp(x, axis=0) > 1e-14 * np.abs(x).max(0)


def in_blocks(function: Callable[[Array], Array], x: Array, width: int) -> Array:
    """Apply `function` to a few rows at a time, where it needs `width` numbers for each row."""
    return np.concatenate([function(x[rows]) for rows in blocks(len(x), width)])


def blocks(n_rows: int, width: int) -> list[slice]:
    """Runs of rows that take little memory at `width` numbers each."""
    size = max(16, 2**21 // width)
    return [slice(start, start + size) for start in range(0, n_rows, size)]
