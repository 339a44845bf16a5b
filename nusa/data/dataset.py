"""Coded rows with their classes, and all that is known of where they came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.data.classes import Classes, ClassSplit
from nusa.io.options import Divide, Scale
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.hashing import hash_arrays


class LastLayer(NamedTuple):
    """Of the network that made the features."""

    weight: Array  # (classes, columns)
    bias: Array
    names: tuple[str | None, ...]  # of its classes; None for one that the data lacks


@dataclass(frozen=True)
class DataSplit:
    """Rows (n, columns), in the type that they were stored in, and their label values."""

    x: Array
    y: Array
    group: Array | None = None  # rows with one number stay on one side of a division
    time: Array | None = None

    def take(self, rows: Array) -> "DataSplit":
        extras = (None if a is None else a[rows] for a in (self.group, self.time))
        return DataSplit(self.x[rows], self.y[rows], *extras)

    def of(self, classes: Iterable[int]) -> "DataSplit":
        """The rows of these classes, in float64."""
        part = self.take(np.isin(self.y, list(classes)))
        return replace(part, x=part.x.astype(np.float64, copy=False))


@dataclass(frozen=True, repr=False)
class Dataset:
    """What `nusa.read` gives. `parts` has "train", and any "val" and "test" that the data has."""

    parts: dict[str, DataSplit]
    classes: Classes
    schema: Schema
    meta: dict[str, Any] = field(default_factory=dict)
    scale: Scale = "standard"
    divide: Divide = "auto"
    division_seed: int = 0
    ood_sets: dict[str, Array] = field(default_factory=dict)  # rows of no class, by set
    ood_content_hashes: dict[str, str] = field(default_factory=dict)  # as `content`, by set
    outlier_label: str | None = None  # the class whose rows are outliers
    embedder: Embedder | None = None
    last_layer: LastLayer | None = None
    content: str | None = None  # a hash that stands for embedded rows, which vary by rounding
    options: dict[str, Any] = field(default_factory=dict)  # that would read it again

    @property
    def n_columns(self) -> int:
        return self.schema.n_features

    def fingerprint(self) -> str:
        """A hash of the rows, their labels and division, and the names of classes and levels."""
        arrays = {f"{name}_y": part.y for name, part in self.parts.items()}
        if self.content is None:
            arrays |= {f"{name}_x": part.x for name, part in self.parts.items()}
        kinds = repr(list(self.schema.categorical)) if self.schema.categorical else ""
        return hash_arrays(arrays, repr(self.classes.names) + kinds + (self.content or ""))

    def backbone_layer(self) -> tuple[ClassSplit, Array, Array] | None:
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
        outside = f"; outside: {format_names(self.ood_sets)}" if self.ood_sets else ""
        return (
            f"Dataset({rows if len(sizes) > 1 else f'{sum(sizes.values()):,}'} rows of "
            f"{self.n_columns:,} columns; classes: {format_names(self.classes.names)}{outside})"
        )
