"""Mahalanobis distance to the nearest class."""

from typing import Self

from scipy.spatial.distance import cdist

from nusa.arrays import Array, class_means, unit_rows, whitening
from nusa.detectors.base import Savable
from nusa.parameters import Frozen


class Mahalanobis(Savable):
    """The least squared distance to a class mean, under one within-class covariance.

    As in most later comparisons, it uses one layer and does not perturb the input.
    """

    source = "Lee, Lee, Lee and Shin, 2018"
    stochastic = False
    fitted = ("means", "whiten")

    class Parameters(Frozen):
        unit_length: bool = False

    def fit(self, x: Array, y: Array) -> Self:
        x = self._prepare(x)
        self.means = class_means(x, y)
        self.whiten = whitening(x - self.means[y])
        return self

    def outlier_score(self, x: Array) -> Array:
        return self._distances(x).min(1)

    def predict(self, x: Array) -> Array:
        return self._distances(x).argmin(1)

    def _prepare(self, x: Array) -> Array:
        return unit_rows(x) if self.parameters.unit_length else x

    def _distances(self, x: Array) -> Array:
        return cdist(self._prepare(x) @ self.whiten, self.means @ self.whiten, "sqeuclidean")
