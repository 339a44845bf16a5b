"""Write predictions as CSV, one batch at a time."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.prediction import COLUMNS, Prediction
from nusa.support.arrays import Array
from nusa.support.files import starts_with
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv

# Every release's CSV files begin with these, after "row" or "file".
LEADING_COLUMNS = ("class", "nearest_class", "outlier", "score", "p_value")
NUMBER_FORMAT = "%.8g"


class Counts(NamedTuple):
    """How many samples were written."""

    samples: int
    outliers: int  # among the samples that could be scored
    problems: int


def save_predictions(batches: Iterable[Prediction], path: Path) -> Counts:
    """Write the predictions as a CSV file, which replaces only unchanged predictions."""
    names = ",".join(LEADING_COLUMNS)
    output = Output.for_file(path, "a prediction", starts_with(f"row,{names}", f"file,{names}"))
    with (
        output.writing(path) as [temporary],
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        return write_predictions(batches, file.write)


def write_predictions(batches: Iterable[Prediction], write: Callable[[str], object]) -> Counts:
    """Pass the predictions to `write` as CSV, one batch at a time."""
    n_samples = n_outliers = n_problems = 0
    for batch in batches:
        if n_samples == 0:
            key = "file" if batch.files else "row"
            write(format_csv([[key, *COLUMNS, *map(escape_formula, batch.extra)]]))
        rows = zip(*_csv_columns(batch, first_row=n_samples + 1), strict=True)
        write("\n".join([*map(",".join, rows), ""]))
        has_problem = batch.problem != ""
        n_samples += len(batch)
        n_outliers += int((batch.outlier & ~has_problem).sum())
        n_problems += int(has_problem.sum())
    return Counts(samples=n_samples, outliers=n_outliers, problems=n_problems)


def _csv_columns(batch: Prediction, first_row: int) -> list[Iterable[str]]:
    """Return the fields of each column. Only text goes through `csv`, which is slow on numbers."""
    row_numbers = map(str, range(first_row, first_row + len(batch)))
    labels = batch.nearest_class.tolist()
    distinct = list(set(labels))
    texts = ["" if label is None else str(label) for label in distinct]
    field_of = dict(zip(distinct, _text_fields(texts), strict=True))
    nearest_classes = np.array([field_of[label] for label in labels], object)
    return [
        _text_fields(batch.files) if batch.files else row_numbers,
        np.where(batch.outlier, "", nearest_classes).tolist(),
        nearest_classes.tolist(),
        ["1" if is_outlier else "0" for is_outlier in batch.outlier.tolist()],
        *map(_number_fields, (batch.score, batch.p_value, batch.confidence)),
        *(_text_fields(column.tolist()) for column in (batch.problem, *batch.extra.values())),
    ]


def _number_fields(values: Array) -> list[str]:
    """Return the numbers as text, with "" for NaN. One call formats them all, which is quicker."""
    lines = f"{NUMBER_FORMAT}\n" * len(values) % tuple(values.tolist())
    return lines.replace("nan", "").splitlines()


def _text_fields(texts: list[str]) -> list[str]:
    """Return the texts escaped for a spreadsheet, and in quotes where CSV needs them."""
    escaped = [text and escape_formula(text) for text in texts]
    if _quoted("".join(escaped)) == "".join(escaped):
        return escaped
    return list(map(_quoted, escaped))


def _quoted(text: str) -> str:
    return text and format_csv([[text]]).removesuffix("\n")
