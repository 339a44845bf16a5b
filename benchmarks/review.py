"""Measure how well `review` finds a new class, its false alarms, and whether `--why` is right."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from nusa import Dataset, Model
from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_data import read, train_test_split

BATCH_SIZE = 1000
N_UNKNOWN = 200  # in a batch with a new class
N_MODELS = 40
BATCHES_PER_MODEL = 5
N_CORRUPTED = 300
N_OUTLIER_EXAMPLES = 50
SHIFTS_IN_STDS = (-1000, -20, 20, 1000)


def as_frame(data: Dataset, x: Array) -> pd.DataFrame:
    """Return rows of a numeric data set's matrix as a data frame."""
    return pd.DataFrame(x, columns=data.schema.names)


def new_class_detection(data: Dataset) -> str:
    """Describe the reviews of batches of which a fifth is one unknown class, each class in turn.

    The purity is the share of the largest cluster that belongs to that class.
    """
    split = train_test_split(data, seed=0)
    classes = split.train.classes
    n_known = BATCH_SIZE - N_UNKNOWN
    rng = np.random.default_rng(0)
    records = {}
    for label, class_name in classes.name_of.items():
        known = classes.others([label])
        known_x = split.test.select_classes(known).x
        unknown_x = split.all_samples.select_classes([label]).x
        if len(unknown_x) < N_UNKNOWN:
            continue
        model = Model.fit(split.train, known=classes.label_texts(known), feedback=SILENT)
        # Without the commonest class, there may be fewer test samples than a batch needs.
        known_x = rng.choice(known_x, n_known, replace=len(known_x) < n_known)
        unknown_x = rng.choice(unknown_x, N_UNKNOWN, replace=False)
        review = model.review(as_frame(split.train, np.concatenate([unknown_x, known_x])))
        largest_cluster = review.members.row[review.members.group == 1]  # rows count from 1
        share_error = review.new_share - N_UNKNOWN / BATCH_SIZE
        records[class_name] = {
            "drift": review.drift,
            "purity": (largest_cluster <= N_UNKNOWN).mean() if len(largest_cluster) else 0,
            "groups": len(review.groups),
            "share error": share_error,
            "absolute error": abs(share_error),
        }
    table = pd.DataFrame.from_dict(records, orient="index").rename_axis("class").astype(float)
    return f"\n{table.round(2)}\nMeans: {table.mean().round(3).to_dict()}"


def false_drift_rate(data: Dataset) -> str:
    """Describe how often a batch of only known samples is reported as drift."""
    drifts = []
    new_shares = []
    for seed in range(N_MODELS):
        split = train_test_split(data, seed)
        model = Model.fit(split.train, seed=seed, feedback=SILENT)
        rng = np.random.default_rng(seed)
        for _ in range(BATCHES_PER_MODEL):
            batch = rng.choice(split.test.x, BATCH_SIZE, replace=False)
            review = model.review(as_frame(split.train, batch))
            drifts.append(review.drift)
            new_shares.append(review.new_share)
    return (
        f"drift in {np.mean(drifts):.3f} of the batches; mean new share {np.mean(new_shares):.3f}"
    )


def explanation_accuracy(data: Dataset) -> str:
    """Describe how often each method's `why` begins with the one column that was corrupted."""
    split = train_test_split(data, seed=0)
    rng = np.random.default_rng(0)
    x = rng.choice(split.test.x, N_CORRUPTED, replace=False)
    columns = rng.integers(x.shape[1], size=N_CORRUPTED)
    shifts = rng.choice(SHIFTS_IN_STDS, N_CORRUPTED) * split.all_samples.x.std(axis=0)[columns]
    x[np.arange(N_CORRUPTED), columns] += shifts
    column_names = [split.train.schema.names[column] for column in columns]
    outlier_examples = as_frame(split.train, 2 * x[:N_OUTLIER_EXAMPLES])  # for knn-ratio

    accuracies = {}
    for method in methods_that_are(Savable):
        model = Model.fit(split.train, method=method, outliers=outlier_examples, feedback=SILENT)
        explanations = model.predict(as_frame(split.train, x), why=True).why
        is_correct = [
            explanation.startswith(f"{name} ")
            for explanation, name in zip(explanations, column_names, strict=True)
        ]
        accuracies[method] = round(float(np.mean(is_correct)), 3)
    return str(accuracies)


CASES = {"hidden": new_class_detection, "known": false_drift_rate, "why": explanation_accuracy}


def main() -> None:
    """Run the case that the command line names on each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=["dry-beans", "pendigits", "frogs"])
    args = parser.parse_args()
    for name in args.sets:
        print(f"{name}: {CASES[args.case](read(args.data, name))}", flush=True)


if __name__ == "__main__":
    main()
