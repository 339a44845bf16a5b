"""The interface of a frozen, pretrained network that turns images or texts into embeddings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from nusa.support.arrays import Array, State
from nusa.support.logger import ProgressCallback

# Follows a caveat that a model with the present preprocessing would not have.
FIT_AGAIN = "This model keeps the scores that it was saved with; fit it again to change that"


class Embedded(NamedTuple):
    """The embeddings of some images or texts."""

    x: Array  # (samples, features)
    blank_or_noise: Array  # (samples,): ORDINARY, BLANK or NOISE, from `nusa.io.images`
    problems: Mapping[int, str] = MappingProxyType({})  # why a sample cannot be scored, by index
    caveats: Mapping[int, str] = MappingProxyType({})  # what was lost of a sample that is scored
    layers: Mapping[str, Array] = MappingProxyType({})  # the pooled outputs of inner layers

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each different caveat, with the number of its samples."""
        counts = Counter(self.caveats.values())
        return tuple(f"In {count:,} sample(s), {caveat}." for caveat, count in counts.items())


class Embedder(Protocol):
    """A frozen encoder of images or texts."""

    header: dict[str, Any]  # with `weights`, all that a model file needs to build it again

    def weights(self) -> State:
        """Return the arrays that a model file must hold."""

    def identity(self) -> str:
        """Return a hash that, with each item's `content`, is the fingerprint of embedded data."""

    def content(self, item: Any) -> bytes:
        """Return the bytes that determine the item's embedding."""

    def embed(self, items: Sequence[Any], progress: ProgressCallback) -> Embedded:
        """Return the embedding of each item."""
