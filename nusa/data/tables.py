"""A table as a data set: its label, groups, times and features."""

import re
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nusa.data.classes import ONE_CLASS, Classes
from nusa.data.dataset import Dataset, DataSplit
from nusa.io.cells import GAPS, Cells
from nusa.io.names import folded
from nusa.io.numbers import BAD, NumberReader
from nusa.io.options import TableOptions
from nusa.io.table_files import open_table
from nusa.preprocessing.categories import Matcher, levels_of
from nusa.preprocessing.column_types import Kind, counts_rows, kind_of
from nusa.preprocessing.gathering import Gathered, Texts, gather, way_out
from nusa.preprocessing.schema import Column, Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger

LABEL_NAMES = ("label", "class", "target")
NO_LABEL = ("", "?", "NA", "NaN", "nan", "#N/A")  # fewer than a feature's gaps: None may be a class
UNNAMED = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.[0-9]+")  # by pandas and R

Labels = tuple[Classes, Array]


class Table(NamedTuple):
    dataset: Dataset  # without the text column
    sentences: list[str]  # that column's cells


def read_table(path: Path, options: TableOptions, logger: ProgressLogger) -> Table:
    """Read the table at `path`."""
    labels = [options.label] if options.label else [] if options.no_label else LABEL_NAMES
    named = [*labels, *filter(None, (options.text, options.group, options.time))]
    with open_table(path, named, options, whole=True) as cells:
        table = table_of(cells, options, logger)
    return table._replace(dataset=replace(table.dataset, meta={"source": path.name}))


def table_of(
    cells: Cells, options: TableOptions, logger: ProgressLogger, labels: Labels | None = None
) -> Table:
    """The data set in these cells. `labels` stand in for a label column."""
    roles = _roles(cells, options, has_labels=labels is not None)
    named = {
        name: {
            p for column in getattr(options, name) for p in _all(cells, column, spell_option(name))
        }
        for name in ("drop", "keep", "categories")
    }
    features = _feature_positions(cells, named["drop"] | set(roles.values()), logger)
    forced = named["categories"] | cells.declared
    reader = NumberReader(cells, options.decimal)
    as_text = {p for role, p in roles.items() if role != "time"} | forced & set(features)
    found = gather(cells, reader, [*features, *roles.values()], as_text)

    if "label" in roles:
        position = roles["label"]
        name, texts = cells.header[position], _complete(cells, found, position).cells()
        where = f"{cells.where}, column '{name}',"
        labels = Classes.encode(texts, where, name, apart=position in forced)
    classes, y = labels or (ONE_CLASS, np.zeros(len(found.rows), np.int64))

    choices, columns, values = _Choices(), [], []
    for position in features:
        name = cells.header[position]
        if position in found.numbers:
            if position in named["keep"] or choices.keeps(cells, name, found.numbers[position], y):
                columns.append(Column(name))
                values.append(found.numbers.pop(position))
        elif levels := choices.levels(reader, found, position, position in forced):
            column = found.texts[position]
            columns.append(Column(name, levels))
            values.append(Matcher(levels).codes(column.texts)[column.codes])
    choices.tell(logger)
    if not columns and "text" not in roles:
        raise InputError(
            f"{cells.where} has no feature column left. For sentences, name their column with "
            f"{spell_option('text')}. Photos come as a folder, or in Python as a list."
        )

    group = time = text = None
    if "group" in roles:
        column = _complete(cells, found, roles["group"])
        group = np.unique(list(map(folded, column.cells())), return_inverse=True)[1]
    if "time" in roles:
        time = _times(cells, found, roles["time"])
    if "text" in roles:
        text = cells.header[roles["text"]]
    x = np.stack(values, 1) if values else np.empty((len(y), 0))
    schema = Schema(
        len(columns),
        tuple(columns),
        text,
        tuple(cells.header),
        cells.no_header,
        "text" if text else "table",
    )
    sentences = found.texts[roles["text"]].cells() if text else []
    return Table(Dataset({"train": DataSplit(x, y, group, time)}, classes, schema), sentences)


