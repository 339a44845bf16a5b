"""The CSV files of a run folder: metrics.csv, and outside.csv if there are OOD sets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nusa.settings.methods import head_of
from nusa.support.files import starts_with
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.evaluation.metrics import METRICS, OOD_METRICS
from nusa_experiments.evaluation.pixels import PIXEL_AUROC, pooled_auroc
from nusa_experiments.store.database import Store
from nusa_experiments.store.migrations import old_csv_columns
from nusa_experiments.store.tables import Row

RECORD = ".run-files.json"

# Significant digits.
FLOAT_DIGITS = 8
SECONDS_DIGITS = 4

MethodSettings = Mapping[str, Mapping[str, Any]]  # each method's `Method.config`, by its name


def metric_rows(
    results: Iterable[Result], description: Description, settings: MethodSettings
) -> Iterator[Row]:
    """Yield the rows of metrics.csv: one for each class split, method and seed."""
    class_sizes = Counter(description.labels)
    has_masks = _has_masks(description)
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
            "head": head_of(settings[job.method], job.split == description.backbone_head_classes),
            **({PIXEL_AUROC: pooled_auroc(result.evaluation.ood_metrics)} if has_masks else {}),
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
                **{metric: metrics.get(metric) for metric in OOD_METRICS},
                **({PIXEL_AUROC: metrics.get(PIXEL_AUROC)} if _has_masks(description) else {}),
            }


class _CsvFile(NamedTuple):
    name: str
    columns: tuple[str, ...]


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
        "head",
    ),
)
OOD_FILE = _CsvFile(name="outside.csv", columns=("known", "method", "seed", "set", *OOD_METRICS))


def check_csv_overwrite(folder: Path, description: Description) -> None:
    """Raise `InputError` if the CSV files would replace someone else's files, or their edits."""
    _output(folder).check(*(folder / csv_file.name for csv_file in _csv_files(description)))


def write_csv_files(store: Store, description: Description, folder: Path) -> None:
    """Write the CSV files of a run folder, with all the results in its store."""
    results = store.results()
    rows_by_file = {
        METRICS_FILE.name: metric_rows(results, description, store.method_settings()),
        OOD_FILE.name: ood_rows(results, description),
    }
    contents = {}
    for csv_file in _csv_files(description):
        rows = (
            [_format_cell(row[column]) for column in csv_file.columns]
            for row in rows_by_file[csv_file.name]
        )
        text = format_csv([csv_file.columns]) + format_csv(rows)
        contents[folder / csv_file.name] = text.encode(errors="backslashreplace")
    _output(folder).write(contents)


def _output(folder: Path) -> Output:
    files = (METRICS_FILE, OOD_FILE)
    current = [list(csv_file.columns) for csv_file in files]
    former = [old_csv_columns(csv_file.name, csv_file.columns) for csv_file in files]
    return Output(
        record=folder / RECORD,
        kind="a run's table",
        is_ours=starts_with(*(format_csv([columns]) for columns in current + former)),
        former_columns=former,
    )


def _csv_files(description: Description) -> list[_CsvFile]:
    files = [METRICS_FILE, OOD_FILE] if description.ood_sizes else [METRICS_FILE]
    if _has_masks(description):
        return [file._replace(columns=(*file.columns, PIXEL_AUROC)) for file in files]
    return files


def _has_masks(description: Description) -> bool:
    return description.meta.get("masks", False)


def _sorted(results: Iterable[Result]) -> list[Result]:
    """Return the results in an order that does not depend on when each was computed."""
    return sorted(results, key=lambda result: (len(result.job.split), result.job))


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.{FLOAT_DIGITS}g}"
    return escape_formula(value) if isinstance(value, str) else value
