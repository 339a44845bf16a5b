"""What a model says of rows, as arrays, as a data frame and as CSV."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

import numpy as np
import pandas as pd

from nusa.arrays import Array
from nusa.files import claim, starts_with
from nusa.spreadsheet import as_text

COLUMNS = ("class", "nearest_class", "outlier", "score", "p_value")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Algorithm 1 for each row."""

    nearest_class: Array  # the likeliest known class, outlier or not
    outlier: Array
    score: Array
    p_value: Array
    files: list[str] | None = None  # of photos
    index: pd.Index | None = None  # of a data frame

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        nearest, outlier, score, p_value = (
            np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS[1:]
        )
        files = [name for part in parts for name in part.files or ()]
        return cls(nearest, outlier, score, p_value, files or None)

    def to_frame(self) -> pd.DataFrame:
        """The columns of `nusa predict`, with the input's index or the photos' files as index."""
        columns = {name: getattr(self, name) for name in COLUMNS[1:]}
        known = pd.Series(self.nearest_class).convert_dtypes().mask(self.outlier).array
        files = pd.Index(self.files, name="file") if self.files else None
        return pd.DataFrame(
            {"class": known, **columns}, files if self.index is None else self.index
        )

    def __len__(self) -> int:
        return len(self.outlier)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame()._repr_html_()


def claim_predictions(path: Path) -> None:
    """Refuse to write to `path` if it holds anything but predictions."""
    names = ",".join(COLUMNS)
    claim(path, "predictions", starts_with(f"row,{names}\n", f"file,{names}\n"))


def write_predictions(predictions: Iterable[Prediction], out: TextIO) -> tuple[int, int]:
    """Write a line for each row. Returns the numbers of rows and of outliers."""
    writer, done, flagged = csv.writer(out, lineterminator="\n"), 0, 0
    for block in predictions:
        nearest, outlier, score, p_value = (getattr(block, c).tolist() for c in COLUMNS[1:])
        names = {label: as_text(str(label)) for label in set(nearest)}
        if not done:
            writer.writerow(["file" if block.files else "row", *COLUMNS])
        keys = map(as_text, block.files) if block.files else range(done + 1, done + len(block) + 1)
        writer.writerows(
            (key, "" if o else names[c], names[c], int(o), f"{s:.8g}", f"{p:.8g}")
            for key, c, o, s, p in zip(keys, nearest, outlier, score, p_value, strict=True)
        )
        done, flagged = done + len(block), flagged + sum(outlier)
    return done, flagged
