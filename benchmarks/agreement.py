"""Check each fast path against its reference at full size. Exit with 1 if any is too far off."""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nusa.io.options import format_list
from nusa.settings.settings import load_settings
from nusa.support.logger import SILENT
from nusa_experiments.config.splits import select_splits
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.execution.launch import read_data, run_settings
from nusa_experiments.store.database import open_store

EXACT_METHODS = ("nusa", "plain", "knn", "lof", "abod", "ocsvm", "hbos", "iforest", "pca")
STOCHASTIC_METHODS = ("mcd", "autoencoder", "vae")  # their fast paths draw other random numbers
NEIGHBOUR_METHODS = ("knn", "lof", "abod")
N_EXACT_SPLITS = 3
N_STOCHASTIC_SPLITS = 10

SCORE_TOLERANCE = 1e-6  # relative
AUROC_TOLERANCE = 1e-4
OCSVM_AUROC_TOLERANCE = 1e-3
MIN_MEAN_AUROC_TOLERANCE = 0.01
N_STANDARD_ERRORS = 3


class Difference(NamedTuple):
    """How far a fast path is from its reference, and how far it may be."""

    name: str
    value: float
    tolerance: float


def compare_results(method: str, fast: list[Result], reference: list[Result]) -> Difference:
    """Return the difference that applies to this method, from results on the same class splits."""
    differences = np.subtract(
        [result.evaluation.metrics["auroc"] for result in fast],
        [result.evaluation.metrics["auroc"] for result in reference],
    )
    if method in STOCHASTIC_METHODS:
        standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
        tolerance = max(MIN_MEAN_AUROC_TOLERANCE, N_STANDARD_ERRORS * standard_error)
        return Difference("mean AUROC difference", differences.mean(), tolerance)
    if method in NEIGHBOUR_METHODS:
        error = max(
            np.abs(fast_result.scores / reference_result.scores - 1).max()
            for fast_result, reference_result in zip(fast, reference, strict=True)
        )
        if error <= SCORE_TOLERANCE:  # a larger one comes from tied distances: then compare AUROC
            return Difference("largest relative error", error, SCORE_TOLERANCE)
    tolerance = OCSVM_AUROC_TOLERANCE if method == "ocsvm" else AUROC_TOLERANCE
    return Difference("largest AUROC difference", np.abs(differences).max(), tolerance)


def run_method(method: str, engine: str, known: list[str], options: dict[str, Any]) -> list[Result]:
    """Return a result for each class split. The run folder is kept, so that a rerun resumes."""
    settings = load_settings(**options, known=known, methods=method, engine=engine)
    data_name = Path(options["features"]).stem
    folder = Path("results/agreement", f"{data_name}-{settings.scale}-{engine}")
    summary = run_settings(settings, folder, (), SILENT)
    with open_store(folder) as store:
        stored = {result.job: result for result in store.results()}
    return [stored[job] for job in summary.jobs]


def sample_class_splits(n_known: int, options: dict[str, Any]) -> list[str]:
    """Return random class splits, each as a value of `--known`."""
    settings = load_settings(**options, n_known=n_known, sample=N_STOCHASTIC_SPLITS)
    classes = read_data(settings, SILENT).classes
    return [format_list(classes.label_texts(split)) for split in select_splits(settings, classes)]


def main() -> None:
    """Print each method's difference and tolerance."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="bundled")
    parser.add_argument("--n-known", type=int, default=5)
    parser.add_argument("--scale")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--methods", default=",".join(EXACT_METHODS + STOCHASTIC_METHODS))
    args = parser.parse_args()
    options = {"features": args.features, "scale": args.scale, "workers": args.workers}
    class_splits = sample_class_splits(args.n_known, options)

    all_agree = True
    for method in args.methods.split(","):
        known = class_splits if method in STOCHASTIC_METHODS else class_splits[:N_EXACT_SPLITS]
        fast = run_method(method, "fast", known, options)
        reference = run_method(method, "reference", known, options)
        difference = compare_results(method, fast, reference)
        n_fast = sum(result.engine == "fast" for result in fast)
        print(
            f"{method}: {difference.name} {difference.value:.2g}, "
            f"tolerance {difference.tolerance:.2g}; {n_fast} of {len(fast)} ran fast",
            flush=True,
        )
        all_agree &= abs(difference.value) <= difference.tolerance
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
