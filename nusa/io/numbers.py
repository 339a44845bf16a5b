"""Turn a table's cells into numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from nusa.io.cells import GAPS, Cells, Chunk, written
from nusa.io.limits import MAX_VALUE
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option

MARKS = {"point": ".", "comma": ","}
SPACES = " \u00a0\u202f'’"  # all of these group digits somewhere
BAD = np.inf  # stands for a cell that is neither a gap nor a number within the limit


def _notation(mark: str) -> re.Pattern[str]:
    grouping = ("," if mark == "." else ".") + SPACES
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{grouping}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    return re.compile(
        rf"[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )


NOTATIONS = {mark: _notation(mark) for mark in MARKS.values()}


def parse_number(cell: str, mark: str) -> float | None:
    """The number that `cell` is with this decimal mark, if any."""
    text = cell.strip().replace("−", "-")
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    if not (match := NOTATIONS[mark].fullmatch(text)):
        return None
    return float(text.replace(match[1] or " ", "").replace(",", "."))


def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in NOTATIONS)


class NumberReader:
    """Reads a table's numbers. The first text cell that shows the decimal mark settles it."""

    def __init__(self, cells: Cells, decimal: str | None) -> None:
        self.cells, self.mark = cells, MARKS[decimal] if decimal else None

    def settle_mark(self, chunk: Chunk, positions: Iterable[int]) -> None:
        """Look for the decimal mark in these columns of numbers, unless it is known."""
        doubtful, points = [], False
        for position in () if self.mark else positions:
            column = chunk.columns[position]
            for row, cell in zip(chunk.rows, column, strict=True) if column.dtype == object else ():
                if not isinstance(cell, str) or ("." not in cell and "," not in cell):
                    continue
                point, comma = parse_number(cell, "."), parse_number(cell, ",")
                if (point is None) != (comma is None):
                    self.mark = "." if comma is None else ","
                    return
                if point != comma and ("," in cell or self.cells.delimiter != ","):
                    doubtful.append(f"{self.cells.place(row, position)}: '{cell.strip()}'")
                points |= point is not None
        if doubtful:
            raise InputError(
                f"{doubtful[0]} could have decimals or thousands. Give the file's decimal mark: "
                f"{spell_option('decimal', 'point')} or {spell_option('decimal', 'comma')}."
            )
        if points:
            self.mark = "."

    def values(self, column: Array) -> Array:
        """The column's numbers, with NaN for a gap and `BAD` for anything else."""
        values = self._plain(column)
        if values is None:
            values = np.array([self._value(cell) for cell in column], np.float64)
        values[np.abs(values) > MAX_VALUE] = BAD
        values[np.isnan(values)] = np.nan  # in one bit pattern, for comparing rows
        return values

    def checked(self, chunk: Chunk, position: int, way_out: str = "") -> Array:
        """`values`, or the message for the first bad cell."""
        values = self.values(chunk.columns[position])
        if (bad := values == BAD).any():
            row = int(bad.argmax())
            cell = written(chunk.columns[position][row])
            raise self.complaint(cell, chunk.rows[row], position, way_out)
        return values

    def complaint(self, cell: str, row: int, position: int, way_out: str) -> InputError:
        way_out = "" if is_number(cell) else way_out
        return InputError(
            f"{self.cells.place(row, position)}: {self.fault(cell)}. Correct it{way_out}."
        )

    def fault(self, cell: str) -> str:
        """What is wrong with a bad cell."""
        if parse_number(cell, mark := self.mark or ".") is not None:
            return f"{cell[:40]} is beyond the limit of ±{MAX_VALUE:g}"
        if is_number(cell):
            return f"'{cell[:40]}' has another decimal mark than '{mark}'"
        return f"'{cell[:40]}' is not a finite number"

    def _plain(self, column: Array) -> Array | None:
        """The quick way, for columns without gaps or digit grouping."""
        if column.dtype != object:
            return column.astype(np.float64)
        with suppress(TypeError, ValueError):
            text = "\0".join(column)
            if "_" not in text and ("." if self.mark == "," else ",") not in text:
                cells = text.replace(",", ".").split("\0") if self.mark == "," else column
                return np.fromiter(map(float, cells), np.float64, len(column))
        return None

    def _value(self, cell: Any) -> float:
        if isinstance(cell, Real | Decimal):  # a typed number is never parsed as text
            return float(cell)
        if (text := written(cell)) in GAPS:
            return np.nan
        number = parse_number(text, self.mark or ".")
        return BAD if number is None else number
