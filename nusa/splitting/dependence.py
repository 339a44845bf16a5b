"""Measure the serial correlation within classes, and cut them into blocks that outlast it."""

import math
from typing import NamedTuple

import numpy as np

from nusa.support.arrays import Array, first_occurrences, is_varying, subsample_evenly

MAX_COLUMNS = 64  # that the checks look at

# Serial correlation
MIN_CLASS_ROWS = 10  # a smaller class is not measured
MAX_CLASS_ROWS = 20_000  # of a larger class, only the first rows are
MIN_CORRELATION = 0.25  # a weaker one is ignored
MIN_STANDARD_ERRORS = 3.5  # and so is one that is nearer to zero than this
SORTED_SHARE = 0.99  # a column is sorted if this share of its steps goes one way
MIN_SORTED_CHANGES = 6  # and its value changes this often
TREND_DEGREE = 3  # of the polynomial in the sorted column that is regressed out

# Blocks of consecutive samples
MAX_CORRELATION = 0.99  # limits the length of a block
CORRELATION_TIMES_PER_BLOCK = 15
MIN_BLOCKS = 5  # in a class, so that splits of 20% consist of whole blocks

EPSILON = 1e-12


class SerialCorrelation(NamedTuple):
    """The lag-1 autocorrelation of the samples, and whether it calls for splitting in blocks."""

    value: float
    is_significant: bool


def standardized_columns(x: Array) -> Array:
    """Return up to `MAX_COLUMNS` varying columns, standardised, with missing values at 0."""
    x = subsample_evenly(x.T, MAX_COLUMNS).T.astype(np.float64)
    is_present = ~np.isnan(x)
    means = np.nansum(x, axis=0) / np.maximum(is_present.sum(axis=0), 1)
    x = np.where(is_present, x, means)
    x = x[:, is_varying(x)]
    return (x - x.mean(axis=0)) / x.std(axis=0)


def serial_correlation(x: Array, y: Array, in_time_order: bool) -> SerialCorrelation:
    """Return the lag-1 rank autocorrelation between consecutive samples of a class.

    It is the median over the columns, averaged over the classes with their sizes as weights.
    Sorting a table by a column also makes neighbours alike, but not dependent. So the trend along
    a sorted column is removed first, unless the samples are known to be `in_time_order`.
    """
    correlations = []
    class_sizes = []
    for label in np.unique(y):
        samples = x[y == label][:MAX_CLASS_ROWS]
        samples = samples[first_occurrences(samples)]  # duplicates stay together anyway
        correlation = _class_autocorrelation(samples, in_time_order)
        if correlation is not None:
            correlations.append(correlation)
            class_sizes.append(len(samples))
    if not correlations:
        return SerialCorrelation(value=0.0, is_significant=False)
    value = float(np.average(correlations, weights=class_sizes))
    chance_limit = MIN_STANDARD_ERRORS / math.sqrt(sum(class_sizes))
    return SerialCorrelation(
        value=value, is_significant=value >= max(MIN_CORRELATION, chance_limit)
    )


def _class_autocorrelation(x: Array, in_time_order: bool) -> float | None:
    """Return the median lag-1 rank autocorrelation of the columns, or None if none can tell."""
    if len(x) < MIN_CLASS_ROWS:
        return None
    x = x[:, is_varying(x)]
    if not x.size:
        return None
    # Ranks, so that a few extreme values decide nothing.
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in x.T], axis=1) / len(x)
    residuals = ranks - ranks.mean(axis=0)
    if not in_time_order:
        residuals = _remove_sorting_trend(residuals, _is_sorted(x))
    if not residuals.size:
        return None
    lagged_products = (residuals[1:] * residuals[:-1]).sum(axis=0)
    return float(np.median(lagged_products / ((residuals**2).sum(axis=0) + EPSILON)))


def _is_sorted(x: Array) -> Array:
    """Return for each column whether the rows are sorted by it, in either direction."""
    steps = np.diff(x, axis=0)
    one_way_share = np.maximum((steps >= 0).mean(axis=0), (steps <= 0).mean(axis=0))
    n_changes = (steps != 0).sum(axis=0)
    return (one_way_share >= SORTED_SHARE) & (n_changes >= MIN_SORTED_CHANGES)


def _remove_sorting_trend(ranks: Array, is_sorted: Array) -> Array:
    """Return the unsorted columns, less their polynomial regression on the first sorted one."""
    if not is_sorted.any():
        return ranks
    powers = np.vander(ranks[:, is_sorted.argmax()], TREND_DEGREE + 1)
    coefficients = np.linalg.lstsq(powers, ranks)[0]
    return (ranks - powers @ coefficients)[:, ~is_sorted]


def block_length(correlation: float) -> int:
    """Return a block length at which few samples are correlated with those of the next block.

    A lag-1 autocorrelation r fades over about 1 / (1 − r) samples, its correlation time.
    """
    clipped = min(max(correlation, MIN_CORRELATION), MAX_CORRELATION)
    return math.ceil(CORRELATION_TIMES_PER_BLOCK / (1 - clipped))


def consecutive_blocks(y: Array, length: int) -> Array:
    """Return a group id for each sample that cuts each class into blocks of consecutive samples.

    A class gets a multiple of `MIN_BLOCKS` blocks, which have at least `length` samples unless
    the class is too small for that. A block's id is the index of its first sample.
    """
    groups = np.empty(len(y), np.int64)
    for label in np.unique(y):
        members = np.flatnonzero(y == label)
        size = len(members)
        n_blocks = MIN_BLOCKS * max(1, size // (MIN_BLOCKS * length))
        block = np.arange(size) * min(n_blocks, size) // size
        block_start = np.searchsorted(block, block)
        groups[members] = members[block_start]
    return groups
