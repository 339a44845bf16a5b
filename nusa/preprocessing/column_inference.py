"""Decide which columns of a training table are features, and of which type."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nusa.io.cells import OpenTable
from nusa.io.names import fold_case
from nusa.io.numbers import INVALID, NumberParser
from nusa.io.options import TableOptions
from nusa.preprocessing.categories import find_categories
from nusa.preprocessing.column_types import (
    ColumnType,
    RowNumbers,
    detect_row_numbers,
    infer_column_type,
)
from nusa.preprocessing.parsing import ParsedColumns, parse_table
from nusa.preprocessing.schema import Column
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger

# What pandas and R call a column that has no name.
UNNAMED = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.[0-9]+")
MAX_NAMES_IN_WARNING = 12


@dataclass(frozen=True)
class TrainingTable:
    """All rows of a table, parsed. Columns are given by their position in the header."""

    source: OpenTable  # for its header and for messages; its batches are used up
    parser: NumberParser
    columns: ParsedColumns
    candidates: list[int]  # the columns that may become features
    forced_categorical: set[int]  # by the option `categories`, or by the source's own types
    forced_kept: set[int]  # by the option `keep`
    text_position: int | None  # the column to embed


def load_training_table(
    table: OpenTable,
    options: TableOptions,
    logger: ProgressLogger,
    *,
    reserved: Collection[int] = (),
    reserved_as_text: Collection[int] = (),
) -> TrainingTable:
    """Read an open table to its end.

    The `reserved` and `reserved_as_text` columns, such as times and labels, are read but are not
    features. The latter stay text even if they hold numbers.
    """
    text_position = table.find(options.text, spell_option("text")) if options.text else None
    dropped = table.find_all(options.drop, spell_option("drop"))
    forced_kept = table.find_all(options.keep, spell_option("keep"))
    forced_categorical = table.find_all(options.categories, spell_option("categories"))
    forced_categorical |= table.declared_categorical

    textual = set(reserved_as_text)
    if text_position is not None:
        textual.add(text_position)
    not_features = [*textual, *reserved]
    candidates = _candidate_positions(table, dropped.union(not_features), logger)
    textual |= forced_categorical.intersection(candidates)

    parser = NumberParser(table, options.decimal)
    return TrainingTable(
        source=table,
        parser=parser,
        columns=parse_table(table, parser, [*candidates, *not_features], textual),
        candidates=candidates,
        forced_categorical=forced_categorical,
        forced_kept=forced_kept,
        text_position=text_position,
    )


def _candidate_positions(table: OpenTable, excluded: set[int], logger: ProgressLogger) -> list[int]:
    positions = []
    for position, name in enumerate(table.header):
        if position in excluded:
            continue
        if UNNAMED.fullmatch(fold_case(name)):
            logger.warning(f"Column {position + 1} has no name (row numbers?) and is left out.")
        else:
            positions.append(table.find(name, "a feature"))  # refuses a repeated name
    return positions


class ColumnInference:
    """Infers the feature columns of a table with the labels `y`, and records each choice."""

    def __init__(self, table: TrainingTable, y: Array) -> None:
        self.table = table
        self.y = y
        self.dropped: dict[str, str] = {}  # the reason, by column name
        self._warnings: dict[str, list[str]] = defaultdict(list)  # column names, by template

    def infer_columns(self) -> tuple[Column, ...]:
        """Return the feature columns, in the table's order."""
        columns = []
        for position in self.table.candidates:
            if position in self.table.columns.numbers:
                column = self._numeric_column(position)
            else:
                column = self._categorical_column(position)
            if column is not None:
                columns.append(column)
        return tuple(columns)

    def log_choices(self, logger: ProgressLogger) -> None:
        """Log one line for each kind of choice, with its columns and the option that changes it."""
        for template, names in self._warnings.items():
            logger.warning(template.format(format_names(names, MAX_NAMES_IN_WARNING)))

    def _numeric_column(self, position: int) -> Column | None:
        name = self.table.source.header[position]
        values = self.table.columns.numbers[position]
        if position in self.table.forced_kept:
            return Column(name)
        if np.isnan(values).all():
            self._drop_empty(name)
            return None
        row_numbers = detect_row_numbers(name, values, self.y)
        if row_numbers is RowNumbers.MAYBE:
            raise InputError(
                f"{self.table.source.name}: column '{name}' looks like row numbers, which can leak "
                f"the labels. Use {spell_option('drop', name)}, or {spell_option('keep', name)} if "
                "it is a measurement."
            )
        if row_numbers is RowNumbers.YES:
            self.dropped[name] = "row numbers"
            self._warn("Left out as row numbers: {}.", f"{spell_option('keep')} keeps one.", name)
            return None
        return Column(name)

    def _categorical_column(self, position: int) -> Column | None:
        name = self.table.source.header[position]
        texts, counts = self.table.columns.texts[position].value_counts()
        if not texts:
            self._drop_empty(name)
            return None
        if position in self.table.forced_categorical:
            return Column(name, find_categories(texts, merge_spellings=False))

        column_type = infer_column_type(texts, counts)
        if column_type is ColumnType.NUMBERS:
            raise self._invalid_number_error(position)
        if column_type is not ColumnType.CATEGORIES:
            self.dropped[name] = column_type.value
            advice = (
                f"{spell_option('text')}, {spell_option('categories')} or {spell_option('time')} "
                "puts such a column to use."
            )
            self._warn("Left out: {}.", advice, f"{name} ({column_type.value})")
            return None

        categories = find_categories(texts, merge_spellings=True)
        self._warn("Read as categories: {}.", f"{spell_option('drop')} leaves one out.", name)
        if len(categories) < len(texts):
            advice = f"{spell_option('categories')} keeps spellings apart."
            self._warn("Letter case is ignored in {}.", advice, name)
        return Column(name, categories)

    def _invalid_number_error(self, position: int) -> InputError:
        """Return the error for the first cell of a mostly numeric column that is not a number."""
        parser = self.table.parser
        column = self.table.columns.texts[position]
        is_invalid = parser.parse(np.array(column.texts, object)) == INVALID
        row = int(is_invalid[column.codes].argmax())
        cell = column.texts[column.codes[row]]
        row_number = self.table.columns.row_numbers[row]
        return parser.invalid_cell_error(cell, row_number, position, suggest_options=True)

    def _drop_empty(self, name: str) -> None:
        self.dropped[name] = "empty"
        self._warnings["Left out as empty: {}."].append(name)

    def _warn(self, template: str, advice: str, name: str) -> None:
        self._warnings[f"{template} {advice}"].append(name)
