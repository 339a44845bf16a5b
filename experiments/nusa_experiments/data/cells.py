"""Stream the cells of a CSV, TSV, xlsx or Parquet file, from its header on."""

import csv
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from nusa.arrays import Array
from nusa.errors import InputError, nearest_hint
from nusa_experiments.data.limits import MAX_CELLS, check_size
from nusa_experiments.data.names import folded, tidy
from nusa_experiments.extras import optional

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # lines
CHUNK_CELLS = 200_000

Row = tuple[int, list[str]]  # its number, as an editor or a spreadsheet shows it, and its cells
Chunk = tuple[Array, Sequence[Sequence[Any]]]  # row numbers and columns; text or typed arrays


@dataclass
class Cells:
    """An open table."""

    path: Path
    header: list[str]
    chunks: Iterator[Chunk]
    delimiter: str = ","  # "," also for the formats whose numbers carry no local notation

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(folded(name), []).append(position)
        return positions

    def matches(self, name: str) -> list[int]:
        """The positions of the columns of this name; an exact spelling wins."""
        alike = self._positions.get(folded(name), [])
        return [position for position in alike if self.header[position] == tidy(name)] or alike

    def find(self, name: str, option: str) -> int:
        """The position of the one column that `option` names."""
        found = self.matches(name)
        if not found:
            hint = nearest_hint(name, filter(None, self.header))
            raise InputError(f"{self.path} has no column '{name}' ({option}). {hint}")
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named '{name}'. Rename one.")
        return found[0]


@contextmanager
def open_cells(path: Path, expected: Collection[str], *, whole: bool) -> Iterator[Cells]:
    """Open a table whose header likely has the `expected` names.

    `whole` says that the caller will hold all rows, so that the limit on them applies.
    """
    opener = {".xlsx": _open_xlsx, ".parquet": _open_parquet}.get(path.suffix.lower(), _open_text)
    with opener(path, {folded(name) for name in expected}, whole) as cells:
        check_size(path, 0, len(cells.header))
        yield cells


@contextmanager
def _open_text(path: Path, expected: set[str], whole: bool) -> Iterator[Cells]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(islice(file, HEADER_WITHIN))
            guesses = {
                d: _best_header(_split(path, top, d, strict=False), expected) for d in DELIMITERS
            }
            delimiter = max(guesses, key=lambda d: guesses[d][0])
            if whole:
                with path.open("rb") as raw:
                    blocks = iter(lambda: raw.read(2**24), b"")
                    lines = 0
                    for block in blocks:
                        lines += block.count(b"\n")
                        check_size(path, lines - HEADER_WITHIN, guesses[delimiter][0][1])
            rows = _split(
                path, chain(top, file), delimiter, strict=True, after=guesses[delimiter][1] - 1
            )
            yield _from_rows(path, rows, delimiter)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx.") from error


def _split(
    path: Path, lines: Iterable[str], delimiter: str, *, strict: bool, after: int = 0
) -> Iterator[Row]:
    record: list[str] = []  # the lines of the row being read

    def noted() -> Iterator[str]:
        for line in islice(lines, after, None):
            record.append(line)
            yield line

    reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    start = after + 1
    try:
        for cells in reader(noted()):
            if len(record) > 1:  # a stray quote must not swallow the rows after it
                list(reader(record, strict=True))
            yield start, cells
            start += len(record)
            record.clear()
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, row {start}: {error}. Is a quote left open?") from error


@contextmanager
def _open_xlsx(path: Path, expected: set[str], whole: bool) -> Iterator[Cells]:
    openpyxl = optional("openpyxl", "tables", "Reading xlsx")
    damaged = (zipfile.BadZipFile, KeyError, SyntaxError, EOFError, zlib.error)

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs write wrong ones
        try:
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                yield number, ["" if value is None else str(value) for value in values]
        except damaged as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    with path.open("rb") as file:
        try:
            if sum(item.file_size for item in zipfile.ZipFile(file).infolist()) > 8 * MAX_CELLS:
                raise InputError(f"{path} unpacks to more than 4 GB. Use a subset.")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except damaged as error:
            raise InputError(f"{path} is damaged, or is not an xlsx file ({error}).") from error
        guesses = [_best_header(islice(rows(s), HEADER_WITHIN), expected) for s in book.worksheets]
        best = max(guesses)
        fitting = [s for s, g in zip(book.worksheets, guesses, strict=True) if g[0] == best[0]]
        if len(fitting) > 1 and best[0][0]:
            titles = " and ".join(f"'{sheet.title}'" for sheet in fitting)
            raise InputError(f"{path}: the sheets {titles} all fit. Save the one you mean alone.")
        first = guesses[book.worksheets.index(fitting[0])][1]
        yield _from_rows(path, (row for row in rows(fitting[0]) if row[0] >= first), ",")


@contextmanager
def _open_parquet(path: Path, expected: set[str], whole: bool) -> Iterator[Cells]:
    parquet = optional("pyarrow.parquet", "tables", "Reading Parquet")
    damaged = (optional("pyarrow", "tables", "Reading Parquet").ArrowException, OSError)

    def column(values: Any) -> Sequence[Any]:
        array = values.to_numpy(zero_copy_only=False)
        if array.dtype.kind in "iuf" and not values.null_count:
            return array
        return ["" if value is None else str(value) for value in values.to_pylist()]

    def chunks(file: Any, size: int) -> Iterator[Chunk]:
        done = 0
        try:
            for batch in file.iter_batches(size):
                yield done + 1 + np.arange(len(batch)), [column(c) for c in batch.columns]
                done += len(batch)
        except damaged as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    try:
        file = parquet.ParquetFile(path, pre_buffer=False)
    except damaged as error:
        raise InputError(f"{path} is truncated, or is not a Parquet file ({error}).") from error
    with file:
        header = [tidy(name) for name in file.schema_arrow.names]
        check_size(path, file.metadata.num_rows if whole else 0, len(header))
        yield Cells(path, header, chunks(file, CHUNK_CELLS // max(len(header), 1)))


def _best_header(rows: Iterable[Row], expected: set[str]) -> tuple[tuple[int, int], int]:
    """How much the likeliest row looks like the header, and its number."""
    best, best_number = (0, 0), 1
    for number, cells in rows:
        names = {folded(cell) for cell in cells} - {""}
        # A title has fewer cells than the header. Failing a known name, data has less text.
        known = len(names & expected) if len(cells) > 1 or len(expected) == 1 else 0
        size = len(names) if known else sum(not re.match(r"[-+.,]?[0-9]", name) for name in names)
        if (known, size) > best and (not known or not best[0] or known > best[0] or best[1] < 3):
            best, best_number = (known, size), number
    return best, best_number


def _from_rows(path: Path, rows: Iterator[Row], delimiter: str) -> Cells:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    header = [tidy(cell) for cell in next(filled, (0, []))[1]]
    while header and not header[-1]:
        header.pop()
    if not header:
        raise InputError(f"{path} is empty.")
    width = len(header)

    def fitted(number: int, cells: list[str]) -> list[str]:
        if any(map(str.strip, cells[width:])):
            raise InputError(
                f"{path}, row {number} has {len(cells)} cells, but the header names {width} "
                "columns. Name every column, and quote a cell that holds the separator."
            )
        return cells[:width] + [""] * (width - len(cells))

    def chunks() -> Iterator[Chunk]:
        while block := list(islice(filled, max(1, CHUNK_CELLS // width))):
            table = [cells if len(cells) == width else fitted(n, cells) for n, cells in block]
            yield np.array([number for number, _ in block]), list(zip(*table, strict=True))

    return Cells(path, header, chunks(), delimiter)
