"""Check the arrays, data frames and labels that Python users pass."""

from typing import Any

import numpy as np

from nusa.io.limits import MAX_VALUE
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names


def is_frame(x: Any) -> bool:
    return hasattr(x, "columns") and hasattr(x, "iloc")


def column_names(x: Any) -> list[str] | None:
    return list(map(str, x.columns)) if is_frame(x) else None


def by_name(x: Any, columns: list[str] | None) -> Any:
    """A data frame with these columns in this order. Anything else stays as it is."""
    if columns is None or (names := column_names(x)) in (None, columns):
        return x
    assert names is not None
    if missing := [name for name in columns if name not in names]:
        raise InputError(f"The data frame lacks the column(s) {format_names(missing)}.")
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"The data frame has several columns named '{repeated[0]}'.")
    return x.iloc[:, [names.index(name) for name in columns]]


def number_rows(x: Any, n_columns: int | None = None, finite: bool = True) -> Array:
    """float64 rows (rows, columns)."""
    try:
        if np.iscomplexobj(x):
            raise TypeError("complex numbers")
        rows = np.asarray(x, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected rows of numbers ({error}).") from error
    if rows.ndim != 2 or not rows.size or n_columns not in (None, rows.shape[1]):
        raise InputError(f"Expected rows of {n_columns or 'some'} columns, not shape {rows.shape}.")
    if finite and not -MAX_VALUE <= rows.min() <= rows.max() <= MAX_VALUE:
        row, column = np.argwhere(~(np.abs(rows) <= MAX_VALUE))[0]
        raise InputError(
            f"Row {row + 1}, column {column + 1} is {rows[row, column]}. An array must be finite "
            f"and within ±{MAX_VALUE:g}."
        )
    return rows


def label_array(y: Any, n_rows: int) -> Array:
    """One label for each row, none of them missing."""
    import pandas as pd

    labels = np.asarray(y)
    # NumPy writes a NaN among text as "nan".
    given = np.asarray(y, dtype=object) if labels.dtype.kind == "U" else labels
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"There are {n_rows} rows, but the labels have shape {labels.shape}.")
    if (missing := pd.isna(given).ravel()).any():
        raise InputError(
            f"The label of row {missing.argmax() + 1} is missing. Fill it in or remove the row."
        )
    if labels.dtype == object and len({isinstance(label, str) for label in labels.ravel()}) > 1:
        raise InputError("The labels mix text and numbers. Make them one kind.")
    return labels.ravel()
