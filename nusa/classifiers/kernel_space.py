"""The space in which the kernel head measures distances."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from nusa.support.arrays import Array, batch_slices, normalize_rows, thin_svd
from nusa.support.state import StoresArrays

# Added to the within-class covariance before whitening, in units of its mean eigenvalue. Full
# whitening would blow up the directions that hold only noise.
REGULARIZATION = 2.0
NEGLIGIBLE_VARIANCE = 1e-24  # relative to the squared length of the class means


class KernelSpace(StoresArrays):
    """A transformer after which the kernel is simply exp(−‖a − b‖²).

    1. Scale each sample to length one, if `unit_length` is set.
    2. Subtract the mean.
    3. Whiten partly. With λ the eigenvalues of the within-class covariance and r twice their
       mean, each eigenvector's coordinate is multiplied by √(r / (λ + r)). So directions in which
       the classes vary a lot count for less, and none is magnified.
    4. Divide by the kernel's bandwidth.

    Parameters
    ----------
    width : float, default=3.0
        The squared bandwidth, as a multiple of the mean squared distance from a sample to the
        mean of its class.
    unit_length : bool, default=False
        Whether to take step 1, as suits embeddings.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of the training samples.
    eigenvectors_ : ndarray of shape (n_features, rank)
        Of the within-class covariance.
    shrinkage_ : ndarray of shape (rank,)
        1 − √(r / (λ + r)): the share of each coordinate that step 3 takes away.
    bandwidth_ : ndarray of shape (1,)
        The divisor of step 4.
    """

    stored_attributes = ("unit_length_", "mean_", "eigenvectors_", "shrinkage_", "bandwidth_")

    def __init__(self, width: float = 3.0, unit_length: bool = False) -> None:
        self.width = width
        self.unit_length = unit_length

    def fit(self, x: Array, y: Array) -> Self:
        """Estimate the mean, the within-class covariance and the bandwidth."""
        n_samples, n_features = x.shape
        self.unit_length_ = np.array([self.unit_length])
        class_sizes = np.bincount(y)
        means = np.zeros((len(class_sizes), n_features))
        for samples, labels in self._batches(x, y):
            np.add.at(means, labels, samples / class_sizes[labels, None])
        self.mean_ = class_sizes @ means / n_samples

        eigenvalues, self.eigenvectors_ = self._within_class_spectrum(x, y, means)
        fallback_variance = 0.0
        if eigenvalues.sum() <= NEGLIGIBLE_VARIANCE * (means**2).sum(axis=1).max():
            # Each class is a single point, so the distances between classes set the bandwidth.
            eigenvalues = np.zeros_like(eigenvalues)
            fallback_variance = means.var(axis=0).sum()

        regularization = REGULARIZATION * eigenvalues.sum() / n_features or 1.0
        variance_kept = regularization / (eigenvalues + regularization)
        self.shrinkage_ = 1 - np.sqrt(variance_kept)
        mean_squared_distance = (eigenvalues * variance_kept).sum() + fallback_variance
        self.bandwidth_ = np.array([np.sqrt(self.width * mean_squared_distance) or 1.0])
        return self

    def transform(self, x: Array) -> Array:
        """Return the samples in the kernel's space."""
        centred = self._normalized(x) - self.mean_
        removed = (centred @ self.eigenvectors_ * self.shrinkage_) @ self.eigenvectors_.T
        return (centred - removed) / self.bandwidth_

    def inverse_transform(self, points: Array) -> Array:
        """Return the samples that have these points; at length one, with `unit_length`."""
        stretch = self.shrinkage_ / (1 - self.shrinkage_)
        added = (points @ self.eigenvectors_ * stretch) @ self.eigenvectors_.T
        return self.mean_ + (points + added) * self.bandwidth_

    def _normalized(self, x: Array) -> Array:
        return normalize_rows(x) if self.unit_length_[0] else x

    def _batches(self, x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        for rows in batch_slices(len(x), values_per_row=4 * x.shape[1]):
            yield self._normalized(x[rows]), y[rows]

    def _within_class_spectrum(self, x: Array, y: Array, means: Array) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of the within-class covariance."""
        n_samples, n_features = x.shape
        residuals = (samples - means[labels] for samples, labels in self._batches(x, y))
        if n_samples < n_features:  # the SVD is then smaller than the covariance matrix
            stacked = np.concatenate(list(residuals))
            singular_values, right_vectors = thin_svd(stacked)
            return singular_values**2 / n_samples, right_vectors.T
        covariance = sum(batch.T @ batch for batch in residuals) / n_samples
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        return eigenvalues.clip(min=0), eigenvectors
