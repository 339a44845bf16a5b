"""Parse raw cells into numeric columns and text columns.

Prediction calls `parse_batch` on one batch at a time. Training calls `parse_table`, which calls
`parse_batch` too and joins the results.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from nusa.io.cells import MISSING_VALUES, CellBatch, OpenTable, cell_text, refuse_row_problems
from nusa.io.limits import check_size
from nusa.io.number_columns import INVALID, PLAIN, Notation, NumberParser
from nusa.io.numbers import split_quantity
from nusa.io.percentages import Percentage
from nusa.support.arrays import Array
from nusa.support.errors import InputError

CELLS_SAMPLED_FOR_NUMBERS = 9
MIN_CODE_DIGITS = 3  # 01 to 12 are more often months or hours than codes
ZERO_PADDED = re.compile(r"\x000[0-9]{2}")  # among cells that each follow a null character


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
            codes, values = pd.factorize(np.array(list(map(cell_text, cells)), object))
        return cls(codes=codes, texts=[cell_text(value) for value in values])

    def to_array(self) -> Array:
        """Return the text of each row, as an array of objects."""
        return np.array(self.texts, object)[self.codes]

    def to_list(self) -> list[str]:
        """Return the text of each row."""
        return self.to_array().tolist()

    def value_counts(self, missing: Collection[str] = MISSING_VALUES) -> tuple[list[str], Array]:
        """Return the texts other than missing values, and how often each occurs."""
        counts = np.bincount(self.codes, minlength=len(self.texts))
        present = [
            code for code, text in enumerate(self.texts) if text not in missing and counts[code]
        ]
        return [self.texts[code] for code in present], counts[present]


@dataclass(frozen=True)
class ParsedColumns:
    """Some columns of a table, by their position in its header."""

    row_numbers: Array  # as an editor or a spreadsheet shows them
    numbers: dict[int, Array]  # float64, with NaN for a missing value
    texts: dict[int, TextColumn]


def parse_batch(
    batch: CellBatch, parser: NumberParser, numeric: Mapping[int, Notation], textual: Iterable[int]
) -> ParsedColumns:
    """Parse the columns at these positions. A numeric column has `INVALID` for a non-number."""
    return ParsedColumns(
        row_numbers=batch.row_numbers,
        numbers={
            position: parser.parse(batch.columns[position], notation)
            for position, notation in numeric.items()
        },
        texts={position: TextColumn.from_cells(batch.columns[position]) for position in textual},
    )


def parse_table(
    table: OpenTable,
    parser: NumberParser,
    positions: Sequence[int],
    textual: Collection[int],
    may_be_codes: Collection[int] = (),
) -> ParsedColumns:
    """Read all rows of the columns at `positions`, keeping no raw cells.

    The `textual` columns are text. Any other is numeric if it has only plain numbers and missing
    values. A column of `may_be_codes` is also text if it has codes such as 01234.
    """
    numbers: dict[int, list[Array]] = {p: [] for p in positions if p not in textual}
    texts = {position: _TextColumnBuilder() for position in textual}
    row_numbers = []
    n_rows = 0
    for batch in table.batches:
        refuse_row_problems(table, batch)
        check_size(table.name, n_rows + batch.n_rows, len(positions), at_least=True)
        if not parser.decimal_mark:
            likely_numeric = [p for p in numbers if _starts_with_numbers(batch.columns[p])]
            parser.detect_decimal_mark(batch, likely_numeric)
        parsed = parse_batch(batch, parser, dict.fromkeys(numbers, PLAIN), textual)

        for position, values in list(parsed.numbers.items()):
            cells = batch.columns[position]
            has_codes = position in may_be_codes and _has_padded_codes(cells)
            if has_codes or _has_invalid_cell(parser, cells, values):
                del parsed.numbers[position]
                earlier = [_with_decimal_mark(part, parser.mark) for part in numbers.pop(position)]
                texts[position] = _TextColumnBuilder(earlier)
        for position in texts.keys() - parsed.texts.keys():
            parsed.texts[position] = _with_decimal_mark(batch.columns[position], parser.mark)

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

    def __init__(self, first_batches: Iterable[TextColumn] = ()) -> None:
        self.code_of = {"": 0}
        self.batches: list[Array] = []
        for column in first_batches:
            self.append(column)

    def append(self, column: TextColumn) -> None:
        code_of = self.code_of
        new_codes = [code_of.setdefault(text, len(code_of)) for text in column.texts]
        self.batches.append(np.array(new_codes, np.int32)[column.codes])

    def build(self) -> TextColumn:
        return TextColumn(codes=np.concatenate(self.batches), texts=list(self.code_of))


def _has_invalid_cell(parser: NumberParser, cells: Array, values: Array) -> bool:
    return bool((values == INVALID).any() or len(parser.find_slips(cells, values)))


def _with_decimal_mark(cells: Array, mark: str) -> TextColumn:
    """Return cells as text, in which typed numbers have the table's decimal mark."""
    if mark != ".":
        typed = (float, Percentage)
        texts = [cell_text(c).replace(".", mark) if isinstance(c, typed) else c for c in cells]
        cells = np.fromiter(texts, object, len(cells))
    return TextColumn.from_cells(cells)


def _first_texts(cells: Array) -> list[str]:
    """Return the first few cells that are not missing."""
    present = (text for text in map(cell_text, cells) if text not in MISSING_VALUES)
    return list(islice(present, CELLS_SAMPLED_FOR_NUMBERS))


def _starts_with_numbers(cells: Array) -> bool:
    """Return whether most of the first non-missing cells are numbers, with or without a unit."""
    if cells.dtype != object:
        return True
    quantities = list(map(split_quantity, _first_texts(cells)))
    n_numbers = sum(quantity is not None and not quantity.is_labelled for quantity in quantities)
    return n_numbers > len(quantities) / 2


def _has_padded_codes(cells: Array) -> bool:
    """Return whether the cells start as rows of digits, and any of them has a leading zero."""
    if cells.dtype != object:
        return False
    first = _first_texts(cells)
    if sum(len(text) >= MIN_CODE_DIGITS and text.isdigit() for text in first) <= len(first) / 2:
        return False
    try:
        joined = "\0".join(cells)
    except TypeError:
        joined = "\0".join(cell for cell in cells if isinstance(cell, str))
    return bool(ZERO_PADDED.search("\0" + joined))
