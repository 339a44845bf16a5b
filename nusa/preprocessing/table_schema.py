"""`TableSchema`: learn the column types of a table, and turn tables into float matrices."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from nusa.io.cells import OpenTable
from nusa.io.frames import check_labels, is_frame
from nusa.io.libraries import frame_columns
from nusa.io.options import DecimalMark, FileOptions, TableOptions, format_list
from nusa.io.sources import open_source
from nusa.preprocessing.column_inference import ColumnInference
from nusa.preprocessing.column_matching import name_columns_by_position
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.table_transformer import TableBatch, TableTransformer
from nusa.preprocessing.text_columns import possible_names
from nusa.preprocessing.training_table import TrainingTable, load_training_table
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.keywords import suggests_keywords
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger


class TableSchema:
    """Turn a table of numbers, categories and missing values into a float matrix.

    1. `fit` infers the type of each column. A column of numbers is numeric, also with one unit
       such as "$" or "months". A column of repeated texts, or of codes such as "01234", is
       categorical. Ids, row numbers, dates, free text and empty columns are left out. Each such
       choice is logged, with the option that changes it.
    2. `transform` finds the same columns in a table by name, in any order. A number stays as it
       is, a category becomes its index in `categories_`, a category that was not seen in `fit`
       becomes -1, and a missing value becomes NaN.

    Nothing is scaled, imputed or one-hot encoded. nusa reads all tables with this class, for
    training and for prediction.

    Parameters
    ----------
    drop : str or sequence of str, default=()
        Columns that are not features, such as the labels. A string is split at its commas.
    keep : str or sequence of str, default=()
        Columns to keep even if they look like row numbers, ids, dates or free text.
    categories : str or sequence of str, default=()
        Columns to treat as categorical whatever they hold. In these, spellings such as "Oak" and
        "oak" stay different categories; in other columns they are one. Only an empty cell is
        missing, so that "NA" and "None" are categories.
    numbers : str or sequence of str, default=()
        Columns to read as numbers even if they look like codes, dates or row numbers.
    text : str or sequence of str, optional
        The columns of texts for a text encoder. They are not part of the matrix;
        `transform_batches` yields each row's cells, joined.
    no_header : bool, default=False
        Whether a file has no row of column names. Its columns are then named "1", "2", ...
    encoding : str, optional
        The text encoding of a file. The default is UTF-8.
    decimal : {"point", "comma"}, optional
        The decimal mark of numbers that are written as text. By default `fit` detects it, and
        `transform` reads each cell by itself, with that mark where both would do.
    logger : ProgressLogger, optional
        Receives the choices that `fit` makes. By default they go to the `logging` logger "nusa".

    Attributes
    ----------
    schema_ : Schema
        All that `transform` needs. `from_schema` makes a fitted instance from it.
    categories_ : dict of str to tuple of str
        The sorted categories of each categorical column.
    dropped_columns_ : dict of str to str
        The named columns that `fit` chose to leave out, each with its reason: "empty",
        "row numbers", "ids", "dates" or "free text".

    Examples
    --------
    >>> import pandas as pd
    >>> from nusa import TableSchema
    >>> train = pd.DataFrame({"height": [1.5, 2.0, None], "site": ["north", "south", "north"]})
    >>> table_schema = TableSchema().fit(train)
    >>> table_schema.categories_
    {'site': ('north', 'south')}
    >>> table_schema.transform(train).tolist()
    [[1.5, 0.0], [2.0, 1.0], [nan, 0.0]]
    >>> new = pd.DataFrame({"site": ["South", "west"], "height": [1.0, 3.0]})
    >>> table_schema.transform(new).tolist()
    [[1.0, 1.0], [3.0, -1.0]]
    """

    schema_: Schema
    categories_: dict[str, tuple[str, ...]]
    dropped_columns_: dict[str, str]

    @suggests_keywords
    def __init__(  # noqa: PLR0913 (one for each option)
        self,
        *,
        drop: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        categories: str | Sequence[str] = (),
        numbers: str | Sequence[str] = (),
        text: str | Sequence[str] | None = None,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
        logger: ProgressLogger = DEFAULT_LOGGER,
    ) -> None:
        self.drop = drop
        self.keep = keep
        self.categories = categories
        self.numbers = numbers
        self.text = text
        self.no_header = no_header
        self.encoding = encoding
        self.decimal = decimal
        self.logger = logger

    @classmethod
    def from_schema(
        cls,
        schema: Schema,
        *,
        no_header: bool = False,
        encoding: str | None = None,
        decimal: DecimalMark | None = None,
    ) -> Self:
        """Return a fitted instance for a stored schema, such as a model's.

        Parameters
        ----------
        schema : Schema
            The `schema_` of an earlier fit.
        no_header, encoding, decimal
            How the files to transform are written, as in the constructor.

        Returns
        -------
        TableSchema
            Ready for `transform`. Its `dropped_columns_` is empty.
        """
        text = format_list(schema.text_columns) or None
        fitted = cls(text=text, no_header=no_header, encoding=encoding, decimal=decimal)
        fitted._set_fitted(schema, dropped_columns={})
        return fitted

    def fit(self, X: Any, y: Any = None) -> Self:
        """Infer the feature columns, their types and their categories.

        Parameters
        ----------
        X : DataFrame, path or 2-D array-like
            The training table. A file may be CSV, TSV, ARFF, JSON Lines, xlsx or Parquet. The
            columns of an array are named "1", "2", ...
        y : array-like of shape (n_samples,), optional
            The labels. They serve only to recognise row numbers that restart in each class.

        Returns
        -------
        TableSchema
            This instance, fitted.

        Raises
        ------
        InputError
            If a numeric column has a cell that is not a number, a column may or may not be row
            numbers, or no feature is left. One message names all such columns.
        """
        table = self._load(X)
        n_rows = len(table.columns.row_numbers)
        labels = np.zeros(n_rows, np.int64) if y is None else check_labels(y, n_rows)
        inference = ColumnInference(table, labels)
        columns = inference.infer_columns()
        inference.log_choices(self.logger)
        header = table.source.header
        text_columns = [header[position] for position in table.text_positions]
        if not columns and not text_columns:
            raise InputError(
                f"{table.source.name} has no feature column left. For texts, name their column "
                f"with {spell_option('text')}. Give images as a folder, or in Python as a list."
            )
        schema = Schema(
            n_features=len(columns),
            columns=columns,
            text_column=text_columns[0] if text_columns else None,
            other_text_columns=tuple(text_columns[1:]),
            unescapes_texts=bool(text_columns),
            header=tuple(header),
            no_header=table.source.no_header,
            kind="text" if text_columns else "table",
            decimal="comma" if table.parser.mark == "," else "point",
            delimiter=table.source.delimiter,
        )
        self._set_fitted(schema, inference.dropped)
        return self

    def transform(self, X: Any) -> Array:
        """Return a table as a float matrix.

        Parameters
        ----------
        X : DataFrame, path, dict or 2-D array-like
            A table with the feature columns; any others are ignored. A dict is one row. A table
            without column names must have the features, or all training columns, in their order.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In float64, with the columns of `get_feature_names_out`.

        Raises
        ------
        InputError
            If this instance is not fitted, a feature column is absent, or a numeric column has a
            cell that is not a number.
        """
        schema = self._fitted_schema()
        if isinstance(X, TrainingTable):
            return TableTransformer(X.source, schema).to_matrix(X.columns)
        batches = [batch.x for batch in self.transform_batches(X)]
        return np.concatenate(batches) if batches else np.empty((0, len(schema.columns)))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit on a table and return it as a float matrix, reading it only once.

        Parameters
        ----------
        X : DataFrame, path or 2-D array-like
            The training table, as for `fit`.
        y : array-like of shape (n_samples,), optional
            The labels, as for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            As from `transform`.
        """
        table = self._load(X)
        return self.fit(table, y).transform(table)

    def transform_batches(
        self, X: Any, *, carry: Sequence[str] = (), lenient: bool = False
    ) -> Iterator[TableBatch]:
        """Transform a table in batches of rows, so that a file of any length fits in memory.

        Parameters
        ----------
        X : DataFrame, path, dict or 2-D array-like
            A table, as for `transform`.
        carry : sequence of str, default=()
            Columns whose cells to pass on as text, such as an id.
        lenient : bool, default=False
            Whether a cell that should be a number, and is not, is reported in the batch's
            `problems`. By default it raises `InputError`.

        Yields
        ------
        TableBatch
            With the matrix `x`, and the `texts`, `problems`, `category_cells` and `carried`
            columns of its rows.
        """
        schema = self._fitted_schema()
        with open_with_schema(X, schema, self._options()) as table:
            transformer = TableTransformer(table, schema, self.decimal, carry)
            yield from transformer.transform_batches(lenient)

    def get_feature_names_out(self) -> Array:
        """Return the names of the matrix's columns.

        Returns
        -------
        ndarray of str objects
            One name for each column of `transform`'s result.
        """
        return np.array([column.name for column in self._fitted_schema().columns], object)

    def _options(self) -> TableOptions:
        names = (
            "drop",
            "keep",
            "categories",
            "numbers",
            "text",
            "no_header",
            "encoding",
            "decimal",
        )
        return TableOptions.checked({name: getattr(self, name) for name in names}, "TableSchema")

    def _load(self, X: Any) -> TrainingTable:
        # `nusa.read` passes a table that it has loaded, to get the labels in the same pass.
        if isinstance(X, TrainingTable):
            return X
        options = self._options()
        with open_source(X, possible_names(options.text), options, streaming=False) as table:
            return load_training_table(table, options, self.logger)

    def _set_fitted(self, schema: Schema, dropped_columns: dict[str, str]) -> None:
        self.schema_ = schema
        self.categories_ = {
            schema.columns[index].name: categories
            for index, categories in schema.categorical.items()
        }
        self.dropped_columns_ = dropped_columns

    def _fitted_schema(self) -> Schema:
        if not hasattr(self, "schema_"):
            raise InputError("This TableSchema is not fitted yet. Call fit with a table first.")
        return self.schema_


@contextmanager
def open_with_schema(X: Any, schema: Schema, options: FileOptions) -> Iterator[OpenTable]:
    """Open a table that should have the schema's columns, and name them if it does not."""
    if schema.no_header:
        options = options.model_copy(update={"no_header": True})
    with open_source(X, schema.names, options, streaming=True) as table:
        if table.no_header or (schema.no_header and _has_default_column_names(X)):
            table = name_columns_by_position(table, schema)
        yield table


def _has_default_column_names(X: Any) -> bool:
    """Return whether `X` is a data frame whose columns pandas has numbered from 0."""
    return is_frame(X) and all(name == number for number, name in enumerate(frame_columns(X)))
