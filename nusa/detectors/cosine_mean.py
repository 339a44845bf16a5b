"""Cosine to the nearest class mean."""

from typing import Any

import numpy as np

from nusa.classifiers.base import fit_sharpness
from nusa.detectors.base import Savable
from nusa.support.arrays import Array, class_means, normalize_rows
from nusa.support.config import Hyperparameters


class CosineMean(Savable):
    """One minus the largest cosine between the row and a class mean."""

    source = "Nearest class mean, by cosine"
    stochastic = False
    fitted = ("origin", "directions", "sharpness")

    class Parameters(Hyperparameters):
        centre: bool = False  # measure the angles from the mean of the training rows

    def _fit(self, x: Array, y: Array) -> None:
        self.origin = x.mean(0) if self.parameters.centre else np.zeros(x.shape[1])
        self.directions = normalize_rows(class_means(x, y) - self.origin)
        sample = slice(None, None, -(-len(x) // 2000))
        one_hot = y[sample, None] == np.arange(len(self.directions))
        self.sharpness = fit_sharpness(self._cosines(x[sample]), one_hot)

    def _score(self, x: Array) -> Array:
        return 1 - self._cosines(x).max(1)

    def predict(self, x: Any) -> Array:
        return self._labels(self._cosines(self._rows(x)).argmax(1))

    def logits(self, x: Any) -> Array:
        return self.sharpness * self._cosines(self._rows(x))

    def _cosines(self, x: Array) -> Array:
        return normalize_rows(x - self.origin) @ self.directions.T
