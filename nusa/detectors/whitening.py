"""The map behind a Mahalanobis distance."""

import numpy as np

from nusa.support.arrays import Array, is_varying

# The variance granted to a direction that had none, with each column at unit spread. It is far
# above rounding, and so small that a row which breaks an exact rule stands out.
FLOOR = 1e-6


def whitening(x: Array, centres: Array, n_centres: int) -> tuple[Array, int]:
    """A square map that gives x − centres unit covariance, and the rank of that covariance.

    Columns are brought to one scale first, so that their units do not decide which directions
    lack variance.
    """
    centred, overall = x - centres, np.where(is_varying(x), x.std(0), 1)
    live = is_varying(x) & (centred.std(0) > 1e-9 * overall)
    spread = np.where(live, centred.std(0), overall)
    scaled = centred / spread * live
    variances, directions = np.linalg.eigh(scaled.T @ scaled / max(len(scaled) - 1, 1))
    kept = variances > 1e-12 * variances[-1]
    # With too few rows, a direction is empty by chance and not by a rule.
    floor = FLOOR if len(x) - n_centres >= live.sum() else 1.0
    whiten = directions / np.sqrt(np.where(kept, variances, floor))
    return whiten / spread[:, None], int(kept.sum())
