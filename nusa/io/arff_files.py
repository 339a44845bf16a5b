"""Read ARFF, the format of Weka and OpenML."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from nusa.io.cells import CellBatch, OpenTable, rows_per_batch
from nusa.io.input_file import InputFile
from nusa.io.lines import NUL, read_first_lines, read_lines, scan_text
from nusa.io.names import normalize_text
from nusa.support.errors import InputError

COMMENT_LINES = 1000  # allowed for when lines are counted against the limit on rows
KEYWORD = re.compile(r"^\s*(@[a-z]+)\s+", re.I)
ATTRIBUTE = re.compile(
    r"""(?P<declaration>@attribute (?:"[^"]*"|'[^']*'|\S+))\s+"""
    r"(?P<type>integer|real|numeric|date)\b",
    re.I,
)


@contextmanager
def open_arff(file: InputFile, *, streaming: bool) -> Iterator[OpenTable]:
    """Open an ARFF file. Its nominal attributes are categorical columns."""
    import arff

    read_first_lines(file)  # refuses an empty file, and UTF-16
    with file.open_text() as stream:
        try:
            lines = _simplify_header(_refuse_nuls(file, read_lines(file, stream)))
            content = arff.load(lines, return_type=arff.DENSE_GEN)
            names, types = zip(*content["attributes"], strict=True)
            header_lines = len(names) + COMMENT_LINES
            scan_text(file, skip=header_lines, n_columns=len(names), streaming=streaming)
            nominal = [position for position, type_ in enumerate(types) if isinstance(type_, list)]
            yield OpenTable(
                name=str(file),
                header=list(map(normalize_text, names)),
                batches=_batch_rows(content["data"], len(names)),
                declared_categorical=frozenset(nominal),
            )
        except arff.ArffException as error:
            raise InputError(f"{file} is not valid ARFF: {error}") from error


def _refuse_nuls(file: InputFile, lines: Iterator[str]) -> Iterator[str]:
    for line_number, line in enumerate(lines, 1):
        if NUL in line:
            raise InputError(f"{file}, line {line_number} has a NUL character. Remove it.")
        yield line


def _simplify_header(lines: Iterator[str]) -> Iterator[str]:
    """Yield the lines, with each declaration in a form that liac-arff reads as Weka does.

    liac-arff truncates the values of an `integer`. It refuses a `date`, a range after a type, and
    a tab after a keyword.
    """
    for original in lines:
        line = KEYWORD.sub(r"\1 ", original)
        if match := ATTRIBUTE.match(line):
            type_ = "string" if match["type"].lower() == "date" else "numeric"
            line = f"{match['declaration']} {type_}"
        yield line
        if line.lower().startswith("@data"):
            break
    yield from lines


def _batch_rows(rows: Iterator[Sequence[Any]], n_columns: int) -> Iterator[CellBatch]:
    first_row = 1
    while batch := list(islice(rows, rows_per_batch(n_columns))):
        cells = np.array([["" if cell is None else cell for cell in row] for row in batch], object)
        yield CellBatch(row_numbers=first_row + np.arange(len(batch)), columns=list(cells.T))
        first_row += len(batch)
