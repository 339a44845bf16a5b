"""Directed sparsification (DICE)."""

import numpy as np
from pydantic import Field
from scipy.special import logsumexp

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array
from nusa.support.moments import column_means


class DICE(LogitDetector):
    """The energy of a sparsified last layer.

    A weight's contribution is its product with the mean of its input in training. With h the
    features, and M the mask of the weights that contribute most::

        score(x) = −log Σ exp((M ⊙ W) h + b)

    Parameters
    ----------
    p : float, default=0.9
        The share of the weights that are set to zero.
    """

    source = "Sun and Li, 2022"

    class Parameters(NetworkHyperparameters):
        """The parameters of `DICE`."""

        p: float = Field(default=0.9, gt=0, lt=1)

    def setup(self, features: Array, labels: Array) -> None:
        """Find M ⊙ W."""
        contributions = self.weight * column_means(features)
        is_kept = contributions > np.quantile(contributions, self.parameters.p)
        self.sparse_weight_ = self.weight * is_kept

    def score(self, features: Array, logits: Array) -> Array:
        """Return the energy of the sparse layer's logits."""
        return -logsumexp(features @ self.sparse_weight_.T + self.bias, axis=1)
