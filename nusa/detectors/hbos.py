"""Histogram-based outlier score (HBOS)."""

from pydantic import Field

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class HBOS(Adapter):
    """Histogram-based outlier score: a density estimate that takes the columns as independent.

    Source: Goldstein and Dengel (2012), computed by PyOD. With hⱼ the density histogram of column
    j in the training samples::

        score(x) = −Σⱼ log₂(hⱼ(xⱼ) + alpha)

    Parameters
    ----------
    n_bins : int, default=10
        The number of equal-width bins in each column.
    alpha : float, default=0.1
        Keeps the logarithm of an empty bin finite.
    tol : float, default=0.5
        A value up to this many bin widths outside the histogram falls in the outermost bin. One
        that is further out gets the lowest density of any bin.
    """

    source = "Goldstein and Dengel, 2012 (PyOD)"
    pyod_class = "hbos.HBOS"
    stochastic = False

    class Parameters(Hyperparameters):
        """The parameters of `HBOS`."""

        n_bins: int = Field(default=10, ge=3)
        alpha: float = Field(default=0.1, gt=0, lt=1)
        tol: float = Field(default=0.5, gt=0, lt=1)
