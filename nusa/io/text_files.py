"""Read delimited text, such as CSV and TSV, gzipped or not."""

import csv
import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from nusa.io import limits
from nusa.io.cells import OpenTable, rows_per_batch
from nusa.io.header import HEADER_SEARCH_LINES, find_delimiter, find_table_start, split_lines
from nusa.io.rows import RawRows, table_from_rows, too_many_cells
from nusa.support.errors import InputError

SPARE_COLUMNS = 4  # room for delimiters at the end of a line
CHARACTERS_PER_SCAN = 2**24
PANDAS_TOO_MANY_CELLS = re.compile(r"in line (?P<line>[0-9]+), saw (?P<cells>[0-9]+)")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Open a text file for reading, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding)


def scan_text(path: Path, encoding: str, *, skip: int, n_columns: int, streaming: bool) -> None:
    """Refuse a wrong encoding, and unless `streaming` too many rows, before any row is parsed.

    Blank lines, line breaks within quotes and `skip` other lines do not count as rows.
    """
    n_rows = -skip
    n_quotes = 0
    with open_text(path, encoding) as file:
        while text := file.read(CHARACTERS_PER_SCAN):
            if "\0" in text:  # UTF-16 that is read in another encoding
                raise UnicodeError
            if streaming:
                continue
            data = np.frombuffer(text.encode(), np.uint8)
            line_ends = np.flatnonzero(data == ord("\n"))
            quotes = np.flatnonzero(data == ord('"'))
            unquoted = (n_quotes + np.searchsorted(quotes, line_ends)) % 2 == 0
            not_blank = np.diff(line_ends, prepend=-1) > 1
            n_rows += int((unquoted & not_blank).sum())
            n_quotes += len(quotes)
            limits.check_size(path, n_rows, n_columns, at_least=True)


@contextmanager
def open_delimited(
    path: Path, expected: set[str] | None, encoding: str, *, streaming: bool, allow_spaces: bool
) -> Iterator[OpenTable]:
    """Open delimited text, after finding its delimiter and the line where the table starts.

    `expected` has the likely column names, case-folded, or is None if there is no header.
    """
    with open_text(path, encoding) as file:
        first_lines = [line.rstrip("\n ") for line in islice(file, HEADER_SEARCH_LINES)]
    if not any(first_lines):
        raise InputError(f"{path} is empty.")
    delimiter = find_delimiter(first_lines, expected, allow_spaces)
    first_rows = split_lines(first_lines, delimiter)
    start = find_table_start(first_rows, expected).row
    first_data_row = start if expected is None else start + 1
    n_columns = len(first_rows[start])
    scan_text(path, encoding, skip=first_data_row, n_columns=n_columns, streaming=streaming)

    delimited = _DelimitedFile(
        path=path,
        encoding=encoding,
        delimiter=delimiter,
        title_lines=start,
        max_cells=max(map(len, first_rows[start:])) + SPARE_COLUMNS,
    )
    with open_text(path, encoding) as file:
        yield table_from_rows(path, delimited.read(file), expected, delimiter)


@dataclass(frozen=True)
class _DelimitedFile:
    """A text file whose layout is known."""

    path: Path
    encoding: str
    delimiter: str
    title_lines: int  # the lines above the table
    max_cells: int  # in a line

    def read(self, file: IO[str]) -> Iterator[RawRows]:
        """Yield the lines from the table's first one on, with each cell as a string."""
        for _ in range(self.title_lines):
            file.readline()
        quotes_checked = False
        try:
            for frame in pd.read_csv(
                file,
                sep=self.delimiter,
                header=None,
                names=range(self.max_cells),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=rows_per_batch(self.max_cells),
                low_memory=False,
            ):
                cells = frame.to_numpy()
                if not quotes_checked and "\n" in "".join(cells.ravel("K")):
                    self._check_quotes()
                    quotes_checked = True
                yield RawRows(self.title_lines + 1 + frame.index.to_numpy(), cells)
        except pd.errors.ParserError as error:
            if match := PANDAS_TOO_MANY_CELLS.search(str(error)):
                row_number = self.title_lines + int(match["line"])
                raise too_many_cells(self.path, row_number, int(match["cells"])) from error
            self._check_quotes()
            raise InputError(f"{self.path}: {error}. Is a quote left open?") from error

    def _check_quotes(self) -> None:
        """Refuse a stray quote that swallows the next rows. A quoted line break is allowed."""
        with open_text(self.path, self.encoding) as file:
            lines = (line.rstrip() + "\n" for line in islice(file, self.title_lines, None))
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            while True:
                first_line = reader.line_num + 1
                try:
                    next(reader)
                except StopIteration:
                    return
                except csv.Error as error:
                    if reader.line_num > first_line or "end of data" in str(error):
                        raise InputError(
                            f"{self.path}, row {self.title_lines + first_line}: {error}. "
                            "Is a quote left open?"
                        ) from error
