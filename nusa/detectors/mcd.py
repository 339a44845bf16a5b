"""Minimum covariance determinant (MCD)."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_samples
from nusa.support.config import Hyperparameters
from nusa.support.errors import UnsuitableError

MANY_COLUMNS = 1000
MIN_ROWS_PER_COLUMN = 5  # above MANY_COLUMNS


class MCD(Adapter):
    """The squared Mahalanobis distance under a robust estimate of the mean and covariance.

    Source: Rousseeuw and Van Driessen (1999), computed by PyOD. μ and Σ come from the subset of
    the training samples whose covariance has the smallest determinant, after reweighting::

        score(x) = (x − μ)ᵀ Σ⁻¹ (x − μ)

    Departures: it is seeded, and above 1,000 columns it requires five samples for each column.

    Parameters
    ----------
    support_fraction : float or None, default=None
        The share of the samples in that subset. None means (n_samples + n_features + 1) / 2
        samples.
    """

    source = "Rousseeuw and Van Driessen, 1999 (PyOD)"
    pyod_class = "mcd.MCD"
    revision = 2

    class Parameters(Hyperparameters):
        """The parameters of `MCD`."""

        support_fraction: float | None = Field(default=None, gt=0, le=1)

    def check_size(self, size: Size) -> None:
        """Require enough samples for a covariance that is not singular, or nearly so."""
        require_samples(size, size.columns + 1)
        if size.columns > MANY_COLUMNS and size.rows < MIN_ROWS_PER_COLUMN * size.columns:
            raise UnsuitableError(
                f"Above {MANY_COLUMNS:,} columns it needs {MIN_ROWS_PER_COLUMN} training samples "
                f"for each column, and there are {size.rows:,} for {size.columns:,} columns. The "
                "covariance would be nearly singular, and fitting would take hours."
            )
