"""Isolation forest."""

from typing import Literal

from pydantic import PositiveInt

from nusa.detectors.adapter import Adapter
from nusa.parameters import MethodParameters


class IForest(Adapter):
    """How few random cuts isolate the row. Departure: it is seeded."""

    source = "Liu, Ting and Zhou, 2008 (PyOD)"
    path = "iforest.IForest"

    class Parameters(MethodParameters):
        n_estimators: PositiveInt = 100
        max_samples: PositiveInt | Literal["auto"] = "auto"
