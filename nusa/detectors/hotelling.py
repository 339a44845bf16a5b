"""Hotelling's T²."""

from scipy import stats

from nusa.detectors.base import Savable, Size, require_samples
from nusa.support.arrays import Array
from nusa.support.disclosure import Disclosure
from nusa.support.whitening import whitening


class Hotelling(Savable):
    """Hotelling's T²: the squared Mahalanobis distance to the mean of all training samples.

    Source: Hotelling (1931). With μ and Σ the sample mean and covariance::

        score(x) = (x − μ)ᵀ Σ⁻¹ (x − μ) = ‖(x − μ) W‖²

    Departure: a direction without variance is given a small one, so Σ may be singular (see
    `nusa.support.whitening`). It has no parameters.

    Attributes
    ----------
    mean_ : array of shape (n_features,)
        μ.
    whitening_ : array of shape (n_features, n_features)
        The whitening matrix W.
    n_samples_, rank_ : int
        The number of training samples and the rank of Σ, for the classical threshold. They are
        not saved.
    """

    source = "Hotelling, 1931"
    stochastic = False
    min_samples_per_feature_for_folds = 5  # the distances grow as n / (n − n_features)
    revision = 2
    stored_attributes = ("mean_", "whitening_")
    disclosure = Disclosure(
        "summaries",
        "The mean and the covariance. With more features than samples, that also shows the "
        "samples' span.",
    )

    def check_size(self, size: Size) -> None:
        """Require enough samples to estimate a full covariance."""
        require_samples(size, size.columns + 1)

    def _fit(self, x: Array, y: Array) -> None:
        self.n_samples_ = len(x)
        self.mean_ = x.mean(axis=0)
        self.whitening_, self.rank_ = whitening(x, centres=self.mean_)

    def _score(self, x: Array) -> Array:
        whitened = (x - self.mean_) @ self.whitening_
        return (whitened**2).sum(axis=1)

    def classical_threshold(self, false_alarm_rate: float) -> float:
        """Return the exact quantile of T² for a new Gaussian sample.

        With n samples of rank d, T² follows d (n + 1) (n − 1) / (n (n − d)) · F(d, n − d). The
        usual χ² limit flags far too many samples unless n is much larger than d.
        """
        n = self.n_samples_
        d = max(self.rank_, 1)
        scale = d * (n + 1) * (n - 1) / (n * (n - d))
        return float(scale * stats.f.isf(false_alarm_rate, d, n - d))
