"""`Batch`: consecutive samples, as a `Reader` gives them and a pipeline takes them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from nusa.support.arrays import Array


class Batch(NamedTuple):
    """Consecutive samples, encoded. Fields that do not apply to the kind of input are empty."""

    x: Array  # (samples, features)
    blank_or_noise: Array | None = None  # for each image or text: 0, BLANK or NOISE
    layers: Mapping[str, Array] = MappingProxyType({})  # of the backbone, as in a `DataSplit`
    files: list[str] | None = None  # the name of each image
    content_hash: str = ""  # of the inputs, if they were embedded through the cache
    problems: dict[int, str] | None = None  # why a sample cannot be scored, by its index
    category_cells: dict[int, Array] | None = None  # the text of each categorical feature
    carried: dict[str, Array] | None = None  # the text of the columns in `Reader.carry`
    items: Sequence[Any] | None = None  # the texts or images themselves
    roles: dict[str, Array] | None = None  # the text of the columns of `Reader.find_roles`
    cells: dict[str, Array] | None = None  # every column as a table has it, by name
    as_read: Array | None = None  # `x` before its codes for "missing" became NaN, if they did

    @property
    def original_x(self) -> Array:
        """The features as they were read, with any codes for "missing", such as -9999."""
        return self.x if self.as_read is None else self.as_read

    def take(self, rows: Array) -> "Batch":
        """Return some of the samples, with only their roles and what a pipeline scores."""
        return Batch(
            x=self.original_x[rows],
            blank_or_noise=None if self.blank_or_noise is None else self.blank_or_noise[rows],
            layers={name: layer[rows] for name, layer in self.layers.items()},
            roles={role: cells[rows] for role, cells in (self.roles or {}).items()},
        )

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        """Return consecutive batches as one, with their roles and the fields before `problems`."""
        kinds = [batch.blank_or_noise for batch in batches if batch.blank_or_noise is not None]
        return cls(
            x=np.concatenate([batch.original_x for batch in batches]),
            blank_or_noise=np.concatenate(kinds) if kinds else None,
            layers=_concatenate_by_name([batch.layers for batch in batches]),
            files=[name for batch in batches for name in batch.files or ()] or None,
            content_hash="".join(batch.content_hash for batch in batches),
            roles=_concatenate_by_name([batch.roles or {} for batch in batches]),
        )


def _concatenate_by_name(mappings: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([each[name] for each in mappings]) for name in mappings[0]}
