"""Find the categories of a column, and match cells to them."""

import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from nusa.io.cells import MISSING_VALUES
from nusa.io.names import fold_case
from nusa.io.numbers import DECIMAL_MARKS, parse_number
from nusa.preprocessing.schema import UNSEEN, FeatureColumn
from nusa.support.arrays import Array
from nusa.support.spreadsheet import unescape_formula

MAX_EXACT_INTEGER = 2**53  # larger codes that differ could be the same float

# Whether it is a word, and its value or case-folded text. Numbers thus sort before words.
CanonicalForm = tuple[bool, float | str]


def missing_values(only_empty_is_missing: bool) -> Collection[str]:
    """Return the texts that stand for a missing value in a column."""
    return ("",) if only_empty_is_missing else MISSING_VALUES


def canonical_form(text: str) -> CanonicalForm:
    """Return what all spellings of a value share, such as "1" and "1.0", or "Oak" and "oak"."""
    for mark in DECIMAL_MARKS.values():
        number = parse_number(text, mark)
        if number is not None and abs(number) < MAX_EXACT_INTEGER:
            return False, number
    return True, fold_case(unicodedata.normalize("NFKC", text))


def find_categories(texts: Sequence[str], merge_spellings: bool) -> tuple[str, ...]:
    """Return the sorted categories among these texts, of which none is a missing value.

    With `merge_spellings`, all spellings of a value are one category, named by the first in order.
    An escaped formula is always the same category as the formula.
    """
    spellings = sorted((canonical_form(text), text) for text in set(map(unescape_formula, texts)))
    if not merge_spellings:
        return tuple(text for _, text in spellings)
    first_spelling: dict[CanonicalForm, str] = {}
    for form, text in spellings:
        first_spelling.setdefault(form, text)
    return tuple(first_spelling.values())


class CategoryMatcher:
    """Matches a text to its exact category, or else to the only one of its canonical form.

    An escaped formula that has neither is matched without its apostrophe.
    """

    def __init__(self, column: FeatureColumn) -> None:
        categories = column.categories or ()
        self._by_text = {category: float(code) for code, category in enumerate(categories)}
        self._by_text |= dict.fromkeys(missing_values(column.only_empty_is_missing), np.nan)
        self._by_form: dict[CanonicalForm, int] = {}
        for code, form in enumerate(map(canonical_form, categories)):
            is_ambiguous = form in self._by_form
            self._by_form[form] = UNSEEN if is_ambiguous else code

    def codes(self, texts: Sequence[str]) -> Array:
        """Return each text's category index: `UNSEEN` if it has none, NaN for a missing value."""
        return np.fromiter(map(self._code, texts), np.float64, len(texts))

    def _code(self, text: str) -> float:
        if text in self._by_text:
            return self._by_text[text]
        if (form := canonical_form(text)) in self._by_form:
            return self._by_form[form]
        unescaped = unescape_formula(text)
        return UNSEEN if unescaped == text else self._code(unescaped)
