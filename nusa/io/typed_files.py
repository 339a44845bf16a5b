"""Read the table formats whose cells have types: xlsx, ARFF and Parquet."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from nusa.io import limits
from nusa.io.cells import CellBatch, OpenTable, cell_text, rows_per_batch
from nusa.io.header import HEADER_SEARCH_LINES, TableStart, find_table_start
from nusa.io.names import normalize_text
from nusa.io.rows import RawRows, table_from_rows
from nusa.io.text_files import open_text, scan_text
from nusa.support.errors import InputError
from nusa.support.optional import import_optional

XLSX_ERRORS = (zipfile.BadZipFile, KeyError, SyntaxError)
ARFF_COMMENT_LINES = 1000  # allowed for when lines are counted against the limit on rows


@contextmanager
def open_xlsx(path: Path, expected: set[str] | None) -> Iterator[OpenTable]:
    """Open the sheet of a workbook that looks most like the table.

    `expected` has the likely column names, case-folded, or is None if there is no header.
    """
    with path.open("rb") as file:
        sheet, start = _choose_sheet(path, _load_sheets(path, file), expected)
        rows = islice(_sheet_rows(path, sheet), start.row, None)
        batches = _batch_rows(rows, first_row=start.row + 1, n_columns=start.n_cells)
        yield table_from_rows(path, batches, expected)


def _load_sheets(path: Path, file: IO[bytes]) -> list[Any]:
    openpyxl = import_optional("openpyxl", "tables", "Reading xlsx")
    try:
        unpacked_bytes = sum(item.file_size for item in zipfile.ZipFile(file).infolist())
        if unpacked_bytes > limits.MAX_BYTES:
            raise InputError(f"{path} unpacks to more than 4 GB. Use a subset.")
        return openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    except XLSX_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not an xlsx file ({error}).") from error


def _choose_sheet(
    path: Path, sheets: list[Any], expected: set[str] | None
) -> tuple[Any, TableStart]:
    """Return the sheet whose first rows look most like the table, and where the table starts."""
    starts = []
    for sheet in sheets:
        first_rows = islice(_sheet_rows(path, sheet), HEADER_SEARCH_LINES)
        starts.append(find_table_start([list(map(cell_text, row)) for row in first_rows], expected))
    best = max(starts, key=lambda start: start.score)
    tied = [sheet for sheet, start in zip(sheets, starts, strict=True) if start.score == best.score]
    if len(tied) > 1 and best.n_matches:
        titles = " and ".join(f"'{sheet.title}'" for sheet in tied)
        raise InputError(
            f"{path}: the sheets {titles} could each be the table. "
            "Save the one that you mean in a separate file."
        )
    return tied[0], best


def _sheet_rows(path: Path, sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs write wrong ones
    try:
        yield from sheet.iter_rows(values_only=True)
    except XLSX_ERRORS as error:
        raise InputError(f"{path} is damaged ({error}).") from error


@contextmanager
def open_arff(path: Path, encoding: str, *, streaming: bool) -> Iterator[OpenTable]:
    """Open an ARFF file. Its nominal attributes are categorical columns."""
    import arff

    with open_text(path, encoding) as file:
        try:
            content = arff.load(file, return_type=arff.DENSE_GEN)
            names, types = zip(*content["attributes"], strict=True)
            header_lines = len(names) + ARFF_COMMENT_LINES
            scan_text(path, encoding, skip=header_lines, n_columns=len(names), streaming=streaming)
            batches = _batch_rows(content["data"], first_row=1, n_columns=len(names))
            nominal = [position for position, type_ in enumerate(types) if isinstance(type_, list)]
            yield OpenTable(
                name=str(path),
                header=list(map(normalize_text, names)),
                batches=(CellBatch(rows.row_numbers, list(rows.cells.T)) for rows in batches),
                declared_categorical=frozenset(nominal),
            )
        except arff.ArffException as error:
            raise InputError(f"{path} is not valid ARFF: {error}") from error


@contextmanager
def open_parquet(path: Path, *, streaming: bool) -> Iterator[OpenTable]:
    """Open a Parquet file. Its dictionary-encoded columns are categorical."""
    parquet = import_optional("pyarrow.parquet", "tables", "Reading Parquet")
    arrow = import_optional("pyarrow", "tables", "Reading Parquet")

    def read_batches(file: Any, n_columns: int) -> Iterator[CellBatch]:
        first_row = 1
        try:
            for batch in file.iter_batches(rows_per_batch(n_columns)):
                yield CellBatch.from_frame(batch.to_pandas(ignore_metadata=True), first_row)
                first_row += len(batch)
        except (arrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    try:
        file = parquet.ParquetFile(path, pre_buffer=False)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is truncated, or is not a Parquet file ({error}).") from error
    with file:
        fields = file.schema_arrow
        limits.check_size(path, 0 if streaming else file.metadata.num_rows, len(fields))
        categorical = [
            position
            for position, type_ in enumerate(fields.types)
            if arrow.types.is_dictionary(type_)
        ]
        yield OpenTable(
            name=str(path),
            header=list(map(normalize_text, fields.names)),
            batches=read_batches(file, len(fields)),
            declared_categorical=frozenset(categorical),
        )


def _batch_rows(rows: Iterable[Sequence[Any]], first_row: int, n_columns: int) -> Iterator[RawRows]:
    """Collect rows of any length into batches, with "" for each cell that is None or absent."""
    remaining = iter(rows)
    while batch := list(islice(remaining, rows_per_batch(n_columns))):
        cells = np.full((len(batch), max(map(len, batch))), "", object)
        for target, row in zip(cells, batch, strict=True):
            target[: len(row)] = ["" if cell is None else cell for cell in row]
        yield RawRows(first_row + np.arange(len(batch)), cells)
        first_row += len(batch)
