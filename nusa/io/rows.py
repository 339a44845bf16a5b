"""Make a table from the raw rows of a text file or a spreadsheet."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.io.cells import CellBatch, OpenTable, cell_text, numbered_header
from nusa.io.header import header_looks_like_data
from nusa.io.names import fold_case
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option


class RawRows(NamedTuple):
    """Consecutive rows as a file has them: possibly the header, empty, or too wide."""

    row_numbers: Array
    cells: Array  # (rows, cells) of objects; an empty cell is ""


def table_from_rows(
    path: Path, raw_batches: Iterator[RawRows], expected: set[str] | None, delimiter: str = ","
) -> OpenTable:
    """Return the table: empty rows are skipped, and the first row is the header.

    `expected` has the likely column names, case-folded, or is None if there is no header.
    """
    batches = (rows for rows in map(_drop_empty_rows, raw_batches) if len(rows.cells))
    first = next(batches, None)
    if first is None:
        raise InputError(f"{path} is empty.")
    if expected is None:
        header = numbered_header(_filled_width(first.cells))
    else:
        header = [cell_text(cell) for cell in first.cells[0, : _filled_width(first.cells[:1])]]
        first = RawRows(first.row_numbers[1:], first.cells[1:])
        _check_header(path, header, first.cells, expected)
    data = (rows for rows in chain([first], batches) if len(rows.cells))
    return OpenTable(
        name=str(path),
        header=header,
        batches=(_to_columns(path, rows, len(header)) for rows in data),
        delimiter=delimiter,
        no_header=expected is None,
    )


def too_many_cells(path: Path, row_number: int, n_cells: int) -> InputError:
    """Return the error for a row that is wider than the table."""
    return InputError(
        f"{path}, row {row_number} has {n_cells} cells, more than the table has columns. Name "
        "every column, and quote a cell that holds the separator."
    )


def _check_header(path: Path, header: list[str], cells_below: Array, expected: set[str]) -> None:
    # One expected name could be a label's value, but several together make a header.
    if len(expected) > 1 and expected <= set(map(fold_case, header)):
        return
    if header_looks_like_data(header, list(cells_below.T), expected):
        raise InputError(
            f"{path} seems to have no header: its first row looks like data. Add a row of names, "
            f"or pass {spell_option('no_header', True)}, which numbers the columns from 1."
        )


def _to_columns(path: Path, rows: RawRows, n_columns: int) -> CellBatch:
    """Return exactly `n_columns` columns. Short rows are padded, and a long row is an error."""
    too_long = _is_filled(rows.cells[:, n_columns:]).any(axis=1)
    if too_long.any():
        row = int(too_long.argmax())
        raise too_many_cells(path, rows.row_numbers[row], _filled_width(rows.cells[[row]]))
    columns = list(rows.cells.T[:n_columns])
    empty_column = np.full(len(rows.cells), "", object)
    columns += [empty_column] * (n_columns - len(columns))
    return CellBatch(rows.row_numbers, columns)


def _drop_empty_rows(rows: RawRows) -> RawRows:
    keep = np.zeros(len(rows.cells), bool)
    if rows.cells.size:  # for speed: the first cell alone settles nearly every row
        keep[:] = [bool(str(cell).strip()) for cell in rows.cells[:, 0]]
    keep[~keep] = _is_filled(rows.cells[~keep]).any(axis=1)
    return RawRows(rows.row_numbers[keep], rows.cells[keep])


def _filled_width(cells: Array) -> int:
    """Return the number of columns up to the last one that has a filled cell."""
    return int(np.flatnonzero(_is_filled(cells).any(axis=0))[-1]) + 1


def _is_filled(cells: Array) -> Array:
    filled = cells != ""
    filled[filled] = [bool(cell_text(cell)) for cell in cells[filled]]
    return filled
