"""Tell a quoted cell of several lines from a stray quote, which swallows the next rows."""

import csv
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from nusa.io.header import NUMBER
from nusa.io.input_file import InputFile
from nusa.support.errors import InputError

MIN_FITTING_SHARE = 0.5  # of the pieces of a quoted cell, for its lines to count as rows
MIN_DISTINCT_SHARE = 0.5  # of a column's cells, for it to hold measurements and not codes


def open_quote_error(file: InputFile, row_number: int, reason: object) -> InputError:
    """Return the error for a quote that opens in this row and does not close there."""
    return InputError(
        f"{file}, row {row_number}: {reason}. Is a quote left open? Close it, or remove it."
    )


def check_quote_syntax(file: InputFile, delimiter: str, title_lines: int) -> None:
    """Refuse a quote that never closes, or that closes within a cell of a later line."""
    with file.open_text() as stream:
        lines = (line.rstrip() + "\n" for line in islice(stream, title_lines, None))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            first_line = reader.line_num + 1
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > first_line or "end of data" in str(error):
                    raise open_quote_error(file, title_lines + first_line, error) from error


def find_stray_quote(rows: Sequence[list[str]], delimiter: str) -> int | None:
    """Return the index of the first row that has other rows inside one of its cells, or None.

    A quote at the start of one cell and an inch mark at the end of a later one are valid CSV. They
    show in that the lines between them look like the table's rows.
    """
    rows = list(map(_with_line_feeds, rows))
    table = _Rows(rows, delimiter)
    for row, cells in enumerate(rows):
        if "\n" in "".join(cells) and table.has_swallowed_rows(cells):
            return row
    return None


def _with_line_feeds(cells: list[str]) -> list[str]:
    """Return the cells with a line feed for each line break."""
    if "\r" not in "".join(cells):
        return cells
    return [cell.replace("\r\n", "\n").replace("\r", "\n") for cell in cells]


class _Rows:
    """A batch of rows, with which the lines of a quoted cell are compared."""

    def __init__(self, rows: Sequence[list[str]], delimiter: str) -> None:
        self.rows = rows
        self.delimiter = delimiter
        [(self.n_columns, _)] = Counter(len(cells) for cells in rows if cells).most_common(1)

    def has_swallowed_rows(self, cells: list[str]) -> bool:
        """Return whether this row, without its quotes, would be several rows of the table."""
        lines = [line for line in self.delimiter.join(cells).split("\n") if line.strip()]
        if len(lines) == 1 or self.n_columns == 1:
            return False
        is_whole_row = [line.count(self.delimiter) == self.n_columns - 1 for line in lines]
        if len(cells) != self.n_columns:  # the quote closed in another column
            return any(is_whole_row)
        if not all(is_whole_row):
            return False
        # Prose has commas, and may by chance have as many on each line as a row has.
        return self.delimiter == "\t" or self._pieces_fit_columns(cells)

    def _pieces_fit_columns(self, cells: list[str]) -> bool:
        """Return whether the pieces of the quoted cell suit the columns that they would be in."""
        quoted = next(position for position, cell in enumerate(cells) if "\n" in cell)
        lines = [line for line in cells[quoted].split("\n") if line.strip()]
        pieces = self.delimiter.join(lines).split(self.delimiter)
        fits = [
            self._fits_column(piece.strip(), position % self.n_columns)
            for position, piece in enumerate(pieces, quoted)
            if piece.strip() and position % self.n_columns != quoted
        ]
        return bool(fits) and sum(fits) >= MIN_FITTING_SHARE * len(fits)

    def _fits_column(self, piece: str, position: int) -> bool:
        if piece in self._values[position]:
            return True
        return position in self._measurements and bool(NUMBER.fullmatch(piece))

    @cached_property
    def _values(self) -> list[set[str]]:
        """The distinct cells of each column."""
        whole_rows = [cells for cells in self.rows if len(cells) == self.n_columns]
        return [set(map(str.strip, column)) for column in zip(*whole_rows, strict=True)]

    @cached_property
    def _measurements(self) -> set[int]:
        """The positions of the columns in which a new number is to be expected."""
        n_below_header = sum(map(bool, self.rows)) - 1
        return {
            position
            for position, values in enumerate(self._values)
            if sum(bool(NUMBER.fullmatch(value)) for value in values)
            >= MIN_DISTINCT_SHARE * n_below_header
        }
