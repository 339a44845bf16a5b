"""Isolation forest."""

from typing import Literal

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class IForest(Adapter):
    """Isolation forest: an outlier is isolated by few random splits.

    Source: Liu, Ting and Zhou (2008), computed by PyOD. With h(x) the mean path length of x in the
    trees, and c the expected path length in a tree of `max_samples` samples::

        score(x) = 2^(−h(x) / c) − a constant

    Departure: it is seeded.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : int or "auto", default="auto"
        The number of samples that each tree is grown on. "auto" means up to 256.
    """

    source = "Liu, Ting and Zhou, 2008 (PyOD)"
    pyod_class = "iforest.IForest"

    class Parameters(Hyperparameters):
        """The parameters of `IForest`."""

        n_estimators: PositiveInt = 100
        max_samples: PositiveInt | Literal["auto"] = "auto"
