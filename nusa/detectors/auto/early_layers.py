"""The score term for images whose colours and textures are unlike those of their class."""

from typing import Self

import numpy as np

from nusa.detectors.auto.layer_term import Layers, LayerTerm, TermSamples
from nusa.support.arrays import Array, class_means, softplus
from nusa.support.disclosure import Disclosure
from nusa.support.moments import pseudo_whitening, scatter

WEIGHT = 8.0
SHARPNESS = 2.0
START = 2.0


class EarlyLayers(LayerTerm):
    """Adds WEIGHT · softplus(SHARPNESS · (z − START)) to the score.

    z is the standardized log squared Mahalanobis distance to the predicted class, in the pooled
    outputs of a network's early layers.
    """

    stored_attributes = ("whitening_", "centres_", "mean_", "std_")
    disclosure = Disclosure("summaries", "The class means and the covariance of the early layers.")

    whitening_: Array
    centres_: Array
    mean_: Array
    std_: Array

    @classmethod
    def fitted(cls, samples: TermSamples) -> Self | None:
        """Return the fitted term, or None for text."""
        if samples.kind == "text":
            return None
        self = cls()
        self.widths_ = {name: layer.shape[1] for name, layer in samples.layers.items()}
        x = self._joined(samples.layers).astype(np.float64)
        means = class_means(x, samples.y)
        self.whitening_ = pseudo_whitening(scatter(x, means, samples.y) / len(x))
        self.centres_ = means @ self.whitening_
        distances = self._log_distances(x, samples.y)
        self.mean_, self.std_ = np.array([distances.mean()]), np.array([distances.std() + 0.05])
        return self

    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch, given its predicted class index."""
        z = (self._log_distances(self._joined(layers), predicted) - self.mean_) / self.std_
        return WEIGHT * softplus(SHARPNESS * (z - START))

    def _joined(self, layers: Layers) -> Array:
        return np.hstack([layers[name] for name in self.widths_])

    def _log_distances(self, x: Array, classes: Array) -> Array:
        return np.log1p(((x @ self.whitening_ - self.centres_[classes]) ** 2).sum(axis=1))
