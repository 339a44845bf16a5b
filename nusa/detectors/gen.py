"""Generalized entropy (GEN)."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import softmax

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.logit_detector import LogitDetector
from nusa.support.arrays import Array


class GEN(LogitDetector):
    """The generalized entropy of the class probabilities p = softmax(logits).

    With a sum over the M likeliest classes k::

        score(x) = Σₖ pₖ^γ (1 − pₖ)^γ

    Parameters
    ----------
    gamma : float, default=0.1
        γ. The smaller it is, the more the small probabilities count.
    top_classes : int, default=100
        M.
    min_probability : float, default=0.0
        Each pₖ and 1 − pₖ is raised to at least this. pytorch-ood takes 1e-7.
    """

    source = "Liu, Lochman and Zach, 2023"
    tuning_grid: ClassVar = {
        "gamma": (0.01, 0.1, 0.5, 1, 2, 5, 10),
        "top_classes": (10, 50, 100, 200, 500, 1000),
    }
    revision = 2

    class Parameters(NetworkHyperparameters):
        """The parameters of `GEN`."""

        gamma: PositiveFloat = 0.1
        top_classes: PositiveInt = 100
        min_probability: float = Field(default=0.0, ge=0, lt=0.5)

    def score(self, features: Array, logits: Array) -> Array:
        """Return the generalized entropy."""
        ascending = np.sort(softmax(logits, axis=1), axis=1)
        complements = 1 - ascending
        complements[:, -1] = ascending[:, :-1].sum(axis=1)  # where 1 − p would round to 0
        floor = self.parameters.min_probability
        products = ascending.clip(min=floor) * complements.clip(min=floor)
        return (products[:, -self.parameters.top_classes :] ** self.parameters.gamma).sum(axis=1)
