"""Array types, and the operations on samples that several methods share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]  # what a fitted part stores, by name
Transform = Callable[[Array], Array]  # of a batch of samples, each by itself

# A larger array, 512 MB in float64, keeps its type and is read in batches where a method can.
LARGE_CELLS = 2**26
VALUES_PER_BATCH = 2**21  # 16 MB in float64
MIN_BATCH_SIZE = 16
MIN_SPREAD = 1e-120  # the square of a valid value over a smaller spread could overflow
RELATIVE_ROUNDING = 1e-14
SMALL_BUFFER = 256  # values; NumPy's default is 8,192


def is_large(x: Array) -> bool:
    """Return whether a copy of `x` is to be avoided. It may be memory-mapped."""
    return x.size > LARGE_CELLS


def float64_unless_large(x: Array) -> Array:
    """Return `x` as float64, or as it is if it holds floats and `is_large`."""
    return x if is_large(x) and x.dtype.kind == "f" else x.astype(np.float64, copy=False)


def float64_batches(
    x: Array, transform: Transform | None = None, values_per_row: int = 1
) -> Iterator[tuple[slice, Array]]:
    """Yield each of `batch_slices` with its samples as float64, after `transform` if one is given.

    `values_per_row` is the width of the arrays that a batch leads to, where that exceeds its own.
    """
    for rows in batch_slices(len(x), max(x.shape[1], values_per_row)):
        batch = np.asarray(x[rows], np.float64)
        yield rows, batch if transform is None else transform(batch)


def normalize_rows(x: Array) -> Array:
    """Return each row scaled to length one, as float64. A zero row stays zero."""
    x = np.asarray(x, np.float64)
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.where(lengths > 0, lengths, 1)


def class_means(x: Array, y: Array, transform: Transform | None = None) -> Array:
    """Return the mean sample of each class, after `transform`, for labels `y` from 0 to k − 1."""
    class_sizes = np.bincount(y)
    sums = np.zeros((len(class_sizes), x.shape[1]))
    for rows, batch in float64_batches(x, transform):
        order = np.argsort(y[rows], kind="stable")
        labels, starts = np.unique(y[rows][order], return_index=True)
        sums[labels] += np.add.reduceat(batch[order], starts)
    return sums / class_sizes[:, None]


def thin_svd(x: Array) -> tuple[Array, Array]:
    """Return the singular values, and the right singular vectors as rows."""
    try:
        return np.linalg.svd(x, full_matrices=False)[1:]
    except np.linalg.LinAlgError:  # its fast algorithm fails on a few rank-deficient matrices
        from scipy.linalg import svd  # slow to import

        return svd(x, full_matrices=False, lapack_driver="gesvd")[1:]


def softmax(logits: Array) -> Array:
    """Return each row's softmax. SciPy's takes longer to import than predicting does."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def softplus(values: Array) -> Array:
    """Return log(1 + exp(values))."""
    return np.logaddexp(0, values)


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
    digests = bytearray()
    for _, batch in float64_batches(x):
        for row in np.ascontiguousarray(batch) + 0:  # -0.0 becomes 0.0
            digests += blake2b(row, digest_size=8).digest()
    return np.frombuffer(digests, "<u8")


def is_varying(x: Array) -> Array:
    """Return for each column whether it varies by more than rounding."""
    return np.ptp(x, axis=0) > np.maximum(RELATIVE_ROUNDING * np.abs(x).max(axis=0), MIN_SPREAD)


def subsample_evenly(x: Array, max_rows: int) -> Array:
    """Return every k-th row, with the smallest k that leaves at most `max_rows`."""
    return x[:: max(math.ceil(len(x) / max_rows), 1)]


def random_rows(x: Array, max_rows: int, seed: int) -> Array:
    """Return at most `max_rows` random rows, in their order, as float64."""
    chosen = np.random.default_rng(seed).permutation(len(x))[:max_rows]
    return np.asarray(x[np.sort(chosen)], np.float64)


def position_in_class(y: Array) -> Array:
    """Return for each sample how many earlier samples are of its class."""
    sizes = np.bincount(y)
    positions = np.empty(len(y), int)
    class_starts = np.cumsum(sizes) - sizes
    positions[np.argsort(y, kind="stable")] = np.arange(len(y)) - class_starts.repeat(sizes)
    return positions


def subsample_classes(y: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Return the ascending indices of random samples, at most `counts[label]` of each class."""
    order = rng.permutation(len(y))
    return np.sort(order[position_in_class(y[order]) < counts[y[order]]])


def stratified_subsample(y: Array, max_rows: int, rng: np.random.Generator) -> Array:
    """Return about `max_rows` row indices. A rare class gets more than its share, to stay whole."""
    if len(y) <= max_rows:
        return np.arange(len(y))
    sizes = np.bincount(y)
    counts = np.ceil(np.maximum(sizes * max_rows / len(y), 0.1 * max_rows / len(sizes)))
    return subsample_classes(y, counts, rng)


def balanced_subset(y: Array, max_rows: int, seed: int) -> Array:
    """Return the ascending indices of random samples, up to an equal share for each class."""
    rng = np.random.default_rng(seed)
    n_classes = y.max() + 1
    per_class = max(max_rows // n_classes, 1)
    shuffled = [rng.permutation(np.flatnonzero(y == label)) for label in range(n_classes)]
    return np.sort(np.concatenate([indices[:per_class] for indices in shuffled]))


def batch_slices(n_rows: int, values_per_row: int) -> list[slice]:
    """Return slices of rows that each need little memory at `values_per_row` numbers a row."""
    size = max(MIN_BATCH_SIZE, VALUES_PER_BATCH // values_per_row)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


@contextmanager
def unbuffered_broadcasts() -> Iterator[None]:
    """Stop NumPy from copying a broadcast's rows to a buffer, which takes longer than comparing."""
    previous = np.setbufsize(SMALL_BUFFER)  # for this thread only
    try:
        yield
    finally:
        np.setbufsize(previous)


def apply_in_batches(function: Transform, x: Array, values_per_row: int) -> Array:
    """Return `function(x)`, computed on one of `batch_slices` at a time."""
    return np.concatenate([function(x[rows]) for rows in batch_slices(len(x), values_per_row)])
