"""The neighbour ratio, which learns from labelled outliers."""

import numpy as np

from nusa.detectors.base import LearnsFromOutliers, Size, require_rows
from nusa.support.arrays import Array
from nusa.support.neighbours import nearest, nearest_others

MAX_NEIGHBOURS = 5
THRESHOLDS = np.arange(-10, 11) / 10
EMPTY = 1e-9  # stands for a share of zero: finite, yet beyond every threshold


class KNNRatio(LearnsFromOutliers):
    """ln(π₀N₁ / (π₁N₀)), from the shares of known (0) and outlier (1) rows.

    π are the shares in the training rows and N among the k neighbours. k and the classical
    threshold have the best leave-one-out F1, so that threshold ignores the rate asked for.
    """

    source = "k-neighbour likelihood ratio, tuned by F1"
    stochastic = False
    steady = False
    fitted = ("rows", "is_outlier", "k")

    def check_size(self, size: Size) -> None:
        require_rows(size, MAX_NEIGHBOURS)

    def _fit(self, x: Array, y: Array) -> None:
        self.rows, self.is_outlier = x.copy(), y == 1
        neighbours = nearest_others(x, MAX_NEIGHBOURS)[1]
        scores = np.stack([self._ratio(neighbours[:, : k + 1]) for k in range(MAX_NEIGHBOURS)])
        flagged = scores[:, None] > THRESHOLDS[:, None]  # (k, threshold, row)
        f1 = 2 * (flagged & self.is_outlier).sum(2) / (flagged.sum(2) + self.is_outlier.sum())
        k, threshold = np.unravel_index(f1.argmax(), f1.shape)
        self.k, self.threshold = np.array([k + 1]), float(THRESHOLDS[threshold])

    def _score(self, x: Array) -> Array:
        return self._ratio(nearest(x, self.rows, self.k.item())[1])

    def classical_threshold(self, false_alarm_rate: float) -> float:
        return self.threshold

    def _ratio(self, neighbours: Array) -> Array:
        prior, share = self.is_outlier.mean(), self.is_outlier[neighbours].mean(1)
        return np.log((1 - prior) * share.clip(EMPTY) / (prior * (1 - share).clip(EMPTY)))
