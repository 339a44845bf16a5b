"""Read delimited text, such as CSV and TSV, gzipped or not."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import IO

import numpy as np

from nusa.io import limits
from nusa.io.cells import OpenTable, rows_per_batch
from nusa.io.header import CODE_FENCE, find_delimiter, find_table_start, split_lines
from nusa.io.input_file import InputFile
from nusa.io.lines import NUL, read_first_lines, scan_text
from nusa.io.quotes import check_quote_syntax, find_stray_quote, open_quote_error
from nusa.io.rows import SPARE_COLUMNS, RaggedRows, RawRows, table_from_rows

NUL_PROBLEM = "a cell has a NUL character, which is padding or a sign of damage"
REPLACEMENT_CHARACTER = "\ufffd"


@contextmanager
def open_delimited(
    file: InputFile,
    expected: set[str] | None,
    *,
    min_columns: int,
    streaming: bool,
    allow_spaces: bool,
) -> Iterator[OpenTable]:
    """Open delimited text, after finding its delimiter and the line where the table starts.

    `table_from_rows` describes `expected` and `min_columns`.
    """
    # The csv module has one limit on a cell for the whole process, which is too low for a text.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS))

    first_lines = ["" if line.startswith(CODE_FENCE) else line for line in read_first_lines(file)]
    delimiter = find_delimiter(first_lines, expected, allow_spaces)
    first_rows = split_lines(first_lines, delimiter)
    start = find_table_start(first_rows, expected).row
    first_data_row = start if expected is None else start + 1
    n_columns = len(first_rows[start])
    has_nul = scan_text(file, skip=first_data_row, n_columns=n_columns, streaming=streaming)

    delimited = _DelimitedFile(
        file=file,
        delimiter=delimiter,
        title_lines=start,
        max_cells=max(map(len, first_rows[start:])) + SPARE_COLUMNS,
        has_nul=has_nul,
    )
    with file.open_text(newline="") as stream:  # a quoted cell keeps its carriage returns
        yield table_from_rows(file, delimited.read(stream), expected, min_columns, delimiter)


@dataclass
class _DelimitedFile:
    """A text file whose layout is known."""

    file: InputFile
    delimiter: str
    title_lines: int  # the lines above the table
    max_cells: int  # in a line
    has_nul: bool
    quote_syntax_checked: bool = False

    def read(self, stream: IO[str]) -> Iterator[RawRows]:
        """Yield the lines from the table's first one on, with each cell as a string."""
        # The added blank line shows up a quote that is left open on the last line.
        lines = chain(islice(stream, self.title_lines, None), ["\n"])
        first_row = self.title_lines + 1
        while batch := list(islice(lines, rows_per_batch(self.max_cells))):
            rows = _split_plain_lines(batch, self.delimiter)
            if rows is None:
                rows = self._parse_rows(chain(batch, lines), len(batch), first_row)
            raw = rows.stack(self.file, first_row + np.arange(len(rows)), self.max_cells)
            yield _mark_nuls(raw) if self.has_nul else raw
            first_row += len(rows)

    def _parse_rows(self, lines: Iterator[str], n_rows: int, first_row: int) -> RaggedRows:
        """Return the next rows, each of which may take several lines."""
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            rows = RaggedRows.from_rows(islice(reader, n_rows))
        except csv.Error as error:  # a cell beyond the limit
            check_quote_syntax(self.file, self.delimiter, self.title_lines)
            raise limits.line_too_long(self.file) from error
        if reader.line_num > len(rows):
            self._check_line_breaks(rows.to_lists(), first_row)
        return rows

    def _check_line_breaks(self, rows: list[list[str]], first_row: int) -> None:
        """Refuse a stray quote that swallows the next rows. A quoted line break is allowed."""
        if not self.quote_syntax_checked:
            check_quote_syntax(self.file, self.delimiter, self.title_lines)
            self.quote_syntax_checked = True
        row = find_stray_quote(rows, self.delimiter)
        if row is not None:
            raise open_quote_error(self.file, first_row + row, "one cell takes in the next rows")


def _split_plain_lines(lines: list[str], delimiter: str) -> RaggedRows | None:
    """Return what `csv.reader` would, in half the time, or None if the lines need that reader.

    They do unless they have equally many cells, none of which has a quote or a leading space.
    """
    text = delimiter.join(lines).replace("\n", "").replace("\r", "")
    if '"' in text or len(text) > limits.MAX_LINE_CHARACTERS:
        return None
    if " " in text and (delimiter == " " or text.startswith(" ") or f"{delimiter} " in text):
        return None
    n_delimiters, *others = set(map(str.count, lines, repeat(delimiter)))
    if others or n_delimiters == 0:  # a blank line has no cell at all
        return None
    return RaggedRows(cells=text.split(delimiter), widths=[n_delimiters + 1] * len(lines))


def _mark_nuls(rows: RawRows) -> RawRows:
    """Return the rows with a problem for each that has a NUL character, which is replaced."""
    problems = {}
    for row_number, cells in zip(rows.row_numbers, rows.cells, strict=True):
        if NUL in "".join(cells):
            cells[:] = [cell.replace(NUL, REPLACEMENT_CHARACTER) for cell in cells]
            problems[row_number] = NUL_PROBLEM
    return rows._replace(problems=problems)
