"""Read the table in an Excel workbook."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np

from nusa.io import limits
from nusa.io.cells import OpenTable, cell_text, rows_per_batch
from nusa.io.header import HEADER_SEARCH_LINES, TableStart, find_table_start
from nusa.io.input_file import BYTES_PER_READ, InputFile
from nusa.io.percentages import Percentage, is_percent_format
from nusa.io.rows import SPARE_COLUMNS, RaggedRows, RawRows, table_from_rows, without_empty_end
from nusa.support.errors import InputError
from nusa.support.optional import import_optional

XLSX_ERRORS = (zipfile.BadZipFile, KeyError, SyntaxError)
FORMULA_END_TAG = re.compile(rb"f>(?<=[/:]f>)")  # </f>, with or without a namespace
RECALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(1|true)"')
PERCENT_STYLE = re.compile(rb"""numFmtId=["'](9|10)["']|%""")  # 9 and 10 are built in: 0%, 0.00%


@contextmanager
def open_xlsx(file: InputFile, expected: set[str] | None, min_columns: int) -> Iterator[OpenTable]:
    """Open the visible sheet of a workbook that looks most like the table.

    `table_from_rows` describes `expected` and `min_columns`.
    """
    with file.location.open("rb") as stream:
        workbook = _Workbook(file, stream)
        sheet, start = _choose_sheet(workbook, expected)
        width = max(map(len, workbook.first_rows(sheet)), default=0)
        max_cells = max(width, min_columns) + SPARE_COLUMNS
        rows = workbook.table_rows(sheet, start.row)
        table = table_from_rows(file, _batch_rows(file, rows, max_cells), expected, min_columns)
        yield replace(table, has_percentages=workbook.has_percentages)


class _Workbook:
    """An open workbook. openpyxl reads either its formulas or their stored values, not both."""

    def __init__(self, file: InputFile, stream: IO[bytes]) -> None:
        self.file = file
        self.stream = stream
        self.openpyxl = import_optional("openpyxl", "tables", "Reading xlsx")
        try:
            self.archive = zipfile.ZipFile(stream)
            if sum(item.file_size for item in self.archive.infolist()) > limits.MAX_BYTES:
                raise InputError(f"{file} unpacks to more than 4 GB. Use a subset.")
            sheets = self._load(data_only=True).worksheets
        except XLSX_ERRORS as error:
            raise InputError(f"{file} is damaged, or is not an xlsx file ({error}).") from error
        self.visible_sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        self.has_percentages = self._contains("xl/styles", PERCENT_STYLE)

    def first_rows(self, sheet: Any) -> list[list[str]]:
        """Return the text of the rows among which a table must start."""
        first_rows = islice(self._rows(sheet), HEADER_SEARCH_LINES)
        return [list(map(cell_text, without_empty_end(row))) for row in first_rows]

    def table_rows(self, sheet: Any, n_title_rows: int) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yield the number and the values of each row below the title that is not empty."""
        if self._contains("xl/worksheets/", FORMULA_END_TAG):
            rows: Iterator[Sequence[Any]] = map(self._values, self._calculated(sheet, n_title_rows))
        elif self.has_percentages:
            rows = map(self._values, self._rows(sheet, values_only=False))
        else:
            rows = self._rows(sheet)
        for row_number, row in islice(enumerate(rows, 1), n_title_rows, None):
            if row and (values := without_empty_end(row)):
                yield row_number, values

    def _values(self, cells: Sequence[Any]) -> list[Any]:
        if not self.has_percentages:
            return [cell.value for cell in cells]
        try:
            return [Percentage(cell.value) if _is_percent(cell) else cell.value for cell in cells]
        except IndexError as error:
            raise InputError(f"{self.file} is damaged (a cell's style is absent).") from error

    def _calculated(self, sheet: Any, n_title_rows: int) -> Iterator[Sequence[Any]]:
        """Yield the cells of each row, and refuse a formula that was never calculated."""
        # Some programs store no value for a formula. Others store 0, and ask for a recalculation.
        asks_to_recalculate = self._contains("xl/workbook", RECALCULATE_ON_OPENING)
        placeholders = (None, 0) if asks_to_recalculate else (None,)
        formula_rows = enumerate(self._formula_rows(sheet.title))
        for row, cells in enumerate(self._rows(sheet, values_only=False)):
            suspects = [cell for cell in cells if _may_be_uncalculated(cell, placeholders)]
            if suspects and row >= n_title_rows:
                formulas = next(formulas for index, formulas in formula_rows if index == row)
                for cell in suspects:
                    if formulas[cell.column - 1].data_type == "f":
                        raise InputError(
                            f"{self.file}, cell {cell.coordinate} has a formula that was never "
                            "calculated. Open the workbook in a spreadsheet program, recalculate "
                            "it and save it."
                        )
            yield cells

    def _formula_rows(self, title: str) -> Iterator[Sequence[Any]]:
        yield from self._rows(self._load(data_only=False)[title], values_only=False)

    def _rows(self, sheet: Any, values_only: bool = True) -> Iterator[Sequence[Any]]:
        sheet.reset_dimensions()  # some programs write wrong ones
        try:
            yield from sheet.iter_rows(values_only=values_only)
        except XLSX_ERRORS as error:
            raise InputError(f"{self.file} is damaged ({error}).") from error

    def _load(self, data_only: bool) -> Any:
        return self.openpyxl.load_workbook(self.stream, read_only=True, data_only=data_only)

    def _contains(self, prefix: str, pattern: re.Pattern[bytes]) -> bool:
        """Return whether a part of the archive whose name starts with `prefix` has the pattern."""
        try:
            for name in self.archive.namelist():
                if name.startswith(prefix):
                    with self.archive.open(name) as part:
                        if _search_stream(part, pattern):
                            return True
        except XLSX_ERRORS as error:
            raise InputError(f"{self.file} is damaged ({error}).") from error
        return False


def _search_stream(stream: IO[bytes], pattern: re.Pattern[bytes]) -> bool:
    overlap = b""  # a match may straddle two reads
    while data := stream.read(BYTES_PER_READ):
        if pattern.search(overlap + data):
            return True
        overlap = data[-len(pattern.pattern) :]
    return False


def _is_percent(cell: Any) -> bool:
    return type(cell.value) in (int, float) and is_percent_format(cell.number_format)


def _may_be_uncalculated(cell: Any, placeholders: tuple[Any, ...]) -> bool:
    is_in_file = hasattr(cell, "coordinate")  # openpyxl fills the gaps in a row with other objects
    return is_in_file and cell.data_type == "n" and cell.value in placeholders


def _choose_sheet(workbook: _Workbook, expected: set[str] | None) -> tuple[Any, TableStart]:
    """Return the sheet whose first rows look most like the table, and where the table starts."""
    sheets = workbook.visible_sheets
    if not sheets:
        raise InputError(f"{workbook.file} has no visible sheet of cells.")
    starts = [_find_start(workbook.first_rows(sheet), expected) for sheet in sheets]
    best = max(starts, key=lambda start: start.score)
    tied = [sheet for sheet, start in zip(sheets, starts, strict=True) if start.score == best.score]
    if len(tied) > 1 and best.n_matches:
        titles = " and ".join(f"'{sheet.title}'" for sheet in tied)
        raise InputError(
            f"{workbook.file}: the sheets {titles} could each be the table. "
            "Save the one that you mean in a separate file."
        )
    return tied[0], best


def _find_start(rows: list[list[str]], expected: set[str] | None) -> TableStart:
    if expected is None:  # a row with empty cells at its end is as wide as the others
        width = max(map(len, rows), default=0)
        rows = [cells + [""] * (width - len(cells)) for cells in rows]
    return find_table_start(rows, expected)


def _batch_rows(
    file: InputFile, rows: Iterator[tuple[int, Sequence[Any]]], max_cells: int
) -> Iterator[RawRows]:
    """Collect numbered rows into batches, with "" for each cell that is None or absent."""
    while batch := list(islice(rows, rows_per_batch(max_cells))):
        row_numbers = np.array([row_number for row_number, _ in batch])
        cells = [["" if value is None else value for value in values] for _, values in batch]
        raw = RaggedRows.from_rows(cells).stack(file, row_numbers, max_cells)
        # A sheet does not store the empty cells at the end of a row, so no row is short.
        yield raw._replace(widths=np.full(len(batch), max_cells))