class _Choices:
    """Decides what becomes of each column, and says so in a line for each kind of choice."""

    def __init__(self) -> None:
        self.made: dict[str, list[str]] = defaultdict(list)

    def keeps(self, cells: Cells, name: str, values: Array, y: Array) -> bool:
        if np.isnan(values).all():
            self.made["Left out as empty: {}."].append(name)
            return False
        if (counts := counts_rows(name, values, y)) is None:
            raise InputError(
                f"{cells.where}: column '{name}' looks like row numbers, which can leak the "
                f"labels. Use {spell_option('drop', name)}, or {spell_option('keep', name)} if it is a "
                "measurement."
            )
        if counts:
            self.made[f"Left out as row numbers: {{}}. {spell_option('keep')} keeps one."].append(
                name
            )
        return not counts

    def levels(
        self, reader: NumberReader, found: Gathered, position: int, forced: bool
    ) -> tuple[str, ...]:
        """The levels of a column of text, or none if it is left out."""
        name, column = reader.cells.header[position], found.texts[position]
        texts, counts = column.filled()
        kind = Kind.CATEGORIES if forced or not texts else kind_of(texts, counts)
        if kind is Kind.NUMBERS:
            row = int((reader.values(np.array(column.texts, object)) == BAD)[column.codes].argmax())
            cell = column.texts[column.codes[row]]
            raise reader.complaint(cell, found.rows[row], position, way_out(name))
        if kind is not Kind.CATEGORIES:
            flags = (
                f"{spell_option('text')}, {spell_option('categories')} or {spell_option('time')}"
            )
            self.made[f"Left out: {{}}. {flags} takes one in."].append(f"{name} ({kind.value})")
            return ()
        levels = levels_of(texts, apart=forced)
        if not levels:
            self.made["Left out as empty: {}."].append(name)
        elif not forced:
            self.made[f"Read as categories: {{}}. {spell_option('drop')} leaves one out."].append(
                name
            )
        if len(levels) < len(texts):
            line = f"Letter case is ignored in {{}}. {spell_option('categories')} keeps spellings apart."
            self.made[line].append(name)
        return levels

    def tell(self, logger: ProgressLogger) -> None:
        for line, names in self.made.items():
            logger.warning(line.format(format_names(names, 12)))


def _all(cells: Cells, name: str, purpose: str) -> list[int]:
    return cells.matches(name) or [cells.find(name, purpose)]


def _roles(cells: Cells, options: TableOptions, has_labels: bool) -> dict[str, int]:
    """The positions of the label, text, group and time columns that there are."""
    names = {role: getattr(options, role) for role in ("label", "text", "group", "time")}
    roles = {role: cells.find(name, spell_option(role)) for role, name in names.items() if name}
    if options.label and (options.no_label or has_labels):
        other = spell_option("no_label", True) if options.no_label else "the labels themselves"
        raise InputError(f"Give either {spell_option('label')} or {other}.")
    if not (options.label or options.no_label or has_labels):
        found = [position for name in LABEL_NAMES for position in cells.matches(name)]
        if len(found) != 1:
            raise InputError(
                f"Name the label column of {cells.where} with {spell_option('label')}, or pass "
                f"{spell_option('no_label', True)} if all rows are of one class. "
                f"It has: {format_names(filter(None, cells.header), 30)}."
            )
        roles["label"] = found[0]
    if len(set(roles.values())) < len(roles):
        raise InputError(
            f"{cells.where}: the columns for {format_names(roles)} must be different ones."
        )
    if options.no_label and any(cells.matches(name) for name in LABEL_NAMES):
        name = next(name for name in LABEL_NAMES if cells.matches(name))
        decided = map(folded, (*options.drop, *options.keep, *options.categories))
        if name not in decided and cells.matches(name)[0] not in roles.values():
            raise InputError(
                f"{cells.where} has a column '{name}', which would become a feature. Use "
                f"{spell_option('label', name)} if it holds the classes; else {spell_option('drop', name)}, or "
                f"{spell_option('keep', name)} if it is a feature."
            )
    return roles


def _feature_positions(cells: Cells, taken: set[int], logger: ProgressLogger) -> list[int]:
    positions = []
    for position, name in enumerate(cells.header):
        if position in taken:
            continue
        if UNNAMED.fullmatch(folded(name)):
            logger.warning(f"Column {position + 1} has no name (row numbers?) and is left out.")
        else:
            positions.append(cells.find(name, "a feature"))
    return positions


def _complete(cells: Cells, found: Gathered, position: int) -> Texts:
    """A column that may have no gap."""
    column = found.texts[position]
    if (missing := np.isin(column.texts, NO_LABEL)[column.codes]).any():
        row = int(missing.argmax())
        text = column.texts[column.codes[row]]
        raise InputError(
            f"{cells.place(found.rows[row], position)} is "
            f"{f'{text}, which marks a missing value' if text else 'empty'}. "
            "Fill it in or remove the row."
        )
    return column


def _times(cells: Cells, found: Gathered, position: int) -> Array:
    """Numbers in the order of the column's numbers or dates."""
    if position in found.numbers:
        readings = [found.numbers[position]]
    else:
        column = found.texts[position]
        texts = pd.Series([None if text in GAPS else text for text in column.texts])
        with warnings.catch_warnings(action="ignore"):
            dates = [
                pd.to_datetime(texts, errors="coerce", utc=True, format=form, dayfirst=day_first)
                for form, day_first in (("ISO8601", False), (None, False), (None, True))
            ]
        readings = [d.rank(method="dense").to_numpy(float)[column.codes] for d in dates]
        readings = readings if np.isnan(readings[0]).any() else readings[:1]
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        row = max(int(np.isnan(reading).argmax()) for reading in readings)
        raise InputError(
            f"{cells.place(found.rows[row], position)} is not a number, or a date like the others."
        )
    in_order = [reading for reading in whole if (np.diff(reading) >= 0).all()]
    if not in_order and not np.array_equal(whole[0], whole[-1]):
        raise InputError(
            f"{cells.where}: in column '{cells.header[position]}' either the day or the month "
            "could come first. Write the dates as 2024-01-31."
        )
    return (in_order or whole)[0]
