"""Parse raw cells into numeric columns and text columns.

Prediction calls `parse_batch` on one batch at a time. Training calls `parse_table`, which calls
`parse_batch` too and joins the results.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from nusa.io.cells import MISSING_VALUES, CellBatch, OpenTable, cell_text, refuse_row_problems
from nusa.io.limits import check_size
from nusa.io.numbers import INVALID, NumberParser, is_number
from nusa.support.arrays import Array
from nusa.support.errors import InputError

CELLS_SAMPLED_FOR_NUMBERS = 9


class TextColumn(NamedTuple):
    """A column of text that stores a repeated text only once. Row i is `texts[codes[i]]`."""

    codes: Array
    texts: list[str]

    @classmethod
    def from_cells(cls, cells: Array) -> Self:
        """Return the normalised text of raw cells."""
        try:
            codes, values = pd.factorize(cells, use_na_sentinel=False)
        except TypeError:  # cells that hold lists cannot be hashed
            codes, values = pd.factorize(np.array(list(map(str, cells)), object))
        return cls(codes=codes, texts=[cell_text(value) for value in values])

    def to_array(self) -> Array:
        """Return the text of each row, as an array of objects."""
        return np.array(self.texts, object)[self.codes]

    def to_list(self) -> list[str]:
        """Return the text of each row."""
        return self.to_array().tolist()

    def value_counts(self) -> tuple[list[str], Array]:
        """Return the texts other than missing values, and how often each occurs."""
        counts = np.bincount(self.codes, minlength=len(self.texts))
        present = [
            code
            for code, text in enumerate(self.texts)
            if text not in MISSING_VALUES and counts[code]
        ]
        return [self.texts[code] for code in present], counts[present]


@dataclass(frozen=True)
class ParsedColumns:
    """Some columns of a table, by their position in its header."""

    row_numbers: Array  # as an editor or a spreadsheet shows them
    numbers: dict[int, Array]  # float64, with NaN for a missing value
    texts: dict[int, TextColumn]


def parse_batch(
    batch: CellBatch, parser: NumberParser, numeric: Iterable[int], textual: Iterable[int]
) -> ParsedColumns:
    """Parse the columns at these positions. A numeric column has `INVALID` for a non-number."""
    return ParsedColumns(
        row_numbers=batch.row_numbers,
        numbers={position: parser.parse(batch.columns[position]) for position in numeric},
        texts={position: TextColumn.from_cells(batch.columns[position]) for position in textual},
    )


def check_numbers(
    batch: CellBatch, parser: NumberParser, numbers: dict[int, Array], suggest_options: bool
) -> None:
    """Raise `InputError` for the first `INVALID` cell among these parsed columns of the batch."""
    for position, values in numbers.items():
        invalid = values == INVALID
        if invalid.any():
            row = int(invalid.argmax())
            cell = batch.columns[position][row]
            raise parser.invalid_cell_error(cell, batch.row_numbers[row], position, suggest_options)


def parse_table(
    table: OpenTable, parser: NumberParser, positions: Sequence[int], textual: Collection[int]
) -> ParsedColumns:
    """Read all rows of the columns at `positions`, keeping no raw cells.

    The `textual` columns are text. Any other is numeric if the first batch in which it has values
    has only numbers in it; a later cell that is not a number is then an error.
    """
    numbers: dict[int, list[Array]] = {p: [] for p in positions if p not in textual}
    texts = {position: _TextColumnBuilder() for position in textual}
    undecided = set(numbers)  # the columns that have had only missing values so far
    row_numbers = []
    n_rows = 0
    for batch in table.batches:
        refuse_row_problems(table, batch)
        check_size(table.name, n_rows + batch.n_rows, len(positions), at_least=True)
        likely_numeric = [p for p in numbers if _starts_with_numbers(batch.columns[p])]
        parser.detect_decimal_mark(batch, likely_numeric)
        parsed = parse_batch(batch, parser, numeric=numbers, textual=texts)

        for position in [p for p in undecided if not np.isnan(parsed.numbers[p]).all()]:
            undecided.remove(position)
            if (parsed.numbers[position] == INVALID).any():
                del numbers[position], parsed.numbers[position]
                texts[position] = _TextColumnBuilder(n_empty_rows=n_rows)
                parsed.texts[position] = TextColumn.from_cells(batch.columns[position])
        check_numbers(batch, parser, parsed.numbers, suggest_options=True)

        for position, values in parsed.numbers.items():
            numbers[position].append(values)
        for position, column in parsed.texts.items():
            texts[position].append(column)
        row_numbers.append(batch.row_numbers)
        n_rows += batch.n_rows
    if not row_numbers:
        raise InputError(f"{table.name} has a header but no rows.")
    # `pop` frees the batches of each column as it is joined, so the table is never held twice.
    return ParsedColumns(
        row_numbers=np.concatenate(row_numbers),
        numbers={position: np.concatenate(numbers.pop(position)) for position in list(numbers)},
        texts={position: texts.pop(position).build() for position in list(texts)},
    )


class _TextColumnBuilder:
    """Joins the batches of a text column, giving each distinct text one code."""

    def __init__(self, n_empty_rows: int = 0) -> None:
        self.code_of = {"": 0}
        self.batches: list[Array] = [np.zeros(n_empty_rows, np.int32)]

    def append(self, column: TextColumn) -> None:
        code_of = self.code_of
        new_codes = [code_of.setdefault(text, len(code_of)) for text in column.texts]
        self.batches.append(np.array(new_codes, np.int32)[column.codes])

    def build(self) -> TextColumn:
        return TextColumn(codes=np.concatenate(self.batches), texts=list(self.code_of))


def _starts_with_numbers(cells: Array) -> bool:
    """Return whether most of the first non-missing cells are numbers."""
    if cells.dtype != object:
        return True
    present = (text for text in map(cell_text, cells) if text not in MISSING_VALUES)
    sample = list(islice(present, CELLS_SAMPLED_FOR_NUMBERS))
    return sum(map(is_number, sample)) > len(sample) / 2
