"""Parse the numeric columns of a table, and say what is wrong with a cell that is no number."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nusa.io.cells import MISSING_VALUES, PLACEHOLDERS, CellBatch, OpenTable, cell_text
from nusa.io.decimal_marks import find_decimal_mark, marks_in, spell_decimal_options
from nusa.io.limits import MAX_VALUE
from nusa.io.numbers import (
    DECIMAL_MARKS,
    OTHER_MARK,
    is_nan,
    is_same_unit,
    parse_number,
    split_quantity,
)
from nusa.io.percentages import Percentage
from nusa.support.arrays import Array

INVALID = np.inf  # stands for a cell that is neither missing nor a number within the limit
MAX_CELL_SHOWN = 40  # characters of a cell in a message
THOUSAND = 1000
MISSING_AS_NAN = dict.fromkeys(MISSING_VALUES, "nan")
USUAL_MARK = {",": ".", ";": ","}  # by a file's delimiter
# A few cells such as 20,897 are typing slips if they would be this many times all the others.
MIN_SLIP_RATIO = 100
MAX_SLIP_SHARE = 0.1


class Notation(NamedTuple):
    """How a numeric column was written in training."""

    unit: str | None = None
    digits: tuple[int, int] | None = None  # the fewest and the most before the decimal mark
    allows_placeholders: bool = True  # False while the column may still turn out to be categories

    def misfit(self, number: float) -> int:
        """Return how many digits the number has beyond the training values; negative if fewer."""
        if self.digits is None:
            return 0
        fewest, most = self.digits
        n_digits = count_digits(number)
        return n_digits - min(max(n_digits, fewest), most)


PLAIN = Notation(allows_placeholders=False)


def count_digits(number: float) -> int:
    """Return the number of digits before the decimal mark, which is 0 below 1."""
    return len(str(int(abs(number))).lstrip("0"))


class NumberParser:
    """Parses the numeric columns of one table, which all have the same decimal mark.

    `decimal` is "point" or "comma". If it is None, `detect_decimal_mark` decides.
    `marks_seen` says which of the point and the comma have occurred in any parsed cell.
    """

    def __init__(self, table: OpenTable, decimal: str | None) -> None:
        self.table = table
        self.decimal_mark = DECIMAL_MARKS[decimal] if decimal else None
        self.marks_seen: set[str] = set()
        self._is_detected = decimal is None

    @property
    def mark(self) -> str:
        """The decimal mark: a point, unless a comma was given or found."""
        return self.decimal_mark or "."

    def detect_decimal_mark(self, batch: CellBatch, positions: Iterable[int]) -> None:
        """Look for the decimal mark in these numeric columns, unless it is already known."""
        if not self.decimal_mark:
            self.decimal_mark = find_decimal_mark(self.table, batch, positions)

    def parse(self, column: Array, notation: Notation = PLAIN) -> Array:
        """Return the cells as float64: NaN for a missing value, `INVALID` for any non-number."""
        values = self._parse_quickly(column, notation)
        if values is None:
            self.marks_seen |= marks_in(column)
            values = np.array([self._parse_cell(cell, notation) for cell in column], np.float64)
        if notation.unit == "%":
            rows = np.flatnonzero((values != 0) & (np.abs(values) <= 1))
            values[[row for row in rows if _may_be_fraction(column[row])]] = INVALID
        values[np.abs(values) > MAX_VALUE] = INVALID
        values[np.isnan(values)] = np.nan  # one bit pattern, since rows are compared as bytes
        return values

    def find_slips(self, column: Array, values: Array) -> Array:
        """Return the rows of a few cells such as 20,897 among cells such as 20.897."""
        no_rows = np.zeros(0, int)
        if not self._is_detected or column.dtype != object:
            return no_rows
        sizes = np.abs(values)
        large = np.flatnonzero((sizes >= THOUSAND) & (sizes < THOUSAND**2))
        if not 0 < len(large) <= MAX_SLIP_SHARE * np.isfinite(values).sum():
            return no_rows
        slips = np.array([row for row in large if has_two_readings(column[row])], int)
        others = np.nanmax(np.delete(sizes, slips))
        return slips[sizes[slips] > MIN_SLIP_RATIO * others]

    def describe_invalid(self, cell: Any, notation: Notation = PLAIN) -> str:
        """Return what is wrong with a cell that was parsed as `INVALID`."""
        text = cell_text(cell)
        shown = text[:MAX_CELL_SHOWN]
        quantity = split_quantity(text)
        if quantity is None or (quantity.unit and notation.unit is None):
            return f"'{shown}' is not a finite number"
        if quantity.unit and not is_same_unit(quantity.unit, notation.unit or ""):
            return f"'{shown}' has another unit than the column's '{notation.unit}'"
        number = self._read(quantity.number, notation) if isinstance(cell, str) else np.inf
        if notation.unit == "%" and _may_be_fraction(cell):
            return f"{shown} could be a fraction or a percentage; write it with %"
        if number is not None and abs(number) > MAX_VALUE:
            return f"{shown} is beyond the limit of ±{MAX_VALUE:g}"
        if has_two_readings(text):
            return f"'{shown}' could have decimals or thousands; give {spell_decimal_options()}"
        return f"'{shown}' has another decimal mark than '{self.mark}'"

    def _parse_quickly(self, column: Array, notation: Notation) -> Array | None:
        """Return the numbers if every cell is missing or `float` can read it, and else None."""
        if column.dtype != object:
            return column.astype(np.float64)
        try:
            joined = "\0".join(column.tolist())
            if "_" in joined:  # float would read 1_0 as 10
                return None
            marks = [mark for mark in OTHER_MARK if mark in joined]
            cells = joined.replace(",", ".").split("\0") if "," in marks else column
            if len(marks) > 1 or len(cells) != len(column):
                return None
            values = _as_floats(np.asarray(cells, object))
        except (TypeError, ValueError):
            return None
        self.marks_seen.update(marks)
        if marks:
            for row in self._doubtful_rows(values, marks[0], notation):
                values[row] = self._parse_cell(column[row], notation)
        return values

    def _doubtful_rows(self, values: Array, mark: str, _notation: Notation) -> Iterable[int]:
        """Return the rows that may be wrong in `values`, which took `mark` as the decimal mark."""
        return () if mark == self.mark else range(len(values))

    def _parse_cell(self, cell: Any, notation: Notation) -> float:
        if not isinstance(cell, str) and isinstance(cell, Real | Decimal):
            try:
                return float(cell)  # a typed number has no decimal mark to misread
            except OverflowError:
                return INVALID
        if isinstance(cell, Percentage):
            return cell.percent if notation.unit == "%" else INVALID
        return self._parse_text(cell_text(cell), notation)

    def _parse_text(self, text: str, notation: Notation) -> float:
        if text in MISSING_VALUES:
            return np.nan
        number = self._read(text, notation)
        if number is not None:
            return number
        if is_nan(text) or (notation.allows_placeholders and text.lower() in PLACEHOLDERS):
            return np.nan
        quantity = split_quantity(text)
        if quantity and (not quantity.unit or is_same_unit(quantity.unit, notation.unit or "")):
            number = self._read(quantity.number, notation)
        return INVALID if number is None else number

    def _read(self, text: str, _notation: Notation) -> float | None:
        """Return the number in a text that has no unit, or None."""
        return parse_number(text, self.mark)


class FittedNumberParser(NumberParser):
    """Parses each cell by itself, given the training table's `decimal` mark and `delimiter`.

    A cell that is a number with only one of the marks, such as 20,08, is that number. A cell such
    as 1,234 is read with the training mark, unless the file's delimiter calls for the other one.
    It is `INVALID` where the size of the column's training values leaves a doubt.
    """

    def __init__(self, table: OpenTable, decimal: str, delimiter: str) -> None:
        super().__init__(table, decimal)
        self._usual_mark = USUAL_MARK.get(table.delimiter) if table.is_delimited else None
        self._has_training_delimiter = table.delimiter == delimiter

    def _doubtful_rows(self, values: Array, mark: str, notation: Notation) -> Iterable[int]:
        if mark == self.mark == self._usual_mark:
            return ()
        fewest, most = notation.digits or (0, np.inf)
        limit = float(THOUSAND)
        if mark == self.mark:
            limit = min(limit, 10.0 ** (fewest - 1))
        elif mark == self._usual_mark:
            limit = min(limit, max(10.0 ** (fewest - 1), 10.0**most / THOUSAND))
        return np.flatnonzero((np.abs(values) >= 1) & (np.abs(values) < limit))

    def _read(self, text: str, notation: Notation) -> float | None:
        as_trained = parse_number(text, self.mark)
        has_usual_point = self.mark == self._usual_mark == "."
        is_plain = text.isascii() and "," not in text and (has_usual_point or "." not in text)
        if is_plain and as_trained is not None:
            return as_trained
        otherwise = parse_number(text, OTHER_MARK[self.mark])
        if as_trained is None:
            return otherwise
        if otherwise is None or otherwise == as_trained:
            return as_trained
        if max(abs(as_trained), abs(otherwise)) > MAX_VALUE:
            return None
        return self._choose(as_trained, otherwise, notation)

    def _choose(self, as_trained: float, otherwise: float, notation: Notation) -> float | None:
        """Return one of the two readings of a cell such as 1,234, or None if it is in doubt."""
        decimals, thousands = sorted([as_trained, otherwise], key=abs)
        decimals_misfit = notation.misfit(decimals)
        thousands_misfit = notation.misfit(thousands)
        only_thousands_fit = thousands_misfit == 0 and decimals_misfit != 0
        is_contradicted = self._usual_mark == OTHER_MARK[self.mark]
        if is_contradicted and not self._has_training_delimiter and decimals_misfit < 0:
            return None
        if as_trained == decimals:
            return None if only_thousands_fit and self._usual_mark != self.mark else decimals
        if not is_contradicted:
            return thousands if abs(thousands_misfit) <= abs(decimals_misfit) else None

        # The training mark speaks for thousands, and the delimiter for decimals.
        if not self._has_training_delimiter:
            return decimals
        if only_thousands_fit:
            return thousands
        return None if thousands_misfit == 0 or decimals_misfit < 0 else decimals


def has_two_readings(cell: Any) -> bool:
    """Return whether the cell is one number with a decimal point, and another with a comma."""
    if not isinstance(cell, str) or not (quantity := split_quantity(cell)):
        return False
    readings = {parse_number(quantity.number, mark) for mark in OTHER_MARK}
    return None not in readings and len(readings) > 1


def _as_floats(texts: Array) -> Array:
    """Return `float` of each text, or NaN for a missing value. Any other raises `ValueError`."""
    try:
        return texts.astype(np.float64)
    except ValueError:
        spelled_as_nan: Any = map(MISSING_AS_NAN.get, texts, texts)
        return np.fromiter(map(float, spelled_as_nan), np.float64, len(texts))


def _may_be_fraction(cell: Any) -> bool:
    """Return whether a cell lacks % and is at most 1, as a spreadsheet stores a percentage."""
    quantity = split_quantity(cell_text(cell))
    if quantity is None or quantity.unit:
        return False
    readings = [parse_number(quantity.number, mark) for mark in OTHER_MARK]
    return any(number is not None and abs(number) <= 1 for number in readings)
