"""An open table: its header, and its cells a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa.io.names import folded, tidy
from nusa.support.arrays import Array
from nusa.support.errors import InputError, did_you_mean

CHUNK_CELLS = 200_000
# How programs and people write a missing value. pandas reads all but "?" so.
GAPS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
)


class Chunk(NamedTuple):
    rows: Array  # their numbers, as an editor or a spreadsheet shows them
    columns: Sequence[Array]  # numbers, or objects: text, and from a typed source any value


@dataclass
class Cells:
    where: str  # the file, for messages
    header: list[str]
    chunks: Iterator[Chunk]
    delimiter: str = ","  # "," also for the formats whose numbers carry no local notation
    declared: frozenset[int] = frozenset()  # the columns that the source calls categories
    no_header: bool = False

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Cells":
        size = chunk_rows(frame.shape[1])
        chunks = (frame_chunk(frame.iloc[i : i + size], i + 1) for i in range(0, len(frame), size))
        declared = [i for i, t in enumerate(frame.dtypes) if isinstance(t, pd.CategoricalDtype)]
        header = [tidy(str(name)) for name in frame.columns]
        return cls("The data frame", header, chunks, declared=frozenset(declared))

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.header):
            positions.setdefault(folded(name), []).append(position)
        return positions

    def matches(self, name: str) -> list[int]:
        """The positions of the columns of this name; an exact spelling wins."""
        alike = self._positions.get(folded(name), [])
        return [position for position in alike if self.header[position] == tidy(name)] or alike

    def find(self, name: str, purpose: str) -> int:
        """The position of the one column of this name."""
        found = self.matches(name)
        if not found:
            hint = did_you_mean(name, filter(None, self.header))
            raise InputError(f"{self.where} has no column '{name}' ({purpose}). {hint}")
        if len(found) > 1:
            raise InputError(f"{self.where} has {len(found)} columns named '{name}'. Rename one.")
        return found[0]

    def place(self, row: int, position: int) -> str:
        return f"{self.where}, row {row}, column '{self.header[position]}'"


def chunk_rows(width: int) -> int:
    return max(10, CHUNK_CELLS // max(width, 1))


def frame_chunk(frame: pd.DataFrame, first_row: int) -> Chunk:
    def values(column: pd.Series) -> Array:
        plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        return column.to_numpy() if plain else column.to_numpy(object)

    return Chunk(first_row + np.arange(len(frame)), [values(c) for _, c in frame.items()])


def written(cell: Any) -> str:
    """A cell as tidy text. A whole number reads the same whatever its type."""
    if isinstance(cell, str):
        return tidy(cell)
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return tidy(str(cell))


def spellings(column: Array) -> tuple[Array, list[str]]:
    """Each cell's position among the column's different texts, and those texts."""
    try:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    except TypeError:  # cells that hold lists
        codes, values = pd.factorize(np.array(list(map(str, column)), object))
    return codes, [written(value) for value in values]
