"""The Mahalanobis scores of the OOD literature, which take a covariance's pseudo-inverse."""

from nusa.classifiers.nearest_mean import nearest_mean
from nusa.detectors.base import BuiltInDetector, Size
from nusa.support.arrays import Array, apply_in_batches, class_means, normalize_rows
from nusa.support.errors import UnsuitableError
from nusa.support.moments import column_means, pseudo_whitening, scatter


class MDS(BuiltInDetector):
    """The squared Mahalanobis distance to the nearest class mean, as OpenOOD computes it.

    With μₖ the class means, and Σ⁺ the pseudo-inverse of the within-class covariance::

        score(x) = minₖ (x − μₖ)ᵀ Σ⁺ (x − μₖ)

    Where Σ has full rank, `mahalanobis` puts samples in the same order.
    """

    source = "Lee, Lee, Lee and Shin, 2018 (as OpenOOD)"
    stochastic = False
    fits_in_batches = True

    def _fit(self, x: Array, y: Array) -> None:
        self.means_ = class_means(x, y, self._transform)
        self.whitening_ = pseudo_whitening(scatter(x, self.means_, y, self._transform) / len(x))

    def _score(self, x: Array) -> Array:
        return apply_in_batches(self._score_batch, x, values_per_row=max(self.means_.shape))

    def _score_batch(self, x: Array) -> Array:
        return nearest_mean(self._transform(x), self.means_, self.whitening_).distance

    def _transform(self, x: Array) -> Array:
        return x


class MahalanobisPlusPlus(MDS):
    """Mahalanobis++: `mds` after each sample is scaled to length one, in training too."""

    source = "Müller and Hein, 2025"

    def _transform(self, x: Array) -> Array:
        return normalize_rows(x)


class RelativeMDS(MDS):
    """The relative Mahalanobis distance: `mds`, less the same distance for a single Gaussian.

    With μ₀ and Σ₀ the mean and the covariance of all training samples::

        score(x) = mds(x) − (x − μ₀)ᵀ Σ₀⁺ (x − μ₀)
    """

    source = "Ren et al., 2021"

    def check_size(self, size: Size) -> None:
        """Refuse a single class, for which the two distances are equal."""
        if size.classes == 1:
            raise UnsuitableError("It needs two or more known classes, not one class.")

    def _fit(self, x: Array, y: Array) -> None:
        super()._fit(x, y)
        self.overall_mean_ = column_means(x)
        self.overall_whitening_ = pseudo_whitening(scatter(x, self.overall_mean_) / len(x))

    def _score_batch(self, x: Array) -> Array:
        whitened = (x - self.overall_mean_) @ self.overall_whitening_
        return super()._score_batch(x) - (whitened**2).sum(axis=1)
