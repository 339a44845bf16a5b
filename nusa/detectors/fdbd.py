"""The fast decision-boundary-based detector (fDBD)."""

from typing import ClassVar

import numpy as np

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array
from nusa.support.moments import column_means

MIN_LENGTH = 1e-12  # keeps the score finite


class FDBD(LogitDetector):
    """How near the features h are to the decision boundaries.

    With l = W h + b the logits, c the predicted class, μ the mean of h in training, and a mean over
    the other classes k::

        score(x) = −meanₖ[(l[c] − l[k]) / ‖W[c] − W[k]‖] / ‖h − μ‖

    Parameters
    ----------
    distance_as_normalizer : bool, default=True
        If false, divide by ‖h‖ instead. That choice is OpenOOD's addition to the paper.
    """

    source = "Liu and Qin, 2024"
    tuning_grid: ClassVar = {"distance_as_normalizer": (True, False)}

    class Parameters(NetworkHyperparameters):
        """The parameters of `FDBD`."""

        distance_as_normalizer: bool = True

    def setup(self, features: Array, labels: Array) -> None:
        """Find μ, and the distances between the rows of W."""
        from scipy.spatial.distance import pdist, squareform  # slow to import

        self.origin_ = column_means(features) if self.parameters.distance_as_normalizer else 0.0
        distances = squareform(pdist(self.weight))
        # A class has no boundary with itself, or with one of equal weights.
        self.weight_distances_ = np.where(distances > 0, distances, np.inf)

    def score(self, features: Array, logits: Array) -> Array:
        """Return minus the mean distance to the boundaries, relative to ‖h − μ‖."""
        margins = logits.max(axis=1, keepdims=True) - logits
        to_boundaries = margins / self.weight_distances_[logits.argmax(axis=1)]
        mean_distance = to_boundaries.sum(axis=1) / (logits.shape[1] - 1)
        lengths = np.linalg.norm(features - self.origin_, axis=1)
        return -mean_distance / lengths.clip(min=MIN_LENGTH)
