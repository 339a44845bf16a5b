"""Find the training cells that lie absurdly far from the rest of their column, such as -9999.

One such cell inflates its column's standard deviation until the real differences vanish, and
widens the range guard until it sees nothing on that side.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from nusa.io.limits import MAX_CELLS
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.disclosure import Disclosure
from nusa.support.errors import format_names
from nusa.support.state import StoresArrays

# A value is extreme if it lies beyond a jump of this many times the range of the ordinary values.
JUMP = 3
HEAVY_TAIL_JUMP = 10  # where the ordinary values have a heavy tail, smaller jumps are natural
HEAVY_TAIL_IN_IQRS = 4  # a Gaussian's extremes stay this close to its median
# On one side of a column, up to this share of the cells, or MAX_STRAY_CELLS, are stray.
# More are a real tail or cluster.
MAX_STRAY_SHARE = 0.005
MAX_STRAY_CELLS = 2
MAX_CODES = 2  # on one side of a column, such as -9999 and -9998
MIN_CONTINUOUS_VALUES = 10
MIN_CLASS_CELLS = 2


class StrayCell(NamedTuple):
    """A training cell that is replaced by the median of its column within its class."""

    row: int
    column: int
    value: float
    replacement: float


class _Tail(NamedTuple):
    """The distinct extreme values on one side of a column."""

    column: int
    values: Array
    counts: Array
    lowest_ordinary: float
    highest_ordinary: float
    is_continuous: bool  # whether the column has many ordinary values


class CorruptCells(StoresArrays):
    """Handles the extreme cells of the numeric columns, before any scale or range is computed.

    A column's *ordinary* values are found by starting at its middle and taking in the next value,
    on either side, until a jump of more than three times their range; ten times, if they have a
    heavy tail. The values beyond are *extreme*, and are treated by how many cells have them:

    - A few cells are stray. In the training samples they become their class's median. In a new
      sample such a value stays as it is, and so is out of range.
    - One value in many cells is a code for "missing". It becomes NaN, in new samples too.
    - Many different values are a real tail or cluster, and stay. So do the cells that make up most
      of a class, since they may be what sets it apart.

    The dimensions of an embedding are left alone, and so are features too large to copy.

    Attributes
    ----------
    code_columns_, code_values_ : ndarray of shape (n_codes,)
        Each code for "missing", and the column in which it is one.
    stray_cells_ : list of StrayCell
        The stray cells in the training samples. They are not saved.
    """

    stored_attributes = ("code_columns_", "code_values_")
    disclosure = Disclosure("single values", "The codes that stand for a missing value.")

    def fit(self, x: Array, y: Array, schema: Schema, embeddings: bool) -> Self:
        """Find the extreme cells of the training samples."""
        max_stray = max(MAX_STRAY_CELLS, int(MAX_STRAY_SHARE * len(x)))
        columns = [] if x.size > MAX_CELLS else _measured_columns(schema, embeddings)
        tails = [
            tail for column in columns for tail in _extreme_tails(x[:, column], column, max_stray)
        ]
        # A code is the same in all columns, and may be rare in each of them.
        n_cells: Counter[float] = Counter()
        for tail in tails:
            n_cells.update(dict(zip(tail.values.tolist(), tail.counts.tolist(), strict=True)))

        self.stray_cells_: list[StrayCell] = []
        codes: list[tuple[int, float]] = []
        for tail in tails:
            is_code = np.array([n_cells[value] > max_stray for value in tail.values.tolist()])
            # Among few distinct values, a frequent far one may be just another.
            is_code &= tail.is_continuous | (tail.counts <= max_stray)
            if is_code.sum() <= MAX_CODES and tail.counts[~is_code].sum() <= max_stray:
                codes += [(tail.column, value) for value in tail.values[is_code]]
                self.stray_cells_ += _stray_cells(x[:, tail.column], y, tail, tail.values[~is_code])
        self.code_columns_ = np.array([column for column, _ in codes], int)
        self.code_values_ = np.array([value for _, value in codes], float)
        return self

    @property
    def changes_samples(self) -> bool:
        """Whether `fit` found any code or stray cell."""
        return bool(len(self.code_columns_) or self.stray_cells_)

    def transform(self, x: Array) -> Array:
        """Return any samples with NaN in place of each code for "missing"."""
        if len(self.code_columns_) == 0:
            return x
        x = x.astype(np.float64)
        for column, code in zip(self.code_columns_, self.code_values_, strict=True):
            x[x[:, column] == code, column] = np.nan
        return x

    def repair(self, x: Array) -> Array:
        """Return the samples that `fit` was given, with the stray cells replaced."""
        if not self.stray_cells_:
            return x
        x = x.copy()
        for cell in self.stray_cells_:
            x[cell.row, cell.column] = cell.replacement
        return x

    def describe(self, schema: Schema) -> list[str]:
        """Return a sentence on the codes and one on the stray cells, where there are any."""
        sentences = []
        if len(self.code_columns_):
            codes = _format_cells(zip(self.code_columns_, self.code_values_, strict=True), schema)
            sentences.append(f"Read as missing, being repeated and far from all others: {codes}.")
        if self.stray_cells_:
            sentences.append(
                self.describe_stray_cells(schema, "training", "become their class's median")
            )
        return sentences

    def describe_stray_cells(self, schema: Schema, split_name: str, consequence: str) -> str:
        """Return a sentence that names the stray cells, and says what comes of them."""
        cells = _format_cells(((cell.column, cell.value) for cell in self.stray_cells_), schema)
        return (
            f"{len(self.stray_cells_):,} {split_name} cell(s) lie far from all others in their "
            f"column, and {consequence}: {cells}."
        )


def _format_cells(columns_and_values: Iterable[tuple[int, float]], schema: Schema) -> str:
    def name(column: int) -> str:
        return f"'{schema.columns[column].name}'" if schema.columns else f"column {column + 1}"

    return format_names(f"{value:.10g} in {name(column)}" for column, value in columns_and_values)


def _stray_cells(cells: Array, y: Array, tail: _Tail, values: Array) -> list[StrayCell]:
    """Return the cells of a column that have these values, unless they make up most of a class."""
    rows = np.flatnonzero(np.isin(cells, values))
    n_extreme = np.bincount(y[rows], minlength=y.max() + 1)
    if ((n_extreme >= MIN_CLASS_CELLS) & (2 * n_extreme > np.bincount(y))).any():
        return []
    is_ordinary = (tail.lowest_ordinary <= cells) & (cells <= tail.highest_ordinary)
    stray = []
    for row in rows.tolist():
        in_class = is_ordinary & (y == y[row])
        median = float(np.median(cells[in_class if in_class.any() else is_ordinary]))
        stray.append(StrayCell(row=row, column=tail.column, value=cells[row], replacement=median))
    return stray


def _extreme_tails(cells: Array, column: int, max_stray: int) -> list[_Tail]:
    """Return the extreme values below and above a column's ordinary ones, where there are any."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if len(values) <= 1:
        return []
    max_extreme = max_stray + MAX_CODES
    first, last = _ordinary_span(values, counts, max_extreme, JUMP)
    if (first, last) == (0, len(values) - 1):
        return []
    if _has_heavy_tail(cells[(values[first] <= cells) & (cells <= values[last])]):
        first, last = _ordinary_span(values, counts, max_extreme, HEAVY_TAIL_JUMP)
    is_continuous = last - first + 1 >= MIN_CONTINUOUS_VALUES
    return [
        _Tail(column, values[side], counts[side], values[first], values[last], is_continuous)
        for side in (slice(0, first), slice(last + 1, None))
        if len(values[side])
    ]


