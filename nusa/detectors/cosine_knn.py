"""Nearest neighbours among rows at unit length."""

import numpy as np
from pydantic import PositiveInt

from nusa.detectors.base import Savable
from nusa.support.arrays import Array, normalize_rows
from nusa.support.config import Hyperparameters
from nusa.support.neighbours import nearest


class CosineKNN(Savable):
    """The distance to the kth nearest training row, with all rows at unit length.

    The source takes k = 50 for CIFAR-10's 5,000 rows a class. The default keeps that share, 1% of
    the mean class size, between 1 and 50: a fixed k would reach past a small class.
    """

    source = "Sun, Ming, Zhu and Li, 2022"
    stochastic = False
    fitted = ("rows", "k")

    class Parameters(Hyperparameters):
        n_neighbors: PositiveInt | None = None

    def _fit(self, x: Array, y: Array) -> None:
        k = self.parameters.n_neighbors or np.clip(round(len(x) / (y.max() + 1) / 100), 1, 50)
        self.rows, self.k = normalize_rows(x), np.array([min(k, len(x))])

    def _score(self, x: Array) -> Array:
        return nearest(normalize_rows(x), self.rows, self.k.item())[0][:, -1]
