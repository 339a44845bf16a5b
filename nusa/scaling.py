"""Column scaling, fitted on known training rows."""

from typing import Literal, NamedTuple, Self

import numpy as np

from nusa.arrays import Array

Scale = Literal["none", "standard"]


class Scaler(NamedTuple):
    """(x − shift) / spread."""

    shift: Array
    spread: Array

    @classmethod
    def fit(cls, x: Array, scale: Scale, centre: bool = True) -> Self:
        """Standardise the columns of `x`, or leave them. A constant column keeps its unit."""
        zeros, ones = np.zeros(x.shape[1]), np.ones(x.shape[1])
        if scale == "none":
            return cls(zeros, ones)
        varies = np.ptp(x, axis=0) > 1e-14 * np.abs(x).max(0)  # by more than rounding
        return cls(x.mean(0) if centre else zeros, np.where(varies, x.std(0), ones))

    def __call__(self, x: Array) -> Array:
        return (x - self.shift) / self.spread
