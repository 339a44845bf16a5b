"""Coded rows with their classes, and all that is known of where they came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from nusa.arrays import Array, State
from nusa.data.classes import Classes, Split
from nusa.data.layout import Layout
from nusa.errors import InputError, listed
from nusa.feedback import Progress
from nusa.tensor_file import digest

# An embedding is left as it is, like "none", but the kernel head brings it to unit length.
Scale = Literal["none", "standard", "embedding"]
Divide = Literal["auto", "random", "blocks"]
BLANK, NOISE = 1, 2  # the kinds of photo or text that show nothing; 0 is any other


class Embedded(NamedTuple):
    x: Array  # (items, width)
    featureless: Array  # (items,): 0, BLANK or NOISE


class LastLayer(NamedTuple):
    """Of the network that made the features."""

    weight: Array  # (classes, columns)
    bias: Array
    names: tuple[str | None, ...]  # of its classes; None for one that the data lacks


class Embedder(Protocol):
    """A frozen encoder of photos or sentences."""

    header: dict[str, Any]  # with `weights`, all that a model file needs to build it again

    def weights(self) -> State: ...

    def identity(self) -> str:
        """A hash of its weights and preprocessing."""

    def content(self, item: Any) -> bytes: ...

    def embed(self, items: Sequence[Any], progress: Progress) -> Embedded: ...


@dataclass(frozen=True)
class Part:
    """Rows (n, columns), in the type that they were stored in, and their label values."""

    x: Array
    y: Array
    group: Array | None = None  # rows with one number stay on one side of a division
    time: Array | None = None

    def take(self, rows: Array) -> "Part":
        extras = (None if a is None else a[rows] for a in (self.group, self.time))
        return Part(self.x[rows], self.y[rows], *extras)

    def of(self, classes: Iterable[int]) -> "Part":
        """The rows of these classes, in float64."""
        part = self.take(np.isin(self.y, list(classes)))
        return replace(part, x=part.x.astype(np.float64, copy=False))


@dataclass(frozen=True, repr=False)
class Dataset:
    """What `nusa.read` gives. `parts` has "train", and any "val" and "test" that the data has."""

    parts: dict[str, Part]
    classes: Classes
    layout: Layout
    meta: dict[str, Any] = field(default_factory=dict)
    scale: Scale = "standard"
    divide: Divide = "auto"
    division_seed: int = 0
    outside: dict[str, Array] = field(default_factory=dict)  # rows of no class, by set
    outside_content: dict[str, str] = field(default_factory=dict)  # as `content`, by set
    outlier_label: str | None = None  # the class whose rows are outliers
    embedder: Embedder | None = None
    last_layer: LastLayer | None = None
    content: str | None = None  # a hash that stands for embedded rows, which vary by rounding
    options: dict[str, Any] = field(default_factory=dict)  # that would read it again

    @property
    def n_columns(self) -> int:
        return self.layout.width

    def fingerprint(self) -> str:
        """A hash of the rows, their labels and division, and the names of classes and levels."""
        arrays = {f"{name}_y": part.y for name, part in self.parts.items()}
        if self.content is None:
            arrays |= {f"{name}_x": part.x for name, part in self.parts.items()}
        kinds = repr(list(self.layout.categories)) if self.layout.categories else ""
        return digest(arrays, repr(self.classes.names) + kinds + (self.content or ""))

    def own_layer(self) -> tuple[Split, Array, Array] | None:
        """The classes that the backbone's last layer serves, with its rows in their order."""
        layer, value = self.last_layer, {name: v for v, name in self.classes.name.items()}
        if layer is None or self.scale == "standard" or not set(layer.names) <= set(value):
            return None
        values = [value[name] for name in layer.names if name is not None]
        order = np.argsort(values)
        weight, bias = (array[order].astype(np.float64) for array in (layer.weight, layer.bias))
        return tuple(sorted(values)), weight, bias

    def without(self, values: Iterable[int]) -> Self:
        """As if the data had never had these classes."""
        kept = np.setdiff1d(self.classes.values, list(values))
        if len(kept) == len(self.classes.values):
            return self
        classes, parts = self.classes.subset(kept.tolist()), {}
        for name, whole in self.parts.items():
            part = whole.take(np.isin(whole.y, kept))
            y = np.array(classes.values, np.int64)[np.searchsorted(kept, part.y)]
            parts[name] = replace(part, y=y)
        meta = dict(self.meta)
        if "backbone_classes" in meta and self.classes.textual:
            seen = np.flatnonzero(np.isin(kept, meta["backbone_classes"]))
            meta["backbone_classes"] = seen.tolist()
        return replace(self, parts=parts, classes=classes, meta=meta)

    def without_outliers(self, *names: str) -> tuple[Self, Array | None]:
        """Without the class `outlier_label`, and that class's rows in the parts of these names."""
        if self.outlier_label is None:
            return self, None
        values = self.classes.parse([self.outlier_label], "The outlier label")
        if len(self.classes.values) == 1:
            raise InputError("No class is left to be known beside the outliers.")
        rows = [part.of(values).x for name, part in self.parts.items() if name in names]
        return replace(self.without(values), outlier_label=None), np.concatenate(rows)

    def __repr__(self) -> str:
        sizes = {name: len(part.y) for name, part in self.parts.items()}
        rows = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
        outside = f"; outside: {listed(self.outside)}" if self.outside else ""
        return (
            f"Dataset({rows if len(sizes) > 1 else f'{sum(sizes.values()):,}'} rows of "
            f"{self.n_columns:,} columns; classes: {listed(self.classes.names)}{outside})"
        )
