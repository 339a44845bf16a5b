"""Recognise a numeric column that merely numbers the rows, and so may leak the labels."""

import re
from enum import Enum

import numpy as np

from nusa.io.names import split_words
from nusa.support.arrays import Array

MIN_ROWS_FOR_ROW_NUMBERS = 6
MIN_UNIT_STEP_SHARE = 0.9
MIN_ROWS_FOR_SUSPICION = 20
MIN_SUSPICIOUS_DISTINCT_SHARE = 0.99
MIN_SORTED_SHARE = 0.95
MAX_DENSE_RANGE_PER_VALUE = 3  # in a range this short, measurements would often repeat by chance
MAX_STEPS_FROM_ZERO = 3  # what is left of a count after filtering still starts near zero

N_VALUES_TRIED_FIRST = 2000
ROW_NUMBER_NAME = re.compile(r"(.* )?(id|idx|index|row|rowid|no|nr|number|#)")


class RowNumbers(Enum):
    """Whether a numeric column merely numbers the rows."""

    YES = "yes"
    MAYBE = "maybe"
    NO = "no"


def detect_row_numbers(name: str, values: Array, y: Array) -> RowNumbers:
    """Return whether the column numbers the rows, overall or within each class of `y`."""
    n_rows = len(values)
    if n_rows < MIN_ROWS_FOR_ROW_NUMBERS or not _are_whole(values):
        return RowNumbers.NO
    steps = np.diff(values)
    if (steps == 1).mean() >= MIN_UNIT_STEP_SHARE or _counts_within_classes(steps, y):
        return RowNumbers.YES

    n_distinct = len(np.unique(values))
    is_shuffled_range = np.ptp(values) == n_rows - 1
    if n_distinct == n_rows and (is_shuffled_range or ROW_NUMBER_NAME.fullmatch(split_words(name))):
        return RowNumbers.YES

    if n_rows < MIN_ROWS_FOR_SUSPICION or n_distinct < MIN_SUSPICIOUS_DISTINCT_SHARE * n_rows:
        return RowNumbers.NO
    is_sorted = max((steps > 0).mean(), (steps < 0).mean()) >= MIN_SORTED_SHARE
    is_dense = np.ptp(values) < MAX_DENSE_RANGE_PER_VALUE * n_distinct
    if is_dense or (is_sorted and _is_count_with_gaps(values, y)):
        return RowNumbers.MAYBE
    return RowNumbers.NO


def _are_whole(values: Array) -> bool:
    first = values[:N_VALUES_TRIED_FIRST]  # for speed: these settle nearly every column
    return bool((first == np.rint(first)).all() and (values == np.rint(values)).all())


def _is_count_with_gaps(values: Array, y: Array) -> bool:
    """Return whether sorted integers look more like filtered row numbers than a measurement.

    They do if they start near zero, or if they run on evenly from each class into the next.
    """
    steps = np.abs(np.diff(values))
    if 0 <= values.min() <= MAX_STEPS_FROM_ZERO * np.median(steps):
        return True
    between_classes = y[1:] != y[:-1]
    is_grouped = 0 < between_classes.sum() < len(np.unique(y))
    if not is_grouped or between_classes.all():
        return False
    return bool(np.median(steps[between_classes]) <= steps[~between_classes].max())


def _counts_within_classes(steps: Array, y: Array) -> bool:
    """Return whether the rows are mostly grouped by class, and count up or down in each group."""
    within_class = steps[y[1:] == y[:-1]]
    if len(within_class) <= len(y) / 2:
        return False
    return bool((within_class == 1).all() or (within_class == -1).all())
