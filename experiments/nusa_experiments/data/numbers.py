"""Turn a table's cells into numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nusa.arrays import Array
from nusa.errors import InputError
from nusa_experiments.data.cells import Cells, Chunk
from nusa_experiments.data.limits import MAX_VALUE

MARKS = {"point": ".", "comma": ","}
SPACES = " \u00a0\u202f'’"  # all of these group digits somewhere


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


class NumberReader:
    """Reads some columns of a table. The first cell that shows the decimal mark settles it."""

    def __init__(self, cells: Cells, positions: Sequence[int], decimal: str | None, way_out: str):
        self.cells, self.positions, self.way_out = cells, positions, way_out
        self.mark = MARKS[decimal] if decimal else None

    def chunks(self) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk, with its numbers (rows, positions)."""
        for chunk in self.cells.chunks:
            self.mark = self.mark or self._find_mark(chunk)
            numbers, columns = chunk
            yield chunk, np.stack([self._column(columns[p], p, numbers) for p in self.positions], 1)

    def _find_mark(self, chunk: Chunk) -> str | None:
        numbers, columns = chunk
        doubtful = []
        for position in self.positions:
            column = columns[position]
            if isinstance(column, np.ndarray) or not re.search("[.,]", "".join(column)):
                continue
            for number, cell in zip(numbers, column, strict=True):
                point, comma = parse_number(cell, "."), parse_number(cell, ",")
                if (point is None) != (comma is None):
                    return "." if comma is None else ","
                if point != comma and ("," in cell or self.cells.delimiter != ","):
                    doubtful.append((number, position, cell))
        if doubtful:
            number, position, cell = doubtful[0]
            raise InputError(
                f"{self._place(number, position)}: '{cell.strip()}' could have decimals or "
                "thousands. Give the file's decimal mark: --decimal point or --decimal comma."
            )
        used = any("." in "".join(map(str, columns[p])) for p in self.positions)
        return "." if used else None

    def _column(self, column: Sequence[Any], position: int, numbers: Array) -> Array:
        values = self._plain(column)
        if values is None:
            parsed = [parse_number(cell, self.mark or ".") for cell in column]
            values = np.array(parsed, dtype=np.float64)
        if not (good := np.abs(values) <= MAX_VALUE).all():
            row = int(good.argmin())
            raise InputError(self._complaint(str(column[row]).strip(), numbers[row], position))
        return values

    def _plain(self, column: Sequence[Any]) -> Array | None:
        """The quick way, for columns without digit grouping."""
        if isinstance(column, np.ndarray):
            return column.astype(np.float64)
        text = "\0".join(column)
        if "_" in text or ("." if self.mark == "," else ",") in text:
            return None
        with suppress(ValueError):
            cells = text.replace(",", ".").split("\0")
            return np.array([float(cell) for cell in cells]).reshape(len(column))
        return None

    def _complaint(self, cell: str, number: int, position: int) -> str:
        place, other = self._place(number, position), "." if self.mark == "," else ","
        way_out = self.way_out.format(name=self.cells.header[position])
        if not cell:
            return f"{place} is empty. Fill it in or remove the row{way_out}."
        if parse_number(cell, self.mark or ".") is not None:
            return f"{place}: {cell} is beyond the limit of ±{MAX_VALUE:g}."
        if parse_number(cell, other) is not None:
            return f"{place}: '{cell}' has another decimal mark than '{self.mark}'. Use one mark."
        return f"{place}: '{cell[:40]}' is not a finite number. Correct it{way_out}."

    def _place(self, number: int, position: int) -> str:
        return f"{self.cells.path}, row {number}, column '{self.cells.header[position]}'"
