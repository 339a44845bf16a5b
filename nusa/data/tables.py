"""Read a table as a data set: its features, labels, groups and times."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.data.classes import Classes, EncodedLabels, one_class_labels
from nusa.data.dataset import Dataset, DataSplit
from nusa.io.cells import MISSING_VALUES, PLACEHOLDERS, OpenTable
from nusa.io.names import fold_case
from nusa.io.options import TableOptions
from nusa.io.sources import open_source
from nusa.preprocessing.parsing import TextColumn
from nusa.preprocessing.table_schema import TableSchema
from nusa.preprocessing.text_columns import find_text_columns, join_texts, possible_names
from nusa.preprocessing.training_table import TrainingTable, load_training_table
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger
from nusa.support.spreadsheet import unescape_formula

DEFAULT_LABEL_NAMES = ("label", "class", "target")
# Fewer than a feature's missing values, since a class may well be called "None" or "null".
MISSING_LABELS = ("", "?", "NA", "NaN", "nan", "#N/A")
MAX_COLUMNS_LISTED = 30
# pandas would guess that "Jan-24" is a day.
MONTH_FORMATS = ("%b-%y", "%b %y", "%b%y", "%b-%Y", "%b %Y", "%B %Y", "%B-%y", "%B %y", "%m/%Y")


class TableData(NamedTuple):
    """A table that has been read, before its text column is embedded."""

    dataset: Dataset
    texts: list[str]  # the joined cells of the text columns, if there are any


class _SpecialColumns(NamedTuple):
    """The positions of the columns that describe the samples, and are not features."""

    label: int | None
    group: int | None
    time: int | None


def read_table(
    source: Any, options: TableOptions, logger: ProgressLogger, labels: EncodedLabels | None = None
) -> TableData:
    """Read the path of a table, or a data frame. `labels` take the place of a label column."""
    with open_source(source, _expected_columns(options), options, streaming=False) as opened:
        special = _find_special_columns(opened, options, has_labels=labels is not None)
        table = load_training_table(
            opened,
            options,
            logger,
            reserved=[] if special.time is None else [special.time],
            reserved_as_text=[p for p in (special.label, special.group) if p is not None],
        )
    if special.label is not None:
        labels = _read_labels(table, special.label)
        _warn_of_placeholder_labels(table, special.label, logger)
    elif labels is None:
        labels = one_class_labels(len(table.columns.row_numbers))

    table_schema = TableSchema(logger=logger)
    train = DataSplit(x=table_schema.fit_transform(table, labels.y), y=labels.y)
    if special.group is not None:
        train = replace(train, group=_read_groups(table, special.group))
    if special.time is not None:
        train = replace(train, time=_read_times(table, special.time))
    dataset = Dataset(
        parts={"train": train},
        classes=labels.classes,
        schema=table_schema.schema_,
        meta={"source": source.name} if isinstance(source, Path) else {},
    )
    texts = [_unescaped(table.columns.texts[position]) for position in table.text_positions]
    return TableData(dataset=dataset, texts=join_texts(texts))


def _expected_columns(options: TableOptions) -> list[str]:
    names = [name for name in (options.label, options.group, options.time) if name]
    names += possible_names(options.text)
    if not options.label and not options.no_label:
        names += DEFAULT_LABEL_NAMES
    return names


def _find_special_columns(
    table: OpenTable, options: TableOptions, has_labels: bool
) -> _SpecialColumns:
    def find(option: str) -> int | None:
        name = getattr(options, option)
        return table.find(name, spell_option(option)) if name else None

    special = _SpecialColumns(label=find("label"), group=find("group"), time=find("time"))
    text_positions = find_text_columns(table, options.text)
    if options.label and (options.no_label or has_labels):
        other = spell_option("no_label", True) if options.no_label else "the labels themselves"
        raise InputError(f"Give either {spell_option('label')} or {other}.")
    if not (options.label or options.no_label or has_labels):
        special = special._replace(label=_find_default_label(table))

    used = {role: position for role, position in special._asdict().items() if position is not None}
    positions = [*used.values(), *text_positions]
    if len(set(positions)) < len(positions):
        roles = format_names([*used, "text"] if text_positions else used)
        raise InputError(f"{table.name}: {roles} must each be a different column.")
    if options.no_label:
        _refuse_label_as_feature(table, options, positions)
    return special


def _find_default_label(table: OpenTable) -> int:
    positions = [position for name in DEFAULT_LABEL_NAMES for position in table.matches(name)]
    if len(positions) != 1:
        raise InputError(
            f"Name the label column of {table.name} with {spell_option('label')}, or pass "
            f"{spell_option('no_label', True)} if all rows are of one class. "
            f"It has: {format_names(filter(None, table.header), MAX_COLUMNS_LISTED)}."
        )
    return positions[0]


def _refuse_label_as_feature(table: OpenTable, options: TableOptions, used: list[int]) -> None:
    """Refuse a column such as "class" in an unlabelled table, unless an option says what it is."""
    name = next((name for name in DEFAULT_LABEL_NAMES if table.matches(name)), None)
    if name is None or table.matches(name)[0] in used:
        return
    named = (*options.drop, *options.keep, *options.categories, *options.numbers)
    if name not in map(fold_case, named):
        raise InputError(
            f"{table.name} has a column '{name}', which would become a feature. Use "
            f"{spell_option('label', name)} if it holds the classes; else "
            f"{spell_option('drop', name)}, or {spell_option('keep', name)} if it is a feature."
        )


def _read_labels(table: TrainingTable, position: int) -> EncodedLabels:
    name = table.source.header[position]
    return Classes.encode(
        _complete_texts(table, position),
        where=f"{table.source.name}, column '{name}',",
        column=name,
        case_sensitive=position in table.forced_categorical,
    )


def _warn_of_placeholder_labels(
    table: TrainingTable, position: int, logger: ProgressLogger
) -> None:
    """Name each class such as "-", unless "+" or the option `categories` shows that it is meant."""
    names = table.columns.texts[position].texts
    if "+" in names or position in table.forced_categorical:
        return
    for name in names:
        if name == "-" or name.lower() in PLACEHOLDERS:
            logger.warning(
                f"The label '{name}' is read as a class. If it means 'no label', remove those rows."
            )


def _read_groups(table: TrainingTable, position: int) -> Array:
    """Return an integer for each row, equal for rows of the same group."""
    names = list(map(fold_case, _complete_texts(table, position)))
    _, groups = np.unique(names, return_inverse=True)
    return groups


def _complete_texts(table: TrainingTable, position: int) -> list[str]:
    """Return the cells of a column that must have no missing value."""
    column = table.columns.texts[position]
    markers = ("",) if position in table.forced_categorical else MISSING_LABELS
    missing = np.array([text in markers for text in column.texts])[column.codes]
    if missing.any():
        row = int(missing.argmax())
        text = column.texts[column.codes[row]]
        place = table.source.describe_cell(table.columns.row_numbers[row], position)
        if not text:
            raise InputError(f"{place} is empty. Fill it in or remove the row.")
        raise InputError(
            f"{place} is {text}, which marks a missing value. Fill it in or remove the row, or "
            f"pass {spell_option('categories', table.source.header[position])} if it is a name."
        )
    return _unescaped(column)


def _unescaped(column: TextColumn) -> list[str]:
    """Return the text of each row, as it was before a review wrote it to a group's file."""
    return column._replace(texts=list(map(unescape_formula, column.texts))).to_list()


