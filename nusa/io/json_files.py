"""Read JSON Lines: one object on each line, whose keys are the column names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.io import limits
from nusa.io.cells import CellBatch, OpenTable, rows_per_batch
from nusa.io.header import CODE_FENCE
from nusa.io.input_file import InputFile
from nusa.io.lines import read_first_lines, read_lines
from nusa.io.names import normalize_text
from nusa.support.errors import InputError


class _Line(NamedTuple):
    """A line of the file, parsed."""

    number: int
    record: dict[str, Any]  # empty if the line has a problem
    problem: str = ""


@contextmanager
def open_json_lines(file: InputFile, *, streaming: bool) -> Iterator[OpenTable]:
    """Open a JSON Lines file. A key that a line lacks is a missing value."""
    read_first_lines(file)  # refuses an empty file, and UTF-16
    keys = _find_keys(file, streaming)
    with file.open_text() as stream:
        yield OpenTable(
            name=str(file),
            header=list(map(normalize_text, keys)),
            batches=_batch_lines(_parse_lines(file, stream), keys),
        )


def _find_keys(file: InputFile, streaming: bool) -> list[str]:
    """Return the keys of all lines, in the order in which they first occur."""
    keys: dict[str, Any] = {}
    with file.open_text() as stream:
        for n_rows, line in enumerate(_parse_lines(file, stream), 1):
            keys |= line.record
            limits.check_size(file, 0 if streaming else n_rows, len(keys), at_least=True)
    if not keys:
        raise InputError(
            f'{file} is not JSON Lines: each line must hold one object, such as {{"width": 1.5}}.'
        )
    return list(keys)


def _parse_lines(file: InputFile, stream: IO[str]) -> Iterator[_Line]:
    for number, text in enumerate(read_lines(file, stream), 1):
        if text.strip() and not text.startswith(CODE_FENCE):
            yield _parse_line(number, text)


def _parse_line(number: int, text: str) -> _Line:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        return _Line(number=number, record={}, problem=f"the line is not valid JSON ({reason})")
    if not isinstance(record, dict):
        return _Line(number=number, record={}, problem="the line is not a JSON object")
    return _Line(number=number, record=record)


def _batch_lines(lines: Iterator[_Line], keys: list[str]) -> Iterator[CellBatch]:
    while batch := list(islice(lines, rows_per_batch(len(keys)))):
        rows = [[line.record.get(key) for key in keys] for line in batch]
        cells = CellBatch.from_frame(pd.DataFrame(rows, dtype=object), first_row=1)
        problems = {row: line.problem for row, line in enumerate(batch) if line.problem}
        yield cells._replace(
            row_numbers=np.array([line.number for line in batch]),
            problems={**cells.problems, **problems},
        )
