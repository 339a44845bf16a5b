"""The table that flows from one step of a pipeline to the next, within a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nusa.export.graph import Value
from nusa.support.arrays import Array


class NotStorableError(Exception):
    """A step has no graph. The message says which, and begins in lower case."""


@dataclass(frozen=True)
class Columns:
    """Columns of numbers and of categories, as one matrix of doubles.

    Attributes
    ----------
    matrix : Value
        A number is itself, or NaN. A category is its position in the column's `categories`.
    categories : list of (ndarray or None)
        For each categorical column, the objects that it can hold, NaN among them. None for numbers.
    """

    matrix: Value
    categories: list[Array | None]

    @classmethod
    def of_numbers(cls, matrix: Value, width: int) -> Self:
        """Return `width` numeric columns."""
        return cls(matrix, [None] * width)

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        """Return the columns of all parts."""
        matrix = parts[0].matrix.graph.column_stack(*(part.matrix for part in parts))
        return cls(matrix, [categories for part in parts for categories in part.categories])

    def __len__(self) -> int:
        """Return the number of columns."""
        return len(self.categories)

    def select(self, positions: Sequence[int] | Array) -> "Columns":
        """Return the columns at these positions."""
        return Columns(self.matrix.columns(positions), [self.categories[i] for i in positions])

    def look_up(self, position: int, table: Array) -> Value:
        """Return a categorical column with `table[i]` in place of its i-th category."""
        return self.matrix.columns([position]).cast(np.int64).index_into(table)

    def as_numbers(self, tables: Mapping[int, Array] | None = None) -> Value:
        """Return all columns as numbers. A category is looked up in `tables`, or is a number."""
        categorical = [i for i, values in enumerate(self.categories) if values is not None]
        if not categorical:
            return self.matrix
        numbers = [
            self.look_up(i, tables[i] if tables and i in tables else self._categories_as_numbers(i))
            for i in categorical
        ]
        positions = np.arange(len(self))
        positions[categorical] = len(self) + np.arange(len(categorical))
        return self.matrix.graph.column_stack(self.matrix, *numbers).columns(positions)

    def _categories_as_numbers(self, position: int) -> Array:
        try:
            return np.asarray(self.categories[position], np.float64)
        except (TypeError, ValueError) as error:
            raise NotStorableError("a step that takes numbers gets a column of text") from error
