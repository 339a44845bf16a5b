"""Read a whole table for training, with what the options say of its columns."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from nusa.io.cells import OpenTable
from nusa.io.names import fold_case
from nusa.io.number_columns import NumberParser
from nusa.io.options import TableOptions
from nusa.preprocessing.parsing import ParsedColumns, parse_table
from nusa.preprocessing.text_columns import find_text_columns
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger

# What pandas and R call a column that has no name.
UNNAMED = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.[0-9]+")


@dataclass(frozen=True)
class TrainingTable:
    """All rows of a table, parsed. Columns are given by their position in the header."""

    source: OpenTable  # for its header and for messages; its batches are used up
    parser: NumberParser
    columns: ParsedColumns
    candidates: list[int]  # the columns that may become features
    forced_categorical: set[int]  # by the option `categories`, or by the source's own types
    declared_only: set[int]  # those of `forced_categorical` that no option names
    forced_numeric: set[int]  # by the option `numbers`
    forced_kept: set[int]  # by the option `keep`
    text_positions: list[int]  # the columns to embed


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
    text_positions = find_text_columns(table, options.text)
    dropped = table.find_all(options.drop, spell_option("drop"))
    forced_kept = table.find_all(options.keep, spell_option("keep"))
    forced_numeric = table.find_all(options.numbers, spell_option("numbers"))
    named_categorical = table.find_all(options.categories, spell_option("categories"))
    if both := sorted(forced_numeric & named_categorical):
        raise InputError(
            f"{spell_option('numbers')} and {spell_option('categories')} both name "
            f"{format_names(table.header[position] for position in both)}. Choose one."
        )
    declared_only = set(table.declared_categorical) - named_categorical - forced_numeric
    forced_categorical = named_categorical | declared_only

    textual = {*reserved_as_text, *text_positions}
    not_features = [*textual, *reserved]
    candidates = _candidate_positions(table, dropped.union(not_features), logger)
    textual |= forced_categorical.intersection(candidates)

    may_be_codes = set(candidates) - forced_numeric - forced_kept
    parser = NumberParser(table, options.decimal)
    return TrainingTable(
        source=table,
        parser=parser,
        columns=parse_table(table, parser, [*candidates, *not_features], textual, may_be_codes),
        candidates=candidates,
        forced_categorical=forced_categorical,
        declared_only=declared_only,
        forced_numeric=forced_numeric,
        forced_kept=forced_kept,
        text_positions=text_positions,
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
