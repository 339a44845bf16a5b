"""Turn the data frames and series of other libraries, such as polars and Arrow, into pandas'.

narwhals is imported only once such an object turns up, so that no other input waits for it.
"""

import sys
from typing import Any

import numpy as np

from nusa.support.errors import InputError


def is_pandas(x: Any) -> bool:
    """Return whether `x` is a pandas data frame or series, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(x, pandas.DataFrame | pandas.Series)


def is_frame(x: Any) -> bool:
    """Return whether `x` is a data frame of any library, or a structured array.

    A frame that `to_pandas` refuses is one too, so that it is never matched by position.
    """
    return hasattr(type(x), "columns") or _is_structured_array(x)


def to_pandas(x: Any) -> Any:
    """Return any library's data frame or series as pandas'. Anything else is returned unchanged."""
    if is_pandas(x):
        return x
    if is_frame(x):
        return _frame_to_pandas(x)
    return _series_to_pandas(x) if hasattr(type(x), "to_pandas") else x


def take_columns(frame: Any, positions: list[int]) -> Any:
    """Return the columns at these positions, in a data frame of the same library."""
    if is_pandas(frame) or _is_structured_array(frame):
        return to_pandas(frame).iloc[:, positions]
    return _wrap_frame(frame)[:, positions].to_native()


def frame_columns(frame: Any) -> list[Any]:
    """Return the column names of a data frame, without converting its values."""
    if _is_structured_array(frame):
        return list(frame.dtype.names)
    return list(frame.columns if is_pandas(frame) else _wrap_frame(frame).columns)


def _is_structured_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.names is not None and x.ndim == 1


def _wrap_frame(frame: Any) -> Any:
    """Return the narwhals data frame, or raise `InputError`."""
    import narwhals.stable.v2 as nw
    from narwhals.exceptions import NarwhalsError

    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(frame, arrow.RecordBatch):
        frame = arrow.Table.from_batches([frame])
    try:
        wrapped = nw.from_native(frame)
    except (TypeError, NarwhalsError) as error:
        raise InputError(f"The data frame cannot be read. {error}") from error
    if not isinstance(wrapped, nw.DataFrame):
        raise InputError(
            "The data frame is lazy, so its rows have no fixed order. Pass the result of its "
            "collect() or compute(), or convert it to pandas."
        )
    return wrapped


def _frame_to_pandas(frame: Any) -> Any:
    import pandas as pd

    if _is_structured_array(frame):
        return pd.DataFrame(frame)
    # Column by column, since polars' own `to_pandas` needs pyarrow and rounds large integers.
    return pd.DataFrame(
        {series.name: _convert_series(series) for series in _wrap_frame(frame).iter_columns()},
        copy=False,
    )


def _series_to_pandas(x: Any) -> Any:
    import narwhals.stable.v2 as nw

    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(x, arrow.Array | arrow.ChunkedArray):
        return x.to_pandas()  # only this keeps the name of a table's column
    series = nw.from_native(x, series_only=True, pass_through=True)
    return _convert_series(series) if isinstance(series, nw.Series) else x


def _convert_series(series: Any) -> Any:
    """Return a narwhals series as a pandas series of numbers, categories or objects."""
    import narwhals.stable.v2 as nw
    import pandas as pd

    dtype = series.dtype
    name = series.name or None
    is_small_integer = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if dtype.is_float() or (is_small_integer and not series.null_count()):
        return pd.Series(series.to_numpy(), name=name, copy=False)
    # An embedding takes a quarter of the memory as arrays that it takes as lists.
    values = series.to_numpy() if dtype in (nw.List, nw.Array) else series.to_list()
    cells = pd.Series(np.fromiter(values, object, len(series)), name=name, dtype=object)
    return cells.astype("category") if dtype in (nw.Categorical, nw.Enum) else cells
