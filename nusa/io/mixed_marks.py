"""Compare cells such as 1.684, which have two readings, with the decimal mark of their own row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nusa.io.cells import CellBatch, OpenTable, cell_text
from nusa.io.decimal_marks import marks_in, spell_decimal_options
from nusa.io.number_columns import (
    INVALID,
    MAX_CELL_SHOWN,
    THOUSAND,
    Notation,
    NumberParser,
    has_two_readings,
)
from nusa.io.numbers import DECIMAL_MARKS, OTHER_MARK, parse_number, split_quantity
from nusa.support.arrays import Array

LAST_MARK = {mark: re.compile(rf"[{mark}]\d++(?![.,]\d)") for mark in OTHER_MARK}


def settle_by_row(
    table: OpenTable,
    batch: CellBatch,
    numbers: Mapping[int, Array],
    notations: Mapping[int, Notation],
) -> None:
    """Read each cell that was left in doubt with the mark that its row shows, if it shows one.

    `numbers` has the values of the numeric columns by position, and is changed in place.
    This is for files with semicolons, whose cells are all text. In a data frame, one bad cell
    turns its whole column into text, so other rows would decide what a row shows.
    """
    if not (table.is_delimited and table.delimiter == ";"):
        return
    in_doubt: defaultdict[int, list[int]] = defaultdict(list)  # the positions in each row
    for position, values in numbers.items():
        for row in np.flatnonzero(values == INVALID).tolist():
            if has_two_readings(batch.columns[position][row]):
                in_doubt[row].append(position)
    for row, positions in in_doubt.items():
        if decimal := _decimal_of_row([batch.columns[position][row] for position in numbers]):
            parser = NumberParser(table, decimal)
            for position in positions:
                cell = batch.columns[position][[row]]
                numbers[position][[row]] = parser.parse(cell, notations[position])


def _decimal_of_row(cells: Sequence[Any]) -> str | None:
    """Return "point" or "comma" if a cell shows that mark, and no cell needs the other."""
    for decimal, mark in DECIMAL_MARKS.items():
        if any(_shows(cell, mark) for cell in cells):
            is_contradicted = any(_reads_only_with(cell, OTHER_MARK[mark]) for cell in cells)
            return None if is_contradicted else decimal
    return None


def find_mixed_marks(
    columns: Sequence[Array], numbers: Mapping[int, Array], parser: NumberParser
) -> Iterator[tuple[int, int, str]]:
    """Yield the row, the position and the fault of each cell read against its row's mark.

    `numbers` has the values that the `parser` read the numeric `columns` as, by position.
    """
    unexpected = OTHER_MARK[parser.mark]
    if unexpected not in parser.marks_seen:  # which saves a pass over the cells of most tables
        return
    marks = {position: marks_in(columns[position]) for position in numbers}
    if not any(unexpected in found for found in marks.values()):
        return
    for mark, other in OTHER_MARK.items():
        with_other = [columns[position] for position in numbers if other in marks[position]]
        if not with_other:
            continue
        suspects = np.array([_may_need_mark(numbers[p], marks[p], mark) for p in numbers])
        positions = np.array(list(numbers))
        for row in np.flatnonzero(suspects.any(axis=0)).tolist():
            witness = next((cells[row] for cells in with_other if _shows(cells[row], other)), None)
            if witness is None:
                continue
            for position in positions[suspects[:, row]].tolist():
                cell = columns[position][row]
                if _needs_mark(cell, numbers[position][row], mark):
                    yield row, position, _describe(cell, witness)


def _may_need_mark(values: Array, marks_in_column: set[str], mark: str) -> Array:
    """Return which values could come from a cell such as 1.684 or 1,684, read with this mark."""
    sizes = np.abs(values)
    may_need = np.zeros(len(values), bool)
    if mark in marks_in_column:
        may_need |= (sizes >= 1) & (sizes < THOUSAND)
    if OTHER_MARK[mark] in marks_in_column:
        may_need |= (sizes >= THOUSAND) & (sizes < THOUSAND**2) & (sizes == np.rint(sizes))
    return may_need


def _needs_mark(cell: Any, value: float, mark: str) -> bool:
    """Return whether the cell has two readings, and `value` is the one with this mark."""
    return has_two_readings(cell) and _read(cell, mark) == value


def _shows(cell: Any, mark: str) -> bool:
    """Return whether the cell has this decimal mark, and is no number with the other."""
    has_mark = isinstance(cell, str) and bool(LAST_MARK[mark].search(cell))
    return has_mark and _reads_only_with(cell, mark)


def _reads_only_with(cell: Any, mark: str) -> bool:
    """Return whether the cell is a number with this decimal mark only, as 1,234,567 is too."""
    if not isinstance(cell, str):
        return False
    return _read(cell, mark) is not None and _read(cell, OTHER_MARK[mark]) is None


def _read(cell: str, mark: str) -> float | None:
    quantity = split_quantity(cell)
    return parse_number(quantity.number, mark) if quantity else None


def _describe(cell: str, witness: str) -> str:
    return (
        f"'{cell_text(cell)[:MAX_CELL_SHOWN]}' could have decimals or thousands, since its row "
        f"has '{cell_text(witness)[:MAX_CELL_SHOWN]}'; give {spell_decimal_options()}"
    )
