"""The interface through which an image or text encoder becomes the start of an exported graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from nusa.export.graph import Graph, Value
from nusa.preprocessing.embedder import Embedded
from nusa.support.arrays import Array


class EncoderValues(NamedTuple):
    """The fields of an `Embedded`, as values of a graph. The first two may be float32."""

    x: Value
    layers: Mapping[str, Value]
    blank_or_noise: Value | None  # one column of int64, or None if the graph cannot tell
    has_problem: Value | None  # one column of booleans


class EncoderExport(ABC):
    """Mirrors an `Embedder`, which it is constructed from. `InputError` says if it has no graph.

    A subclass is one line in `export.ENCODERS`.

    Attributes
    ----------
    caveat : str
        A warning of what the graph does not check as `predict` does.
    """

    caveat: str = ""

    @abstractmethod
    def add_to(self, graph: Graph) -> EncoderValues:
        """Declare the encoder's inputs in the graph, and return its outputs."""

    @abstractmethod
    def trials(self) -> tuple[dict[str, Array], Embedded]:
        """Return the graph's inputs for a few made-up samples, and the embedder's result."""

    @abstractmethod
    def metadata(self) -> dict[str, str]:
        """Return what a caller needs to make the inputs."""
