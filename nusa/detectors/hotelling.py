"""Hotelling's T²."""

from typing import Self

from scipy.stats import f

from nusa.arrays import Array, whitening
from nusa.detectors.base import Savable
from nusa.errors import InputError


class Hotelling(Savable):
    """The squared Mahalanobis distance to the mean, in the directions that vary.

    The classical threshold is the exact F quantile for a new Gaussian row. The usual χ² limit
    flags far too many rows unless they greatly outnumber the columns.
    """

    source = "Hotelling, 1931"
    stochastic = False
    fitted = ("mean", "whiten")

    def fit(self, x: Array, y: Array) -> Self:
        if len(x) <= x.shape[1] + 1:
            raise InputError(f"hotelling needs more than {x.shape[1] + 1} rows; it has {len(x)}.")
        self.n_rows, self.mean = len(x), x.mean(0)
        self.whiten = whitening(x - self.mean)
        return self

    def outlier_score(self, x: Array) -> Array:
        return (((x - self.mean) @ self.whiten) ** 2).sum(1)

    def classical_threshold(self, false_alarm_rate: float) -> float:
        n, d = self.n_rows, self.whiten.shape[1]
        return float(d * (n + 1) * (n - 1) / (n * (n - d)) * f.isf(false_alarm_rate, d, n - d))
