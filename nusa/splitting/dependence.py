"""Find rows that are too much alike to go to different sides of a division."""

import math

import numpy as np

from nusa.support.arrays import Array, batch_slices, first_occurrences, is_varying

MIN_CORRELATION = 0.25  # between neighbouring rows, from which on they are divided in blocks
MIN_BLOCKS = 5  # of a class
MAX_COLUMNS, MAX_ROWS = 64, 20_000  # that a measurement looks at
NEAR = 0.1  # a near-copy is this much nearer than the next row that is none
MOST_COPIES, PROBES = 30, 400


def plain_numbers(x: Array) -> Array:
    """Some of the columns that vary, standardised, with gaps at the mean."""
    x = x[:, :: -(-x.shape[1] // MAX_COLUMNS) or 1].astype(np.float64)
    filled = ~np.isnan(x)
    x = np.where(filled, x, np.nansum(x, 0) / np.maximum(filled.sum(0), 1))
    x = x[:, is_varying(x)]
    return (x - x.mean(0)) / x.std(0)


def neighbour_correlation(x: Array, y: Array, timed: bool) -> tuple[float, bool]:
    """How like the one before it in its class a row is, and whether that is beyond chance.

    It is the median over the columns. A table that is merely sorted by a column does not count
    as dependent, unless the order is known to be that of time.
    """
    correlations, weights = [], []
    for value in np.unique(y):
        rows = x[y == value][:MAX_ROWS]
        rows = rows[first_occurrences(rows)]  # copies stay together anyway
        rows = rows[:, is_varying(rows)] if len(rows) >= 10 else rows[:, :0]
        if not rows.size:
            continue
        # Ranks, so that a few extreme values decide nothing.
        scores = np.stack([np.searchsorted(np.sort(c), c) for c in rows.T], 1) / len(rows)
        residuals = scores - scores.mean(0)
        steps = np.diff(rows, axis=0)
        keys = np.maximum((steps >= 0).mean(0), (steps <= 0).mean(0)) >= 0.99
        keys &= (steps != 0).sum(0) > MIN_BLOCKS
        if keys.any() and not timed:
            cubic = np.vander(residuals[:, keys.argmax()], 4)
            residuals = (residuals - cubic @ np.linalg.lstsq(cubic, residuals)[0])[:, ~keys]
        if residuals.size:
            lagged = (residuals[1:] * residuals[:-1]).sum(0) / ((residuals**2).sum(0) + 1e-12)
            correlations.append(np.median(lagged))
            weights.append(len(rows))
    if not weights:
        return 0.0, False
    correlation = float(np.average(correlations, weights=weights))
    return correlation, correlation >= max(MIN_CORRELATION, 3.5 / math.sqrt(sum(weights)))


def block_length(correlation: float) -> int:
    """Long enough that few rows are within a memory's reach of their block's ends."""
    return math.ceil(15 / (1 - min(max(correlation, 0.25), 0.99)))


def blocks_of(y: Array, length: int) -> Array:
    """A number for each row, equal within a run of its class's rows."""
    number = np.empty(len(y), np.int64)
    for value in np.unique(y):
        rows = np.flatnonzero(y == value)
        # A multiple of five, so that fifths of the rows are whole blocks.
        count = MIN_BLOCKS * max(1, len(rows) // (MIN_BLOCKS * length))
        first = np.arange(len(rows)) * min(count, len(rows)) // len(rows)
        number[rows] = rows[np.searchsorted(first, first)]
    return number


def near_copies(x: Array, y: Array) -> Array | None:
    """A number for each row, equal among near-copies; None unless many rows have one."""
    if x.shape[1] < 3:  # on a line or a plane, chance makes close pairs
        return None
    rng, found, probed = np.random.default_rng(0), 0, 0
    classes = [np.flatnonzero(y == value) for value in np.unique(y)]
    for rows in classes:
        distinct = x[rows][first_occurrences(x[rows])]
        probes = rng.permutation(len(distinct))[: math.ceil(PROBES * len(rows) / len(y))]
        found, probed = found + (_leaders(distinct, probes)[1]).sum(), probed + len(probes)
    if found < 0.2 * probed:
        return None
    number = np.arange(len(y))
    for rows in classes:
        number[rows] = rows[_leaders(x[rows], np.arange(len(rows)))[0]]
    return number


def _leaders(x: Array, asking: Array) -> tuple[Array, Array]:
    """For each asking row, the first row of its clump of near-copies, and whether it has any."""
    k = min(MOST_COPIES + 2, len(x) // MIN_BLOCKS + 1)
    leaders, has_copy = asking.copy(), np.zeros(len(asking), bool)
    lengths = (x**2).sum(1)
    for part in batch_slices(len(asking), len(x)) if k >= 3 else ():
        squared = lengths[asking[part], None] + lengths - 2 * x[asking[part]] @ x.T
        near = np.argpartition(squared, k - 1)[:, :k]
        near = np.take_along_axis(near, np.take_along_axis(squared, near, 1).argsort(1), 1)
        squared = np.take_along_axis(squared, near, 1).clip(1e-12)
        jumps = squared[:, 1:-1] < NEAR**2 * squared[:, 2:]  # the first is the row itself
        size = np.where(jumps.any(1), k - 1 - jumps[:, ::-1].argmax(1), 0)
        has_copy[part] = size > 0
        first = np.where(np.arange(k) < size[:, None], near, len(x)).min(1)
        leaders[part] = np.minimum(first, asking[part])
    return leaders, has_copy
