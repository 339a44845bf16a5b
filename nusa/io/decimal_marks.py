"""Tell from a table's cells whether its numbers have a decimal point or a decimal comma."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nusa.io.cells import CellBatch, OpenTable
from nusa.io.numbers import OTHER_MARK, parse_number, split_quantity
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option

# Cells such as 20.897 are read as thousands only if more than a stray cell speaks for it.
MAX_AMBIGUOUS_PER_WITNESS = 20
MIN_WITNESSES = 2
MAX_CELLS_COMPARED = 5000
POINT_CURRENCIES = ("$", "£", "¥", "₹", "USD", "GBP", "JPY", "INR")  # $1,234 has thousands


class _Cell(NamedTuple):
    row_number: int
    position: int
    text: str


def find_decimal_mark(table: OpenTable, batch: CellBatch, positions: Iterable[int]) -> str | None:
    """Return the mark that most cells of these columns show, or None if no number has one.

    Raise `InputError` if the cells leave it open.
    """
    found = {position: marks_in(batch.columns[position]) for position in positions}
    marked = [position for position, marks in found.items() if marks]
    marks = set().union(*found.values())
    # In a comma-separated file, 1.234 is taken to have a decimal point.
    point_is_default = table.delimiter == ","
    witnesses: dict[str, list[_Cell]] = defaultdict(list)  # numbers with only this decimal mark
    ambiguous: dict[str, list[_Cell]] = defaultdict(list)  # like 1.234, by the mark that they have
    for n_seen, (cell, number) in enumerate(_marked_numbers(batch, marked)):
        possible = [mark for mark in OTHER_MARK if parse_number(number, mark) is not None]
        if len(possible) > 1:
            ambiguous["," if "," in number else "."].append(cell)
        elif len(marks) == 1 and possible[0] in number:
            return possible[0]
        else:
            witnesses[possible[0]].append(cell)
        if n_seen >= MAX_CELLS_COMPARED and (witnesses or (point_is_default and marks == {"."})):
            break

    if witnesses:
        mark = max(OTHER_MARK, key=lambda mark: len(witnesses[mark]))
        _refuse_stray_witness(table, mark, witnesses[mark], ambiguous)
        return mark
    if any(cell.text.startswith(POINT_CURRENCIES) for cell in ambiguous[","]):
        return "."
    undecided = ambiguous[","] or ([] if point_is_default else ambiguous["."])
    if undecided:
        raise InputError(
            f"{_describe(table, undecided[0])} could have decimals or thousands. Give the file's "
            f"decimal mark: {spell_decimal_options()}."
        )
    return "." if ambiguous["."] else None


def spell_decimal_options() -> str:
    """Return the two values of the option `decimal`, for a message."""
    return f"{spell_option('decimal', 'point')} or {spell_option('decimal', 'comma')}"


def _refuse_stray_witness(
    table: OpenTable, mark: str, witnesses: Sequence[_Cell], ambiguous: dict[str, list[_Cell]]
) -> None:
    """Refuse to let a few cells turn many others into thousands."""
    thousands = ambiguous[OTHER_MARK[mark]]
    n_with_mark = len(witnesses) + len(ambiguous[mark])
    is_stray = n_with_mark < max(MIN_WITNESSES, len(thousands) / MAX_AMBIGUOUS_PER_WITNESS)
    # A cell such as 1.234.567 or 1.234,5 agrees with the others: it has thousands too.
    if thousands and is_stray and not any(OTHER_MARK[mark] in cell.text for cell in witnesses):
        raise InputError(
            f"{_describe(table, witnesses[0])} has another decimal mark than cells such as "
            f"'{thousands[0].text}'. Correct it, and give the file's mark: "
            f"{spell_decimal_options()}."
        )


def marks_in(column: Array) -> set[str]:
    """Return which of the point and the comma occur in the column's text cells."""
    if column.dtype != object:
        return set()
    try:
        joined = "".join(column.tolist())
    except TypeError:
        joined = "".join(cell for cell in column if isinstance(cell, str))
    return {mark for mark in OTHER_MARK if mark in joined}


def _marked_numbers(batch: CellBatch, positions: Sequence[int]) -> Iterator[tuple[_Cell, str]]:
    """Yield row by row each text cell whose number has a point or a comma, and that number."""
    if not positions:
        return
    for row, row_number in enumerate(batch.row_numbers):
        for position in positions:
            cell = batch.columns[position][row]
            quantity = split_quantity(cell) if isinstance(cell, str) else None
            if quantity and ("." in quantity.number or "," in quantity.number):
                yield _Cell(row_number, position, cell.strip()), quantity.number


def _describe(table: OpenTable, cell: _Cell) -> str:
    return f"{table.describe_cell(cell.row_number, cell.position)}: '{cell.text}'"
