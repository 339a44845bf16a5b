"""The heuristics that tell what a column holds: numbers, categories, dates, ids or row numbers."""

import math
import re
from collections.abc import Sequence
from enum import Enum

import numpy as np

from nusa.io.names import fold_case
from nusa.io.numbers import is_number
from nusa.support.arrays import Array

MAX_TEXTS_SAMPLED = 2000
FEW_VALUES = 12  # up to this many distinct values, such as 1, 2, "few" and "many", are categories
MIN_DATE_SHARE = 0.9
MIN_NUMBER_SHARE = 0.95
MIN_NUMBER_SHARE_WITH_ONE_WORD = 0.5
MIN_FREE_TEXT_WORDS = 4  # on average
MIN_FREE_TEXT_DISTINCT_SHARE = 0.1
MIN_ID_DISTINCT_SHARE = 0.6

MIN_ROWS_FOR_ROW_NUMBERS = 6
MIN_UNIT_STEP_SHARE = 0.9
MIN_ROWS_FOR_SUSPICION = 20
MIN_SUSPICIOUS_DISTINCT_SHARE = 0.99
MIN_SORTED_SHARE = 0.95
MAX_DENSE_RANGE_PER_VALUE = 3  # in a range this short, measurements would often repeat by chance

ROW_NUMBER_NAME = re.compile(r"(.*[ _.-])?(id|idx|index|row|rowid|no|nr|number|#)\.?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[-+]\d\d:?\d\d)?"
DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d{{4}}-\d\d|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([t, ]+{_CLOCK})?|{_CLOCK}",
    re.IGNORECASE,
)
NUMBER_WITH_UNIT = re.compile(
    r"[-+−(]?[$€£¥<>]? ?[-+−]?[0-9][0-9.,' ]* ?([%$€£¥)]|[°µa-zA-Z/]{1,4})?"
)


class ColumnType(Enum):
    """What a column holds that could not be parsed as numbers."""

    NUMBERS = "numbers"  # with some invalid cells
    CATEGORIES = "categories"
    DATES = "dates"
    FREE_TEXT = "free text"
    IDS = "ids"


def infer_column_type(texts: Sequence[str], counts: Array) -> ColumnType:
    """Return the type of a column, from its distinct non-missing texts and their counts."""
    step = math.ceil(len(texts) / MAX_TEXTS_SAMPLED)
    sample = texts[::step]
    weights = counts[::step] / counts[::step].sum()

    def share_matching(pattern: re.Pattern[str]) -> float:
        return weights[[bool(pattern.fullmatch(text)) for text in sample]].sum()

    if share_matching(DATE) >= MIN_DATE_SHARE:
        return ColumnType.DATES
    if _is_mostly_numbers(sample, weights, step):
        return ColumnType.NUMBERS
    if len(texts) <= FEW_VALUES:
        return ColumnType.CATEGORIES
    if share_matching(NUMBER_WITH_UNIT) >= MIN_NUMBER_SHARE:
        return ColumnType.NUMBERS
    if np.mean([len(text.split()) for text in sample]) >= MIN_FREE_TEXT_WORDS:
        is_free_text = len(texts) > MIN_FREE_TEXT_DISTINCT_SHARE * counts.sum()
        return ColumnType.FREE_TEXT if is_free_text else ColumnType.CATEGORIES
    is_id = len(texts) > MIN_ID_DISTINCT_SHARE * counts.sum()
    return ColumnType.IDS if is_id else ColumnType.CATEGORIES


def _is_mostly_numbers(sample: Sequence[str], weights: Array, step: int) -> bool:
    """Return whether a column is numbers with stray words, from every `step`-th distinct text."""
    numeric = np.array([is_number(text) or text.lower().lstrip("-+") == "inf" for text in sample])
    number_share = weights[numeric].sum()
    n_words = (~numeric).sum() * step
    return bool(
        number_share >= MIN_NUMBER_SHARE
        or (number_share > MIN_NUMBER_SHARE_WITH_ONE_WORD and n_words <= 1)
        or (numeric.sum() > FEW_VALUES and n_words <= FEW_VALUES)
    )


class RowNumbers(Enum):
    """Whether a numeric column merely numbers the rows."""

    YES = "yes"
    MAYBE = "maybe"
    NO = "no"


def detect_row_numbers(name: str, values: Array, y: Array) -> RowNumbers:
    """Return whether the column numbers the rows, overall or within each class of `y`."""
    n_rows = len(values)
    if n_rows < MIN_ROWS_FOR_ROW_NUMBERS or (values != np.rint(values)).any():
        return RowNumbers.NO
    steps = np.diff(values)
    if (steps == 1).mean() >= MIN_UNIT_STEP_SHARE or _counts_within_classes(steps, y):
        return RowNumbers.YES

    n_distinct = len(np.unique(values))
    is_shuffled_range = np.ptp(values) == n_rows - 1
    if n_distinct == n_rows and (is_shuffled_range or ROW_NUMBER_NAME.fullmatch(fold_case(name))):
        return RowNumbers.YES

    if n_rows < MIN_ROWS_FOR_SUSPICION or n_distinct < MIN_SUSPICIOUS_DISTINCT_SHARE * n_rows:
        return RowNumbers.NO
    is_sorted = max((steps > 0).mean(), (steps < 0).mean()) >= MIN_SORTED_SHARE
    is_dense = np.ptp(values) < MAX_DENSE_RANGE_PER_VALUE * n_distinct
    return RowNumbers.MAYBE if is_sorted or is_dense else RowNumbers.NO


def _counts_within_classes(steps: Array, y: Array) -> bool:
    """Return whether the rows are mostly grouped by class, and count up or down in each group."""
    within_class = steps[y[1:] == y[:-1]]
    if len(within_class) <= len(y) / 2:
        return False
    return bool((within_class == 1).all() or (within_class == -1).all())
