"""The neural-collapse-inspired detector (NCI)."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array, normalize_rows
from nusa.support.moments import column_means


class NCI(LogitDetector):
    """How little the features h point along their class's weight vector, and how short they are.

    With W[c] the last layer's weights of the predicted class, and μ the mean of h in training::

        score(x) = −⟨h − μ, W[c]⟩ / ‖h − μ‖ − α ‖h‖₁

    Parameters
    ----------
    alpha : float, default=0.0001
        α, the weight of the norm term.
    """

    source = "Liu and Qin, 2025"
    tuning_grid: ClassVar = {"alpha": (0.0001, 0.001, 0.01, 0.1)}

    class Parameters(NetworkHyperparameters):
        """The parameters of `NCI`."""

        alpha: NonNegativeFloat = 0.0001

    def setup(self, features: Array, labels: Array) -> None:
        """Find μ."""
        self.mean_ = column_means(features)

    def score(self, features: Array, logits: Array) -> Array:
        """Return minus the alignment with the class's weights, less the weighted norm."""
        class_weights = self.weight[logits.argmax(axis=1)]
        alignment = (normalize_rows(features - self.mean_) * class_weights).sum(axis=1)
        return -alignment - self.parameters.alpha * np.abs(features).sum(axis=1)
