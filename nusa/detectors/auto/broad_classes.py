"""The score term for unknown samples that a broad known class would hide."""

from typing import Self

import numpy as np

from nusa.support.arrays import Array
from nusa.support.state import StoresArrays

START = 0.25  # a cosine
SLOPE = 240.0
# The slope falls to zero as the share of known samples below START rises through this range. A
# ramp, unlike a switch, keeps the scores of calibration folds comparable.
FADING_SHARES = (0.15, 0.25)


class BroadClassPenalty(StoresArrays):
    """Adds SLOPE · max(0, START − c), with c the cosine to the nearest class's mean direction.

    Many samples of a broad class are far from every landmark. The kernel's score components then
    saturate, and give an unknown sample little more than such a known one. But the known one still
    shares a direction with its class.

    Where many known samples lack one too, as in a single centred class, the term is left out.

    Attributes
    ----------
    slope_ : ndarray of shape (1,)
        From 0 to SLOPE.
    """

    stored_attributes = ("slope_",)

    def fit(self, cosines: Array) -> Self:
        """Learn from the leave-one-out cosines of known samples to each class's direction."""
        share_below = np.mean(cosines.max(axis=1) < START)
        self.slope_ = np.interp([share_below], FADING_SHARES, [SLOPE, 0.0])
        return self

    def penalty(self, cosines: Array) -> Array:
        """Return the term of each sample, given its cosine to each class's direction."""
        return self.slope_ * (START - cosines.max(axis=1)).clip(min=0)
