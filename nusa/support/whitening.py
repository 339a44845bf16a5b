"""The whitening matrix behind a Mahalanobis distance."""

import numpy as np

from nusa.support.arrays import Array, is_varying

# The variance given to a direction that had none, with the columns standardised. It is far above
# rounding, yet so small that a sample stands out if it breaks an exact rule, such as a total.
MIN_VARIANCE = 1e-6
COLUMN_TOLERANCE = 1e-9  # a residual standard deviation below this share of the overall one is 0
RANK_TOLERANCE = 1e-12  # an eigenvalue below this share of the largest is 0


def whitening(x: Array, centres: Array, n_centres: int) -> tuple[Array, int]:
    """Return a matrix W that gives (x − centres) W unit covariance, and the covariance's rank.

    The columns are standardised first, so that their units do not decide which directions lack
    variance.

    Parameters
    ----------
    x : array of shape (n_samples, n_features)
        The training samples.
    centres : array of shape (n_features,) or (n_samples, n_features)
        The mean of all samples, or the mean of each sample's class.
    n_centres : int
        The number of means that were estimated. Each costs a degree of freedom.

    Returns
    -------
    matrix : array of shape (n_features, n_features)
        W. It is square also where the covariance is singular.
    rank : int
        The number of directions in which x − centres varies.
    """
    residuals = x - centres
    residual_std = residuals.std(axis=0)
    varies = is_varying(x)
    overall_std = np.where(varies, x.std(axis=0), 1)
    residual_varies = varies & (residual_std > COLUMN_TOLERANCE * overall_std)
    scale = np.where(residual_varies, residual_std, overall_std)
    standardized = residuals / scale * residual_varies

    covariance = standardized.T @ standardized / max(len(x) - 1, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]

    # With too few samples, a direction lacks variance by chance and not by a rule.
    has_enough_samples = len(x) - n_centres >= residual_varies.sum()
    variances = np.where(is_nonzero, eigenvalues, MIN_VARIANCE if has_enough_samples else 1.0)
    matrix = eigenvectors / np.sqrt(variances) / scale[:, None]
    return matrix, int(is_nonzero.sum())
