"""Mahalanobis distance to the nearest class."""

from typing import Any

from scipy.spatial.distance import cdist

from nusa.detectors.base import Savable
from nusa.detectors.whitening import whitening
from nusa.support.arrays import Array, class_means, normalize_rows
from nusa.support.config import Hyperparameters


class Mahalanobis(Savable):
    """The least squared distance to a class mean, under one within-class covariance.

    As in most later comparisons, it uses one layer and does not perturb the input.
    Departure: a row that leaves the subspace of the training rows is far, not unmeasured.
    """

    source = "Lee, Lee, Lee and Shin, 2018"
    stochastic = False
    revision = 2
    fitted = ("means", "whiten")

    class Parameters(Hyperparameters):
        unit_length: bool = False

    def _fit(self, x: Array, y: Array) -> None:
        x = self._prepare(x)
        self.means = class_means(x, y)
        self.whiten = whitening(x, self.means[y], len(self.means))[0]

    def _score(self, x: Array) -> Array:
        return self._distances(x).min(1)

    def predict(self, x: Any) -> Array:
        return self._labels(self._distances(self._rows(x)).argmin(1))

    def logits(self, x: Any) -> Array:
        """Of equally likely Gaussian classes."""
        return -self._distances(self._rows(x)) / 2

    def _prepare(self, x: Array) -> Array:
        return normalize_rows(x) if self.parameters.unit_length else x

    def _distances(self, x: Array) -> Array:
        return cdist(self._prepare(x) @ self.whiten, self.means @ self.whiten, "sqeuclidean")
