"""Means and covariances, computed a batch at a time in float64, so that no sample is copied."""

import numpy as np

from nusa.support.arrays import Array, Transform, float64_batches


def column_means(x: Array, transform: Transform | None = None) -> Array:
    """Return the mean sample, after `transform` if one is given."""
    sums = [batch.sum(axis=0) for _, batch in float64_batches(x, transform)]
    return np.sum(sums, axis=0) / len(x)


def scatter(
    x: Array, centres: Array, labels: Array | None = None, transform: Transform | None = None
) -> Array:
    """Return Σ (x − c)(x − c)ᵀ over the samples x, after `transform` if one is given.

    c is `centres`. With `labels`, it is the row of `centres` that the sample's label names.
    """
    n_features = centres.shape[-1]
    total = np.zeros((n_features, n_features))
    for rows, batch in float64_batches(x, transform, values_per_row=n_features):
        residuals = batch - (centres if labels is None else centres[labels[rows]])
        total += residuals.T @ residuals
    return total


def principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, largest first, and the eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvalues[::-1].clip(min=0), np.ascontiguousarray(eigenvectors[:, ::-1])


def n_axes_explaining(variances: Array, share: float) -> int:
    """Return how many of the `principal_axes` it takes to explain this share of the variance."""
    return int(np.searchsorted(variances.cumsum(), share * variances.sum())) + 1


def pseudo_whitening(covariance: Array) -> Array:
    """Return W such that W Wᵀ is the covariance's pseudo-inverse, as in `scipy.linalg.pinvh`."""
    variances, axes = principal_axes(covariance)
    is_nonzero = variances > len(covariance) * np.finfo(np.float64).eps * variances[0]
    return axes[:, is_nonzero] / np.sqrt(variances[is_nonzero])
