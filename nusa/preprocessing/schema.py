"""What the columns of coded rows mean.

Every kind of input becomes one float matrix. A number is itself, a category is its position among
the column's levels, a gap is NaN, and a text or a photo is its embedding.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nusa.support.arrays import Array

UNSEEN = -1  # the code of a category that is not among the levels


@dataclass(frozen=True)
class Column:
    name: str
    categories: tuple[str, ...] | None = None  # of a category; None for a number


@dataclass(frozen=True)
class Schema:
    """A table's named columns come first. Then follow any embedding or nameless numbers."""

    n_features: int
    columns: tuple[Column, ...] = ()
    text_column: str | None = None  # the column whose embedding follows
    header: tuple[str, ...] = ()  # all of the table's columns, features or not
    no_header: bool = False  # their names are their positions, from 1

    @property
    def names(self) -> list[str]:
        """The columns that a new table must have."""
        return [column.name for column in self.columns] + (
            [self.text_column] if self.text_column else []
        )

    @cached_property
    def categorical(self) -> dict[int, tuple[str, ...]]:
        """The levels of each category, by its position."""
        return {i: c.categories for i, c in enumerate(self.columns) if c.categories is not None}

    @cached_property
    def numeric(self) -> Array:
        """The positions that are not categories."""
        return np.setdiff1d(np.arange(self.n_features), list(self.categorical))

    def restricted_to(self, x: Array) -> Self:
        """With only the levels that these rows have."""
        columns = list(self.columns)
        for i, levels in self.categorical.items():
            codes = np.unique(x[x[:, i] >= 0, i]).astype(int)
            columns[i] = Column(columns[i].name, tuple(levels[code] for code in codes))
        return replace(self, columns=tuple(columns))

    def recode(self, x: Array, wider: "Schema") -> Array:
        """Rows in the codes of `wider`, in this layout's."""
        x = x.astype(np.float64, copy=bool(self.categorical))
        for i, levels in self.categorical.items():
            ours = {level: code for code, level in enumerate(levels)}
            table = np.array([*(ours.get(level, UNSEEN) for level in wider.categorical[i]), UNSEEN])
            filled = ~np.isnan(x[:, i])
            x[filled, i] = table[x[filled, i].astype(int)]
        return x
