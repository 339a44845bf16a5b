"""The usual values of each column in each class, and how far a sample departs from them."""

import math
from typing import Self

import numpy as np

from nusa.data.batch import Batch
from nusa.preprocessing.column_encoder import MISSING
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.disclosure import Disclosure
from nusa.support.state import StoresArrays

LOW, TYPICAL, HIGH = range(3)  # the three usual values of a column
QUANTILES = (0.05, 0.5, 0.95)
MIN_CATEGORY_SHARE = 0.1  # for a category other than the most frequent one to count as usual
MIN_CLASS_SIZE = 10  # a smaller class's quantiles would give its samples away
MAX_SAMPLES = 20_000
MIN_WIDTH = 1e-6
# Numbers of this size are written in full, where the format "g" would use an exponent.
WRITTEN_IN_FULL = (1e5, 1e15)


class ColumnProfile(StoresArrays):
    """Three usual values of each column, for each class.

    For a numeric column they are its 5%, 50% and 95% quantiles. For a categorical one they are its
    three most frequent categories, with the most frequent as `TYPICAL` and also in place of any
    that is rare. A small class gets the values of all samples together. A quantile that falls on
    a repeated value, which may be one person's, is rounded to two digits of the usual range.

    Parameters
    ----------
    schema : Schema
        Describes the columns. An embedding that follows named columns is left out.

    Attributes
    ----------
    usual_values_ : ndarray of shape (n_classes, 3, n_columns)
        A category is given by its code.
    """

    stored_attributes = ("usual_values_",)
    disclosure = Disclosure(
        "single values",
        "Three quantiles of each column in each class, each of which can be one sample's cell, and "
        "the most frequent categories.",
    )

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def n_columns(self) -> int:
        """The number of columns that the profile describes."""
        return len(self.schema.columns) or self.schema.n_features

    def fit(self, x: Array, y: Array) -> Self:
        """Find the usual values in the training samples."""
        x = x[:, : self.n_columns]
        overall = self._usual_values(x, fallback_widths=np.zeros(x.shape[1]))
        widths = overall[HIGH] - overall[LOW]
        by_class = []
        for label in range(y.max() + 1):
            members = x[y == label]
            is_small = len(members) < MIN_CLASS_SIZE
            by_class.append(overall if is_small else self._usual_values(members, widths))
        self.usual_values_ = np.stack(by_class)
        return self

    def deviation(self, x: Array, labels: Array) -> Array:
        """Return how far each value is from the usual ones of the sample's class; 0 if it is usual.

        For a number that is the distance to the usual range, in widths of that range. An unusual
        category or missing value counts 1, and a category that training never saw 2.
        """
        x = x[:, : self.n_columns]
        usual = self.usual_values_[labels]
        low, typical, high = usual[:, LOW], usual[:, TYPICAL], usual[:, HIGH]
        width_over_classes = np.ptp(np.nan_to_num(self.usual_values_), axis=(0, 1))
        fallback_width = np.where(width_over_classes > 0, width_over_classes, MIN_WIDTH)
        width = np.where(high > low, high - low, fallback_width)
        deviation = np.fmax(np.fmax(low - x, x - high) / width, 0)
        deviation[np.isnan(x) != np.isnan(typical)] = 1
        for column in self.schema.categorical:
            codes = np.nan_to_num(x[:, column], nan=MISSING)
            usual_codes = np.nan_to_num(usual[:, :, column], nan=MISSING)
            is_usual = (usual_codes == codes[:, None]).any(axis=1)
            deviation[:, column] = np.where(is_usual, 0, np.where(codes == UNSEEN, 2, 1))
        return deviation

    def describe(self, label: int, column: int, value: float, cell: str = "") -> str:
        """Return a value beside the usual ones, such as "Area 250000 (usual 31000 to 52000)".

        `cell` is a category as the input wrote it, if that is known.
        """
        name = column_name(self.schema, column)
        usual = self.usual_values_[label, :, column]
        categories = self.schema.categorical.get(column)
        if categories is None:
            return (
                f"{name} {_format_number(value)} (usual {_format_range(usual[LOW], usual[HIGH])})"
            )
        if value == UNSEEN and not cell:
            return f"{name} has a value that was not seen in training"

        def category(code: float) -> str:
            return "empty" if np.isnan(code) else categories[int(code)]

        shown = cell if cell and not np.isnan(value) else category(value)
        usual_categories = dict.fromkeys(map(category, usual[[TYPICAL, LOW, HIGH]]))
        return f"{name} {shown} (usual {' or '.join(usual_categories)})"

    def describe_cell(self, batch: Batch, row: int, column: int, label: int) -> str:
        """Return `describe` for one cell of a batch, beside the usual values of a class."""
        cells = (batch.category_cells or {}).get(column)
        return self.describe(
            label, column, batch.x[row, column], "" if cells is None else cells[row]
        )

    def _usual_values(self, x: Array, fallback_widths: Array) -> Array:
        usual = np.full((len(QUANTILES), x.shape[1]), np.nan)
        for column, values in enumerate(subsample_evenly(x, MAX_SAMPLES).T):
            present = values[~np.isnan(values)]
            if column in self.schema.categorical:
                usual[[TYPICAL, LOW, HIGH], column] = _three_most_frequent(values)
            elif len(present):
                usual[:, column] = _quantiles(present, fallback_widths[column])
        return usual


def column_name(schema: Schema, column: int) -> str:
    """Return a column's name, or for an array its number from 1."""
    return schema.columns[column].name if schema.columns else f"column {column + 1}"


def _quantiles(values: Array, fallback_width: float) -> Array:
    """Return the `QUANTILES`, with those rounded that equal the value of several samples."""
    quantiles = np.quantile(values, QUANTILES)
    width = quantiles[HIGH] - quantiles[LOW] or fallback_width
    is_repeated = (values == quantiles[:, None]).sum(axis=1) > 1
    if not (width > 0 and is_repeated.any()):
        return quantiles
    decimals = _decimals_for(width)
    step = 10.0**-decimals
    rounded = quantiles.round(decimals)
    # The range only grows, so that no usual value becomes unusual.
    if rounded[LOW] > quantiles[LOW]:
        rounded[LOW] = round(rounded[LOW] - step, decimals)
    if rounded[HIGH] < quantiles[HIGH]:
        rounded[HIGH] = round(rounded[HIGH] + step, decimals)
    return np.where(is_repeated, rounded, quantiles)


def _decimals_for(width: float) -> int:
    """Return the number of decimals that shows two significant digits of `width`."""
    return 1 - math.floor(math.log10(width))


def _three_most_frequent(values: Array) -> list[float]:
    """Return the three most frequent codes, with the first in place of one that is rare."""
    codes, counts = np.unique(values, return_counts=True)
    first, *others = np.argsort(-counts, kind="stable")[:3]
    frequent = [index for index in others if counts[index] >= MIN_CATEGORY_SHARE * len(values)]
    return [codes[index] for index in [first, *frequent, first, first][:3]]


def _format_range(low: float, high: float) -> str:
    """Return "low to high", rounded to two significant digits of their difference."""
    if not high > low:
        return _format_number(low)
    decimals = _decimals_for(high - low)
    return f"{_format_number(round(low, decimals))} to {_format_number(round(high, decimals))}"


def _format_number(value: float) -> str:
    if np.isnan(value):
        return "empty"
    smallest, largest = WRITTEN_IN_FULL
    if smallest <= abs(value) < largest:
        return f"{value:.0f}"
    return f"{value + 0:.6g}"  # adding 0 turns -0.0 into 0.0
