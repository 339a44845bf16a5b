"""Decide which columns of a training table are features, and of which type."""

import math
from collections import defaultdict

import numpy as np

from nusa.io.cells import MISSING_VALUES, PLACEHOLDERS, CellBatch
from nusa.io.number_columns import INVALID, Notation, count_digits
from nusa.io.numbers import split_quantity
from nusa.preprocessing.categories import find_categories, missing_values
from nusa.preprocessing.column_types import (
    FEW_VALUES,
    ColumnType,
    find_unit,
    holds_identifiers,
    infer_column_type,
)
from nusa.preprocessing.dates import holds_numeric_dates
from nusa.preprocessing.identifiers import names_people
from nusa.preprocessing.row_numbers import RowNumbers, detect_row_numbers
from nusa.preprocessing.schema import FeatureColumn
from nusa.preprocessing.training_table import TrainingTable
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger
from nusa.support.spreadsheet import unescape_formula

MAX_NAMES_IN_WARNING = 12
MAX_QUESTIONS_SHOWN = 12  # beyond these, a message gives only the names of the columns
MAX_VALUES_SAMPLED = 2000


class ColumnInference:
    """Infers the feature columns of a table with the labels `y`, and records each choice.

    A column of text that holds numbers, such as "$5", gets its numbers in `table.columns`.
    """

    def __init__(self, table: TrainingTable, y: Array) -> None:
        self.table = table
        self.y = y
        self.dropped: dict[str, str] = {}  # the reason, by column name
        self._warnings: dict[str, list[str]] = defaultdict(list)  # column names, by template

    def infer_columns(self) -> tuple[FeatureColumn, ...]:
        """Return the feature columns, in the table's order.

        One `InputError` names all the columns that the user must decide on.
        """
        columns = []
        questions: dict[str, str] = {}
        for position in self.table.candidates:
            try:
                if position in self.table.columns.texts:
                    column = self._text_column(position)
                else:
                    column = self._numeric_column(position)
            except InputError as error:
                questions[self.table.source.header[position]] = str(error)
                continue
            if column is not None:
                columns.append(column)
        if questions:
            raise InputError(self._join_questions(questions))
        return tuple(columns)

    def log_choices(self, logger: ProgressLogger) -> None:
        """Log one line for each kind of choice, with its columns and the option that changes it."""
        for template, names in self._warnings.items():
            logger.warning(template.format(format_names(names, MAX_NAMES_IN_WARNING)))

    def _join_questions(self, questions: dict[str, str]) -> str:
        if len(questions) == 1:
            return "".join(questions.values())
        source = self.table.source.name
        names = format_names(questions, len(questions))
        shown = [
            f"({number}) {text.removeprefix(source).lstrip(',: ')}"
            for number, text in enumerate(questions.values(), start=1)
        ]
        details = " ".join(shown[:MAX_QUESTIONS_SHOWN])
        return f"{source}: {len(questions)} columns need a decision: {names}. {details}"

    def _numeric_column(self, position: int) -> FeatureColumn | None:
        name = self.table.source.header[position]
        values = self.table.columns.numbers[position]
        column = FeatureColumn(name, digits=_digit_range(values))
        if position in self.table.forced_kept or position in self.table.forced_numeric:
            return column
        if column.digits is None:
            self._drop_empty(name)
            return None
        sample = _sample_present(values)
        if holds_numeric_dates(name, sample):
            self._drop(name, ColumnType.DATES)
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
        if names_people(name, is_numeric=True) and len(np.unique(sample)) > FEW_VALUES:
            self._drop(name, ColumnType.IDS)
            return None
        return column

    def _text_column(self, position: int) -> FeatureColumn | None:
        name = self.table.source.header[position]
        is_forced = position in self.table.forced_categorical
        texts, counts = self.table.columns.texts[position].value_counts(missing_values(is_forced))
        if not texts:
            self._drop_empty(name)
            return None
        if position in self.table.forced_numeric:
            return self._parse_numbers(position, find_unit(texts, counts, any_word=True))
        if not is_forced:
            return self._inferred_column(position, texts, counts)
        is_asked_for = position not in self.table.declared_only - self.table.forced_kept
        if not is_asked_for and holds_identifiers(name, texts):
            self._drop(name, ColumnType.IDS)
            return None
        categories = find_categories(texts, merge_spellings=False)
        return FeatureColumn(name, categories, only_empty_is_missing=True)

    def _inferred_column(
        self, position: int, texts: list[str], counts: Array
    ) -> FeatureColumn | None:
        name = self.table.source.header[position]
        column_type = infer_column_type(name, texts, counts)
        if column_type is ColumnType.NUMBERS:
            return self._parse_numbers(position, find_unit(texts, counts))
        if column_type is ColumnType.CODES:
            advice = f"{spell_option('numbers')} reads one as numbers."
            self._warn("Read as categories, for their leading zeros or masks: {}.", advice, name)
        elif column_type is ColumnType.CATEGORIES or position in self.table.forced_kept:
            self._warn("Read as categories: {}.", f"{spell_option('drop')} leaves one out.", name)
        else:
            self._drop(name, column_type)
            return None
        return self._categorical_column(position, texts)

    def _categorical_column(self, position: int, texts: list[str]) -> FeatureColumn:
        name = self.table.source.header[position]
        categories = find_categories(texts, merge_spellings=True)
        if len(categories) < len(set(map(unescape_formula, texts))):
            advice = f"{spell_option('categories')} keeps spellings apart."
            self._warn("Letter case is ignored in {}.", advice, name)
        if words := MISSING_VALUES.intersection(self.table.columns.texts[position].texts) - {""}:
            advice = f"Under {spell_option('categories')} only an empty cell is missing."
            self._warn("Read as missing: {}.", advice, f"{' and '.join(sorted(words))} in {name}")
        return FeatureColumn(name, categories)

    def _parse_numbers(self, position: int, unit: str | None) -> FeatureColumn | None:
        """Parse a column of text as numbers, or raise `InputError` for its first other cell."""
        parser = self.table.parser
        parsed = self.table.columns
        texts = parsed.texts[position]
        cells = texts.to_array()
        columns = [cells] * (position + 1)  # only the last is looked at
        parser.detect_decimal_mark(CellBatch(parsed.row_numbers, columns), [position])
        notation = Notation(unit=unit)
        values = parser.parse(np.array(texts.texts, object), notation)[texts.codes]
        if not (values == INVALID).any():
            values[parser.find_slips(cells, values)] = INVALID
        if (values == INVALID).any():
            row = int((values == INVALID).argmax())
            place = self.table.source.describe_cell(parsed.row_numbers[row], position)
            reason = parser.describe_invalid(cells[row], notation)
            raise InputError(f"{place}: {reason}. {self._advise(position, cells[row])}.")

        parsed.numbers[position] = values
        name = self.table.source.header[position]
        if words := sorted(text for text in texts.texts if text.lower() in PLACEHOLDERS):
            advice = "Write 0 where zero is meant."
            self._warn("Read as missing: {}.", advice, f"{' and '.join(words)} in {name}")
        if unit is None:
            return self._numeric_column(position)
        advice = f"{spell_option('categories')} reads one as categories."
        self._warn("Read as numbers with a unit: {}.", advice, f"{name} ({unit})")
        return FeatureColumn(name, unit=unit, digits=_digit_range(values))

    def _advise(self, position: int, cell: str) -> str:
        """Return what to do about a cell of a numeric column that could not be read."""
        quantity = split_quantity(cell)
        if position in self.table.forced_numeric or (quantity and not quantity.unit):
            return "Correct it"
        name = self.table.source.header[position]
        options = f"{spell_option('categories', name)} or {spell_option('drop', name)}"
        return f"Correct it, or pass {options}"

    def _drop(self, name: str, column_type: ColumnType) -> None:
        self.dropped[name] = column_type.value
        advice = (
            f"{spell_option('text')}, {spell_option('categories')} or {spell_option('time')} puts "
            f"such a column to use, as does {spell_option('group')}; {spell_option('keep')} makes "
            "it a feature."
        )
        self._warn("Left out: {}.", advice, f"{name} ({column_type.value})")

    def _drop_empty(self, name: str) -> None:
        self.dropped[name] = "empty"
        self._warnings["Left out as empty: {}."].append(name)

    def _warn(self, template: str, advice: str, name: str) -> None:
        self._warnings[f"{template} {advice}"].append(name)


def _sample_present(values: Array) -> Array:
    """Return evenly spaced values that are not missing."""
    sample = values[:: math.ceil(len(values) / MAX_VALUES_SAMPLED)]
    if not np.isnan(sample).any():
        return sample
    present = values[~np.isnan(values)]
    return present[:: math.ceil(len(present) / MAX_VALUES_SAMPLED)]


def _digit_range(values: Array) -> tuple[int, int] | None:
    """Return the fewest and the most digits before the decimal mark, or None without values."""
    lowest = np.fmin.reduce(values)
    highest = np.fmax.reduce(values)
    if np.isnan(lowest):
        return None
    fewest, most = sorted([count_digits(lowest), count_digits(highest)])
    return (0 if lowest < 0 < highest else fewest), most
