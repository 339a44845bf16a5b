"""Make a table from the raw rows of a text file or a spreadsheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.io.cells import CellBatch, OpenTable, cell_text, numbered_header
from nusa.io.header import CODE_FENCE, header_looks_like_data, most_common_width
from nusa.io.input_file import InputFile
from nusa.io.names import fold_case
from nusa.io.totals import TOTALS_PROBLEM, is_totals_row
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option

SPARE_COLUMNS = 4  # room for delimiters at the end of a line


class RawRows(NamedTuple):
    """Consecutive rows as a file has them: possibly the header, empty, short or too wide."""

    row_numbers: Array
    cells: Array  # (rows, cells) of objects; an empty or absent cell is ""
    widths: Array  # how many cells each row has in the file, empty ones included
    problems: Mapping[int, str] = MappingProxyType({})  # why a row is unusable, by its number

    def take(self, rows: Array | slice) -> "RawRows":
        """Return some of the rows."""
        return self._replace(
            row_numbers=self.row_numbers[rows], cells=self.cells[rows], widths=self.widths[rows]
        )


@dataclass(frozen=True)
class RaggedRows:
    """Rows of any length, in one flat list.

    With a list for each row, the garbage collector would take as long as the parsing does.
    """

    cells: list[Any]
    widths: list[int]  # how many of the cells each row has

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """Return the rows, flattened."""
        cells: list[Any] = []
        widths = []
        for row in rows:
            cells += row
            widths.append(len(row))
        return cls(cells=cells, widths=widths)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.widths)

    def to_lists(self) -> list[list[Any]]:
        """Return the cells of each row."""
        cells = iter(self.cells)
        return [list(islice(cells, width)) for width in self.widths]

    def stack(self, file: InputFile, row_numbers: Array, max_cells: int) -> RawRows:
        """Return the rows as a matrix. A filled cell beyond `max_cells` is an error."""
        widths = np.array(self.widths)
        flat = np.fromiter(self.cells, object, len(self.cells))
        width = min(widths.max(), max_cells)
        if (widths == width).all():
            return RawRows(row_numbers, cells=flat.reshape(len(self), width), widths=widths)

        rows = np.repeat(np.arange(len(self)), widths)
        columns = np.arange(len(flat)) - (widths.cumsum() - widths)[rows]
        fits = columns < width
        too_long = rows[~fits][_is_filled(flat[~fits])]
        if too_long.size:
            cells = without_empty_end(flat[rows == too_long[0]].tolist())
            raise _too_many_cells(file, row_numbers[too_long[0]], len(cells))
        matrix = np.full((len(self), width), "", object)
        matrix[rows[fits], columns[fits]] = flat[fits]
        return RawRows(row_numbers, cells=matrix, widths=widths)


def without_empty_end(cells: Sequence[Any]) -> Sequence[Any]:
    """Return the cells up to the last filled one."""
    width = len(cells)
    while width and (cells[width - 1] is None or not str(cells[width - 1]).strip()):
        width -= 1
    return cells[:width]


def table_from_rows(
    file: InputFile,
    raw_batches: Iterator[RawRows],
    expected: set[str] | None,
    min_columns: int,
    delimiter: str | None = None,
) -> OpenTable:
    """Return the table: empty rows are skipped, and the first row is the header.

    `expected` has the likely column names, case-folded, or is None if there is no header. Then
    empty columns at the right are not part of the table, except among the first `min_columns`.
    """
    batches = (rows for rows in map(_drop_empty_rows, raw_batches) if len(rows.cells))
    first = next(batches, None)
    if first is None:
        raise InputError(f"{file} is empty.")
    if expected is None:
        needed = max(_filled_width(first.cells), min_columns)
        header = numbered_header(min(needed, most_common_width(first.widths.tolist())))
    else:
        header = [cell_text(cell) for cell in first.cells[0, : _filled_width(first.cells[:1])]]
        first = first.take(slice(1, None))
        _check_header(file, header, first.cells, expected)
    data = (rows for rows in chain([first], batches) if len(rows.cells))
    return OpenTable(
        name=str(file),
        header=header,
        batches=_mark_totals_row(_to_columns(file, rows, len(header)) for rows in data),
        delimiter=delimiter or ",",
        is_delimited=delimiter is not None,
        no_header=expected is None,
    )


def _too_many_cells(file: InputFile, row_number: int, n_cells: int) -> InputError:
    return InputError(
        f"{file}, row {row_number} has {n_cells} cells, more than the table has columns. Name "
        "every column, and quote a cell that holds the separator. Rows are counted as in a "
        "spreadsheet, from the top of the file."
    )


def _check_header(
    file: InputFile, header: list[str], cells_below: Array, expected: set[str]
) -> None:
    # One expected name could be a label's value, but several together make a header.
    if len(expected) > 1 and expected <= set(map(fold_case, header)):
        return
    if header_looks_like_data(header, list(cells_below.T), expected):
        raise InputError(
            f"{file} seems to have no header: its first row looks like data. Add a row of names, "
            f"or pass {spell_option('no_header', True)}, which numbers the columns from 1."
        )


def _to_columns(file: InputFile, rows: RawRows, n_columns: int) -> CellBatch:
    """Return exactly `n_columns` columns. A short row has a problem, and a long one is an error."""
    too_long = _is_filled(rows.cells[:, n_columns:]).any(axis=1)
    if too_long.any():
        row = int(too_long.argmax())
        raise _too_many_cells(file, rows.row_numbers[row], _filled_width(rows.cells[[row]]))
    columns = list(rows.cells.T[:n_columns])
    empty_column = np.full(len(rows.cells), "", object)
    columns += [empty_column] * (n_columns - len(columns))

    problems = {
        row: f"the line has only {rows.widths[row]} of the table's {n_columns} cells"
        for row in np.flatnonzero(rows.widths < n_columns).tolist()
    }
    for row in np.flatnonzero(np.isin(rows.row_numbers, list(rows.problems))).tolist():
        problems[row] = rows.problems[rows.row_numbers[row]]
    return CellBatch(row_numbers=rows.row_numbers, columns=columns, problems=problems)


def _mark_totals_row(batches: Iterator[CellBatch]) -> Iterator[CellBatch]:
    """Yield the batches, with a problem for the table's last row if it holds totals."""
    last_two: list[CellBatch] = []
    n_batches = 0
    for batch in batches:
        yield from last_two[-1:]
        last_two = [*last_two[-1:], batch]
        n_batches += 1
    if not last_two:
        return
    cells = np.concatenate([np.column_stack(batch.columns) for batch in last_two])
    last = last_two[-1]
    if is_totals_row(cells[-1], cells[:-1], is_whole_table=n_batches == len(last_two)):
        last = last._replace(problems={**last.problems, last.n_rows - 1: TOTALS_PROBLEM})
    yield last


def _drop_empty_rows(rows: RawRows) -> RawRows:
    """Return the rows without empty ones, and without the fence that closes a Markdown block."""
    if not rows.cells.size:
        return rows.take(slice(0))
    # For speed: the first cell alone settles nearly every row.
    keep = np.array([str(cell).strip() not in ("", CODE_FENCE) for cell in rows.cells[:, 0]])
    keep[~keep] = _is_filled(rows.cells[~keep, 1:]).any(axis=1)
    return rows if keep.all() else rows.take(keep)


def _filled_width(cells: Array) -> int:
    """Return the number of columns up to the last one that has a filled cell."""
    return int(np.flatnonzero(_is_filled(cells).any(axis=0))[-1]) + 1


def _is_filled(cells: Array) -> Array:
    filled = cells != ""
    filled[filled] = [bool(cell_text(cell)) for cell in cells[filled]]
    return filled
