"""Read records, which give a sample's values by column name, as a service receives them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nusa.io.cells import CellBatch, OpenTable, rows_per_batch
from nusa.io.frames import is_record
from nusa.io.libraries import to_pandas
from nusa.io.limits import check_size
from nusa.io.names import fold_case, normalize_text
from nusa.io.vectors import ELEMENT_NAME, LIST_TYPES, vector_widths
from nusa.support.errors import InputError, format_names

Keys = tuple[Any, ...]  # of one record, in its order

NAME = "The list of records"


def open_records(
    items: Sequence[Any], expected_columns: Collection[str], require_expected: bool
) -> OpenTable:
    """Open a list of records as a table with a column for each key.

    An absent key is a missing value. With `require_expected`, an absent expected key is instead a
    problem of its record, whatever keys the other records have: it may well be misspelt.
    """
    records = [_as_mapping(item) if is_record(item, expected_columns) else None for item in items]
    required = _required_keys(expected_columns) if require_expected else []
    all_keys = dict.fromkeys(tuple(record) for record in records if record is not None)
    names_of = {keys: _column_names(keys, required) for keys in all_keys}
    header = list(dict.fromkeys(name for names in names_of.values() for name in names))
    header += [name for name in required if name not in header and f"{name}[0]" not in header]
    check_size(NAME, 0, len(header))
    required = [name for name in required if name in header]  # a vector may come as its elements
    batches = _batches(records, header, names_of, required)
    return OpenTable(name=NAME, header=header, batches=batches, n_rows=len(records))


def is_one_record(values: Mapping[Any, Any], expected_columns: Collection[str]) -> bool:
    """Return whether a dict is one sample, and not a sequence of samples for each column."""
    vectors = set(map(fold_case, vector_widths(expected_columns)))
    for key, value in values.items():
        if isinstance(value, str | bytes | Mapping) or not _has_length(value):
            return True
        is_vector = fold_case(str(key)) in vectors
        if is_vector and not any(isinstance(item, LIST_TYPES) for item in to_pandas(value)):
            return True
    return False


def columns_to_frame(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """Return the data frame of a dict that has a sequence of samples for each column."""
    converted = {name: to_pandas(values) for name, values in columns.items()}
    try:
        try:
            return pd.DataFrame(converted)
        except (UnicodeError, OverflowError):  # a bad cell, which is reported with its row later
            return pd.DataFrame(converted, dtype=object)
    except (TypeError, ValueError) as error:
        raise InputError(f"The dict is neither a record nor a table ({error}).") from error


def _has_length(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _as_mapping(record: Any) -> Mapping[Any, Any]:
    if hasattr(record, "_asdict"):
        return record._asdict()
    return record if isinstance(record, Mapping) else dict(record)


def _required_keys(expected_columns: Collection[str]) -> list[str]:
    """Return the expected columns, with one key in place of all elements of a vector."""
    vectors = vector_widths(expected_columns)
    others = [name for name in expected_columns if not ELEMENT_NAME.fullmatch(name)]
    return [*others, *vectors]


def _column_names(keys: Keys, required: list[str]) -> list[str]:
    """Return the column of each key. A required one that is absent may be in another case."""
    names = [normalize_text(str(key)) for key in keys]
    absent = {fold_case(name): name for name in set(required).difference(names)}
    exact = set(required)
    return [name if name in exact else absent.get(fold_case(name), name) for name in names]


def _batches(
    records: list[Mapping[Any, Any] | None],
    header: list[str],
    names_of: dict[Keys, list[str]],
    required: list[str],
) -> Iterator[CellBatch]:
    position_of = {name: position for position, name in enumerate(header)}
    positions = {keys: [position_of[name] for name in names] for keys, names in names_of.items()}
    problem_of = {keys: _describe_keys(names, required) for keys, names in names_of.items()}
    size = rows_per_batch(len(header))
    for start in range(0, len(records), size):
        batch = records[start : start + size]
        cells = np.full((len(batch), len(header)), None, object)
        problems = {}
        for row, record in enumerate(batch):
            if record is None:
                problems[row] = "it is not a record of values by column name"
                continue
            keys = tuple(record)
            cells[row, positions[keys]] = np.fromiter(record.values(), object, len(keys))
            if problem_of[keys]:
                problems[row] = problem_of[keys]
        row_numbers = start + 1 + np.arange(len(batch))
        yield CellBatch(row_numbers=row_numbers, columns=list(cells.T), problems=problems)


def _describe_keys(names: list[str], required: list[str]) -> str:
    """Return what is wrong with a record that has these columns, or ""."""
    present = set(names)
    if len(present) < len(names):
        return "the record has two keys for one column"
    if absent := [f"'{name}'" for name in required if name not in present]:
        return f"the record lacks {format_names(absent)}; give None for a missing value"
    return ""
