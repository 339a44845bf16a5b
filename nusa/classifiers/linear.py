"""A linear layer that is given: the last layer of the network that made the features."""

from typing import Self

from nusa.classifiers.base import LayeredHead
from nusa.support.arrays import Array, State


class LinearHead(LayeredHead):
    def __init__(self, weight: Array, bias: Array) -> None:
        self.weight, self.bias = weight, bias  # (classes, columns) and (classes,)

    def fit(self, x: Array, y: Array) -> Self:
        return self

    def hidden(self, x: Array) -> Array:
        return x

    def last_layer(self) -> tuple[Array, Array]:
        return self.weight, self.bias

    def state(self) -> State:
        return {"weight": self.weight, "bias": self.bias}

    def restore(self, state: State) -> None:
        self.weight, self.bias = state["weight"], state["bias"]
