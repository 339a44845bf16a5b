"""Code the rows of a new table as those of the table that a layout was made from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.io.cells import Cells, Chunk, spellings, written
from nusa.io.numbers import BAD, NumberReader
from nusa.io.options import FileOptions
from nusa.io.table_files import open_table
from nusa.preprocessing.categories import Matcher
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names, spell_option


@contextmanager
def open_like(path: Path, schema: Schema, notation: FileOptions) -> Iterator[Cells]:
    """Open a table that should have the layout's columns."""
    if not schema.names:
        raise InputError(f"The model has no named columns, so those of {path} mean nothing to it.")
    notation = notation.model_copy(update={"no_header": notation.no_header or schema.no_header})
    with open_table(path, schema.names, notation, whole=False) as cells:
        yield named_by_position(cells, schema) if cells.no_header else cells


def named_by_position(cells: Cells, schema: Schema) -> Cells:
    """Name nameless columns: they are all of the training table's, or just its features."""
    needed = set(schema.names)
    features = [name for name in schema.header if name in needed] or schema.names
    width, leading = len(cells.header), list(schema.header[: len(cells.header)])
    if width == len(features):
        header = features
    elif (
        width == len(leading)
        and needed <= set(leading)
        and (width == len(schema.header) or leading[: len(features)] == features)
    ):
        header = leading
    else:
        whole = f", or all {len(schema.header)} of its table" * (len(schema.header) > len(features))
        raise InputError(
            f"{cells.where} has {width} columns without names. The model needs its "
            f"{len(features)} in their order{whole}."
        )
    first = next(cells.chunks)
    if [written(column[0]) for column in first.columns] == header:  # the names were there after all
        first = Chunk(first.rows[1:], [column[1:] for column in first.columns])
    return replace(
        cells, header=header, chunks=chain([first] * bool(len(first.rows)), cells.chunks)
    )


class Coded(NamedTuple):
    """A chunk of a table."""

    x: Array
    sentences: list[str]  # the text column's cells
    problems: dict[int, str]  # for a row with a bad cell, by its position
    written: dict[int, Array]  # each category's cells, for saying which was unseen
    carried: dict[str, Array]


def coded_chunks(
    cells: Cells,
    schema: Schema,
    decimal: str | None,
    carry: Sequence[str] = (),
    lenient: bool = False,
) -> Iterator[Coded]:
    """A bad cell is an error, or if `lenient`, a problem of its row alone."""
    if missing := [name for name in schema.names if not cells.matches(name)]:
        raise InputError(f"{cells.where} lacks the model's column(s): {format_names(missing, 20)}.")
    positions = [cells.find(name, "the model") for name in schema.names]
    if len(set(positions)) < len(positions):
        raise InputError(f"{cells.where}: the model's columns differ only in case; give each.")
    carried = [cells.find(name, spell_option("carry")) for name in carry]
    reader = NumberReader(cells, decimal)
    matchers = {i: Matcher(levels) for i, levels in schema.categorical.items()}
    columns = list(enumerate(positions[: len(schema.columns)]))
    for chunk in cells.chunks:
        reader.settle_mark(chunk, [position for i, position in columns if i not in matchers])
        x, problems, as_written = np.empty((len(chunk.rows), len(columns))), dict[int, str](), {}
        for i, position in columns:
            column = chunk.columns[position]
            if i in matchers:
                codes, texts = spellings(column)
                x[:, i], as_written[i] = (
                    matchers[i].codes(texts)[codes],
                    np.array(texts, object)[codes],
                )
            else:
                x[:, i] = reader.values(column) if lenient else reader.checked(chunk, position)
                for row in np.flatnonzero(x[:, i] == BAD).tolist():
                    fault = reader.fault(written(column[row]))
                    problems.setdefault(row, f"column '{cells.header[position]}': {fault}")
        sentences = list(map(written, chunk.columns[positions[-1]])) if schema.text_column else []
        copies = {
            cells.header[p]: np.array(
                [c if isinstance(c, str) else written(c) for c in chunk.columns[p]], object
            )
            for p in carried
        }
        yield Coded(x, sentences, problems, as_written, copies)
