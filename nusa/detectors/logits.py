"""Three scores of a head's logits."""

import numpy as np
from scipy.special import logsumexp

from nusa.detectors.on_head import LogitDetector, SavedWithHead
from nusa.support.arrays import Array


class MSP(LogitDetector, SavedWithHead):
    """One minus the largest softmax probability."""

    source = "Hendrycks and Gimpel, 2017"

    def _score(self, x: Array) -> Array:
        logits = np.sort(self.head.logits(x))
        # Summing the other classes keeps confident rows apart, where 1 − p would round to 0.
        others = np.exp(logits[:, :-1] - logits[:, -1:]).sum(1)
        return others / (1 + others)


class MaxLogit(LogitDetector, SavedWithHead):
    """Minus the largest logit."""

    source = "Hendrycks et al., 2022"

    def _score(self, x: Array) -> Array:
        return -self.head.logits(x).max(1)


class Energy(LogitDetector, SavedWithHead):
    """−log Σ exp(logit)."""

    source = "Liu, Wang, Owens and Li, 2020"

    def _score(self, x: Array) -> Array:
        return -logsumexp(self.head.logits(x), axis=1)
