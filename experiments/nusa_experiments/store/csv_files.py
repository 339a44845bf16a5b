"""A run folder's metrics.csv and outside.csv."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nusa.support.files import atomic_write, check_overwrite, starts_with
from nusa.support.spreadsheet import escape_formula
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.evaluation.metrics import METRICS, OUTSIDE_METRICS

COLUMNS = {
    "metrics.csv": (
        *("known", "n_known", "method", "seed", *METRICS),
        *("n_test_known", "n_test_unknown", "engine", "seconds", "protocol"),
    ),
    "outside.csv": ("known", "method", "seed", "set", *OUTSIDE_METRICS),
}
Row = dict[str, Any]


def metric_rows(results: Iterable[Result], run: Description) -> Iterator[Row]:
    """One row for each (split, method, seed), in an order that does not depend on the run's."""
    sizes = Counter(run.labels)
    for result in _in_order(results):
        split, method, seed = result.job
        metrics, n_known = result.evaluation.metrics, sum(sizes[value] for value in split)
        values = (
            *(run.classes.written(split), len(split), method, seed, *map(metrics.get, METRICS)),
            *(n_known, len(run.labels) - n_known or sum(run.outside.values())),
            *(result.engine, float(f"{result.seconds:.4g}"), run.protocol(split)),
        )
        yield dict(zip(COLUMNS["metrics.csv"], values, strict=True))


def outside_rows(results: Iterable[Result], run: Description) -> Iterator[Row]:
    """The same for each outside set."""
    for result in _in_order(results):
        split, method, seed = result.job
        for name, metrics in result.evaluation.outside.items():
            key = {"known": run.classes.written(split), "method": method, "seed": seed}
            yield key | {"set": name} | metrics


def claim_csv_files(folder: Path, run: Description) -> None:
    """Refuse a folder in which these files are someone else's."""
    for name in _names(run):
        check_overwrite(
            folder / name, "a run's results", starts_with(",".join(COLUMNS[name]) + "\n")
        )


def write_csv_files(results: Sequence[Result], run: Description, folder: Path) -> None:
    for name, rows in zip(_names(run), (metric_rows, outside_rows), strict=False):
        with (
            atomic_write(folder / name) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(COLUMNS[name])
            writer.writerows(map(_cell, row.values()) for row in rows(results, run))


def _names(run: Description) -> list[str]:
    return list(COLUMNS)[: 2 if run.outside else 1]


def _in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (len(result.job.split), result.job))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.8g}"
    return escape_formula(value) if isinstance(value, str) else value
