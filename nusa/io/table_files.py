"""Open a table file with the reader that its suffix calls for."""

import codecs
import gzip
import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from nusa.io import limits
from nusa.io.arff_files import open_arff
from nusa.io.cells import OpenTable
from nusa.io.input_file import InputFile, input_file
from nusa.io.json_files import open_json_lines
from nusa.io.names import fold_case
from nusa.io.options import FileOptions, TableOptions
from nusa.io.parquet_files import open_parquet
from nusa.io.text_files import open_delimited
from nusa.io.xlsx_files import open_xlsx
from nusa.support.errors import InputError, spell_option

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
SPACE_SEPARATED_SUFFIXES = (".data", ".txt")  # these may have spaces in place of a delimiter
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".arff", *JSON_LINES_SUFFIXES)
SUFFIXES = (*TEXT_SUFFIXES, ".gz", ".xlsx", ".parquet")


def is_table_file(path: Path) -> bool:
    """Return whether the path is a table: by its suffix, or as a pipe that has none.

    Only Parquet may be a folder.
    """
    suffix = path.suffix.lower()
    if path.is_dir():
        return suffix == ".parquet"
    return suffix in SUFFIXES or (not suffix and path.is_fifo())


@contextmanager
def open_table_file(
    path: Path, expected_columns: Collection[str], options: FileOptions, *, streaming: bool
) -> Iterator[OpenTable]:
    """Open a table file of any format. `open_source` describes the parameters."""
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not is_table_file(path):
        raise InputError(f"{path}: expected a table file: {', '.join(SUFFIXES)}.")
    encoding = _standard_encoding_name(options.encoding or "utf-8")
    # Batches are read lazily, so these errors can also come from inside the caller's block.
    try:
        with (
            input_file(path, encoding) as file,
            _open_by_suffix(file, expected_columns, options, streaming) as table,
        ):
            limits.check_size(path, 0, len(table.header))
            yield table
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding.upper()} text. Name its encoding, such as "
            f"{spell_option('encoding', 'cp1252')} or {spell_option('encoding', 'utf-16')}, "
            "or save it as 'CSV UTF-8'."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or truncated ({error}).") from error


def _standard_encoding_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise InputError(f"{spell_option('encoding', encoding)} is not an encoding.") from error


def _open_by_suffix(
    file: InputFile, expected_columns: Collection[str], options: FileOptions, streaming: bool
) -> AbstractContextManager[OpenTable]:
    suffix = Path(file.path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return open_parquet(file, _named_columns(expected_columns, options), streaming=streaming)
    if suffix == ".arff":
        return open_arff(file, streaming=streaming)
    if suffix in JSON_LINES_SUFFIXES:
        return open_json_lines(file, streaming=streaming)
    expected = None if options.no_header else set(map(fold_case, expected_columns))
    min_columns = len(expected_columns) if streaming else 0  # a model needs all of its columns
    if suffix == ".xlsx":
        return open_xlsx(file, expected, min_columns)
    return open_delimited(
        file,
        expected,
        min_columns=min_columns,
        streaming=streaming,
        allow_spaces=suffix in SPACE_SEPARATED_SUFFIXES,
    )


def _named_columns(expected_columns: Collection[str], options: FileOptions) -> set[str]:
    """Return the names of the columns that the caller or an option asks for, case-folded."""
    names = list(expected_columns)
    if isinstance(options, TableOptions):
        names += [*options.drop, *options.keep, *options.categories, *options.numbers]
        names += [options.images] if options.images else []
    return set(map(fold_case, names))
