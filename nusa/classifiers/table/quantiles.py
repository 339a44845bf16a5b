"""A column transformer halfway between standard scores and normal quantiles."""

from functools import cached_property
from typing import Self

import numpy as np

from nusa.support.arrays import (
    Array,
    apply_in_batches,
    is_varying,
    subsample_evenly,
    unbuffered_broadcasts,
)
from nusa.support.state import StoresArrays

MAX_KNOTS = 16
MAX_NORMAL_QUANTILE = 3.0  # the knots are spread evenly between minus this and this
MIN_SAMPLES_PER_KNOT = 20  # so that a knot is an average, and no sample's value
MIN_DISTINCT_VALUES = 3
MAX_ROWS = 10_000
MIN_KNOT_DISTANCE = 1e-9  # in standard deviations
ARRAYS_PER_BATCH = 8  # of the input's size, while it is transformed


class QuantileBlend(StoresArrays):
    """Maps each value to the mean of its standard score and its normal quantile.

    The normal quantile, as `QuantileTransformer` gives it, spreads out the values of a skewed
    column. The standard score keeps the gaps between clusters. Beyond the training values the map
    goes on with a slope of one standard deviation, so a far value stays far. A column with two
    values is only standardized.

    Attributes
    ----------
    mean_, std_ : ndarray of shape (n_features,)
        For the standard score z.
    knots_, corrections_ : ndarray of shape (n_features, MAX_KNOTS)
        The output is z + interp(z, knots, corrections). The knots of a column ascend.
    """

    stored_attributes = ("mean_", "std_", "knots_", "corrections_")

    def fit(self, x: Array) -> Self:
        """Learn each column's distribution."""
        from scipy.special import ndtri  # slow to import, and not needed to predict

        self.mean_ = x.mean(axis=0)
        self.std_ = np.where(is_varying(x), x.std(axis=0), 1.0)
        ascending = np.sort((subsample_evenly(x, MAX_ROWS) - self.mean_) / self.std_, axis=0)
        n_samples, n_features = ascending.shape
        quantiles = ndtri((np.arange(n_samples) + 0.5) / n_samples)
        starts = _bin_starts(quantiles)

        self.knots_ = np.tile(np.arange(MAX_KNOTS, dtype=float), (n_features, 1))
        self.corrections_ = np.zeros((n_features, MAX_KNOTS))
        for column, values in enumerate(ascending.T):
            knots, corrections = _fit_column(values, quantiles, starts)
            n_unused = MAX_KNOTS - len(knots)
            self.knots_[column] = np.r_[knots, knots[-1] + 1 + np.arange(n_unused)]
            self.corrections_[column] = np.r_[corrections, np.full(n_unused, corrections[-1])]
        return self

    def select(self, columns: Array) -> Self:
        """Return the transformer for some of the columns."""
        selected = type(self)()
        selected.restore({name: array[columns] for name, array in self.state().items()})
        return selected

    def transform(self, x: Array) -> Array:
        """Return the transformed samples."""
        if not x.size:
            return np.empty(x.shape)
        return apply_in_batches(self._transform_batch, x, ARRAYS_PER_BATCH * x.shape[1])

    def _transform_batch(self, x: Array) -> Array:
        z = (x - self.mean_) / self.std_
        # This is `np.interp` for all columns at once, which is several times as fast.
        inside = np.ascontiguousarray(z.T).clip(self.knots_[:, :1], self.knots_[:, -1:])
        with unbuffered_broadcasts():
            is_past = inside[:, None, :] >= self.knots_[:, 1:, None]
        first_knots, slopes = self._segments
        knots = first_knots + is_past.view(np.uint8).sum(axis=1, dtype=np.uint8)
        beyond_knot = inside - self.knots_.take(knots)
        z += (slopes.take(knots) * beyond_knot + self.corrections_.take(knots)).T
        return z

    @cached_property
    def _segments(self) -> tuple[Array, Array]:
        """The flat index of each column's first knot, and the slope after each knot."""
        slopes = np.zeros_like(self.knots_)
        slopes[:, :-1] = np.diff(self.corrections_) / np.diff(self.knots_)
        return np.arange(len(slopes))[:, None] * MAX_KNOTS, slopes


def _bin_starts(quantiles: Array) -> Array:
    """Return where each bin starts among the sorted samples. Small bins join the next."""
    edges = np.linspace(-MAX_NORMAL_QUANTILE, MAX_NORMAL_QUANTILE, MAX_KNOTS + 1)[1:-1]
    starts = [0]
    for start in np.searchsorted(quantiles, edges):
        if starts[-1] + MIN_SAMPLES_PER_KNOT <= start <= len(quantiles) - MIN_SAMPLES_PER_KNOT:
            starts.append(int(start))
    return np.array(starts)


def _fit_column(ascending: Array, quantiles: Array, starts: Array) -> tuple[Array, Array]:
    """Return the mean value of each bin, and half the way from it to the bin's mean quantile."""
    is_new_value = np.diff(ascending, prepend=-np.inf) > MIN_KNOT_DISTANCE
    value_starts = np.flatnonzero(is_new_value)
    if len(value_starts) < MIN_DISTINCT_VALUES:
        return np.zeros(1), np.zeros(1)
    # Equal values belong to one bin, so a bin starts only where a new value does.
    following = np.searchsorted(value_starts, starts)
    starts = np.unique(value_starts[following[following < len(value_starts)]])
    sizes = np.diff(starts, append=len(ascending))
    knots = np.add.reduceat(ascending, starts) / sizes
    return knots, (np.add.reduceat(quantiles, starts) / sizes - knots) / 2
