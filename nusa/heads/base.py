"""What every head provides."""

from abc import ABC, abstractmethod
from typing import Self

from nusa.arrays import Array, State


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
