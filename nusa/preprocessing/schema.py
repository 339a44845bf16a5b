"""The schema: what each column of the feature matrix means.

Every kind of input becomes one float matrix. A number stays as it is, a category becomes its index
among the column's categories, a missing value becomes NaN, and a text or an image its embedding.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from nusa.io.options import DecimalMark
from nusa.support.arrays import Array

InputKind = Literal["table", "array", "text", "image"]

UNSEEN = -1  # the code of a category that was not seen in training


@dataclass(frozen=True)
class FeatureColumn:
    """A named feature column.

    Attributes
    ----------
    name : str
        Its name in the table's header.
    categories : tuple of str or None
        None if it is numeric.
    only_empty_is_missing : bool
        Whether cells such as "NA" and "None" are categories, and not missing values.
    unit : str or None
        The unit that its numbers were written with, such as "$" or "months".
    digits : tuple of (int, int) or None
        The fewest and the most digits that its training numbers had before the decimal mark. They
        help to tell whether a new cell such as 1,234 has decimals or thousands.
    """

    name: str
    categories: tuple[str, ...] | None = None
    only_empty_is_missing: bool = False
    unit: str | None = None
    digits: tuple[int, int] | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the column that `to_dict` described."""
        return cls(
            name=stored["name"],
            categories=None if stored["categories"] is None else tuple(stored["categories"]),
            only_empty_is_missing=stored["only_empty_is_missing"],
            unit=stored["unit"],
            digits=None if stored["digits"] is None else tuple(stored["digits"]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the column as plain JSON data, with the field names as keys."""
        return {
            "name": self.name,
            "categories": None if self.categories is None else list(self.categories),
            "only_empty_is_missing": self.only_empty_is_missing,
            "unit": self.unit,
            "digits": None if self.digits is None else list(self.digits),
        }


@dataclass(frozen=True)
class Schema:
    """A description of the feature matrix, which a model stores to read new samples alike.

    Attributes
    ----------
    n_features : int
        The number of columns of the matrix.
    columns : tuple of FeatureColumn
        The named columns, which come first. Any others are an embedding, or unnamed numbers.
    text_column : str or None
        The table column whose embedding follows the named columns.
    other_text_columns : tuple of str
        The columns whose texts are appended to that column's before it is embedded.
    unescapes_texts : bool
        Whether a text loses an apostrophe before =, +, - or @, as in a CSV file that nusa wrote.
    header : tuple of str
        The names of all columns of the training table, whether or not they are features.
    no_header : bool
        Whether the training table had no header, so that its columns are named "1", "2", ...
    kind : {"table", "array", "text", "image"}
        The kind of input. A table with a text column is "text", and a feature file is "image" if
        it holds the image embeddings of a backbone.
    allows_missing : bool
        Whether a sample with a missing value can be scored.
    image_column : str or None
        The table column that held the paths of the training images, if they came from a table.
    decimal : {"point", "comma"} or None
        The decimal mark of the training table. If None, it is detected in each new table.
    delimiter : str
        The delimiter of the training table; "," if it was not a text file.
    """

    n_features: int
    columns: tuple[FeatureColumn, ...] = ()
    text_column: str | None = None
    other_text_columns: tuple[str, ...] = ()
    unescapes_texts: bool = False
    header: tuple[str, ...] = ()
    no_header: bool = False
    kind: InputKind = "array"
    allows_missing: bool = True
    image_column: str | None = None
    decimal: DecimalMark | None = None
    delimiter: str = ","

    @classmethod
    def for_array(cls, n_features: int) -> Self:
        """Return the schema of an array of unnamed numeric columns."""
        return cls(n_features=n_features)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the schema that `to_dict` described."""
        return cls(
            n_features=stored["n_features"],
            columns=tuple(map(FeatureColumn.from_dict, stored["columns"])),
            text_column=stored["text_column"],
            other_text_columns=tuple(stored.get("other_text_columns", ())),
            unescapes_texts=stored.get("unescapes_texts", False),
            header=tuple(stored["header"]),
            no_header=stored["no_header"],
            kind=stored["kind"],
            allows_missing=stored["allows_missing"],
            image_column=stored["image_column"],
            decimal=stored["decimal"],
            delimiter=stored["delimiter"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain JSON data, with the field names as keys."""
        return {
            "n_features": self.n_features,
            "columns": [column.to_dict() for column in self.columns],
            "text_column": self.text_column,
            "other_text_columns": list(self.other_text_columns),
            "unescapes_texts": self.unescapes_texts,
            "header": list(self.header),
            "no_header": self.no_header,
            "kind": self.kind,
            "allows_missing": self.allows_missing,
            "image_column": self.image_column,
            "decimal": self.decimal,
            "delimiter": self.delimiter,
        }

    @property
    def names(self) -> list[str]:
        """The names of the columns that a new table must have."""
        return [*(column.name for column in self.columns), *self.text_columns]

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The names of all columns that are embedded, in the order of their texts."""
        return (self.text_column, *self.other_text_columns) if self.text_column else ()

    @cached_property
    def categorical(self) -> dict[int, tuple[str, ...]]:
        """The categories of each categorical column, by column index."""
        return {
            index: column.categories
            for index, column in enumerate(self.columns)
            if column.categories is not None
        }

    @cached_property
    def numeric(self) -> Array:
        """The indices of the columns that are not categorical."""
        return np.setdiff1d(np.arange(self.n_features), list(self.categorical))

    def restricted_to(self, x: Array) -> Self:
        """Return a copy with only the categories that occur in the samples `x`."""
        columns = list(self.columns)
        for index, categories in self.categorical.items():
            codes = np.unique(x[x[:, index] >= 0, index]).astype(int)
            seen = tuple(categories[code] for code in codes)
            columns[index] = replace(columns[index], categories=seen)
        return replace(self, columns=tuple(columns))

    def recode(self, x: Array, wider: "Schema") -> Array:
        """Return samples that were encoded with the schema `wider`, in this schema's codes."""
        x = x.astype(np.float64, copy=bool(self.categorical))
        for index, categories in self.categorical.items():
            code_of = {category: code for code, category in enumerate(categories)}
            new_codes = [code_of.get(category, UNSEEN) for category in wider.categorical[index]]
            new_codes.append(UNSEEN)  # UNSEEN is -1, so it indexes this entry and stays UNSEEN
            present = ~np.isnan(x[:, index])
            x[present, index] = np.array(new_codes)[x[present, index].astype(int)]
        return x
