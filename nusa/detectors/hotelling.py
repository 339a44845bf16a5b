"""Hotelling's T²."""

from scipy.stats import f

from nusa.detectors.base import Savable, Size, require_rows
from nusa.detectors.whitening import whitening
from nusa.support.arrays import Array


class Hotelling(Savable):
    """The squared Mahalanobis distance to the mean.

    The classical threshold is the exact F quantile for a new Gaussian row. The usual χ² limit
    flags far too many rows unless they greatly outnumber the columns.
    """

    source = "Hotelling, 1931"
    stochastic = False
    revision = 2
    fitted = ("mean", "whiten")

    def check_size(self, size: Size) -> None:
        require_rows(size, size.columns + 1)

    def _fit(self, x: Array, y: Array) -> None:
        self.n_rows, self.mean = len(x), x.mean(0)
        self.whiten, self.rank = whitening(x, self.mean, 1)

    def _score(self, x: Array) -> Array:
        return (((x - self.mean) @ self.whiten) ** 2).sum(1)

    def classical_threshold(self, false_alarm_rate: float) -> float:
        n, d = self.n_rows, max(self.rank, 1)
        return float(d * (n + 1) * (n - 1) / (n * (n - d)) * f.isf(false_alarm_rate, d, n - d))
