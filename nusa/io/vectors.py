"""Expand a column of lists of numbers, such as an embedding, into `name[0]`, `name[1]`, ..."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from nusa.io.cells import (
    MISSING_VALUES,
    CellBatch,
    OpenTable,
    cell_text,
    rows_per_batch,
    split_batches,
)
from nusa.io.limits import check_size
from nusa.support.arrays import Array

ELEMENT_NAME = re.compile(r"(.+)\[([0-9]{1,5})\]")
MIN_SAME_LENGTH_SHARE = 0.9  # lists that vary more, such as tags, are not vectors
LIST_TYPES = (list, tuple, np.ndarray)


def vector_widths(names: Collection[str]) -> dict[str, int]:
    """Return the length of each vector whose elements are among the names, by its name."""
    widths: dict[str, int] = {}
    for match in filter(None, map(ELEMENT_NAME.fullmatch, names)):
        name, element = match.groups()
        widths[name] = max(widths.get(name, 0), int(element) + 1)
    return widths


def expand_found_vectors(table: OpenTable, ignored: Collection[str]) -> OpenTable:
    """Return a training table with its vectors expanded, except in the `ignored` columns."""
    first = next(table.batches, None)
    if first is None:
        return table
    skipped = {position for name in ignored for position in table.matches(name)}
    widths = {
        position: width
        for position, cells in enumerate(first.columns)
        if position not in skipped and (width := _usual_width(cells))
    }
    return _expand(replace(table, batches=chain([first], table.batches)), widths)


def expand_expected_vectors(table: OpenTable, expected_columns: Collection[str]) -> OpenTable:
    """Return a new table with the vectors expanded that the training table had.

    The widths come from the names, so that no row decides how another is read.
    """
    widths = {
        position: width
        for name, width in vector_widths(expected_columns).items()
        if not table.matches(f"{name}[0]")
        for position in table.matches(name)
    }
    return _expand(table, widths)


def _usual_width(cells: Array) -> int:
    """Return the length of nearly all of a column's lists of numbers, or 0 if there is none."""
    if cells.dtype != object:
        return 0
    present = (cell for cell in cells if not _is_missing(cell))
    first = next(present, None)
    if not isinstance(first, LIST_TYPES):
        return 0
    lengths = Counter(len(_numbers_in(cell)) for cell in chain([first], present))
    [(width, count)] = lengths.most_common(1)
    return width if count >= MIN_SAME_LENGTH_SHARE * lengths.total() else 0


def _is_missing(cell: Any) -> bool:
    return not isinstance(cell, LIST_TYPES) and cell_text(cell) in MISSING_VALUES


def _numbers_in(cell: Any) -> Array:
    """Return the numbers of a flat list, with NaN for None. Any other cell has no numbers."""
    try:
        values = np.asarray(cell)
        if values.ndim == 1 and values.dtype.kind in "biufO":
            return values.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    return np.empty(0)


def _expand(table: OpenTable, widths: Mapping[int, int]) -> OpenTable:
    """Return the table with the column at each of these positions split into that many."""
    if not widths:
        return table
    header: list[str] = []
    categorical = set()
    for position, name in enumerate(table.header):
        if position in widths:
            header += [f"{name}[{element}]" for element in range(widths[position])]
            continue
        if position in table.declared_categorical:
            categorical.add(len(header))
        header.append(name)
    check_size(table.name, 0, len(header))

    batches = split_batches(table.batches, rows_per_batch(len(header)))
    return replace(
        table,
        header=header,
        batches=(_expand_batch(batch, table.header, widths) for batch in batches),
        declared_categorical=frozenset(categorical),
    )


def _expand_batch(batch: CellBatch, header: list[str], widths: Mapping[int, int]) -> CellBatch:
    columns = []
    problems = dict(batch.problems)
    for position, cells in enumerate(batch.columns):
        if position not in widths:
            columns.append(cells)
            continue
        width = widths[position]
        vectors = np.full((len(cells), width), np.nan)
        for row, cell in enumerate(cells):
            if len(values := _numbers_in(cell)) == width:
                vectors[row] = values
            elif not _is_missing(cell):
                why = f"column '{header[position]}' is not a list of {width} numbers"
                problems.setdefault(row, why)
        columns.extend(vectors.T)
    return batch._replace(columns=columns, problems=problems)
