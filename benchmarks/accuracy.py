"""Measure the default model's test accuracy with all classes known, against gradient boosting."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from nusa import Model
from nusa.support.logger import SILENT
from suite_data import EMBEDDED, TABLES, predict, read_and_split


def measure(folder: Path, name: str) -> dict[str, float]:
    """Return the accuracies on one data set, and the model's AUROC on its OOD set if it has one."""
    data = read_and_split(folder, name)
    train = data.parts["train"].select_classes(data.classes.values)
    test = data.parts["test"].select_classes(data.classes.values)
    without_test = replace(data, parts={"train": train, "val": data.parts["val"]}, ood_sets={})
    model = Model.fit(without_test, feedback=SILENT)

    prediction = predict(model, data, test.x)
    predicted_labels = np.array(data.classes.values)[prediction.class_index]
    metrics = {"default": float((predicted_labels == test.y).mean())}
    if name in TABLES:
        boosting = HistGradientBoostingClassifier(
            categorical_features=list(data.schema.categorical) or None,
            early_stopping=False,
            l2_regularization=1,
            random_state=0,
        )
        metrics["boosting"] = boosting.fit(train.x, train.y).score(test.x, test.y)
    for ood_x in data.ood_sets.values():
        scores = np.concatenate([prediction.score, predict(model, data, ood_x).score])
        is_ood = np.arange(len(scores)) >= len(test.y)
        metrics["OOD AUROC"] = roc_auc_score(is_ood, scores)
    return metrics


def main() -> None:
    """Print the metrics of each data set, and their means over the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=[*TABLES, *EMBEDDED])
    args = parser.parse_args()
    metrics = {}
    for name in args.sets:
        metrics[name] = measure(args.data, name)
        print(name, metrics[name], flush=True)
    table = pd.DataFrame(metrics).T
    print(table.round(3).to_string())
    print(f"Means over the tables:\n{table[table.index.isin(TABLES)].mean().round(4).to_string()}")


if __name__ == "__main__":
    main()
