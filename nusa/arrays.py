"""Array types, and the operations on rows that several methods share."""

from collections.abc import Callable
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


def whitening(centred: Array) -> Array:
    """A (columns, rank) map that gives centred rows unit covariance.

    Directions without variance are left out. Columns are brought to one scale first, so that
    their units do not decide which directions those are.
    """
    spread = centred.std(0)
    varies = np.ptp(centred, axis=0) > 0
    weight = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    scaled = centred * weight
    variances, directions = np.linalg.eigh(scaled.T @ scaled / (len(scaled) - 1))
    kept = variances > 1e-12 * variances[-1]
    return weight[:, None] * directions[:, kept] / np.sqrt(variances[kept])


def in_blocks(function: Callable[[Array], Array], x: Array, width: int) -> Array:
    """Apply `function` to a few rows at a time, where it needs `width` numbers for each row."""
    rows = max(16, 2**21 // width)
    return np.concatenate([function(x[start : start + rows]) for start in range(0, len(x), rows)])
