"""The score term for samples that are more like confirmed outliers than like known samples."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.masking import add_secret_offsets
from nusa.support.arrays import Array, first_occurrences, softplus, subsample_evenly
from nusa.support.distances import squared_distances
from nusa.support.state import StoresArrays

MAX_EXAMPLES = 500
DISTANCE_OFFSET = 1e-3  # a share of the known samples' total variance
LOGISTIC_C = 0.1  # for features whose largest variance is 1
MIN_STD = 0.05
SOFTPLUS_BETA = 2.0


class Hinge(NamedTuple):
    """How much the term counts, and from which standard score on."""

    weight: float
    start: float


TABLE_HINGE = Hinge(weight=3.5, start=1.0)
# Among embeddings a few examples set their class far apart, so a later start catches it too, and
# takes less from other unknown classes.
EMBEDDING_HINGE = Hinge(weight=2.0, start=2.5)


class Geometry(NamedTuple):
    """Some samples in a detector's metric space."""

    points: Array  # (n_samples, n_features)
    squared_landmark_distance: Array  # (n_samples,): to the nearest landmark of a known class


class OutlierExamples(StoresArrays):
    """Adds weight · softplus(SOFTPLUS_BETA · (z − start)) to the score.

    z is the standardized sum of two standardized components:

    1. The log ratio of a sample's squared distance to the nearest landmark over that to the nearest
       confirmed outlier.
    2. The logit of a logistic regression that tells the confirmed outliers from known samples.

    For outliers of other kinds the term is near zero, so it takes little from their detection.

    Attributes
    ----------
    points_ : ndarray of shape (n_examples, n_features)
        The confirmed outliers, each moved by a random offset, so that a model file holds none.
    offset_ : ndarray of shape (1,)
        Added to each squared distance.
    direction_ : ndarray of shape (n_features,)
        The coefficients of the logistic regression, which sees only the moved outliers.
    mean_, coef_ : ndarray of shape (2,)
        z is (components − mean) · coef.
    hinge_ : ndarray of shape (2,)
        The weight and the start.
    """

    stored_attributes = ("points_", "offset_", "direction_", "mean_", "coef_", "hinge_")

    def fit(
        self, outliers: Array, known: Geometry, features_at: Callable[[Array], Array], hinge: Hinge
    ) -> Self:
        """Learn from the outliers' points, and from known samples as if they were new.

        `features_at` maps points to the features that the logistic regression reads.
        """
        self.hinge_ = np.array(hinge)
        distinct = subsample_evenly(outliers[first_occurrences(outliers)], MAX_EXAMPLES)
        self.points_ = add_secret_offsets(distinct, known.points)
        self.offset_ = np.array([DISTANCE_OFFSET * known.points.var(axis=0).sum() or 1.0])
        known_features = features_at(known.points)
        self.direction_ = _logistic_direction(known_features, features_at(self.points_))

        components = self._components(known, known_features)
        self.mean_ = components.mean(axis=0)
        inverse_stds = 1 / components.std(axis=0).clip(min=MIN_STD)
        self.coef_ = inverse_stds / max((components @ inverse_stds).std(), 1.0)
        return self

    def penalty(self, geometry: Geometry, features: Array) -> Array:
        """Return the term of each sample."""
        z = (self._components(geometry, features) - self.mean_) @ self.coef_
        weight, start = self.hinge_
        return weight * softplus(SOFTPLUS_BETA * (z - start))

    def _components(self, geometry: Geometry, features: Array) -> Array:
        to_outliers = squared_distances(geometry.points, self.points_).min(axis=1).clip(min=0)
        to_known = geometry.squared_landmark_distance.clip(min=0)
        log_ratios = np.log((to_known + self.offset_) / (to_outliers + self.offset_))
        return np.column_stack([log_ratios, features @ self.direction_])


def _logistic_direction(known: Array, outliers: Array) -> Array:
    """Return the coefficients of a logistic regression that weighs the two sets equally."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and not needed to predict

    scale = known.std(axis=0).max() or 1.0
    x = (np.concatenate([known, outliers]) - known.mean(axis=0)) / scale
    is_outlier = np.arange(len(x)) >= len(known)
    regression = LogisticRegression(C=LOGISTIC_C, class_weight="balanced", max_iter=1000)
    return regression.fit(x, is_outlier).coef_[0] / scale
