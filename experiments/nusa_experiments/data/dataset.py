"""Labelled rows, divided into train, validation and test."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nusa.arrays import Array
from nusa.tensor_file import digest
from nusa_experiments.data.classes import Classes


class Part(NamedTuple):
    """Rows (n, columns), in the type that they were stored in, and their label values."""

    x: Array
    y: Array

    def of(self, classes: tuple[int, ...]) -> "Part":
        """The rows of these classes, in float64."""
        chosen = np.isin(self.y, classes)
        return Part(self.x[chosen].astype(np.float64, copy=False), self.y[chosen])


@dataclass(frozen=True)
class Dataset:
    """Features with their classes. `parts` has "train", and may have "val" and "test"."""

    parts: dict[str, Part]
    classes: Classes
    meta: dict[str, Any] = field(default_factory=dict)
    columns: list[str] | None = None  # of a table

    @property
    def n_columns(self) -> int:
        return self.parts["train"].x.shape[1]

    def fingerprint(self) -> str:
        """A hash of the rows, their labels and division, and the class names."""
        arrays = {
            f"{name}_{axis}": array
            for name, part in self.parts.items()
            for axis, array in part._asdict().items()
        }
        return digest(arrays, repr(self.classes.names))
