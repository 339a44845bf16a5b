"""Write a store's metrics.csv."""

import csv
from collections import Counter
from pathlib import Path

from nusa.files import replacing
from nusa_experiments.description import Description
from nusa_experiments.metrics import METRICS
from nusa_experiments.spreadsheet import as_text
from nusa_experiments.store import Store

COLUMNS = (
    *("known", "n_known", "method", "seed"),
    *METRICS,
    *("n_test_known", "n_test_unknown", "engine", "seconds", "protocol"),
)


def write_metrics(store: Store, description: Description, folder: Path) -> None:
    """One row for each (split, method, seed), in an order that does not depend on the run's."""
    sizes, rows = Counter(description.labels), {}
    for result in store.results():
        split, method, seed = result.job
        metrics, n_known = result.evaluation.metrics, sum(sizes[value] for value in split)
        rows[len(split), split, method, seed] = [
            *(as_text(description.classes.written(split)), len(split), as_text(method), seed),
            *(f"{metrics[name]:.8g}" if name in metrics else "" for name in METRICS),
            *(n_known, len(description.labels) - n_known, result.engine, f"{result.seconds:.4g}"),
            description.protocol(split),
        ]
    with (
        replacing(folder / "metrics.csv") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(rows[key] for key in sorted(rows))
