"""The whitening matrix behind a Mahalanobis distance."""

import numpy as np

from nusa.support.arrays import Array, Transform, float64_batches, is_varying
from nusa.support.moments import column_means, scatter

# The variance given to a direction that had none, with the columns standardised. It is far above
# rounding, yet so small that a sample stands out if it breaks an exact rule, such as a total.
MIN_VARIANCE = 1e-6
COLUMN_TOLERANCE = 1e-9  # a residual standard deviation below this share of the overall one is 0
RANK_TOLERANCE = 1e-12  # an eigenvalue below this share of the largest is 0


def whitening(
    x: Array, centres: Array, labels: Array | None = None, transform: Transform | None = None
) -> tuple[Array, int]:
    """Return a matrix W that gives (x − centres) W unit covariance, and the covariance's rank.

    The columns are standardised first, so that their units do not decide which directions lack
    variance.

    Parameters
    ----------
    x : array of shape (n_samples, n_features)
        The training samples.
    centres : array of shape (n_features,) or (n_classes, n_features)
        The mean of all samples, or with `labels` the mean of each class.
    labels : array of shape (n_samples,), optional
        Each sample's class.
    transform : callable, optional
        Is applied to the samples first, a batch at a time.

    Returns
    -------
    matrix : array of shape (n_features, n_features)
        W. It is square also where the covariance is singular.
    rank : int
        The number of directions in which x − centres varies.
    """
    varies, overall_std = _column_spreads(x, transform)
    residual_scatter = scatter(x, centres, labels, transform)
    residual_std = np.sqrt(residual_scatter.diagonal() / len(x))
    residual_varies = varies & (residual_std > COLUMN_TOLERANCE * overall_std)
    scale = np.where(residual_varies, residual_std, overall_std)
    factors = residual_varies / scale

    covariance = factors[:, None] * residual_scatter * factors / max(len(x) - 1, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]

    # With too few samples, a direction lacks variance by chance and not by a rule.
    n_centres = 1 if labels is None else len(centres)  # each costs a degree of freedom
    has_enough_samples = len(x) - n_centres >= residual_varies.sum()
    variances = np.where(is_nonzero, eigenvalues, MIN_VARIANCE if has_enough_samples else 1.0)
    matrix = eigenvectors / np.sqrt(variances) / scale[:, None]
    return matrix, int(is_nonzero.sum())


def _column_spreads(x: Array, transform: Transform | None) -> tuple[Array, Array]:
    """Return whether each column varies, and its standard deviation, or 1 if it does not vary."""
    mean = column_means(x, transform)
    extremes = []
    squared_deviations = np.zeros(len(mean))
    for _, batch in float64_batches(x, transform):
        extremes += [batch.min(axis=0), batch.max(axis=0)]
        squared_deviations += ((batch - mean) ** 2).sum(axis=0)
    varies = is_varying(np.array(extremes))
    return varies, np.where(varies, np.sqrt(squared_deviations / len(x)), 1)
