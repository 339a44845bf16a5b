"""Open any tabular source as batches of cells. Training and prediction both start here."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nusa.io.cells import CellBatch, OpenTable, numbered_header, rows_per_batch
from nusa.io.frames import MATRIX_NDIM, as_rows, is_frame, is_record, is_record_list
from nusa.io.libraries import to_pandas
from nusa.io.names import fold_case, normalize_text
from nusa.io.options import FileOptions, TableOptions
from nusa.io.records import columns_to_frame, is_one_record, open_records
from nusa.io.surrogates import escape_surrogates
from nusa.io.table_files import JSON_LINES_SUFFIXES, open_table_file
from nusa.io.vectors import expand_expected_vectors, expand_found_vectors
from nusa.support.errors import InputError


@contextmanager
def open_source(
    source: Any, expected_columns: Collection[str], options: FileOptions, *, streaming: bool
) -> Iterator[OpenTable]:
    """Open a table file, a data frame, records or an array.

    Parameters
    ----------
    source : path, data frame, dict, Series, list of dicts, 2-D array-like or OpenTable
        A dict or Series gives values by column name. An array has no header.
    expected_columns : collection of str
        Names that the header is likely to have. They tell a file's header from a title above it.
    options : FileOptions
        How a file is written.
    streaming : bool
        Whether the caller reads new samples, one batch at a time. A file may then have any number
        of rows, and `expected_columns` are all the columns that the caller needs.

    Yields
    ------
    OpenTable
        Its batches can be read until the block ends. A column of lists of numbers has become the
        columns `name[0]`, `name[1]`, ...
    """
    with _open_cells(source, expected_columns, options, streaming) as table:
        if _may_hold_surrogates(source):
            used = expected_columns if streaming else _kept_columns(table, options)
            table = escape_surrogates(table, used)
        if streaming:
            yield expand_expected_vectors(table, expected_columns)
        else:
            yield expand_found_vectors(table, ignored=_columns_left_as_they_are(options))


def _may_hold_surrogates(source: Any) -> bool:
    """Return False where no string can have a lone surrogate, which saves looking for them."""
    if isinstance(source, str | PathLike):
        return any(suffix.lower() in JSON_LINES_SUFFIXES for suffix in Path(source).suffixes)
    if isinstance(source, pd.DataFrame):
        return any(map(_holds_python_objects, set(source.dtypes)))
    return not isinstance(source, OpenTable)


def _holds_python_objects(dtype: Any) -> bool:
    return dtype.kind == "O" and getattr(dtype, "storage", None) != "pyarrow"


def _columns_left_as_they_are(options: FileOptions) -> tuple[str, ...]:
    return (*options.drop, *options.categories) if isinstance(options, TableOptions) else ()


def _kept_columns(table: OpenTable, options: FileOptions) -> list[str]:
    dropped = set(map(fold_case, options.drop if isinstance(options, TableOptions) else ()))
    return [name for name in table.header if fold_case(name) not in dropped]


@contextmanager
def _open_cells(
    source: Any, expected_columns: Collection[str], options: FileOptions, streaming: bool
) -> Iterator[OpenTable]:
    if isinstance(source, str | PathLike):
        with open_table_file(Path(source), expected_columns, options, streaming=streaming) as table:
            yield table
    elif isinstance(source, OpenTable):
        yield source
    else:
        yield _open_memory(source, expected_columns, streaming)


def _open_memory(source: Any, expected_columns: Collection[str], streaming: bool) -> OpenTable:
    if is_frame(source):
        return _open_frame(to_pandas(source))
    if is_record(source, expected_columns):
        if isinstance(source, Mapping) and not is_one_record(source, expected_columns):
            return _open_frame(columns_to_frame(source))
        table = open_records([source], expected_columns, require_expected=False)
        return replace(table, name="The record")
    if is_record_list(source, expected_columns):
        return open_records(source, expected_columns, require_expected=streaming)
    return _open_array(as_rows(source), len(expected_columns))


def _open_frame(frame: pd.DataFrame) -> OpenTable:
    size = rows_per_batch(frame.shape[1])
    batches = (
        CellBatch.from_frame(frame.iloc[start : start + size], first_row=start + 1)
        for start in range(0, len(frame), size)
    )
    categorical = [
        position
        for position, dtype in enumerate(frame.dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    ]
    return OpenTable(
        name="The data frame",
        header=[normalize_text(str(name)) for name in frame.columns],
        batches=batches,
        declared_categorical=frozenset(categorical),
        n_rows=len(frame),
    )


def _open_array(rows: Any, n_expected: int) -> OpenTable:
    array = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if array.ndim != MATRIX_NDIM:
        raise InputError(
            f"Expected a data frame, or rows of {n_expected or 'some'} columns, not shape "
            f"{array.shape}."
        )
    # Left to infer their type, pandas fails on strings that are not valid Unicode.
    table = _open_frame(pd.DataFrame(array, dtype=object if array.dtype.kind in "OU" else None))
    return replace(table, name="The array", header=numbered_header(array.shape[1]), no_header=True)
