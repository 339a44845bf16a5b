"""Nearest-neighbour guidance (NNGuide)."""

import math

import numpy as np
from pydantic import Field, PositiveInt

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import require_room_for_copy
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array, apply_in_batches, normalize_rows, random_rows


class NNGuide(LogitDetector):
    """The energy, weighted by the similarity to confidently classified training samples.

    With h the features, energy(h) = −log Σ exp(W h + b), and a mean over the k samples i with the
    largest terms in a random subset of the training samples::

        score(x) = energy(h) · meanᵢ[−energy(hᵢ) cos(h, hᵢ)]

    Parameters
    ----------
    k : int, default=100
        The number of neighbours.
    share : float, default=0.01
        The share of the training samples in the subset, the paper's α. It has at least k samples.
    """

    source = "Park, Jung and Teoh, 2023"

    class Parameters(NetworkHyperparameters):
        """The parameters of `NNGuide`."""

        k: PositiveInt = 100
        share: float = Field(default=0.01, gt=0, le=1)

    def setup(self, features: Array, labels: Array) -> None:
        """Draw the subset, and scale each sample to the length −energy."""
        n_samples = max(math.ceil(self.parameters.share * len(features)), self.parameters.k)
        require_room_for_copy(n_samples, features.shape[1])
        subset = random_rows(features, n_samples, self.seed)
        self.guides_ = -self._energy(subset)[:, None] * normalize_rows(subset)

    def score(self, features: Array, logits: Array) -> Array:
        """Return the energy times the guidance."""
        guidance = apply_in_batches(self._guidance, features, values_per_row=len(self.guides_))
        return self._energy(features) * guidance

    def _guidance(self, features: Array) -> Array:
        k = min(self.parameters.k, len(self.guides_))
        terms = normalize_rows(features) @ self.guides_.T
        return np.partition(terms, -k, axis=1)[:, -k:].mean(axis=1)
