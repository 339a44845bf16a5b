"""Cosine to the nearest class mean."""

from typing import Self

import numpy as np

from nusa.arrays import Array, class_means, unit_rows
from nusa.detectors.base import Savable
from nusa.parameters import Frozen


class CosineMean(Savable):
    """One minus the largest cosine between the row and a class mean."""

    source = "Nearest class mean, by cosine"
    stochastic = False
    fitted = ("origin", "directions")

    class Parameters(Frozen):
        centre: bool = False  # measure the angles from the mean of the training rows

    def fit(self, x: Array, y: Array) -> Self:
        self.origin = x.mean(0) if self.parameters.centre else np.zeros(x.shape[1])
        self.directions = unit_rows(class_means(x, y) - self.origin)
        return self

    def outlier_score(self, x: Array) -> Array:
        return 1 - self._cosines(x).max(1)

    def predict(self, x: Array) -> Array:
        return self._cosines(x).argmax(1)

    def _cosines(self, x: Array) -> Array:
        return unit_rows(x - self.origin) @ self.directions.T
