"""The heuristics that tell what a column of text holds: numbers, categories, dates or ids."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum

import numpy as np

from nusa.io.numbers import CURRENCY, is_same_unit, split_quantity
from nusa.preprocessing.dates import DATE, MIN_DATE_SHARE
from nusa.preprocessing.identifiers import are_identifiers, names_people
from nusa.support.arrays import Array

MAX_TEXTS_SAMPLED = 2000
FEW_VALUES = 12  # up to this many distinct values, such as 1, 2, "few" and "many", are categories
MIN_CODE_SHARE = 0.9
MIN_UNIT_SHARE = 0.5  # of the cells other than 0, which often has no unit
MIN_NUMBER_SHARE = 0.95
MIN_NUMBER_SHARE_WITH_ONE_WORD = 0.5
MIN_FREE_TEXT_WORDS = 4  # on average
MIN_FREE_TEXT_DISTINCT_SHARE = 0.1
MIN_ID_DISTINCT_SHARE = 0.6

CODE = re.compile(r"[0-9][0-9X*]{2,}")  # such as the zip codes 01234 and 330XX
NUMBER_WITH_UNIT = re.compile(
    r"[-+−(]?[$€£¥<>]? ?[-+−]?[0-9][0-9.,' ]* ?([%$€£¥)]|[°µa-zA-Z/]{1,4})?"
)


class ColumnType(Enum):
    """What a column holds that was not parsed as plain numbers."""

    NUMBERS = "numbers"  # with a unit, or with some invalid cells
    CATEGORIES = "categories"
    CODES = "codes"  # categories that are written with digits
    DATES = "dates"
    FREE_TEXT = "free text"
    IDS = "ids"


def infer_column_type(name: str, texts: Sequence[str], counts: Array) -> ColumnType:
    """Return the type of a column, from its distinct non-missing texts and their counts."""
    sample, weights, _ = _sample(texts, counts)
    if holds_identifiers(name, texts):
        return ColumnType.IDS
    if _share_matching(DATE, sample, weights) >= MIN_DATE_SHARE:
        return ColumnType.DATES
    are_codes = _are_codes(texts, counts)
    if not are_codes and _holds_numbers(texts, counts):
        return ColumnType.NUMBERS

    categories = ColumnType.CODES if are_codes else ColumnType.CATEGORIES
    if len(texts) <= FEW_VALUES:
        return categories
    if np.mean([len(text.split()) for text in sample]) >= MIN_FREE_TEXT_WORDS:
        is_free_text = len(texts) > MIN_FREE_TEXT_DISTINCT_SHARE * counts.sum()
        return ColumnType.FREE_TEXT if is_free_text else categories
    is_id = len(texts) > MIN_ID_DISTINCT_SHARE * counts.sum()
    return ColumnType.IDS if is_id else categories


def _sample(texts: Sequence[str], counts: Array) -> tuple[Sequence[str], Array, int]:
    """Return every n-th text, the share of their cells that each has, and n."""
    step = math.ceil(len(texts) / MAX_TEXTS_SAMPLED)
    return texts[::step], counts[::step] / counts[::step].sum(), step


def _share_matching(pattern: re.Pattern[str], texts: Sequence[str], weights: Array) -> float:
    return weights[[bool(pattern.fullmatch(text)) for text in texts]].sum()


def _holds_numbers(texts: Sequence[str], counts: Array) -> bool:
    """Return whether a column is meant as numbers, even if it has stray words or several units."""
    sample, weights, step = _sample(texts, counts)
    if _is_mostly_numbers(sample, weights, step, None):
        return True
    unit = find_unit(texts, counts)
    if unit and _are_numbers(sample, unit).all():
        return True
    if len(texts) <= FEW_VALUES:  # such as "< 1 year", "2 years" and "10+ years"
        return False
    return (
        _is_mostly_numbers(sample, weights, step, unit)
        or _share_matching(NUMBER_WITH_UNIT, sample, weights) >= MIN_NUMBER_SHARE
        or _share_of_amounts(sample, weights) >= MIN_NUMBER_SHARE
    )


def holds_identifiers(name: str, texts: Sequence[str]) -> bool:
    """Return whether a column identifies people, by its name or by its distinct texts."""
    if len(texts) > FEW_VALUES and names_people(name, is_numeric=False):
        sample = texts[:MAX_TEXTS_SAMPLED]
        if names_people(name, is_numeric=True) or not _are_numbers(sample, None).any():
            return True
    return are_identifiers(texts[:: math.ceil(len(texts) / MAX_TEXTS_SAMPLED)])


def find_unit(texts: Sequence[str], counts: Array, *, any_word: bool = False) -> str | None:
    """Return the unit that most cells have, or None.

    A word before the number, as in "Room 12", is a unit only if it is a currency, or `any_word`.
    """
    step = math.ceil(len(texts) / MAX_TEXTS_SAMPLED)
    units: Counter[str] = Counter()
    for text, count in zip(texts[::step], counts[::step], strict=True):
        quantity = split_quantity(text)
        if quantity and quantity.unit and (any_word or not quantity.is_labelled):
            units[quantity.unit] += count
    if not units:
        return None
    unit = max(sorted(units), key=units.__getitem__)
    n_cells = sum(count for written, count in units.items() if is_same_unit(written, unit))
    n_zeros = counts[::step][[text == "0" for text in texts[::step]]].sum()
    is_common = n_cells > MIN_UNIT_SHARE * (counts[::step].sum() - n_zeros)
    return unit if any_word or is_common else None


def _are_codes(texts: Sequence[str], counts: Array) -> bool:
    """Return whether the cells are digits of one width, of which some are padded or masked."""
    widths = np.array([len(text) if CODE.fullmatch(text) else 0 for text in texts])
    cells_by_width = np.bincount(widths, weights=counts)
    width = cells_by_width.argmax()
    if width == 0 or cells_by_width[width] < MIN_CODE_SHARE * counts.sum():
        return False
    codes = (texts[index] for index in np.flatnonzero(widths == width).tolist())
    return any(code.startswith("0") or not code.isdigit() for code in codes)


def _are_numbers(texts: Sequence[str], unit: str | None) -> Array:
    """Return for each text whether it is a number, with this unit or with none."""

    def is_numeric(text: str) -> bool:
        if quantity := split_quantity(text):
            return not quantity.unit or is_same_unit(quantity.unit, unit or "")
        return text.lower().lstrip("-+") in ("inf", "infinity", "nan")

    return np.array(list(map(is_numeric, texts)))


def _share_of_amounts(texts: Sequence[str], weights: Array) -> float:
    """Return the share of the cells that are a currency and a number, whichever the currency."""

    def is_amount(text: str) -> bool:
        quantity = split_quantity(text)
        return quantity is not None and bool(CURRENCY.fullmatch(quantity.unit))

    return weights[list(map(is_amount, texts))].sum()


def _is_mostly_numbers(sample: Sequence[str], weights: Array, step: int, unit: str | None) -> bool:
    """Return whether a column is numbers with stray words, from every `step`-th distinct text."""
    numeric = _are_numbers(sample, unit)
    number_share = weights[numeric].sum()
    n_words = (~numeric).sum() * step
    return bool(
        number_share >= MIN_NUMBER_SHARE
        or (number_share > MIN_NUMBER_SHARE_WITH_ONE_WORD and n_words <= 1)
        or (numeric.sum() > FEW_VALUES and n_words <= FEW_VALUES)
    )
