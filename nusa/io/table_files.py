"""Open a CSV, TSV, ARFF, xlsx or Parquet file, gzipped or not, as `Cells`."""

import codecs
import csv
import gzip
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from nusa.io import limits
from nusa.io.cells import Cells, Chunk, chunk_rows, frame_chunk, written
from nusa.io.header import HEADER_WITHIN, find_delimiter, find_start, is_data, split_lines
from nusa.io.names import folded, tidy
from nusa.io.options import FileOptions
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.optional import import_optional

SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".arff", ".gz", ".xlsx", ".parquet")
SPARE_COLUMNS = 4  # for trailing separators

Block = tuple[Array, Array]  # row numbers, and cells (rows, columns) as objects


@contextmanager
def open_table(
    path: Path, expected: Collection[str], notation: FileOptions, *, whole: bool
) -> Iterator[Cells]:
    """Open a table whose header likely has the `expected` names.

    `whole` says that the caller will hold all rows, so that the limit on them applies.
    """
    names = None if notation.no_header else {folded(name) for name in expected}
    try:
        encoding = codecs.lookup(notation.encoding or "utf-8").name
    except LookupError as error:
        raise InputError(
            f"{spell_option('encoding', notation.encoding)} is not an encoding."
        ) from error
    form = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if form == ".parquet":
            opened = _open_parquet(path, whole)
        elif form == ".xlsx":
            opened = _open_xlsx(path, names)
        elif form == ".arff":
            opened = _open_arff(path, encoding, whole)
        else:
            opened = _open_text(path, names, encoding, whole, spaces=form in (".data", ".txt"))
        with opened as cells:
            limits.check_size(path, 0, len(cells.header))
            yield cells
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.upper()} text. Name its encoding, such as "
            f"{spell_option('encoding', 'cp1252')} or {spell_option('encoding', 'utf-16')}, or save it as "
            "'CSV UTF-8'."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or truncated ({error}).") from error


def _text_file(path: Path, encoding: str) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding)


def _check_text(path: Path, encoding: str, skipped: int, columns: int, whole: bool) -> None:
    """Refuse too many rows before any is parsed. Blank lines and quoted breaks do not count."""
    rows, quotes = -skipped, 0
    with _text_file(path, encoding) as file:
        while text := file.read(2**24):
            if "\0" in text:  # as UTF-16 has, read as anything else
                raise UnicodeError
            if whole:
                data = np.frombuffer(text.encode(), np.uint8)
                ends, marks = (np.flatnonzero(data == ord(char)) for char in '\n"')
                outside = (quotes + np.searchsorted(marks, ends)) % 2 == 0
                rows += int((outside & (np.diff(ends, prepend=-1) > 1)).sum())
                quotes += len(marks)
                limits.check_size(path, rows, columns, at_least=True)


@contextmanager
def _open_text(
    path: Path, expected: set[str] | None, encoding: str, whole: bool, spaces: bool
) -> Iterator[Cells]:
    with _text_file(path, encoding) as file:
        top = [line.rstrip("\n ") for line in islice(file, HEADER_WITHIN)]
    if not any(top):
        raise InputError(f"{path} is empty.")
    delimiter = find_delimiter(top, expected, spaces)
    rows = split_lines(top, delimiter)
    start = find_start(rows, expected).row
    _check_text(path, encoding, start + (expected is not None), len(rows[start]), whole)
    width = max(map(len, rows[start:])) + SPARE_COLUMNS

    def blocks(file: IO[str]) -> Iterator[Block]:
        checked = False
        try:
            for frame in pd.read_csv(
                file, sep=delimiter, header=None, names=range(width), index_col=False,
                dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
                chunksize=chunk_rows(width), low_memory=False,
            ):  # fmt: skip
                cells = frame.to_numpy()
                if not checked and (checked := "\n" in "".join(cells.ravel("K"))):
                    _check_quotes(path, encoding, delimiter, start)
                yield start + 1 + frame.index.to_numpy(), cells
        except pd.errors.ParserError as error:
            if wide := re.search(r"in line ([0-9]+), saw ([0-9]+)", str(error)):
                raise _too_wide(path, start + int(wide[1]), int(wide[2])) from error
            _check_quotes(path, encoding, delimiter, start)
            raise InputError(f"{path}: {error}. Is a quote left open?") from error

    with _text_file(path, encoding) as file:
        for _ in range(start):
            file.readline()
        yield _from_blocks(path, blocks(file), expected, delimiter)


def _check_quotes(path: Path, encoding: str, delimiter: str, start: int) -> None:
    """A cell may hold a line break, but a stray quote must not swallow the rows after it."""
    with _text_file(path, encoding) as file:
        lines = (line.rstrip() + "\n" for line in islice(file, start, None))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            row = reader.line_num + 1
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if reader.line_num > row or "end of data" in str(error):
                    raise InputError(
                        f"{path}, row {start + row}: {error}. Is a quote left open?"
                    ) from error


