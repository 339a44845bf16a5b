"""A nearest-neighbour likelihood ratio, which learns from labelled outliers."""

import numpy as np

from nusa.detectors.base import LearnsFromOutliers, Size, require_samples
from nusa.support.arrays import Array
from nusa.support.disclosure import Disclosure
from nusa.support.neighbours import nearest, nearest_others

MAX_NEIGHBOURS = 5
CANDIDATE_THRESHOLDS = np.arange(-10, 11) / 10
MIN_SHARE = 1e-9  # replaces a share of zero: the score stays finite, yet beyond every threshold


class KNNRatio(LearnsFromOutliers):
    """The log-likelihood ratio of outlier to known, estimated from the k nearest neighbours.

    With π₀ and π₁ the shares of known samples and of outliers in the training data, and N₀ and N₁
    their shares among the k nearest training samples of x::

        score(x) = ln(π₀ N₁ / (π₁ N₀))

    It has no parameters: k (1 to 5) and the classical threshold (−1 to 1) are the pair with the
    best leave-one-out F1.

    Attributes
    ----------
    train_samples_ : array of shape (n_samples, n_features)
        The training samples, outliers included.
    is_outlier_ : array of shape (n_samples,)
        Which of them are outliers.
    k_ : array of shape (1,)
        The chosen number of neighbours.
    threshold_ : float
        The chosen classical threshold. It is not saved with the detector.
    """

    source = "k-neighbour likelihood ratio, tuned by F1"
    stochastic = False
    comparable_across_folds = False
    stored_attributes = ("train_samples_", "is_outlier_", "k_")
    disclosure = Disclosure("samples", "The training samples and outliers, as encoded features.")

    def check_size(self, size: Size) -> None:
        """Require that each sample has enough other samples for the largest k."""
        require_samples(size, MAX_NEIGHBOURS)

    def _fit(self, x: Array, y: Array) -> None:
        self.train_samples_ = x.copy()
        self.is_outlier_ = y == 1
        _, neighbours = nearest_others(x, MAX_NEIGHBOURS)
        candidate_ks = range(1, MAX_NEIGHBOURS + 1)
        f1 = np.stack([self._f1_by_threshold(neighbours[:, :k]) for k in candidate_ks])
        best_k, best_threshold = np.unravel_index(f1.argmax(), f1.shape)
        self.k_ = np.array([candidate_ks[best_k]])
        self.threshold_ = float(CANDIDATE_THRESHOLDS[best_threshold])

    def _score(self, x: Array) -> Array:
        _, neighbours = nearest(x, self.train_samples_, self.k_.item())
        return self._log_ratio(neighbours)

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """Return the threshold with the best leave-one-out F1. It ignores `false_alarm_rate`."""
        return self.threshold_

    def _log_ratio(self, neighbours: Array) -> Array:
        outlier_prior = self.is_outlier_.mean()
        outlier_share = self.is_outlier_[neighbours].mean(axis=1)
        numerator = (1 - outlier_prior) * outlier_share.clip(min=MIN_SHARE)
        denominator = outlier_prior * (1 - outlier_share).clip(min=MIN_SHARE)
        return np.log(numerator / denominator)

    def _f1_by_threshold(self, neighbours: Array) -> Array:
        """Return the F1 at each candidate threshold, given the training samples' neighbours."""
        flagged = self._log_ratio(neighbours) > CANDIDATE_THRESHOLDS[:, None]
        true_positives = (flagged & self.is_outlier_).sum(axis=1)
        return 2 * true_positives / (flagged.sum(axis=1) + self.is_outlier_.sum())
