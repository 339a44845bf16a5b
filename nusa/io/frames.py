"""Recognise and validate the arrays, data frames, lists and labels that Python users pass."""

import sys
from collections.abc import Collection
from os import PathLike
from typing import Any

import numpy as np

from nusa.io.limits import MAX_VALUE
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names

MATRIX_NDIM = 2


def is_frame(x: Any) -> bool:
    """Return whether `x` is a pandas data frame, without importing pandas."""
    return hasattr(x, "columns") and hasattr(x, "iloc")


def is_record(x: Any, columns: Collection[str]) -> bool:
    """Return whether `x` is a dict by column name, or one row of a data frame with `columns`."""
    import pandas as pd

    return isinstance(x, dict) or (isinstance(x, pd.Series) and set(columns) <= set(x.index))


def is_pil_image(x: Any) -> bool:
    """Return whether `x` is a PIL image, without importing PIL."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(x, module.Image)


def is_text_or_image(x: Any) -> bool:
    """Return whether `x` is a string, a path or a PIL image."""
    return isinstance(x, str | PathLike) or is_pil_image(x)


def as_texts_or_images(x: Any) -> list[Any] | None:
    """Return `x` as a list if it is one or more texts or images, and otherwise None."""
    if is_text_or_image(x):
        return [x]
    if is_frame(x) or getattr(x, "ndim", 1) != 1 or not hasattr(x, "__len__"):
        return None
    items = list(x)
    return items if any(map(is_text_or_image, items)) else None


def column_names(x: Any) -> list[str] | None:
    """Return the column names of a data frame, or None for anything else."""
    return list(map(str, x.columns)) if is_frame(x) else None


def select_columns(x: Any, columns: list[str] | None) -> Any:
    """Return these columns of a data frame, in this order. Anything else is returned unchanged."""
    names = column_names(x)
    if columns is None or names is None or names == columns:
        return x
    if missing := [name for name in columns if name not in names]:
        raise InputError(f"The data frame lacks the column(s) {format_names(missing)}.")
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"The data frame has several columns named '{repeated[0]}'.")
    return x.iloc[:, [names.index(name) for name in columns]]


def as_float_matrix(x: Any, n_columns: int | None = None, finite: bool = True) -> Array:
    """Return `x` as a float64 matrix, or raise `InputError`.

    If given, `n_columns` is the width that it must have. `finite=False` allows any values.
    """
    try:
        if np.iscomplexobj(x):
            raise TypeError("complex numbers")
        rows = np.asarray(x, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected rows of numbers ({error}).") from error
    if rows.ndim != MATRIX_NDIM or not rows.size or n_columns not in (None, rows.shape[1]):
        raise InputError(f"Expected rows of {n_columns or 'some'} columns, not shape {rows.shape}.")
    if finite and not all_valid(rows):
        row, column = np.argwhere(is_invalid(rows))[0]
        raise InputError(
            f"Row {row + 1}, column {column + 1} is {rows[row, column]}. An array must be finite "
            f"and within ±{MAX_VALUE:g}."
        )
    return rows


def is_invalid(x: Array) -> Array:
    """Return for each value whether it is NaN or beyond ±`MAX_VALUE`."""
    return ~(np.abs(x.astype(np.float64, copy=False)) <= MAX_VALUE)


def all_valid(x: Array) -> bool:
    """Return whether no value `is_invalid`, without making a copy of `x`."""
    return -MAX_VALUE <= float(x.min()) <= float(x.max()) <= MAX_VALUE


def check_labels(y: Any, n_rows: int) -> Array:
    """Return `y` as one label for each row, or raise `InputError` if any is missing."""
    import pandas as pd

    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"There are {n_rows} rows, but the labels have shape {labels.shape}.")
    # Among strings, NumPy turns a NaN into the string "nan".
    originals = np.asarray(y, dtype=object) if labels.dtype.kind == "U" else labels
    missing = pd.isna(originals).ravel()
    if missing.any():
        raise InputError(
            f"The label of row {missing.argmax() + 1} is missing. Fill it in or remove the row."
        )
    if labels.dtype == object and len({isinstance(label, str) for label in labels.ravel()}) > 1:
        raise InputError("The labels mix text and numbers. Make them all one or the other.")
    return labels.ravel()
