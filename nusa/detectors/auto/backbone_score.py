"""The score of `nusa-auto` for the features of a network that was trained on the known classes."""

from typing import NamedTuple, Self

import numpy as np

from nusa.classifiers.linear import LinearHead
from nusa.detectors.nusa_kernel import MIN_COMPONENT_STD, log_null_space_share
from nusa.support.arrays import Array
from nusa.support.state import StoresArrays


class ComponentWeights(NamedTuple):
    """The weight of each score component, in the order of `BackboneScore`'s list."""

    null_space_share: float = 1.25
    largest_logit: float = 1.0
    relative_lead: float = 0.75
    length: float = 0.75


WEIGHTS = np.array(ComponentWeights())
MIN_LENGTH = 1e-12  # keeps the score finite


class BackboneScore(StoresArrays):
    """The score is Σ weight · z, over four standardized score components z.

    With h the features, μ their mean in training, and l the backbone's logits:

    1. The log share of h that lies in the kernel head's null space.
    2. −max l.
    3. −(max l − mean l) / ‖h − μ‖. This is fDBD (Liu and Qin, 2024), without its division of each
       margin by the distance between two classes' weights.
    4. −log ‖h‖. Such a network responds weakly to what it never learned.

    Attributes
    ----------
    weight_, bias_ : ndarray
        The backbone's last layer.
    centre_ : ndarray of shape (n_features,)
        μ.
    component_mean_, component_std_ : ndarray of shape (4,)
        What the components are standardized by.
    """

    stored_attributes = ("weight_", "bias_", "centre_", "component_mean_", "component_std_")

    def fit(self, x: Array, null_space_share: Array, layer: LinearHead) -> Self:
        """Learn from training samples, and their leave-one-out shares in the null space."""
        self.weight_, self.bias_ = layer.last_layer()
        self.centre_ = x.mean(axis=0, dtype=np.float64)
        components = self._components(x, null_space_share)
        self.component_mean_ = components.mean(axis=0)
        self.component_std_ = np.maximum(components.std(axis=0), MIN_COMPONENT_STD)
        return self

    def score(self, x: Array, null_space_share: Array) -> Array:
        """Return the score of each sample."""
        return self.standardized_components(x, null_space_share) @ WEIGHTS

    def standardized_components(self, x: Array, null_space_share: Array) -> Array:
        """Return the four z of each sample."""
        return (self._components(x, null_space_share) - self.component_mean_) / self.component_std_

    def _components(self, x: Array, null_space_share: Array) -> Array:
        x = np.asarray(x, np.float64)
        logits = x @ self.weight_.T + self.bias_
        largest = logits.max(axis=1)
        lead = largest - logits.mean(axis=1)
        return np.column_stack(
            [
                log_null_space_share(null_space_share),
                -largest,
                -lead / np.linalg.norm(x - self.centre_, axis=1).clip(min=MIN_LENGTH),
                -np.log(np.linalg.norm(x, axis=1).clip(min=MIN_LENGTH)),
            ]
        )
