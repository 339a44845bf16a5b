"""The base of the methods that read a head's logits or weights."""

from abc import abstractmethod
from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar, Generic, Self, TypeVar

from nusa.classifiers.base import Head, LayeredHead
from nusa.classifiers.linear import LinearHead
from nusa.classifiers.network import NetworkHead
from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import CheckedDetector, Savable, Size
from nusa.support.arrays import Array, State
from nusa.support.errors import UnsuitableError

H = TypeVar("H", bound=Head)


class ClassifierDetector(CheckedDetector, Generic[H]):
    """Is given a fitted head, or else fits the one that its parameters describe."""

    head: H

    @abstractmethod
    def new_head(self) -> H:
        """The unfitted head that the parameters describe."""

    def fit(self, x: Any, y: Any = None, head: H | None = None) -> Self:
        x, y = self._training_rows(x, y)
        self.head = head or self.new_head().fit(x, y)
        self._fit(x, y)
        return self

    def _fit(self, x: Array, y: Array) -> None:
        """Fit whatever the score needs beside the head."""

    def logits(self, x: Any) -> Array:
        return self.head.logits(self._rows(x))

    def predict(self, x: Any) -> Array:
        return self._labels(self.logits(x).argmax(1))


class SavedWithHead(ClassifierDetector[Any], Savable):
    """A reader that can be saved: its head's arrays, and those in `fitted`."""

    def state(self) -> State:
        return self.head.state() | super().state()

    def restore(self, state: State) -> None:
        given = "weight" in state
        self.head = LinearHead(state["weight"], state["bias"]) if given else self.new_head()
        self.head.restore(state)
        super().restore(state)


class NetworkDetector(ClassifierDetector[LayeredHead]):
    """Reads the paper's network. Methods whose recipes are equal can share one."""

    Parameters: ClassVar[type[NetworkHyperparameters]] = NetworkHyperparameters
    steady = False
    quick = True

    def new_head(self) -> NetworkHead:
        return NetworkHead(self.parameters.for_training(), self.seed, self.quick)

    def reference(self) -> Self:
        twin = copy(self)
        twin.quick = False
        return twin

    def check_size(self, size: Size) -> None:
        if size.classes < 2:
            raise UnsuitableError("Its network needs two or more known classes, not one class.")


class UsesBackboneLayer(CheckedDetector):
    """Is given the backbone's own last layer, where that has just the known classes."""

    @abstractmethod
    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self: ...


class LogitDetector(NetworkDetector, UsesBackboneLayer):
    """Needs only a last layer, so the backbone's own takes the network's place."""

    def fit_with_layer(self, x: Array, y: Array, layer: LinearHead) -> Self:
        return self.fit(x, y, layer)


class NullSpaceDetector(NetworkDetector, SavedWithHead):
    """Scores by the null spaces of the network's layers."""

    head: NetworkHead

    def null_space_dimensions(self, size: Size) -> tuple[int, int]:
        """The dimension of each layer's null space on data of this size."""
        hidden = self.parameters.width(size.classes)
        return max(size.columns - hidden, 0), max(hidden - size.classes, 0)

    def describe_null_spaces(self, name: str, sizes: Iterable[Size]) -> str:
        """A line on those dimensions."""
        layers = zip(*map(self.null_space_dimensions, sizes), strict=True)
        first, second = (" to ".join(map(str, sorted({min(d), max(d)}))) for d in layers)
        return f"Null-space dimensions of {name}: {first} in layer 1, {second} in layer 2."
