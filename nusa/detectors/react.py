"""Rectified activations (ReAct)."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import LARGE_CELLS, Array, random_rows


class ReAct(LogitDetector):
    """The energy after the largest activations are clipped.

    With h the features, and t a quantile of all their values in the samples that it is fitted on::

        score(x) = −log Σ exp(W min(h, t) + b)

    Beyond 67 million values, t is that of a random subset of the samples.

    Parameters
    ----------
    percentile : float, default=0.9
        The quantile that gives t, between 0 and 1.
    """

    source = "Sun, Guo and Li, 2021"
    tuning_grid: ClassVar = {"percentile": (0.85, 0.9, 0.95, 0.99)}
    fits_on_validation = True

    class Parameters(NetworkHyperparameters):
        """The parameters of `ReAct`."""

        percentile: float = Field(default=0.9, gt=0, lt=1)

    def setup(self, features: Array, labels: Array) -> None:
        """Find t."""
        values = random_rows(features, LARGE_CELLS // features.shape[1], self.seed)
        self.threshold_ = np.quantile(values, self.parameters.percentile, overwrite_input=True)

    def score(self, features: Array, logits: Array) -> Array:
        """Return the energy of the clipped features."""
        return self._energy(features.clip(max=self.threshold_))
