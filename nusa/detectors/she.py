"""Simplified Hopfield energy (SHE)."""

from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array


class SHE(LogitDetector):
    """How little the features h resemble the pattern of their predicted class c.

    With m[c] the mean of h over the correctly classified training samples of class c::

        score(x) = −⟨h, m[c]⟩
    """

    source = "Zhang et al., 2023"

    def setup(self, features: Array, labels: Array) -> None:
        """Find each class's pattern."""
        self.patterns_, _ = self._means_of_correct(features, labels)

    def score(self, features: Array, logits: Array) -> Array:
        """Return minus the inner product with the predicted class's pattern."""
        return -(features * self.patterns_[logits.argmax(axis=1)]).sum(axis=1)
