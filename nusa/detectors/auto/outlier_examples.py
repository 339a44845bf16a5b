"""The score term for samples that are nearer to confirmed outliers than to known samples."""

from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.masking import add_secret_offsets
from nusa.classifiers.nystroem import squared_distances
from nusa.support.arrays import Array, first_occurrences, softplus, subsample_evenly
from nusa.support.state import StoresArrays

MAX_EXAMPLES = 500
DISTANCE_OFFSET = 1e-3  # a share of the known samples' total variance
MIN_STD = 0.05
WEIGHT = 5.0
SHARPNESS = 2.0
START = 1.0  # in standard deviations of the known samples' log ratios


class Geometry(NamedTuple):
    """Some samples in a recipe's metric space."""

    points: Array  # (n_samples, n_features)
    squared_landmark_distance: Array  # (n_samples,): to the nearest landmark of a known class


class OutlierExamples(StoresArrays):
    """Adds WEIGHT · softplus(SHARPNESS · (z − START)) to the score.

    z is the standardized log ratio of a sample's squared distance to the nearest landmark over
    that to the nearest confirmed outlier. For outliers of other kinds the term is near zero, so it
    takes little from their detection.

    Attributes
    ----------
    points_ : ndarray of shape (n_examples, n_features)
        The confirmed outliers, each moved by a random offset, so that a model file holds none.
    offset_ : ndarray of shape (1,)
        Added to each squared distance.
    mean_, std_ : ndarray of shape (1,)
        Of the known samples' log ratios.
    """

    stored_attributes = ("points_", "offset_", "mean_", "std_")

    def fit(self, outliers: Array, known: Geometry) -> Self:
        """Learn from the outliers' points, and from known samples as if they were new."""
        distinct = subsample_evenly(outliers[first_occurrences(outliers)], MAX_EXAMPLES)
        self.points_ = add_secret_offsets(distinct, known.points)
        self.offset_ = np.array([DISTANCE_OFFSET * known.points.var(axis=0).sum() or 1.0])
        log_ratios = self._log_ratios(known)
        self.mean_ = np.array([log_ratios.mean()])
        self.std_ = np.array([max(log_ratios.std(), MIN_STD)])
        return self

    def penalty(self, geometry: Geometry) -> Array:
        """Return the term of each sample."""
        z = (self._log_ratios(geometry) - self.mean_) / self.std_
        return WEIGHT * softplus(SHARPNESS * (z - START))

    def _log_ratios(self, geometry: Geometry) -> Array:
        to_outliers = squared_distances(geometry.points, self.points_).min(axis=1).clip(min=0)
        to_known = geometry.squared_landmark_distance.clip(min=0)
        return np.log((to_known + self.offset_) / (to_outliers + self.offset_))
