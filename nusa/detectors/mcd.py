"""Minimum covariance determinant."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.parameters import Frozen


class MCD(Adapter):
    """Squared Mahalanobis distance under a robust covariance. Departure: it is seeded."""

    source = "Rousseeuw and Van Driessen, 1999 (PyOD)"
    path = "mcd.MCD"

    class Parameters(Frozen):
        support_fraction: float | None = Field(default=None, gt=0, le=1)
