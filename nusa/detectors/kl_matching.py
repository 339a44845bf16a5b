"""KL matching."""

import numpy as np
from scipy.special import entr, softmax

from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array

MIN_PROBABILITY = np.finfo(np.float64).tiny  # keeps the logarithm finite


class KLMatching(LogitDetector):
    """The KL divergence from the class probabilities to the nearest class's typical ones.

    With p = softmax(logits), and dₖ the mean of p over the samples that are predicted as class k::

        score(x) = minₖ KL(p ‖ dₖ)

    Departure: the paper takes dₖ from validation samples, as `nusa benchmark` does. `nusa run`
    fits every method on the training samples.
    """

    source = "Hendrycks et al., 2022"
    fits_on_validation = True

    def setup(self, features: Array, labels: Array) -> None:
        """Find log dₖ for each class that is ever predicted. The labels are not used."""
        sums = np.zeros((len(self.bias), len(self.bias)))
        for _, logits, _ in self.training_batches(features, labels):
            np.add.at(sums, logits.argmax(axis=1), softmax(logits, axis=1))
        sums = sums[sums.any(axis=1)]
        templates = sums / sums.sum(axis=1, keepdims=True)
        self.log_templates_ = np.log(templates.clip(min=MIN_PROBABILITY))

    def score(self, features: Array, logits: Array) -> Array:
        """Return the least divergence: the least cross-entropy, less the entropy."""
        probabilities = softmax(logits, axis=1)
        cross_entropies = -probabilities @ self.log_templates_.T
        return cross_entropies.min(axis=1) - entr(probabilities).sum(axis=1)
