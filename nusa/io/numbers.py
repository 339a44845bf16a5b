"""Parse cells as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from nusa.io.cells import MISSING_VALUES, CellBatch, OpenTable, cell_text
from nusa.io.limits import MAX_VALUE
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option

DECIMAL_MARKS = {"point": ".", "comma": ","}
THOUSANDS_SEPARATORS = " \u00a0\u202f'’"  # besides the point or the comma
INVALID = np.inf  # stands for a cell that is neither missing nor a number within the limit
MAX_CELL_SHOWN = 40  # characters of a cell in a message


def _number_pattern(decimal_mark: str) -> re.Pattern[str]:
    """Return the pattern of a number. Its group 1 is the thousands separator, if there is one."""
    separators = ("," if decimal_mark == "." else ".") + THOUSANDS_SEPARATORS
    grouped = rf"[1-9][0-9]{{0,2}}([{separators}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    mantissa = rf"(?:[0-9]+|{grouped})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?[0-9]+)?")


NUMBER_PATTERNS = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS.values()}


def parse_number(cell: str, mark: str) -> float | None:
    """Return the cell's number with this decimal mark, or None. True and false are 1 and 0."""
    text = cell.strip().replace("−", "-")
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    match = NUMBER_PATTERNS[mark].fullmatch(text)
    if not match:
        return None
    if thousands_separator := match[1]:
        text = text.replace(thousands_separator, "")
    return float(text.replace(",", "."))


def is_number(cell: str) -> bool:
    """Return whether the cell is a number with either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in NUMBER_PATTERNS)


class NumberParser:
    """Parses the numeric columns of one table, which all have the same decimal mark.

    `decimal` is "point" or "comma". If it is None, the first cell that shows the mark decides.
    """

    def __init__(self, table: OpenTable, decimal: str | None) -> None:
        self.table = table
        self.decimal_mark = DECIMAL_MARKS[decimal] if decimal else None

    def detect_decimal_mark(self, batch: CellBatch, positions: Iterable[int]) -> None:
        """Look for the decimal mark in these numeric columns, unless it is already known."""
        if self.decimal_mark:
            return
        first_ambiguous = None
        found_number = False
        for row_number, position, cell in _cells_with_marks(batch, positions):
            with_point = parse_number(cell, ".")
            with_comma = parse_number(cell, ",")
            if with_point is None and with_comma is None:
                continue
            if with_point is None or with_comma is None:
                self.decimal_mark = "." if with_comma is None else ","
                return
            found_number = True
            # In a comma-separated file, 1.234 is taken to have a decimal point.
            could_be_either = "," in cell or self.table.delimiter != ","
            if with_point != with_comma and could_be_either and first_ambiguous is None:
                place = self.table.describe_cell(row_number, position)
                first_ambiguous = f"{place}: '{cell.strip()}'"
        if first_ambiguous:
            raise InputError(
                f"{first_ambiguous} could have decimals or thousands. Give the file's decimal "
                f"mark: {spell_option('decimal', 'point')} or {spell_option('decimal', 'comma')}."
            )
        if found_number:
            self.decimal_mark = "."

    def parse(self, column: Array) -> Array:
        """Return the cells as float64: NaN for a missing value, `INVALID` for any non-number."""
        values = self._parse_quickly(column)
        if values is None:
            values = np.array([self._parse_cell(cell) for cell in column], np.float64)
        values[np.abs(values) > MAX_VALUE] = INVALID
        values[np.isnan(values)] = np.nan  # one bit pattern, since rows are compared as bytes
        return values

    def describe_invalid(self, cell: Any) -> str:
        """Return what is wrong with a cell that was parsed as `INVALID`."""
        text = cell_text(cell)
        shown = text[:MAX_CELL_SHOWN]
        mark = self.decimal_mark or "."
        if parse_number(text, mark) is not None:
            return f"{shown} is beyond the limit of ±{MAX_VALUE:g}"
        if is_number(text):
            return f"'{shown}' has another decimal mark than '{mark}'"
        return f"'{shown}' is not a finite number"

    def invalid_cell_error(
        self, cell: Any, row_number: int, position: int, suggest_options: bool
    ) -> InputError:
        """Return the error for a cell that was parsed as `INVALID`.

        `suggest_options` adds the options that make the column categorical or drop it.
        """
        advice = "Correct it"
        if suggest_options and not is_number(cell_text(cell)):
            name = self.table.header[position]
            advice += (
                f", or pass {spell_option('categories', name)} or {spell_option('drop', name)}"
            )
        place = self.table.describe_cell(row_number, position)
        return InputError(f"{place}: {self.describe_invalid(cell)}. {advice}.")

    def _parse_quickly(self, column: Array) -> Array | None:
        """Return the numbers if `float` can read every cell, and otherwise None."""
        if column.dtype != object:
            return column.astype(np.float64)
        has_decimal_comma = self.decimal_mark == ","
        other_mark = "." if has_decimal_comma else ","
        with suppress(TypeError, ValueError):
            joined = "\0".join(column)
            if "_" not in joined and other_mark not in joined:  # float would read 1_0 as 10
                cells = joined.replace(",", ".").split("\0") if has_decimal_comma else column
                return np.fromiter(map(float, cells), np.float64, len(column))
        return None

    def _parse_cell(self, cell: Any) -> float:
        if isinstance(cell, Real | Decimal):  # a typed number has no decimal mark to misread
            return float(cell)
        text = cell_text(cell)
        if text in MISSING_VALUES:
            return np.nan
        number = parse_number(text, self.decimal_mark or ".")
        return INVALID if number is None else number


def _cells_with_marks(batch: CellBatch, positions: Iterable[int]) -> Iterator[tuple[int, int, str]]:
    """Yield the row number, position and text of each string cell with a point or a comma."""
    for position in positions:
        column = batch.columns[position]
        if column.dtype != object:
            continue
        for row_number, cell in zip(batch.row_numbers, column, strict=True):
            if isinstance(cell, str) and ("." in cell or "," in cell):
                yield row_number, position, cell
