"""Apply a fitted schema to one open table. This is the work behind `TableSchema.transform`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nusa.io.cells import CellBatch, OpenTable, carried_text, cell_text, refuse_row_problems
from nusa.io.mixed_marks import find_mixed_marks, settle_by_row
from nusa.io.number_columns import INVALID, FittedNumberParser, Notation, NumberParser
from nusa.io.percentages import as_fractions
from nusa.preprocessing.categories import CategoryMatcher
from nusa.preprocessing.column_matching import locate_columns
from nusa.preprocessing.parsing import ParsedColumns, parse_batch
from nusa.preprocessing.schema import FeatureColumn, Schema
from nusa.preprocessing.text_columns import join_texts
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.spreadsheet import unescape_formula

MAX_TEXTS_PER_BATCH = 8192  # a text's embedding takes far more memory than its cell
MAX_FRACTION_DIGITS = 1  # before the decimal mark: 300% is 3.0


class TableBatch(NamedTuple):
    """Consecutive rows of a table, transformed."""

    x: Array  # (rows, features)
    texts: list[str]  # the joined cells of the text columns, if there are any
    problems: dict[int, str]  # why a row cannot be used, by its index in the batch
    category_cells: dict[int, Array]  # the text of each categorical feature, by feature index
    carried: dict[str, Array]  # the text of the columns to carry, by name
    cells: dict[str, Array]  # every column as the table has it, by name


class TableTransformer:
    """Turns the cells of one table into the matrix that a schema describes.

    An index is a column of the matrix, and a position is a column of the table.
    """

    def __init__(
        self,
        table: OpenTable,
        schema: Schema,
        decimal: str | None = None,
        carry: Sequence[str] = (),
    ) -> None:
        self.table = table
        self.parser = NumberParser(table, decimal)
        if decimal is None and schema.decimal is not None:
            self.parser = FittedNumberParser(table, schema.decimal, schema.delimiter)
        positions = locate_columns(table, schema)
        self.positions = positions[: len(schema.columns)]
        self.text_positions = positions[len(schema.columns) :]
        self.unescapes_texts = schema.unescapes_texts
        self.carried_positions = [table.find(name, spell_option("carry")) for name in carry]
        self.matchers = {
            index: CategoryMatcher(schema.columns[index]) for index in schema.categorical
        }
        self.categorical_positions = [self.positions[index] for index in self.matchers]
        self.notations = {
            position: Notation(unit=column.unit, digits=column.digits)
            for position, column in zip(self.positions, schema.columns, strict=True)
            if column.categories is None
        }
        self.fraction_positions = {
            position
            for position, column in zip(self.positions, schema.columns, strict=True)
            if table.has_percentages and _may_hold_fractions(column)
        }

    def to_matrix(self, parsed: ParsedColumns) -> Array:
        """Return the matrix of parsed columns: a whole training table, or a batch to predict."""
        x = np.empty((len(parsed.row_numbers), len(self.positions)))
        for index, position in enumerate(self.positions):
            if index in self.matchers:
                column = parsed.texts[position]
                x[:, index] = self.matchers[index].codes(column.texts)[column.codes]
            else:
                x[:, index] = parsed.numbers[position]
        return x

    def transform_batches(self, lenient: bool) -> Iterator[TableBatch]:
        """Read the table to its end. Unless `lenient`, a cell that is not a number is an error."""
        for batch in self.table.batches:
            if not self.text_positions:
                yield self._transform(batch, lenient)
                continue
            for start in range(0, batch.n_rows, MAX_TEXTS_PER_BATCH):
                rows = slice(start, start + MAX_TEXTS_PER_BATCH)
                yield self._transform(batch.take(rows), lenient)

    def _transform(self, batch: CellBatch, lenient: bool) -> TableBatch:
        self.parser.detect_decimal_mark(batch, self.notations)
        features = self._with_fractions(batch)
        parsed = parse_batch(features, self.parser, self.notations, self.categorical_positions)
        if isinstance(self.parser, FittedNumberParser):
            settle_by_row(self.table, features, parsed.numbers, self.notations)
        if not lenient:
            refuse_row_problems(self.table, batch)
        problems = dict(batch.problems)
        for row, position, reason in self._invalid_cells(features, parsed):
            if not lenient:
                place = self.table.describe_cell(batch.row_numbers[row], position)
                raise InputError(f"{place}: {reason}. Correct it.")
            problems.setdefault(row, f"column '{self.table.header[position]}': {reason}")
        texts = [list(map(cell_text, batch.columns[position])) for position in self.text_positions]
        if self.unescapes_texts:
            texts = [list(map(unescape_formula, column)) for column in texts]
        return TableBatch(
            x=self.to_matrix(parsed),
            texts=join_texts(texts),
            problems=problems,
            category_cells={
                index: parsed.texts[self.positions[index]].to_array() for index in self.matchers
            },
            carried={
                self.table.header[position]: carried_text(batch.columns[position])
                for position in self.carried_positions
            },
            cells=dict(zip(self.table.header, batch.columns, strict=True)),
        )

    def _with_fractions(self, batch: CellBatch) -> CellBatch:
        """Return the batch with 0.172 for a workbook's 17.2%, where training had fractions."""
        columns = list(batch.columns)
        for position in self.fraction_positions:
            columns[position] = as_fractions(columns[position])
        return batch._replace(columns=columns)

    def _invalid_cells(
        self, batch: CellBatch, parsed: ParsedColumns
    ) -> Iterator[tuple[int, int, str]]:
        """Yield the row, the position and the fault of each cell that should be a number."""
        for position, values in parsed.numbers.items():
            for row in np.flatnonzero(values == INVALID).tolist():
                cell = batch.columns[position][row]
                yield row, position, self.parser.describe_invalid(cell, self.notations[position])
        if isinstance(self.parser, FittedNumberParser):
            yield from find_mixed_marks(batch.columns, parsed.numbers, self.parser)


def _may_hold_fractions(column: FeatureColumn) -> bool:
    """Return whether the training cells may have been percentages stored as fractions."""
    if column.categories is not None:
        return not any(category.endswith("%") for category in column.categories)
    is_small = column.digits is None or column.digits[1] <= MAX_FRACTION_DIGITS
    return column.unit is None and is_small