@contextmanager
def _open_xlsx(path: Path, expected: set[str] | None) -> Iterator[Cells]:
    openpyxl = import_optional("openpyxl", "tables", "Reading xlsx")
    damaged = (zipfile.BadZipFile, KeyError, SyntaxError)

    def rows(sheet: Any) -> Iterator[Sequence[Any]]:
        sheet.reset_dimensions()  # some programs write wrong ones
        try:
            yield from sheet.iter_rows(values_only=True)
        except damaged as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    with path.open("rb") as file:
        try:
            unpacked = sum(item.file_size for item in zipfile.ZipFile(file).infolist())
            if unpacked > 8 * limits.MAX_CELLS:
                raise InputError(f"{path} unpacks to more than 4 GB. Use a subset.")
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        except damaged as error:
            raise InputError(f"{path} is damaged, or is not an xlsx file ({error}).") from error
        tops = [[list(map(written, r)) for r in islice(rows(s), HEADER_WITHIN)] for s in sheets]
        starts = [find_start(top, expected) for top in tops]
        best = max(start.fit for start in starts)
        fitting = [i for i, start in enumerate(starts) if start.fit == best]
        if len(fitting) > 1 and best[0]:
            titles = " and ".join(f"'{sheets[i].title}'" for i in fitting)
            raise InputError(f"{path}: the sheets {titles} all fit. Save the one you mean alone.")
        first, width = starts[fitting[0]].row, best[1]
        typed = _typed_blocks(islice(rows(sheets[fitting[0]]), first, None), first + 1, width)
        yield _from_blocks(path, typed, expected, ",")


@contextmanager
def _open_arff(path: Path, encoding: str, whole: bool) -> Iterator[Cells]:
    import arff

    with _text_file(path, encoding) as file:
        try:
            content = arff.load(file, return_type=arff.DENSE_GEN)
            names, kinds = zip(*content["attributes"], strict=True)
            _check_text(path, encoding, len(names) + 1000, len(names), whole)  # and its comments
            blocks = _typed_blocks(content["data"], 1, len(names))
            yield Cells(
                str(path),
                list(map(tidy, names)),
                (Chunk(numbers, list(cells.T)) for numbers, cells in blocks),
                declared=frozenset(i for i, kind in enumerate(kinds) if isinstance(kind, list)),
            )
        except arff.ArffException as error:
            raise InputError(f"{path} is not valid ARFF: {error}") from error


@contextmanager
def _open_parquet(path: Path, whole: bool) -> Iterator[Cells]:
    parquet = import_optional("pyarrow.parquet", "tables", "Reading Parquet")
    arrow = import_optional("pyarrow", "tables", "Reading Parquet")

    def chunks(file: Any, size: int) -> Iterator[Chunk]:
        done = 0
        try:
            for batch in file.iter_batches(size):
                yield frame_chunk(batch.to_pandas(ignore_metadata=True), done + 1)
                done += len(batch)
        except (arrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    try:
        file = parquet.ParquetFile(path, pre_buffer=False)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is truncated, or is not a Parquet file ({error}).") from error
    with file:
        schema = file.schema_arrow
        limits.check_size(path, file.metadata.num_rows if whole else 0, len(schema))
        declared = [i for i, kind in enumerate(schema.types) if arrow.types.is_dictionary(kind)]
        rows = chunks(file, chunk_rows(len(schema)))
        yield Cells(str(path), list(map(tidy, schema.names)), rows, declared=frozenset(declared))


def _typed_blocks(rows: Iterable[Sequence[Any]], first: int, width: int) -> Iterator[Block]:
    remaining = iter(rows)
    while block := list(islice(remaining, chunk_rows(width))):
        cells = np.full((len(block), max(map(len, block))), "", object)
        for target, row in zip(cells, block, strict=True):
            target[: len(row)] = ["" if cell is None else cell for cell in row]
        yield first + np.arange(len(block)), cells
        first += len(block)


def _from_blocks(
    path: Path, blocks: Iterator[Block], expected: set[str] | None, delimiter: str
) -> Cells:
    """Leave out empty rows, take the header off, and hold each row to its width."""
    filled = (block for block in map(_without_empty_rows, blocks) if len(block[0]))
    if (first := next(filled, None)) is None:
        raise InputError(f"{path} is empty.")
    top = first[1] if expected is None else first[1][:1]
    width = int(np.flatnonzero(_is_filled(top).any(0))[-1]) + 1

    def chunk(numbers: Array, cells: Array) -> Chunk:
        if (beyond := _is_filled(cells[:, width:])).any():
            row = int(beyond.any(1).argmax())
            raise _too_wide(path, numbers[row], width + np.flatnonzero(beyond[row])[-1] + 1)
        gaps = [np.full(len(cells), "", object)] * (width - cells.shape[1])
        return Chunk(numbers, [*cells.T[:width], *gaps])

    header = [written(cell) for cell in top[0, :width]]
    if expected is None:
        header = [str(position + 1) for position in range(width)]
    else:
        first = first[0][1:], first[1][1:]
        as_expected = len(expected) > 1 and expected <= set(map(folded, header))
        if not as_expected and is_data(header, list(first[1].T), expected):
            raise InputError(
                f"{path} seems to have no header: its first row reads like data. Add a row of "
                f"names, or pass {spell_option('no_header', True)}, which numbers the columns from 1."
            )
    chunks = (chunk(*block) for block in chain([first], filled) if len(block[0]))
    return Cells(str(path), header, chunks, delimiter, no_header=expected is None)


def _is_filled(cells: Array) -> Array:
    filled = cells != ""
    filled[filled] = [bool(written(cell)) for cell in cells[filled]]
    return filled


def _without_empty_rows(block: Block) -> Block:
    numbers, cells = block
    kept = np.array([bool(str(cell).strip()) for cell in cells[:, :1].ravel()] or False)
    kept = np.broadcast_to(kept, len(cells)).copy()
    kept[~kept] = _is_filled(cells[~kept]).any(1)
    return numbers[kept], cells[kept]


def _too_wide(path: Path, row: int, cells: int) -> InputError:
    return InputError(
        f"{path}, row {row} has {cells} cells, more than the table has columns. Name every "
        "column, and quote a cell that holds the separator."
    )
