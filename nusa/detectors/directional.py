"""Cosine distance to the mean direction."""

from scipy.stats import chi2

from nusa.detectors.base import Savable
from nusa.preprocessing.encoder import UNCENTRED
from nusa.support.arrays import Array, normalize_rows
from nusa.support.disclosure import Disclosure


class Directional(Savable):
    """The cosine distance to the mean direction of the training samples.

    Source: the von Mises-Fisher model, whose negative log-likelihood is linear in this score. With
    μ the mean of the L2-normalized training samples, itself normalized::

        score(x) = 1 − ⟨μ, x / ‖x‖⟩

    It has no parameters.

    Attributes
    ----------
    direction_ : array of shape (n_features,)
        μ.
    training_scores_ : array of shape (n_samples,)
        For the classical threshold. They are not saved.
    """

    source = "Von Mises-Fisher model, χ² fitted by moments"
    stochastic = False
    encoder_output = UNCENTRED  # centring would remove the direction that it measures
    stored_attributes = ("direction_",)
    disclosure = Disclosure("summaries", "The mean direction of the samples.")

    def _fit(self, x: Array, y: Array) -> None:
        mean = normalize_rows(x).mean(axis=0, keepdims=True)
        self.direction_ = normalize_rows(mean)[0]
        self.training_scores_ = self._score(x)

    def _score(self, x: Array) -> Array:
        return 1 - normalize_rows(x) @ self.direction_

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """Return a quantile of the scaled χ² that has the training scores' mean and variance."""
        mean = self.training_scores_.mean()
        variance = self.training_scores_.var()
        degrees_of_freedom = 2 * mean**2 / variance
        scale = mean / degrees_of_freedom
        return float(chi2.isf(false_alarm_rate, degrees_of_freedom, scale=scale))
