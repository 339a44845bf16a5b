"""Check the lines of a text file against the limits, before any of them is parsed."""

from collections.abc import Iterator
from itertools import islice
from typing import IO

import numpy as np

from nusa.io import limits
from nusa.io.header import HEADER_SEARCH_LINES
from nusa.io.input_file import InputFile
from nusa.support.errors import InputError

CHARACTERS_PER_SCAN = 2**20
NUL = "\0"


def read_lines(file: InputFile, stream: IO[str]) -> Iterator[str]:
    """Yield the lines of an open file, and refuse one that is too long before it is all read."""
    while line := stream.readline(limits.MAX_LINE_CHARACTERS + 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            raise limits.line_too_long(file)
        yield line


def read_first_lines(file: InputFile) -> list[str]:
    """Return the lines among which a table must start, without their line ends."""
    with file.open_text() as stream:
        lines = islice(read_lines(file, stream), HEADER_SEARCH_LINES)
        first_lines = [line.rstrip("\n ") for line in lines]
    if not any(first_lines):
        raise InputError(f"{file} is empty.")
    if all(NUL in line for line in first_lines if line):  # UTF-16 that is read in another encoding
        raise UnicodeError
    return first_lines


def scan_text(file: InputFile, *, skip: int, n_columns: int, streaming: bool) -> bool:
    """Return whether the file has a NUL character, having checked it against the limits.

    This refuses a wrong encoding, too long a line, and unless `streaming` too many rows. Blank
    lines, line breaks within quotes and `skip` other lines do not count as rows.
    """
    n_rows = -skip
    n_quotes = 0
    has_nul = False
    with file.open_text() as stream:
        while text := stream.read(CHARACTERS_PER_SCAN):
            text += next(read_lines(file, stream), "")
            has_nul = has_nul or NUL in text
            if streaming:
                continue
            data = np.frombuffer(text.encode(), np.uint8)
            line_ends = np.flatnonzero(data == ord("\n"))
            quotes = np.flatnonzero(data == ord('"'))
            unquoted = (n_quotes + np.searchsorted(quotes, line_ends)) % 2 == 0
            not_blank = np.diff(line_ends, prepend=-1) > 1
            n_rows += int((unquoted & not_blank).sum())
            n_quotes += len(quotes)
            limits.check_size(file, n_rows, n_columns, at_least=True)
    return has_nul
