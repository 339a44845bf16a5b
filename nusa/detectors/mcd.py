"""Minimum covariance determinant."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_rows
from nusa.support.config import Hyperparameters
from nusa.support.errors import UnsuitableError

WIDE = 1000


class MCD(Adapter):
    """Squared Mahalanobis distance under a robust covariance. Departure: it is seeded."""

    source = "Rousseeuw and Van Driessen, 1999 (PyOD)"
    path = "mcd.MCD"
    revision = 2

    class Parameters(Hyperparameters):
        support_fraction: float | None = Field(default=None, gt=0, le=1)

    def check_size(self, size: Size) -> None:
        require_rows(size, size.columns + 1)
        if size.columns > WIDE and size.rows < 5 * size.columns:
            raise UnsuitableError(
                f"Above {WIDE:,} columns it needs five training rows for each, and there are "
                f"{size.rows:,} for {size.columns:,}: its covariance would be nearly singular, "
                "and take hours to find."
            )
