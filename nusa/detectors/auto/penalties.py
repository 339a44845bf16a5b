"""Score terms that are zero for nearly all known samples, and large for one kind of outlier.

Each looks where the score components are blind. As a plain component it would add noise to every
sample's score, and so hide other outliers.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from nusa.detectors.nusa_kernel import MIN_COMPONENT_STD, log_landmark_distance
from nusa.support.arrays import Array, is_varying
from nusa.support.state import StoresArrays

LOG_OFFSET = 1e-12
MAX_PENALTY = 40.0  # in units of the weighted score components; beyond that, those do the ranking

HIGH_QUANTILE = 0.99
MIN_LOG_SPREAD = 0.1  # from the median to the high quantile
NOISE_PENALTY_START = 0.35  # where 0 is the median of the known samples, and 1 their high quantile
NOISE_PENALTY_SLOPE = 12.0

# In standard deviations of the known samples' log squared distance to the nearest landmark.
FAR_PENALTY_START = 2.0
FAR_PENALTY_SLOPE = 2.0

MAX_RELATION_VARIANCE = 0.01  # of standardized columns, in a direction that counts as a relation
MIN_RELATION_VARIANCE = 1e-8  # an exact relation must still allow for rounding
MIN_SAMPLES_PER_COLUMN = 5  # with fewer, chance makes relations
RELATION_PENALTY_START = 1.0  # the log squared length beyond that of the high quantile
RELATION_PENALTY_SLOPE = 8.0


class Penalty(StoresArrays, ABC):
    """The term slope · max(0, log(statistic) − start), up to `MAX_PENALTY`.

    Attributes
    ----------
    start_, slope_ : ndarray of shape (1,)
    """

    stored_attributes: ClassVar[tuple[str, ...]] = ("start_", "slope_")

    start_: Array
    slope_: Array

    @abstractmethod
    def statistic(self, x: Array) -> Array:
        """Return a number for each sample that is not negative, and is large for an outlier."""

    def penalty(self, x: Array) -> Array:
        """Return the term of each sample."""
        excess = np.log(self.statistic(x) + LOG_OFFSET) - self.start_
        return (self.slope_ * excess).clip(0, MAX_PENALTY)


class FarSamplesPenalty(Penalty):
    """Penalizes a sample that is far from every landmark of the kernel head.

    The nearest-neighbour search weighs each column by how well it separates the known classes,
    but a new class may differ in any column.
    """

    def fit(self, squared_landmark_distance: Array) -> Self:
        """Learn from the leave-one-out distances of known samples."""
        log_distance = log_landmark_distance(squared_landmark_distance)
        deviation = max(log_distance.std(), MIN_COMPONENT_STD)
        self.start_ = np.array([log_distance.mean() + FAR_PENALTY_START * deviation])
        self.slope_ = np.array([FAR_PENALTY_SLOPE / deviation])
        return self

    def statistic(self, x: Array) -> Array:
        """Return the squared distances `x`, which rounding may have made negative."""
        return x.clip(min=0)


class IrrelevantColumnsPenalty(Penalty):
    """Penalizes extreme values in the columns that the distances leave out.

    Its statistic is the sum of their fourth powers, which one far value raises, and so do many
    that have moved a little.
    """

    def fit(self, z: Array) -> Self:
        """Learn from the standardized irrelevant columns of known samples."""
        log_statistic = np.log(self.statistic(z) + LOG_OFFSET)
        median, high = np.quantile(log_statistic, [0.5, HIGH_QUANTILE])
        spread = max(high - median, MIN_LOG_SPREAD)
        self.start_ = np.array([median + NOISE_PENALTY_START * spread])
        self.slope_ = np.array([NOISE_PENALTY_SLOPE / spread])
        return self

    def statistic(self, x: Array) -> Array:
        """Return each row's sum of fourth powers."""
        squares = x * x
        return np.einsum("ij,ij->i", squares, squares)


class LinearRelationsPenalty(Penalty):
    """Penalizes a sample that breaks a linear relation, such as a total that is no longer the sum.

    Such relations are the null space of the training samples: the principal components with
    almost no variance. Its statistic is the squared Mahalanobis length in that space.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of the training samples.
    whitening_ : ndarray of shape (n_features, n_relations)
        Maps a centred sample to its whitened part in the null space.
    """

    stored_attributes = ("mean_", "whitening_", *Penalty.stored_attributes)

    mean_: Array
    whitening_: Array

    @classmethod
    def fit_if_any(cls, x: Array) -> Self | None:
        """Return the penalty for these samples, or None if they show no relation."""
        varying = np.flatnonzero(is_varying(x))
        if len(varying) <= 1 or len(x) < MIN_SAMPLES_PER_COLUMN * len(varying):
            return None
        variances, directions = np.linalg.eigh(np.corrcoef(x[:, varying], rowvar=False))
        is_relation = variances < MAX_RELATION_VARIANCE
        if not is_relation.any():
            return None

        fitted = cls()
        fitted.mean_ = x.mean(axis=0)
        fitted.whitening_ = np.zeros((x.shape[1], is_relation.sum()))
        deviations = np.sqrt(variances[is_relation].clip(min=MIN_RELATION_VARIANCE))
        column_stds = x[:, varying].std(axis=0)[:, None]
        fitted.whitening_[varying] = directions[:, is_relation] / deviations / column_stds
        high = max(np.quantile(fitted.statistic(x), HIGH_QUANTILE), is_relation.sum())
        fitted.start_ = np.array([np.log(high) + RELATION_PENALTY_START])
        fitted.slope_ = np.array([RELATION_PENALTY_SLOPE])
        return fitted

    def statistic(self, x: Array) -> Array:
        """Return each sample's squared Mahalanobis length in the null space."""
        return (((x - self.mean_) @ self.whitening_) ** 2).sum(axis=1)
