"""The schema's matrix as the data frame that a user's estimator expects."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from nusa.io.cells import cell_text
from nusa.preprocessing.categories import CategoryMatcher
from nusa.preprocessing.column_encoder import MISSING
from nusa.preprocessing.schema import FeatureColumn, Schema
from nusa.support.arrays import Array

UNSEEN_TEXT = "\tunseen"  # no category has a tab


@dataclass(frozen=True)
class InputColumn:
    """A named column as the estimator gets it.

    Attributes
    ----------
    name : str
        As the user spelled it.
    dtype : dtype
        A pipeline may select columns by it.
    categories : tuple or None
        The user's value for each of the schema's categories. None if the column is numeric.
    unseen : object
        What stands for a category that the schema lacks.
    """

    name: str
    dtype: Any
    categories: tuple[Any, ...] | None = None
    unseen: Any = np.nan

    @classmethod
    def like(cls, column: FeatureColumn, cells: pd.Series | None) -> Self:
        """Describe a column as the user's `cells` are, or else as `pandas.read_csv` would."""
        name = cells.name if cells is not None and isinstance(cells.name, str) else column.name
        if column.categories is None:
            kind = "i" if cells is None else cells.dtype.kind
            return cls(name, {"b": bool, "i": np.int64, "u": np.int64}.get(kind, np.float64))
        values: list[Any] = list(column.categories)
        if cells is None:
            return cls(name, pd.Series(values).dtype, tuple(values))
        distinct = cells.dropna().unique().tolist()
        codes = CategoryMatcher(column).codes(list(map(cell_text, distinct)))
        for code, value in zip(codes, distinct, strict=True):
            if code >= 0:
                values[int(code)] = value
        keeps_dtype = isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype == object
        return cls(name, cells.dtype if keeps_dtype else pd.Series(values).dtype, tuple(values))

    @property
    def is_text(self) -> bool:
        """Whether it has a category that is not a number."""
        return not all(map(pd.api.types.is_number, self.categories or ()))

    @property
    def values(self) -> Array:
        """What the estimator gets for each of the schema's codes, from `MISSING` up."""
        assert self.categories is not None
        return np.array([np.nan, self.unseen, *self.categories], object)

    def as_pandas_categorical(self) -> Self:
        """Return a text column with the dtype "category", and any other as it is."""
        if not self.is_text or isinstance(self.dtype, pd.CategoricalDtype):
            return self
        return replace(self, dtype=pd.Categorical(self.categories).dtype)

    def with_unseen_category(self) -> Self:
        """Return the column with a value of its own for unseen categories, in place of NaN."""
        if not self.categories:
            return self
        known = self.categories
        if isinstance(self.dtype, pd.CategoricalDtype):
            known = tuple(self.dtype.categories)
        return replace(self, unseen=UNSEEN_TEXT if self.is_text else max(known) + 1)

    def series(self, x: Array) -> pd.Series:
        """Return a column of the schema's matrix as the user's values."""
        if self.categories is None:
            return _cast_if_exact(x, self.dtype)
        values = self.values[np.nan_to_num(x, nan=MISSING).astype(int) - MISSING]
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            if (values == self.unseen).any():
                dtype = pd.CategoricalDtype([*dtype.categories, self.unseen], dtype.ordered)
        elif pd.api.types.is_numeric_dtype(dtype):
            return _cast_if_exact(values.astype(np.float64), dtype)
        return pd.Series(values, dtype=dtype)


def input_columns(schema: Schema, users_frame: pd.DataFrame | None) -> list[InputColumn]:
    """Describe the schema's named columns, as they are in the user's frame if there is one."""
    cells = {} if users_frame is None else {cell_text(n): c for n, c in users_frame.items()}
    return [InputColumn.like(column, cells.get(column.name)) for column in schema.columns]


def as_estimator_input(x: Array, columns: list[InputColumn], text_column: str | None) -> Any:
    """Return the schema's matrix as a data frame, or as it is if no column has a name.

    An embedding of the column "note" follows the others, as "note_0", "note_1", ...
    """
    if not columns:
        return x
    named = pd.DataFrame({column.name: column.series(x[:, i]) for i, column in enumerate(columns)})
    embedding = pd.DataFrame(x[:, len(columns) :]).add_prefix(f"{text_column}_")
    return pd.concat([named, embedding], axis=1) if text_column else named


def _cast_if_exact(numbers: Array, dtype: Any) -> pd.Series:
    with np.errstate(invalid="ignore"):
        cast = numbers.astype(dtype)
    return pd.Series(cast if np.array_equal(cast, numbers) else numbers)
