"""Three outlier scores that are functions of the logits alone."""

import numpy as np
from scipy.special import logsumexp

from nusa.classifiers.base import Classification
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import LastLayerDetector
from nusa.support.arrays import Array


class MSP(LastLayerDetector, Savable):
    """Maximum softmax probability. The score is 1 − max softmax(logits)."""

    source = "Hendrycks and Gimpel, 2017"

    def _score_output(self, x: Array, output: Classification) -> Array:
        ascending = np.sort(output.logits, axis=1)
        # Summing over the other classes keeps confident samples apart, where 1 − p rounds to 0.
        odds_against = np.exp(ascending[:, :-1] - ascending[:, -1:]).sum(axis=1)
        return odds_against / (1 + odds_against)


class MaxLogit(LastLayerDetector, Savable):
    """Maximum logit. The score is −max logits."""

    source = "Hendrycks et al., 2022"

    def _score_output(self, x: Array, output: Classification) -> Array:
        return -output.logits.max(axis=1)


class Energy(LastLayerDetector, Savable):
    """Free energy at temperature 1. The score is −log Σ exp(logits)."""

    source = "Liu, Wang, Owens and Li, 2020"

    def _score_output(self, x: Array, output: Classification) -> Array:
        return -logsumexp(output.logits, axis=1)
