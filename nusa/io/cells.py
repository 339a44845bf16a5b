"""An open table: its header, and its raw cells in batches of rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import chain, count, takewhile
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nusa.io.names import fold_case, normalize_text
from nusa.support.arrays import Array
from nusa.support.errors import InputError, did_you_mean
from nusa.support.spreadsheet import escape_formula

CELLS_PER_BATCH = 200_000  # the cells in a batch
MIN_BATCH_ROWS = 10
MAX_PRINTED_BITS = 1024  # of an integer: `str` refuses very long ones
# The ways to write a missing value. pandas reads all of them as missing, except "?".
MISSING_VALUES = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
)
# In lower case; missing values only among numbers. A dash is not one: in accounts it means zero.
PLACEHOLDERS = frozenset({"\\n", "null", "n.a."})


class CellBatch(NamedTuple):
    """Consecutive rows of a table, stored by column."""

    row_numbers: Array  # as an editor or a spreadsheet shows them
    columns: Sequence[Array]  # each has a numeric dtype, or holds strings or other objects
    problems: Mapping[int, str] = MappingProxyType({})  # why a whole row is unusable, by its index

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, first_row: int) -> Self:
        """Return the cells of a data frame, with its rows numbered from `first_row`."""
        return cls(
            row_numbers=first_row + np.arange(len(frame)),
            columns=[_series_cells(series) for _, series in frame.items()],
        )

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.row_numbers)

    def take(self, rows: slice) -> "CellBatch":
        """Return a slice of the rows."""
        kept = range(self.n_rows)[rows]
        return CellBatch(
            row_numbers=self.row_numbers[rows],
            columns=[column[rows] for column in self.columns],
            problems={kept.index(row): why for row, why in self.problems.items() if row in kept},
        )


@dataclass
class OpenTable:
    """A table that is being read. Its batches can be iterated over once.

    Attributes
    ----------
    name : str
        What messages call the table: its path, or "The data frame".
    header : list of str
        The column names.
    batches : iterator of CellBatch
        The rows.
    delimiter : str
        The separator of a text file. Other sources have ",".
    is_delimited : bool
        Whether the source is a text file with that separator.
    declared_categorical : frozenset of int
        The positions of the columns that the source itself marks as categorical.
    no_header : bool
        Whether the source has no column names, so that `header` is "1", "2", ...
    has_percentages : bool
        Whether a cell may be a `Percentage`, as in a workbook with a percent format.
    n_rows : int or None
        The number of rows, if it is known before they are read.
    """

    name: str
    header: list[str]
    batches: Iterator[CellBatch]
    delimiter: str = ","
    is_delimited: bool = False
    declared_categorical: frozenset[int] = frozenset()
    no_header: bool = False
    has_percentages: bool = False
    n_rows: int | None = None

    @cached_property
    def _positions_by_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(fold_case(name), []).append(position)
        return positions

    def matches(self, name: str) -> list[int]:
        """Return the positions of the columns of this name, ignoring case if none is exact."""
        positions = self._positions_by_name
        folded = fold_case(name)
        any_case = positions.get(folded) or positions.get(escape_formula(folded), [])
        exact = [position for position in any_case if self.header[position] == normalize_text(name)]
        return exact or any_case

    def find(self, name: str, purpose: str) -> int:
        """Return the position of the one column of this name. `purpose` is for the message."""
        positions = self.matches(name)
        if not positions:
            hint = did_you_mean(name, filter(None, self.header))
            raise InputError(f"{self.name} has no column '{name}' ({purpose}). {hint}")
        if len(positions) > 1:
            raise InputError(
                f"{self.name} has {len(positions)} columns named '{name}'. Rename one."
            )
        return positions[0]

    def find_all(self, names: Iterable[str], purpose: str) -> set[int]:
        """Return the positions of all columns of these names, even if several share a name.

        The name of a column of vectors stands for all of its elements.
        """
        positions: set[int] = set()
        for name in names:
            found = self.matches(name) or self._vector_elements(name)
            positions.update(found or [self.find(name, purpose)])
        return positions

    def _vector_elements(self, name: str) -> list[int]:
        elements = (self.matches(f"{name}[{element}]") for element in count())
        return list(chain.from_iterable(takewhile(bool, elements)))

    def describe_cell(self, row_number: int, position: int) -> str:
        """Return the table, row and column of a cell, for a message."""
        return f"{self.name}, row {row_number}, column '{self.header[position]}'"


def refuse_row_problems(table: OpenTable, batch: CellBatch) -> None:
    """Raise `InputError` for the first of the batch's `problems`, where every row is needed."""
    if batch.problems:
        row = min(batch.problems)
        raise InputError(f"{table.name}, row {batch.row_numbers[row]}: {batch.problems[row]}.")


def split_batches(batches: Iterable[CellBatch], max_rows: int) -> Iterator[CellBatch]:
    """Yield the same rows in batches of at most `max_rows`."""
    for batch in batches:
        for start in range(0, batch.n_rows, max_rows):
            yield batch.take(slice(start, start + max_rows))


def rows_per_batch(n_columns: int) -> int:
    """Return how many rows of this width go into a batch."""
    return max(MIN_BATCH_ROWS, CELLS_PER_BATCH // max(n_columns, 1))


def numbered_header(n_columns: int) -> list[str]:
    """Return the names "1", "2", ... for the columns of a table without a header."""
    return [str(position + 1) for position in range(n_columns)]


def cell_text(cell: Any) -> str:
    """Return a cell as normalised text: "" if it is missing, and "2" for both 2 and 2.0."""
    if isinstance(cell, str):
        return normalize_text(cell)
    if pd.isna(cell) is True:  # for a cell that holds a list, isna gives an array
        return ""
    if isinstance(cell, int) and cell.bit_length() > MAX_PRINTED_BITS:
        return f"{Decimal(cell):.6e}"
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return normalize_text(str(cell))


def carried_text(cells: Array) -> Array:
    """Return cells as text. Strings are not normalised, so that an id comes back as it was."""
    return np.array([cell if isinstance(cell, str) else cell_text(cell) for cell in cells], object)


def _series_cells(series: pd.Series) -> Array:
    is_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf"
    return series.to_numpy() if is_numeric else series.to_numpy(object)
