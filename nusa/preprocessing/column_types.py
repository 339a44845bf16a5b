"""Tell from its cells what a table's column is: numbers, categories, or no feature at all."""

import re
from collections.abc import Sequence
from enum import Enum

import numpy as np

from nusa.io.names import folded
from nusa.io.numbers import is_number
from nusa.support.arrays import Array

FEW = 12  # different values: no more than categories such as 1, 2, "few" and "many" would have
SAMPLE = 2000  # different texts that are looked at
COUNTER_NAMES = re.compile(r"(.*[ _.-])?(id|idx|index|row|rowid|no|nr|number|#)\.?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[-+]\d\d:?\d\d)?"
DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d{{4}}-\d\d|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([t, ]+{_CLOCK})?|{_CLOCK}",
    re.IGNORECASE,
)
WITH_UNIT = re.compile(r"[-+−(]?[$€£¥<>]? ?[-+−]?[0-9][0-9.,' ]* ?([%$€£¥)]|[°µa-zA-Z/]{1,4})?")


class Kind(Enum):
    """Of a column that is not all numbers and gaps."""

    NUMBERS = "numbers"  # some cells are wrong
    CATEGORIES = "categories"
    DATES = "dates"
    FREE_TEXT = "free text"
    IDS = "ids"


def kind_of(texts: Sequence[str], counts: Array) -> Kind:
    """From a column's different texts other than gaps, and how often each occurs."""
    step, cells = -(-len(texts) // SAMPLE), counts.sum()
    sample, weights = texts[::step], counts[::step] / counts[::step].sum()
    numeric = np.array([is_number(text) or text.lower().lstrip("-+") == "inf" for text in sample])
    words, share = (~numeric).sum() * step, weights[numeric].sum()
    if weights[[bool(DATE.fullmatch(text)) for text in sample]].sum() >= 0.9:
        return Kind.DATES
    strays = share >= 0.95 or (share > 0.5 and words <= 1)
    if strays or (numeric.sum() > FEW and words <= FEW):
        return Kind.NUMBERS
    if len(texts) > FEW and weights[[bool(WITH_UNIT.fullmatch(t)) for t in sample]].sum() >= 0.95:
        return Kind.NUMBERS
    long = np.mean([len(text.split()) for text in sample]) >= 4
    if len(texts) > FEW and len(texts) > (0.1 if long else 0.6) * cells:
        return Kind.FREE_TEXT if long else Kind.IDS
    return Kind.CATEGORIES


def counts_rows(name: str, values: Array, y: Array) -> bool | None:
    """Whether a column of numbers numbers the rows; None where that is open to doubt."""
    if len(values) < 6 or (values != np.rint(values)).any():
        return False
    steps, count = np.diff(values), len(np.unique(values))
    distinct = count == len(values)
    within_class = steps[y[1:] == y[:-1]]
    counts_up = len(within_class) > len(values) / 2 and (np.abs(within_class) == 1).all()
    if (
        (steps == 1).mean() >= 0.9
        or (counts_up and abs(within_class.mean()) == 1)
        or (distinct and (np.ptp(values) == count - 1 or COUNTER_NAMES.fullmatch(folded(name))))
    ):
        return True
    rising = max((steps > 0).mean(), (steps < 0).mean()) >= 0.95
    dense = np.ptp(values) < 3 * count  # chance would repeat many values in so short a range
    return (
        None if len(values) >= 20 and count >= 0.99 * len(values) and (rising or dense) else False
    )
