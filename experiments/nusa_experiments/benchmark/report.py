"""Write a benchmark's folder: benchmark.csv, report.html and tables/."""

from pathlib import Path
from typing import Any

from nusa.pages.rendering import page_environment
from nusa.pages.tables import FILE_SUFFIXES
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv
from nusa_experiments.benchmark import tables
from nusa_experiments.benchmark.results import BenchmarkResult
from nusa_experiments.config.description import environment

CSV = "benchmark.csv"
PAGE = "report.html"
RECORD = ".benchmark-files.json"
TABLE_NAMES = ("summary", *tables.METRIC_COLUMNS, "checkpoints", "tuning")


def check_outputs(folder: Path) -> None:
    """Raise `InputError` if a user's file or edit is in the way. Call it before the long work."""
    table_files = [f"tables/{name}.{suffix}" for name in TABLE_NAMES for suffix in FILE_SUFFIXES]
    _output(folder).check(*(folder / name for name in (CSV, PAGE, *table_files)))


def write_outputs(result: BenchmarkResult, command: str) -> None:
    """Write all of the files, or none. The page shows `command`, if there is one."""
    all_tables = tables.all_tables(result)
    texts = {CSV: _format_records(result.records())}
    for table in all_tables.values():
        texts |= {f"tables/{name}": text for name, text in table.to_files().items()}
    template = page_environment(__package__).get_template("benchmark.html")
    texts[PAGE] = template.render(
        result=result,
        tables=all_tables,
        leaders=_describe_leaders(result),
        records=texts[CSV],
        command=command,
        environment=environment(),
    )
    files = {result.folder / name: text.encode() for name, text in texts.items()}
    _output(result.folder).write(files)


def _output(folder: Path) -> Output:
    # No release wrote these files without a record, so a file that it lacks is a user's.
    return Output(record=folder / RECORD, kind="a benchmark's file")


def _format_records(records: list[dict[str, Any]]) -> str:
    rows = [
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in record.values()]
        for record in records
    ]
    return format_csv([list(records[0]), *rows])


def _describe_leaders(result: BenchmarkResult) -> list[str]:
    """Return a sentence for each group, on the two methods with the highest mean AUROC."""
    labels = tables.method_labels(result)
    sentences = []
    for group, sets in result.groups.items():
        auroc = {method: result.mean(method, "auroc", sets).value for method in result.methods}
        best_two = sorted(auroc, key=auroc.__getitem__, reverse=True)[:2]
        if best_two:
            named = ", then ".join(f"{labels[name]} ({auroc[name]:.2%})" for name in best_two)
            sentences.append(f"{tables.group_title(result, group)}: {named}.")
    return sentences
