"""Delete the per-sample scores from run folders, so that their stores are small enough to publish.

    python benchmarks/drop_scores.py results/open-set/runs/*

Every metric and curve stays. A report loses its histograms, and for a run of one class split its
intervals over the test samples. `nusa run` computes the scores again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from nusa_experiments.store.database import STORE_FILE, open_store
from nusa_experiments.store.folder import lock_folder


def drop_scores(folder: Path) -> None:
    """Rewrite a run folder's store without the scores of single samples."""
    with open_store(folder) as store:  # refuses any other folder, where a writer would add a store
        results = store.results()
    with lock_folder(folder), open_store(folder, writable=True) as store:
        store.add(replace(result, scores=None) for result in results)
        store.connection.execute("VACUUM")


def main() -> None:
    """Rewrite each folder's store, and print its new size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    for folder in parser.parse_args().folders:
        drop_scores(folder)
        print(f"{folder}: {(folder / STORE_FILE).stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
