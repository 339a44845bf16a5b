"""The ranges of the training samples, and the violations of them by held-out samples.

Ranges are kept for "measurements": each numeric column, and then two statistics of the sample as a
whole. Those catch a sample that is far out although none of its values is.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from nusa.preprocessing.corrupt_cells import HEAVY_TAIL_IN_IQRS
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, apply_in_batches, batch_slices
from nusa.support.state import StoresArrays

# Positions among the measurements.
COLUMNS = slice(None, -2)
STATISTICS = slice(-2, None)
DISTANCE_FROM_MEAN = -2

MAX_Z = 1e150  # a sum of its squares still fits in float64
LENGTH_OFFSET = 0.05  # keeps the logarithm of a zero vector's length finite
CONSTANT_TOLERANCE = 1e-12  # a column is constant if its deviation is below this share of its mean
FLOAT32_TOLERANCE = 1e-6  # a constant may come back rounded to float32
MIN_STATISTIC_MARGIN = 0.5
# A value this far beyond the range is out of range, however heavy the tail.
MAX_MARGIN_IN_STDS = 300
MIN_RECORDED_EXCESS = 0.25  # in margins; a held-out value this far out shows a heavy tail


class Check(Enum):
    """The ways in which a sample can violate the training ranges."""

    BEYOND_RANGE = auto()  # a measurement is below its minimum or above its maximum
    CONSTANT_CHANGED = auto()  # a column that never varied has another value
    MISSING = auto()  # a value is missing
    NEW_CATEGORY = auto()  # a category was not seen in training


class Violations(NamedTuple):
    """The violations of one check, as a sparse matrix with an entry for each."""

    sample: Array
    position: Array  # among the measurements; for missing values and categories, among all columns
    excess: Array  # how far beyond the range, in margins; infinite if no margin could reach it

    def select(self, mask: Array) -> "Violations":
        """Return the entries at which `mask` is true."""
        return Violations(self.sample[mask], self.position[mask], self.excess[mask])


ViolationsByCheck = dict[Check, Violations]


def merge_violations(parts: Sequence[ViolationsByCheck]) -> ViolationsByCheck:
    """Return the violations of several sets of samples together."""
    return {
        check: Violations(
            sample=np.concatenate([part[check].sample for part in parts]),
            position=np.concatenate([part[check].position for part in parts]),
            excess=np.concatenate([part[check].excess for part in parts]),
        )
        for check in Check
    }


class SampleStatistics(StoresArrays):
    """A transformer that appends two statistics of each sample to its numeric columns.

    With z the standardized sample, they are:

    1. log(1 + root mean square of z): the sample's distance from the mean.
    2. log(‖x / std‖ / typical length + 0.05): its distance from zero. This catches a sample of
       zeros, as from a dead sensor. It is always 0 if zero lies among the training samples.

    Attributes
    ----------
    mean_, std_ : ndarray of shape (n_numeric,)
        Of the training samples. `std_` is infinite for a constant column, which so drops out.
    typical_length_ : ndarray of shape (1,)
        The root mean square of ‖x / std‖, or 0 if statistic 2 is not used.
    """

    stored_attributes = ("mean_", "std_", "typical_length_")

    def fit(self, numbers: Array, embeddings: bool) -> Self:
        """Learn from the numeric columns, in which a missing value is NaN."""
        self.mean_ = np.nanmean(numbers, axis=0)
        std = np.nanstd(numbers, axis=0)
        is_constant = std <= CONSTANT_TOLERANCE * np.abs(self.mean_)
        self.std_ = np.where(is_constant, np.inf, std)

        squared_length_of_mean = ((self.mean_ / self.std_) ** 2).sum()
        # The mean is away from zero if it is so by half a standard deviation in a typical column.
        is_away_from_zero = embeddings or squared_length_of_mean > 0.5**2 * len(self.mean_)
        typical_length = np.sqrt(squared_length_of_mean + (~is_constant).sum())
        self.typical_length_ = np.array([typical_length if is_away_from_zero else 0.0])
        return self

    def transform(self, numbers: Array) -> Array:
        """Return the measurements: the numeric columns, then the two statistics."""
        z = np.nan_to_num((numbers - self.mean_) / self.std_)
        np.clip(z, -MAX_Z, MAX_Z, out=z)
        log_distance = log_length = np.zeros(len(z))
        if z.size:
            log_distance = np.log1p(np.sqrt((z**2).mean(axis=1)))
        if typical_length := self.typical_length_[0]:
            length = np.linalg.norm(z + self.mean_ / self.std_, axis=1)
            log_length = np.log(length / typical_length + LENGTH_OFFSET)
        return np.column_stack([numbers, log_distance, log_length])


class FeatureRanges:
    """The range of each measurement in the training samples, with a margin on each side.

    Parameters
    ----------
    schema : Schema
        Tells the numeric columns from the categorical ones.
    embeddings : bool
        Whether the features are embeddings, whose length is always checked.

    Attributes
    ----------
    statistics_ : SampleStatistics
        Turns samples into measurements.
    minimum_, maximum_ : ndarray of shape (n_measurements,)
        The extremes in the training samples.
    margin_below_, margin_above_ : ndarray of shape (n_measurements,)
        The width of the central 98% of the values, or the distance from the median to the extreme
        on that side if that is more. So one extreme value widens only its own side.
    max_margin_ : ndarray of shape (n_measurements,)
        What no widening of a margin may exceed.
    is_constant_, is_heavy_tailed_ : ndarray of shape (n_measurements,)
        Whether the values never varied, and whether their extremes are beyond a Gaussian's.
    rounding_ : ndarray of shape (n_measurements,)
        By how much a constant may differ and still be the same.
    categories_ : dict of int to ndarray
        The codes that occurred in each categorical column.
    """

    def __init__(self, schema: Schema, embeddings: bool) -> None:
        self.schema = schema
        self.embeddings = embeddings

    def fit(self, x: Array) -> Self:
        """Measure the ranges of the training samples."""
        self.categories_ = {column: np.unique(x[:, column]) for column in self.schema.categorical}
        # A column without any value counts as constant at zero.
        numbers = np.where(np.isnan(x).all(axis=0), 0, x)[:, self.schema.numeric]
        self.statistics_ = SampleStatistics().fit(numbers, self.embeddings)
        measurements = apply_in_batches(self.statistics_.transform, numbers, 4 * x.shape[1])
        self._fit_margins(measurements)
        return self

    def find_violations(self, x: Array, sample_ids: Array) -> ViolationsByCheck:
        """Return the violations by held-out samples, which the entries name by `sample_ids`."""
        batches = batch_slices(len(x), values_per_row=8 * x.shape[1])
        return merge_violations([self._violations(x[rows], sample_ids[rows]) for rows in batches])

    def _fit_margins(self, measurements: Array) -> None:
        quantiles = nearest_quantiles(measurements, [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1])
        minimum, p01, p25, median, p75, p99, maximum = quantiles
        self.is_constant_ = np.zeros(len(median), bool)
        self.is_constant_[COLUMNS] = np.isinf(self.statistics_.std_)

        width = np.where(p99 > p01, p99 - p01, maximum - minimum)
        width = np.where(self.is_constant_, np.maximum(np.abs(median), 1), width)
        width[STATISTICS] = np.maximum(width[STATISTICS], MIN_STATISTIC_MARGIN)
        self.margin_below_ = np.maximum(width, median - minimum)
        self.margin_above_ = np.maximum(width, maximum - median)
        longest_tail = np.maximum(median - minimum, maximum - median)
        self.is_heavy_tailed_ = longest_tail > HEAVY_TAIL_IN_IQRS * (p75 - p25)

        std = np.ones(len(median))  # the statistics are logarithms, and need no unit
        std[COLUMNS] = self.statistics_.std_
        self.max_margin_ = MAX_MARGIN_IN_STDS * np.where(self.is_constant_, width, std)
        self.rounding_ = FLOAT32_TOLERANCE * np.abs(median) + CONSTANT_TOLERANCE

        self.maximum_ = maximum
        self.minimum_ = minimum
        self.minimum_[DISTANCE_FROM_MEAN] = -np.inf  # no sample is too near the mean

    def _violations(self, x: Array, sample_ids: Array) -> ViolationsByCheck:
        measurements = self.statistics_.transform(x[:, self.schema.numeric])
        excess = np.fmax(
            (self.minimum_ - measurements) / self.margin_below_,
            (measurements - self.maximum_) / self.margin_above_,
        )
        beyond = np.fmax(self.minimum_ - measurements, measurements - self.maximum_)
        excess[beyond > self.max_margin_] = np.inf
        has_changed = np.abs(measurements - self.maximum_) > self.rounding_
        is_new_category = np.zeros(x.shape, bool)
        for column, codes in self.categories_.items():
            is_new_category[:, column] = ~np.isin(x[:, column], codes) & ~np.isnan(x[:, column])

        def entries(mask: Array, excesses: Array | None = None) -> Violations:
            rows, positions = np.nonzero(mask)
            return Violations(
                sample=sample_ids[rows],
                position=positions,
                excess=np.ones(len(rows)) if excesses is None else excesses[mask],
            )

        return {
            Check.BEYOND_RANGE: entries(excess > MIN_RECORDED_EXCESS, excess),
            Check.CONSTANT_CHANGED: entries(self.is_constant_ & has_changed),
            Check.MISSING: entries(np.isnan(x)),
            Check.NEW_CATEGORY: entries(is_new_category),
        }


def nearest_quantiles(values: Array, levels: list[float]) -> Array:
    """Return `np.nanquantile(values, levels, axis=0, method="nearest")`, from a single sort."""
    ascending = np.sort(values, axis=0)  # NaN goes last
    last_index = (~np.isnan(ascending)).sum(axis=0) - 1
    indices = np.rint(np.outer(levels, last_index)).astype(int)
    return np.take_along_axis(ascending, indices, axis=0)
