"""Recognise and validate the arrays, data frames, lists and labels that Python users pass."""

import sys
from collections.abc import Collection, Mapping
from os import PathLike
from typing import Any

import numpy as np

from nusa.io.libraries import frame_columns, is_pandas, take_columns, to_pandas
from nusa.io.libraries import is_frame as is_frame
from nusa.io.limits import MAX_VALUE, check_size
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names

MATRIX_NDIM = 2


def is_record(x: Any, columns: Collection[str]) -> bool:
    """Return whether `x` is a dict by column name, or a pandas row or named tuple of `columns`."""
    import pandas as pd

    if isinstance(x, Mapping):
        return True
    names = x.index if isinstance(x, pd.Series) else getattr(x, "_fields", None)
    return names is not None and bool(columns) and set(columns) <= set(names)


def is_record_list(x: Any, columns: Collection[str] = ()) -> bool:
    """Return whether `x` is a list in which any item `is_record`."""
    if not isinstance(x, list | tuple):
        return False
    return any(not isinstance(item, list | str) and is_record(item, columns) for item in x)


def has_named_columns(x: Any) -> bool:
    """Return whether `x` is a data frame of any library, or a list of dicts."""
    return is_frame(x) or is_record_list(x)


def to_dense(x: Any) -> Any:
    """Return a SciPy sparse matrix as an array. Anything else is returned unchanged."""
    if not _is_sparse(x):
        return x
    if x.ndim != MATRIX_NDIM:
        raise InputError(f"Expected a sparse matrix of rows and columns, not shape {x.shape}.")
    check_size("The sparse matrix", *x.shape)
    return x.toarray()


def _is_sparse(x: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(x)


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
    if has_named_columns(x) or isinstance(x, Mapping) or _is_sparse(x):
        return None
    if getattr(x, "ndim", 1) != 1 or not hasattr(x, "__len__"):
        return None
    items = list(to_pandas(x))
    return items if any(map(is_text_or_image, items)) else None


def column_names(x: Any) -> list[str] | None:
    """Return the column names of a data frame or of a list of dicts, or None for anything else."""
    x = records_to_frame(x)
    return list(map(str, frame_columns(x))) if is_frame(x) else None


def select_columns(x: Any, columns: list[str] | None) -> Any:
    """Return these columns of a data frame, in this order. An array is returned unchanged."""
    if columns is None:
        return x
    x = records_to_frame(x)
    names = column_names(x)
    if names is None or names == columns:
        return x
    if missing := [name for name in columns if name not in names]:
        raise InputError(f"The data frame lacks the column(s) {format_names(missing)}.")
    if repeated := [name for name in columns if names.count(name) > 1]:
        raise InputError(f"The data frame has several columns named '{repeated[0]}'.")
    return take_columns(x, [names.index(name) for name in columns])


def records_to_frame(x: Any) -> Any:
    """Return a list of dicts as a pandas data frame. Anything else is returned unchanged."""
    if not is_record_list(x):
        return x
    import pandas as pd

    try:
        return pd.DataFrame([dict(record) for record in x])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The list of records cannot be read ({error}).") from error


def as_rows(x: Any) -> Any:
    """Return a sparse matrix, a frame or a series of lists in a form that NumPy takes as rows."""
    x = to_pandas(to_dense(x))
    return x.tolist() if is_pandas(x) and x.ndim == 1 else x


def as_float_matrix(x: Any, n_columns: int | None = None, finite: bool = True) -> Array:
    """Return `x` as a float64 matrix, or raise `InputError`.

    If given, `n_columns` is the width that it must have. `finite=False` allows any values.
    """
    # Records have no fixed order of columns, so they cannot match columns that are fitted already.
    x = as_rows(records_to_frame(x) if n_columns is None else x)
    try:
        if np.iscomplexobj(x):
            raise TypeError("complex numbers")
        rows = np.asarray(x, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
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

    y = to_pandas(y)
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
