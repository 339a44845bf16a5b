"""The interface of a frozen, pretrained network that turns images or texts into embeddings."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from nusa.support.arrays import Array, State
from nusa.support.logger import ProgressCallback

MAX_QUOTED_ERROR_LENGTH = 200


class Embedded(NamedTuple):
    """The embeddings of some images or texts."""

    x: Array  # (samples, features)
    blank_or_noise: Array  # (samples,): ORDINARY, BLANK or NOISE, from `nusa.io.images`
    problems: Mapping[int, str] = MappingProxyType({})  # why a sample cannot be scored, by index
    warnings: tuple[str, ...] = ()  # what the user should know about the others


class Embedder(Protocol):
    """A frozen encoder of images or texts."""

    header: dict[str, Any]  # with `weights`, all that a model file needs to build it again

    def weights(self) -> State:
        """Return the arrays that a model file must hold."""

    def identity(self) -> str:
        """Return a hash of its weights and preprocessing."""

    def content(self, item: Any) -> bytes:
        """Return the bytes that determine the item's embedding."""

    def embed(self, items: Sequence[Any], progress: ProgressCallback) -> Embedded:
        """Return the embedding of each item."""


def summarize_error(error: Exception) -> str:
    """Return the start of the long message with which loading a pretrained network failed."""
    return str(error).strip()[:MAX_QUOTED_ERROR_LENGTH]
