"""The last layer of the backbone that made the features, as a classifier."""

from typing import Self

from nusa.classifiers.base import LayeredClassifier
from nusa.support.arrays import Array, batch_slices
from nusa.support.disclosure import Disclosure


class LinearHead(LayeredClassifier):
    """A linear layer that is already trained: logits = x Wᵀ + b.

    Parameters
    ----------
    weight : ndarray of shape (n_classes, n_features)
        W.
    bias : ndarray of shape (n_classes,)
        b.
    """

    stored_attributes = ("weight", "bias")
    disclosure = Disclosure("summaries", "The weights of the last layer of the backbone.")

    def __init__(self, weight: Array, bias: Array) -> None:
        self.weight = weight
        self.bias = bias

    def fit(self, x: Array, y: Array) -> Self:
        """Do nothing: the layer is already trained."""
        return self

    def batches(self, n_samples: int) -> list[slice]:
        """Return slices whose samples and logits take little memory."""
        return batch_slices(n_samples, values_per_row=max(self.weight.shape))

    def hidden(self, x: Array) -> Array:
        """Return the samples, which are the layer's input."""
        return x

    def last_layer(self) -> tuple[Array, Array]:
        """Return the weight and the bias."""
        return self.weight, self.bias
