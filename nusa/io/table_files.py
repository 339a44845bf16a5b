"""Open a table file with the reader that its suffix calls for."""

import codecs
import gzip
import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from nusa.io import limits
from nusa.io.cells import OpenTable
from nusa.io.names import fold_case
from nusa.io.options import FileOptions
from nusa.io.text_files import open_delimited
from nusa.io.typed_files import open_arff, open_parquet, open_xlsx
from nusa.support.errors import InputError, spell_option

SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".arff", ".gz", ".xlsx", ".parquet")
SPACE_SEPARATED_SUFFIXES = (".data", ".txt")  # these may have spaces in place of a delimiter


def is_table_file(path: Path) -> bool:
    """Return whether the path has the suffix of a table, and is not a folder."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


@contextmanager
def open_table_file(
    path: Path, expected_columns: Collection[str], options: FileOptions, *, streaming: bool
) -> Iterator[OpenTable]:
    """Open a CSV, TSV, ARFF, xlsx or Parquet file. `open_source` describes the parameters."""
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not is_table_file(path):
        raise InputError(f"{path}: expected a table file: {', '.join(SUFFIXES)}.")
    expected = None if options.no_header else {fold_case(name) for name in expected_columns}
    encoding = _standard_encoding_name(options.encoding or "utf-8")
    # Batches are read lazily, so these errors can also come from inside the caller's block.
    try:
        with _open_by_suffix(path, expected, encoding, streaming) as table:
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
    path: Path, expected: set[str] | None, encoding: str, streaming: bool
) -> AbstractContextManager[OpenTable]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        return open_parquet(path, streaming=streaming)
    if suffix == ".xlsx":
        return open_xlsx(path, expected)
    if suffix == ".arff":
        return open_arff(path, encoding, streaming=streaming)
    allow_spaces = suffix in SPACE_SEPARATED_SUFFIXES
    return open_delimited(path, expected, encoding, streaming=streaming, allow_spaces=allow_spaces)
