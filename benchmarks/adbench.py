"""One-class AUROC on ADBench's classical sets, beside PyOD's detectors and the published figures.

The protocol is that of De Melo Costa and others (2026): train on half of the normal rows, at most
10,000, and test on the other half and all anomalies. Each result is kept, so the command resumes.
"""

import argparse
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from nusa import Model
from nusa.support.arrays import Array
from nusa.support.logger import SILENT

MAX_TRAINING_ROWS = 10_000
OUR_METHODS = ("nusa-auto", "nusa-kernel")
PYOD_DETECTORS = ("KNN", "LOF", "IForest", "HBOS")
# No choice was made on these sets.
HELD_OUT = (
    *("InternetAds", "Pima", "SpamBase", "WBC", "annthyroid", "cardio", "cover", "glass"),
    *("letter", "mammography", "optdigits", "shuttle", "vertebral", "wine"),
)
COLUMNS = ["set", "method", "seed", "auroc"]


def find_sets(folder: Path) -> dict[str, Path]:
    """Return the files by the name of their set: 6_cardio.npz is "cardio"."""
    return {path.stem.split("_", 1)[1]: path for path in sorted(folder.glob("*_*.npz"))}


def split(path: Path, seed: int) -> tuple[Array, Array, Array]:
    """Return the training rows, the test rows, and which of those are anomalies."""
    with np.load(path) as arrays:
        x, y = arrays["X"].astype(np.float64), arrays["y"]
    train, normal = train_test_split(x[y == 0], test_size=0.5, random_state=seed)
    test = np.concatenate([normal, x[y == 1]])
    return train[:MAX_TRAINING_ROWS], test, np.arange(len(test)) >= len(normal)


def score(method: str, train: Array, test: Array, seed: int) -> Array:
    """Return a method's outlier scores. Ours are those of a fitted and calibrated model."""
    if method in OUR_METHODS:
        model = Model.fit(train, method=method, seed=seed, feedback=SILENT)
        return model.predict(test, feedback=SILENT).score
    detector = getattr(import_module(f"pyod.models.{method.lower()}"), method)()
    if "random_state" in detector.get_params():
        detector.set_params(random_state=seed)
    scaler = StandardScaler().fit(train)
    return detector.fit(scaler.transform(train)).decision_function(scaler.transform(test))


def measure(sets: dict[str, Path], methods: list[str], n_seeds: int, out: Path) -> pd.DataFrame:
    """Add the AUROCs that the file `out` lacks, and return all of them."""
    rows = pd.read_csv(out).to_numpy().tolist() if out.exists() else []
    done = {tuple(row[:-1]) for row in rows}
    for method in methods:
        for name, path in sets.items():
            for seed in range(n_seeds):
                if (name, method, seed) in done:
                    continue
                train, test, is_anomaly = split(path, seed)
                auroc = roc_auc_score(is_anomaly, score(method, train, test, seed))
                rows.append([name, method, seed, round(auroc, 5)])
                out.parent.mkdir(parents=True, exist_ok=True)
                pd.DataFrame(rows, columns=COLUMNS).to_csv(out, index=False)
    return pd.DataFrame(rows, columns=COLUMNS)


def print_results(results: pd.DataFrame, published: Path | None) -> None:
    """Print each set's mean over the seeds, and the means over all sets and over each group."""
    table = results.pivot_table(index="set", columns="method", values="auroc", sort=False)
    table = table.rename(columns={name: f"PyOD {name}" for name in PYOD_DETECTORS})
    if published:
        table = table.join(pd.read_csv(published, index_col=0).add_suffix(" (published)"))
    print(table.round(3).to_string())

    is_held_out = table.index.isin(HELD_OUT)
    groups = {"all": table, "development": table[~is_held_out], "held out": table[is_held_out]}
    # A method that lacks a set gets no mean, which would not be comparable.
    means = {f"{name} ({len(part)})": part.mean(skipna=False) for name, part in groups.items()}
    print(f"\nMean AUROC:\n{pd.DataFrame(means).round(4).to_string()}")
    by_seed = results.pivot_table(index="method", columns="seed", values="auroc", sort=False)
    print(f"\nBy seed:\n{by_seed.round(4).to_string()}")


def main() -> None:
    """Run the benchmark, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="ADBench's folder datasets/Classical")
    parser.add_argument("--published", type=Path, help="a CSV of AUROCs, with a row for each set")
    parser.add_argument("--out", type=Path, default=Path("results/adbench.csv"))
    parser.add_argument("--methods", nargs="+", default=[*OUR_METHODS, *PYOD_DETECTORS])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--development", action="store_true", help="leave out the held-out sets")
    args = parser.parse_args()

    sets = find_sets(args.data)
    if not sets:
        raise SystemExit(f"{args.data} has no files such as 6_cardio.npz.")
    if args.development:
        sets = {name: path for name, path in sets.items() if name not in HELD_OUT}
    results = measure(sets, args.methods, args.seeds, args.out)
    print_results(results[results["set"].isin(sets)], args.published)


if __name__ == "__main__":
    main()
