"""Isolation forest."""

from typing import Literal

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.support.config import Hyperparameters


class IForest(Adapter):
    """How few random cuts isolate the row. Departure: it is seeded."""

    source = "Liu, Ting and Zhou, 2008 (PyOD)"
    path = "iforest.IForest"

    class Parameters(Hyperparameters):
        n_estimators: PositiveInt = 100
        max_samples: PositiveInt | Literal["auto"] = "auto"
