"""Recognise a row of totals below a table."""

import math
import re
from numbers import Real
from typing import Any

from nusa.io.cells import cell_text
from nusa.io.numbers import DECIMAL_MARKS, parse_number, split_quantity
from nusa.support.arrays import Array

TOTALS_PROBLEM = "it holds the totals of the rows above, and is not a sample"
TOTALS_TITLE = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal) ?:?", re.I)
ROUNDING_TOLERANCE = 1e-3  # relative; a spreadsheet adds the values before it rounds them
# Without a title, a sum must be too unlikely to be chance.
MIN_ROWS_WITHOUT_TITLE = 5
MIN_SUMS_WITHOUT_TITLE = 2


def is_totals_row(row: Array, above: Array, *, is_whole_table: bool) -> bool:
    """Return whether a table's last row holds totals, given the cells of the rows above it.

    It does if it starts with a word such as "Total" and has a column's sum, or if it has nothing
    but sums. Unless `above` `is_whole_table` the sums are unknown, and the word alone decides.
    """
    first, *others = (position for position, cell in enumerate(row) if cell_text(cell))
    title = cell_text(row[first])
    if not TOTALS_TITLE.fullmatch(title):
        filled = [first, *others]
        return (
            is_whole_table
            and len(above) >= MIN_ROWS_WITHOUT_TITLE
            and len(filled) >= MIN_SUMS_WITHOUT_TITLE
            and all(_is_sum(row[position], above[:, position]) for position in filled)
        )
    if is_whole_table:
        return any(_is_sum(row[position], above[:, position]) for position in others)
    return title not in map(cell_text, above[:, first])  # else it is a category


def _is_sum(cell: Any, column: Array) -> bool:
    return any(_is_sum_with_mark(cell, column, mark) for mark in DECIMAL_MARKS.values())


def _is_sum_with_mark(cell: Any, column: Array, mark: str) -> bool:
    total = _number_or_zero(cell, mark)
    terms = []
    for above in column:
        terms.append(_number_or_zero(above, mark))
        if abs(terms[-1]) >= abs(total):  # an ordinary value, which could be the sum by chance
            return False
    return bool(total) and math.isclose(sum(terms), total, rel_tol=ROUNDING_TOLERANCE)


def _number_or_zero(cell: Any, mark: str) -> float:
    """Return the cell's number without its unit, and 0 for any other cell, as SUM does."""
    if isinstance(cell, Real):
        return float(cell)
    quantity = split_quantity(cell_text(cell))
    if quantity is None or quantity.is_labelled:
        return 0.0
    return parse_number(quantity.number, mark) or 0.0
