"""What every head provides."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from nusa.support.arrays import Array, State


class Head(ABC):
    """Turns float64 rows (rows, columns) into classes 0..k-1."""

    @abstractmethod
    def fit(self, x: Array, y: Array) -> Self:
        """Learn from known rows."""

    @abstractmethod
    def logits(self, x: Array) -> Array:
        """(rows, classes), whose softmax is the probability of each class."""

    @abstractmethod
    def state(self) -> State:
        """The fitted state as named arrays."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Take the result of `state` in place of fitting."""


class LayeredHead(Head):
    """A head that ends in a linear layer."""

    @abstractmethod
    def hidden(self, x: Array) -> Array:
        """That layer's input."""

    @abstractmethod
    def last_layer(self) -> tuple[Array, Array]:
        """Its weight (classes, inputs) and bias."""

    def logits(self, x: Array) -> Array:
        weight, bias = self.last_layer()
        return self.hidden(x) @ weight.T + bias


def fit_sharpness(outputs: Array, one_hot: Array) -> Array:
    """The factor that makes the softmax of these outputs likeliest.

    As in Platt's scaling the targets fall a little short of 1, so that rows which were all
    classified correctly do not make for certainty.
    """
    from scipy.special import log_softmax

    doubt = 1 / (len(outputs) + 2)
    targets = (1 - doubt) * one_hot + doubt / one_hot.shape[1]
    factors = np.geomspace(0.5, 500, 60)
    fits = [(targets * log_softmax(factor * outputs, axis=1)).sum() for factor in factors]
    return factors[[np.argmax(fits)]]
