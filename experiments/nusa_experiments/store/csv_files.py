"""The CSV files of a run folder: metrics.csv, and outside.csv if there are OOD sets."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nusa.support.files import starts_with
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.evaluation.metrics import METRICS, OOD_METRICS
from nusa_experiments.store.tables import Row

RECORD = ".run-files.json"

# Significant digits.
FLOAT_DIGITS = 8
SECONDS_DIGITS = 4


def metric_rows(results: Iterable[Result], description: Description) -> Iterator[Row]:
    """Yield the rows of metrics.csv: one for each class split, method and seed."""
    class_sizes = Counter(description.labels)
    for result in _sorted(results):
        job = result.job
        n_test_known = sum(class_sizes[label] for label in job.split)
        n_test_unknown = len(description.labels) - n_test_known
        if n_test_unknown == 0:  # every class is known, so the OOD sets are the unknown samples
            n_test_unknown = description.n_ood_samples
        yield {
            "known": description.classes.format_split(job.split),
            "n_known": len(job.split),
            "method": job.method,
            "seed": job.seed,
            **{name: result.evaluation.metrics.get(name) for name in METRICS},
            "n_test_known": n_test_known,
            "n_test_unknown": n_test_unknown,
            "engine": result.engine,
            "seconds": float(f"{result.seconds:.{SECONDS_DIGITS}g}"),
            "protocol": description.protocol(job.split),
        }


def ood_rows(results: Iterable[Result], description: Description) -> Iterator[Row]:
    """Yield the rows of outside.csv: one for each class split, method, seed and OOD set."""
    for result in _sorted(results):
        job = result.job
        for name, metrics in result.evaluation.ood_metrics.items():
            yield {
                "known": description.classes.format_split(job.split),
                "method": job.method,
                "seed": job.seed,
                "set": name,
                **metrics,
            }


class _CsvFile(NamedTuple):
    name: str
    columns: tuple[str, ...]
    make_rows: Callable[[Iterable[Result], Description], Iterator[Row]]


METRICS_FILE = _CsvFile(
    name="metrics.csv",
    columns=(
        "known",
        "n_known",
        "method",
        "seed",
        *METRICS,
        "n_test_known",
        "n_test_unknown",
        "engine",
        "seconds",
        "protocol",
    ),
    make_rows=metric_rows,
)
OOD_FILE = _CsvFile(
    name="outside.csv",
    columns=("known", "method", "seed", "set", *OOD_METRICS),
    make_rows=ood_rows,
)


def check_csv_overwrite(folder: Path, description: Description) -> None:
    """Raise `InputError` if the CSV files would replace someone else's files, or their edits."""
    _output(folder).check(*(folder / csv_file.name for csv_file in _csv_files(description)))


def write_csv_files(results: Sequence[Result], description: Description, folder: Path) -> None:
    """Write the CSV files of a run folder, given all its results."""
    contents = {}
    for csv_file in _csv_files(description):
        rows = (
            [_format_cell(row[column]) for column in csv_file.columns]
            for row in csv_file.make_rows(results, description)
        )
        text = format_csv([csv_file.columns]) + format_csv(rows)
        contents[folder / csv_file.name] = text.encode(errors="backslashreplace")
    _output(folder).write(contents)


def _output(folder: Path) -> Output:
    headers = [format_csv([csv_file.columns]) for csv_file in (METRICS_FILE, OOD_FILE)]
    return Output(record=folder / RECORD, kind="a run's table", is_ours=starts_with(*headers))


def _csv_files(description: Description) -> list[_CsvFile]:
    return [METRICS_FILE, OOD_FILE] if description.ood_sizes else [METRICS_FILE]


def _sorted(results: Iterable[Result]) -> list[Result]:
    """Return the results in an order that does not depend on when each was computed."""
    return sorted(results, key=lambda result: (len(result.job.split), result.job))


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.{FLOAT_DIGITS}g}"
    return escape_formula(value) if isinstance(value, str) else value
