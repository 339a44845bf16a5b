"""Find a schema's columns in a new table: by name, or by position if the table has no names."""

from dataclasses import replace
from itertools import chain

from nusa.io.cells import OpenTable, cell_text
from nusa.preprocessing.schema import Schema
from nusa.support.errors import InputError, format_names

MAX_MISSING_LISTED = 20


def locate_columns(table: OpenTable, schema: Schema) -> list[int]:
    """Return the position in the table of each of `schema.names`."""
    if missing := [name for name in schema.names if not table.matches(name)]:
        names = format_names(missing, MAX_MISSING_LISTED)
        raise InputError(f"{table.name} lacks the model's column(s): {names}.")
    positions = [table.find(name, "the model") for name in schema.names]
    if len(set(positions)) < len(positions):
        raise InputError(
            f"{table.name}: some of the model's columns differ only in letter case. "
            "Give each of them, spelt as in training."
        )
    return positions


def name_columns_by_position(table: OpenTable, schema: Schema) -> OpenTable:
    """Return a table that has no header, with the column names of the training table."""
    header = _header_for_width(table, schema)
    first = next(table.batches, None)
    if first is None:
        return replace(table, header=header)
    if [cell_text(column[0]) for column in first.columns] == header:  # it has a header after all
        first = first.take(slice(1, None))
    batches = chain([first], table.batches) if first.n_rows else table.batches
    return replace(table, header=header, batches=batches)


def _header_for_width(table: OpenTable, schema: Schema) -> list[str]:
    """Return the features alone, or the training table's first columns, whichever fits."""
    width = len(table.header)
    needed = set(schema.names)
    features = [name for name in schema.header if name in needed] or schema.names
    if width == len(features):
        return features

    leading = list(schema.header[:width])
    is_whole_table = width == len(schema.header)
    starts_with_features = leading[: len(features)] == features
    if (
        width == len(leading)
        and needed <= set(leading)
        and (is_whole_table or starts_with_features)
    ):
        return leading

    accepted = f"its {len(features)} feature column(s) in their order"
    if len(schema.header) > len(features):
        accepted += f", or all {len(schema.header)} columns of the training table"
    raise InputError(f"{table.name} has {width} columns without names. The model needs {accepted}.")
