"""Minimum covariance determinant."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.detectors.base import Size, require_rows
from nusa.parameters import MethodParameters


class MCD(Adapter):
    """Squared Mahalanobis distance under a robust covariance. Departure: it is seeded."""

    source = "Rousseeuw and Van Driessen, 1999 (PyOD)"
    path = "mcd.MCD"
    revision = 2

    class Parameters(MethodParameters):
        support_fraction: float | None = Field(default=None, gt=0, le=1)

    def check_size(self, size: Size) -> None:
        require_rows(size, size.columns + 1)
