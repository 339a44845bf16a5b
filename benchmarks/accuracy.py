"""Measure the default model's test accuracy with all classes known, against gradient boosting.

The model is fitted on the training split and calibrated on the validation split. Boosting needs no
calibration, so it is fitted twice: on the training split, and on both.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from nusa import Dataset, Model
from nusa.data.dataset import DataSplit
from nusa.support.logger import SILENT
from suite_data import (
    BUSINESS_TABLES,
    EMBEDDED,
    HELD_OUT,
    TABLES,
    predict,
    read_and_split,
    without_test,
)

N_SEEDS = 3  # of the split into training, validation and test samples
MAX_NATIVE_CATEGORIES = 255


def new_boosting(data: Dataset) -> Pipeline:
    """Return unfitted gradient boosting that reads the data's categories natively."""
    categorical = list(data.schema.categorical)
    encoder = OrdinalEncoder(
        max_categories=MAX_NATIVE_CATEGORIES,
        handle_unknown="use_encoded_value",
        unknown_value=np.nan,
    )
    return make_pipeline(
        make_column_transformer((encoder, categorical), remainder="passthrough"),
        HistGradientBoostingClassifier(
            categorical_features=list(range(len(categorical))) or None,
            early_stopping=False,
            l2_regularization=1,
            random_state=0,
        ),
    )


def measure(folder: Path, name: str, seed: int) -> dict[str, float]:
    """Return the accuracies on one split, and the model's AUROC on its OOD set if it has one."""
    data = read_and_split(folder, name, seed)
    train, val, test = (
        data.parts[part].select_classes(data.classes.values) for part in ("train", "val", "test")
    )
    model = Model.fit(without_test(data), feedback=SILENT)
    prediction = predict(model, data, test)
    predicted_labels = np.array(data.classes.values)[prediction.class_index]
    metrics = {"default": float((predicted_labels == test.y).mean())}
    if name not in EMBEDDED:
        metrics["boosting"] = new_boosting(data).fit(train.x, train.y).score(test.x, test.y)
        on_both = new_boosting(data).fit(np.r_[train.x, val.x], np.r_[train.y, val.y])
        metrics["boosting, both splits"] = on_both.score(test.x, test.y)
    for ood_name, ood_x in data.ood_sets.items():
        ood = DataSplit(ood_x, np.zeros(len(ood_x)), layers=data.ood_layers.get(ood_name, {}))
        scores = np.r_[prediction.score, predict(model, data, ood).score]
        is_ood = np.arange(len(scores)) >= len(test.y)
        metrics["OOD AUROC"] = roc_auc_score(is_ood, scores)
    return metrics


def main() -> None:
    """Print the metrics of each data set, and their means over the tables that are not held out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument(
        "sets",
        nargs="*",
        default=[*(TABLES | BUSINESS_TABLES | HELD_OUT | EMBEDDED)],
    )
    args = parser.parse_args()
    metrics = {}
    for name in args.sets:
        by_seed = pd.DataFrame(measure(args.data, name, seed) for seed in range(N_SEEDS))
        metrics[name] = by_seed.mean()
        print(name, metrics[name].round(4).to_dict(), flush=True)
    table = pd.DataFrame(metrics).T
    print(table.round(3).to_string())
    means = table[table.index.isin([*TABLES, *BUSINESS_TABLES])].mean()
    print(f"Means over the tables:\n{means.round(4).to_string()}")


if __name__ == "__main__":
    main()
