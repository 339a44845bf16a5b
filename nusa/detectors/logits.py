"""Three scores of the plain network's logits."""

import numpy as np
from scipy.special import logsumexp

from nusa.arrays import Array
from nusa.detectors.network import NetworkDetector


class MSP(NetworkDetector):
    """One minus the largest softmax probability."""

    source = "Hendrycks and Gimpel, 2017"

    def outlier_score(self, x: Array) -> Array:
        logits = np.sort(self.logits(x))
        # Summing the other classes keeps confident rows apart, where 1 − p would round to 0.
        others = np.exp(logits[:, :-1] - logits[:, -1:]).sum(1)
        return others / (1 + others)


class MaxLogit(NetworkDetector):
    """Minus the largest logit."""

    source = "Hendrycks et al., 2022"

    def outlier_score(self, x: Array) -> Array:
        return -self.logits(x).max(1)


class Energy(NetworkDetector):
    """−log Σ exp(logit)."""

    source = "Liu, Wang, Owens and Li, 2020"

    def outlier_score(self, x: Array) -> Array:
        return -logsumexp(self.logits(x), axis=1)
