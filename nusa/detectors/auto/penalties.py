"""Score terms that are zero for nearly all known samples, and large for one kind of outlier.

Each looks where the distances are blind. As a plain score component it would add noise to every
sample's score, and so hide other outliers.
"""

from typing import Self

import numpy as np

from nusa.support.arrays import Array, is_varying
from nusa.support.state import StoresArrays

LOG_OFFSET = 1e-12
MAX_PENALTY = 40.0  # in units of the weighted score components; beyond that, those do the ranking

HIGH_QUANTILE = 0.99
MIN_LOG_SPREAD = 0.1  # from the median to the high quantile
NOISE_PENALTY_START = 0.35  # where 0 is the median of the known samples, and 1 their high quantile
NOISE_PENALTY_SLOPE = 12.0

MAX_RELATION_VARIANCE = 0.01  # of standardized columns, in a direction that counts as a relation
MIN_RELATION_VARIANCE = 1e-8  # an exact relation must still allow for rounding
MIN_SAMPLES_PER_COLUMN = 10  # with fewer, chance makes relations
RELATION_PENALTY_START = 1.0  # the log squared length beyond that of the high quantile
RELATION_PENALTY_SLOPE = 8.0


def hinge(values: Array, start: Array, slope: Array) -> Array:
    """Return slope · max(0, log(values) − start), up to `MAX_PENALTY`."""
    return (slope * (np.log(values + LOG_OFFSET) - start)).clip(0, MAX_PENALTY)


class IrrelevantColumnsPenalty(StoresArrays):
    """Penalizes extreme values in the columns that the distances leave out.

    Its statistic is the sum of their fourth powers, which one far value raises, and so do many
    that have moved a little.

    Attributes
    ----------
    start_, slope_ : ndarray of shape (1,)
        The arguments of `hinge`.
    """

    stored_attributes = ("start_", "slope_")

    def fit(self, z: Array) -> Self:
        """Learn from the standardized irrelevant columns of known samples."""
        log_statistic = np.log(self.statistic(z) + LOG_OFFSET)
        median, high = np.quantile(log_statistic, [0.5, HIGH_QUANTILE])
        spread = max(high - median, MIN_LOG_SPREAD)
        self.start_ = np.array([median + NOISE_PENALTY_START * spread])
        self.slope_ = np.array([NOISE_PENALTY_SLOPE / spread])
        return self

    def penalty(self, z: Array) -> Array:
        """Return the term of each sample."""
        return hinge(self.statistic(z), self.start_, self.slope_)

    @staticmethod
    def statistic(z: Array) -> Array:
        """Return each row's sum of fourth powers."""
        squares = z * z
        return np.einsum("ij,ij->i", squares, squares)


class LinearRelationsPenalty(StoresArrays):
    """Penalizes a sample that breaks a linear relation, such as a total that is no longer the sum.

    Such relations are the null space of the training samples: the principal components with
    almost no variance. Its statistic is the squared Mahalanobis length in that space.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of the training samples.
    whitening_ : ndarray of shape (n_features, n_relations)
        Maps a centred sample to its whitened part in the null space.
    start_, slope_ : ndarray of shape (1,)
        The arguments of `hinge`.
    """

    stored_attributes = ("mean_", "whitening_", "start_", "slope_")

    mean_: Array
    whitening_: Array
    start_: Array
    slope_: Array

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

    def penalty(self, x: Array) -> Array:
        """Return the term of each sample."""
        return hinge(self.statistic(x), self.start_, self.slope_)

    def statistic(self, x: Array) -> Array:
        """Return each sample's squared Mahalanobis length in the null space."""
        return (((x - self.mean_) @ self.whitening_) ** 2).sum(axis=1)
