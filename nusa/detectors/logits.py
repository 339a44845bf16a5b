"""Three outlier scores that are functions of the logits alone."""

import numpy as np
from scipy.special import logsumexp

from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import LogitScore
from nusa.support.arrays import Array


class MSP(LogitScore, Savable):
    """Maximum softmax probability. The score is 1 − max softmax(logits)."""

    source = "Hendrycks and Gimpel, 2017"
    depends_on_softmax_only = True

    def score_logits(self, logits: Array) -> Array:
        """Return the probability of all classes but the likeliest."""
        ascending = np.sort(logits, axis=1)
        # Summing over the other classes keeps confident samples apart, where 1 − p rounds to 0.
        odds_against = np.exp(ascending[:, :-1] - ascending[:, -1:]).sum(axis=1)
        return odds_against / (1 + odds_against)


class MaxLogit(LogitScore, Savable):
    """Maximum logit. The score is −max logits."""

    source = "Hendrycks et al., 2022"

    def score_logits(self, logits: Array) -> Array:
        """Return minus the largest logit."""
        return -logits.max(axis=1)


class Energy(LogitScore, Savable):
    """Free energy at temperature 1. The score is −log Σ exp(logits)."""

    source = "Liu, Wang, Owens and Li, 2020"

    def score_logits(self, logits: Array) -> Array:
        """Return the free energy."""
        return -logsumexp(logits, axis=1)
