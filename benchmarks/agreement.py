"""Each fast path against its reference at full size, with the tolerance that it must keep."""

import argparse
import sys
from pathlib import Path

import numpy as np

from nusa.io.options import format_list
from nusa.settings.settings import load_settings
from nusa.support.logger import SILENT
from nusa_experiments.comparison import read_data, run_settings
from nusa_experiments.config.splits import select_splits
from nusa_experiments.store.database import open_store

EXACT, RANDOM = "nusa,plain,knn,lof,abod,ocsvm,hbos,iforest,pca", "mcd,autoencoder,vae"
EXACT_SPLITS, PAIRED_RUNS = 3, 10


def verdict(method, pairs):
    """What was measured, its value and its tolerance."""
    gaps = np.array(
        [f.evaluation.metrics["auroc"] - r.evaluation.metrics["auroc"] for f, r in pairs]
    )
    if method in RANDOM.split(","):
        limit = max(0.01, 3 * gaps.std(ddof=1) / np.sqrt(len(gaps)))
        return "mean AUROC gap", gaps.mean(), limit
    if method in ("knn", "lof", "abod"):
        error = max(np.abs(f.scores / r.scores - 1).max() for f, r in pairs)
        if error <= 1e-6:  # otherwise distances are tied, and the rule for AUROC applies
            return "largest relative error", error, 1e-6
    return "largest AUROC gap", np.abs(gaps).max(), 1e-3 if method == "ocsvm" else 1e-4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="bundled")
    parser.add_argument("--n-known", type=int, default=5)
    parser.add_argument("--scale")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--methods", default=f"{EXACT},{RANDOM}")
    flags = vars(parser.parse_args())
    k, methods = flags.pop("n_known"), flags.pop("methods").split(",")
    sampling = load_settings(**flags, n_known=k, sample=PAIRED_RUNS)
    classes = read_data(sampling, SILENT).classes
    known = [format_list(classes.label_texts(split)) for split in select_splits(sampling, classes)]

    within = True
    for method in methods:
        splits, results = known if method in RANDOM.split(",") else known[:EXACT_SPLITS], []
        for engine in ("fast", "reference"):  # kept, so that the benchmark can be resumed
            settings = load_settings(**flags, known=splits, methods=method, engine=engine)
            folder = Path(
                "results/agreement", f"{Path(flags['features']).stem}-{settings.scale}-{engine}"
            )
            summary = run_settings(settings, folder, (), SILENT)
            with open_store(folder) as store:
                held = {result.job: result for result in store.results()}
            results.append([held[job] for job in summary.jobs])
        pairs = list(zip(*results, strict=True))
        measure, value, limit = verdict(method, pairs)
        fast = sum(result.engine == "fast" for result, _ in pairs)
        print(
            f"{method}: {measure} {value:.2g}, limit {limit:.2g}; {fast} of {len(pairs)} ran fast",
            flush=True,
        )
        within &= abs(value) <= limit
    sys.exit(not within)


if __name__ == "__main__":
    main()