def _has_heavy_tail(cells: Array) -> bool:
    """Return whether the extremes lie farther from the median than a Gaussian's would."""
    lowest, p25, median, p75, highest = np.quantile(cells, [0, 0.25, 0.5, 0.75, 1])
    return bool(max(median - lowest, highest - median) > HEAVY_TAIL_IN_IQRS * (p75 - p25))


def _measured_columns(schema: Schema, embeddings: bool) -> list[int]:
    """Return the numeric columns, without the dimensions of an embedding."""
    if embeddings:
        return []
    n_columns = len(schema.columns) if schema.text_column else schema.n_features
    return [column for column in schema.numeric.tolist() if column < n_columns]


def _ordinary_span(values: Array, counts: Array, max_extreme: int, jump: float) -> tuple[int, int]:
    """Return the first and last index of the ordinary values, among distinct ascending ones."""
    # Start from the values that surely are: all but the outermost, and at least the median.
    median = int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))
    n_outermost = min(max_extreme, math.ceil(len(values) / 4))
    first = min(n_outermost, median)
    last = max(len(values) - 1 - n_outermost, median)
    while True:
        width = values[last] - values[first] or max(abs(values[first]), 1)
        if first > 0 and values[first] - values[first - 1] <= jump * width:
            first -= 1
        elif last < len(values) - 1 and values[last + 1] - values[last] <= jump * width:
            last += 1
        else:
            return first, last
