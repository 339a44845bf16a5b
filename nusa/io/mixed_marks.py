"""Find cells such as 1.684 that were read against the decimal mark that their own row shows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nusa.io.cells import cell_text
from nusa.io.decimal_marks import marks_in, spell_decimal_options
from nusa.io.number_columns import MAX_CELL_SHOWN, THOUSAND, NumberParser, has_two_readings
from nusa.io.numbers import OTHER_MARK, parse_number, split_quantity
from nusa.support.arrays import Array

LAST_MARK = {mark: re.compile(rf"[{mark}]\d++(?![.,]\d)") for mark in OTHER_MARK}


def find_mixed_marks(
    columns: Sequence[Array], numbers: Mapping[int, Array], parser: NumberParser
) -> Iterator[tuple[int, int, str]]:
    """Yield the row, the position and the fault of each such cell.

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
    if not isinstance(cell, str) or not LAST_MARK[mark].search(cell):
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
