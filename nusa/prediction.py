"""What a model says of rows, as arrays, as a data frame and as CSV."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TextIO

import numpy as np
import pandas as pd

from nusa.support.arrays import Array
from nusa.support.files import check_overwrite, starts_with
from nusa.support.spreadsheet import escape_formula

COLUMNS = ("class", "nearest_class", "outlier", "score", "p_value", "confidence", "problem")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Algorithm 1 for each row. One that cannot be scored is an outlier with no class or score.

    Its arrays are `nearest_class` (the likeliest known class, outlier or not), `outlier`, `score`,
    `p_value`, `confidence` (that class's probability among the known ones) and `problem` (why the
    row could not be scored, or "").
    """

    nearest_class: Array
    outlier: Array
    score: Array
    p_value: Array
    confidence: Array
    problem: Array
    extra: dict[str, Array] = field(default_factory=dict)  # `why`, and the carried columns
    files: list[str] | None = None  # of photos
    index: pd.Index | None = None  # of a data frame

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays: list[Any] = [np.concatenate([getattr(p, c) for p in parts]) for c in COLUMNS[1:]]
        arrays.append(
            {key: np.concatenate([p.extra[key] for p in parts]) for key in parts[0].extra}
        )
        arrays.append([name for part in parts for name in part.files or ()] or None)
        return cls(*arrays)

    @property
    def why(self) -> Array:
        """For a flagged row, the columns that most make it an outlier; if that was asked for."""
        return self.extra["why"]

    def to_frame(self) -> pd.DataFrame:
        """The columns of `nusa predict`, with the input's index or the photos' files as index."""
        columns = {name: getattr(self, name) for name in COLUMNS[1:]} | self.extra
        known = pd.Series(self.nearest_class).convert_dtypes().mask(self.outlier).array
        files = pd.Index(self.files, name="file") if self.files else None
        index = files if self.index is None else self.index
        return pd.DataFrame({"class": known, **columns}, index)

    def __len__(self) -> int:
        return len(self.outlier)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame()._repr_html_()


class Counts(NamedTuple):
    rows: int
    outliers: int  # among the rows that could be scored
    problems: int


def carried_name(name: str, taken: Iterable[str]) -> str:
    """A carried column's name in the output, where it must not pass for one of ours."""
    reserved = {"row", "file", "why", "group", *COLUMNS, *map(str.casefold, taken)}
    while name.casefold() in reserved:
        name = f"input_{name}"
    return name


def check_overwrite_predictions(path: Path) -> None:
    """Refuse to write to `path` if it holds anything but predictions."""
    names = ",".join(COLUMNS[:5])
    check_overwrite(path, "predictions", starts_with(f"row,{names}", f"file,{names}"))


def write_predictions(predictions: Iterable[Prediction], out: TextIO) -> Counts:
    """Write a line for each row."""
    writer, done, flagged, problems = csv.writer(out, lineterminator="\n"), 0, 0, 0
    for block in predictions:
        if not done:
            writer.writerow(
                ["file" if block.files else "row", *COLUMNS, *map(escape_formula, block.extra)]
            )
        nearest, outlier = block.nearest_class.tolist(), block.outlier.tolist()
        names = {
            label: "" if label is None else escape_formula(str(label)) for label in set(nearest)
        }
        numbers = block.score, block.p_value, block.confidence
        columns = [
            map(escape_formula, block.files)
            if block.files
            else range(done + 1, done + len(block) + 1),
            ("" if out else names[label] for label, out in zip(nearest, outlier, strict=True)),
            map(names.get, nearest),
            map(int, outlier),
            *([f"{v:.8g}" if v == v else "" for v in values.tolist()] for values in numbers),
            *(
                [t and escape_formula(t) for t in texts]
                for texts in (block.problem, *block.extra.values())
            ),
        ]
        writer.writerows(zip(*columns, strict=True))
        bad = int((block.problem != "").sum())
        done, flagged, problems = done + len(block), flagged + sum(outlier) - bad, problems + bad
    return Counts(done, flagged, problems)
