"""Code the rows of a new table as those of the table that a layout was made from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from nusa.arrays import Array
from nusa.data.categories import Matcher
from nusa.data.cells import Cells, Chunk, spellings, written
from nusa.data.layout import Layout
from nusa.data.numbers import NumberReader
from nusa.data.options import Notation
from nusa.data.table_files import open_table
from nusa.errors import InputError, listed


@contextmanager
def open_like(path: Path, layout: Layout, notation: Notation) -> Iterator[Cells]:
    """Open a table that should have the layout's columns."""
    if not layout.names:
        raise InputError(f"The model has no named columns, so those of {path} mean nothing to it.")
    notation = notation.model_copy(update={"no_header": notation.no_header or layout.no_header})
    with open_table(path, layout.names, notation, whole=False) as cells:
        yield named_by_position(cells, layout) if cells.no_header else cells


def named_by_position(cells: Cells, layout: Layout) -> Cells:
    """Name nameless columns: they are all of the training table's, or just its features."""
    needed = set(layout.names)
    features = [name for name in layout.header if name in needed] or layout.names
    width, leading = len(cells.header), list(layout.header[: len(cells.header)])
    if width == len(features):
        header = features
    elif (
        width == len(leading)
        and needed <= set(leading)
        and (width == len(layout.header) or leading[: len(features)] == features)
    ):
        header = leading
    else:
        whole = f", or all {len(layout.header)} of its table" * (len(layout.header) > len(features))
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


def coded_chunks(
    cells: Cells, layout: Layout, decimal: str | None
) -> Iterator[tuple[Array, list[str]]]:
    """For each chunk, its coded columns and the cells of the text column."""
    if missing := [name for name in layout.names if not cells.matches(name)]:
        raise InputError(f"{cells.where} lacks the model's column(s): {listed(missing, 20)}.")
    positions = [cells.find(name, "the model") for name in layout.names]
    if len(set(positions)) < len(positions):
        raise InputError(f"{cells.where}: the model's columns differ only in case; give each.")
    reader = NumberReader(cells, decimal)
    matchers = {i: Matcher(levels) for i, levels in layout.categories.items()}
    columns = list(enumerate(positions[: len(layout.columns)]))
    for chunk in cells.chunks:
        reader.settle_mark(chunk, [position for i, position in columns if i not in matchers])
        x = np.empty((len(chunk.rows), len(columns)))
        for i, position in columns:
            if i in matchers:
                codes, texts = spellings(chunk.columns[position])
                x[:, i] = matchers[i].codes(texts)[codes]
            else:
                x[:, i] = reader.checked(chunk, position)
        yield x, list(map(written, chunk.columns[positions[-1]])) if layout.text else []