def _read_times(table: TrainingTable, position: int) -> Array:
    """Return numbers that are in the same order as the column's numbers or dates."""
    if position in table.columns.numbers:
        candidates = [table.columns.numbers[position]]
    else:
        candidates = _rank_dates(table.columns.texts[position])
    complete = [times for times in candidates if not np.isnan(times).any()]
    if not complete:
        row = max(int(np.isnan(times).argmax()) for times in candidates)
        place = table.source.describe_cell(table.columns.row_numbers[row], position)
        raise InputError(f"{place} is not a number, or a date like the others.")
    for times in complete:
        if (np.diff(times) >= 0).all():  # a format that leaves the rows sorted is the right one
            return times
    if not np.array_equal(complete[0], complete[-1]):
        raise InputError(
            f"{table.source.name}: in column '{table.source.header[position]}' either the day or "
            "the month could come first. Write the dates as 2024-01-31."
        )
    return complete[0]


def _rank_dates(column: TextColumn) -> list[Array]:
    """Return the rank of each row's date in each possible format; NaN where it does not parse."""
    texts = pd.Series([None if text in MISSING_VALUES else text for text in column.texts])

    def ranks(**date_format: Any) -> Array:
        with warnings.catch_warnings(action="ignore"):  # pandas warns when it guesses a format
            dates = pd.to_datetime(texts, errors="coerce", utc=True, **date_format)
        return dates.rank(method="dense").to_numpy(float)[column.codes]

    iso = ranks(format="ISO8601")
    if not np.isnan(iso).any():
        return [iso]
    for month_format in MONTH_FORMATS:
        months = ranks(format=month_format)
        if not np.isnan(months).any():
            return [months]
    return [iso, ranks(dayfirst=False), ranks(dayfirst=True)]
