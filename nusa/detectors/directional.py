"""The directional detector."""

from scipy.stats import chi2

from nusa.detectors.base import Savable
from nusa.support.arrays import Array, normalize_rows


class Directional(Savable):
    """a = 1 − μ·x for rows at unit length, with μ their mean direction.

    The classical threshold is a quantile of the scaled χ² that has the mean and variance of a.
    """

    source = "Von Mises-Fisher model, χ² fitted by moments"
    stochastic = False
    centred = False  # centring would remove the direction that it measures
    fitted = ("direction",)

    def _fit(self, x: Array, y: Array) -> None:
        self.direction = normalize_rows(normalize_rows(x).mean(0, keepdims=True))[0]
        self.training_scores = self._score(x)

    def _score(self, x: Array) -> Array:
        return 1 - normalize_rows(x) @ self.direction

    def classical_threshold(self, false_alarm_rate: float) -> float:
        mean, variance = self.training_scores.mean(), self.training_scores.var()
        df = 2 * mean**2 / variance
        return float(chi2.isf(false_alarm_rate, df, scale=mean / df))
