"""Run TEXTOIR's protocol for open intent detection, and print our figures beside the published.

    git clone --depth 1 https://github.com/thuiar/TEXTOIR
    python benchmarks/textoir.py TEXTOIR

A model is fitted on the known intents of train.tsv, calibrated on those of dev.tsv, and measured on
all of test.tsv. Macro F1 is over the known intents and one more class for all others.
"""

import argparse
import csv
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

import nusa
from nusa.data.batch import Batch
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.support.logger import SILENT

SETS = ("banking", "oos", "stackoverflow")
KNOWN_SHARES = (0.25, 0.5, 0.75)
FALSE_ALARM_RATES = (0.05, 0.1)
FILES = {"train": "train.tsv", "val": "dev.tsv", "test": "test.tsv"}
NO_INTENT = "oos"  # the label of that set's test texts that are never known
UNKNOWN = "(unknown)"
PUBLISHED_FILE = "open_intent_detection/results/results.md"
PUBLISHED_METHODS = ["ADB", "DA-ADB"]


def read_set(folder: Path) -> nusa.Dataset:
    """Return the embedded texts in their three splits. As in TEXTOIR, a quote is a character."""
    tables = {
        split: pd.read_csv(folder / file, sep="\t", quoting=csv.QUOTE_NONE).dropna()
        for split, file in FILES.items()
    }
    table = pd.concat(tables)
    data = nusa.read(table.text.tolist(), table.label.tolist())
    splits = table.index.get_level_values(0)
    parts = {split: data.parts["train"].take(np.flatnonzero(splits == split)) for split in FILES}
    return replace(data, parts=parts)


def measure(data: nusa.Dataset, known_share: float, seed: int, method: str) -> dict[str, float]:
    """Return one model's figures. Its known intents are drawn as TEXTOIR draws them."""
    intents = sorted(set(data.classes.names) - {NO_INTENT})
    n_known = round(known_share * len(intents))
    known = np.random.RandomState(seed).choice(intents, n_known, replace=False).tolist()
    model = nusa.Model.fit(data, method=method, known=known, seed=seed, feedback=SILENT)

    test = data.parts["test"]
    labels = np.array([data.classes.name_of[label] for label in test.y])
    is_known = np.isin(labels, known)
    raw, _ = model.pipeline.raw_scores(Batch(test.x, layers=test.layers))
    nearest_class = np.take(model.classes, raw.predicted)
    figures = {}
    for rate in FALSE_ALARM_RATES:
        calibrated = model.calibrator.with_rate(rate).predict(raw)
        answers = np.where(calibrated.outlier, UNKNOWN, nearest_class)
        f1 = f1_score(np.where(is_known, labels, UNKNOWN), answers, average="macro")
        figures[f"F1 at {rate:.0%}"] = 100 * f1
        figures[f"false alarms at {rate:.0%}"] = calibrated.outlier[is_known].mean()
    return figures | {"AUROC": roc_auc_score(~is_known, calibrated.score)}


def read_published(path: Path) -> pd.DataFrame:
    """Return the macro F1 of two methods and of the best, with all training labels, by setting."""
    rows = [line.split("|")[1:-1] for line in path.read_text(encoding="utf-8").splitlines()]
    names = ["set", "method", "known", "labelled", "known_f1", "unknown_f1", "f1", "accuracy"]
    table = pd.DataFrame([map(str.strip, row) for row in rows if row], columns=names)
    table = table[table.labelled == "1.0"].astype({"known": float, "f1": float})
    f1 = table.pivot_table("f1", index=["set", "known"], columns="method")
    return f1[PUBLISHED_METHODS].assign(best=f1.max(axis=1))


def main() -> None:
    """Print the mean over the seeds for each setting, and the mean of the settings."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a clone of TEXTOIR")
    parser.add_argument("--method", default=DEFAULT_METHOD)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    rows = []
    for name in SETS:
        data = read_set(args.root / "data" / name)
        for share, seed in product(KNOWN_SHARES, range(args.seeds)):
            rows.append({"set": name, "known": share} | measure(data, share, seed, args.method))
    table = pd.DataFrame(rows).groupby(["set", "known"]).mean()
    table = table.join(read_published(args.root / PUBLISHED_FILE))
    print(table.round(3).to_string())
    print(f"\nMean of the {len(table)} settings:\n{table.mean().round(4).to_string()}")
    print("\nThe default encoder was trained on StackExchange titles, which favours stackoverflow.")


if __name__ == "__main__":
    main()
