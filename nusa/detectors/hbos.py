"""Histogram-based outlier score."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class HBOS(Adapter):
    """Minus the sum over columns of the log height of the row's histogram bin."""

    source = "Goldstein and Dengel, 2012 (PyOD)"
    path = "hbos.HBOS"
    stochastic = False

    class Parameters(Hyperparameters):
        n_bins: int = Field(default=10, ge=3)
        alpha: float = Field(default=0.1, gt=0, lt=1)
        tol: float = Field(default=0.5, gt=0, lt=1)
