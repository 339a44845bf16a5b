"""Measure what 50 added columns of Gaussian noise cost a model, on the suite's tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from nusa import Dataset, Model
from nusa.data.classes import ClassSplit
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.preprocessing.schema import FeatureColumn
from nusa.support.logger import SILENT
from suite_command import suite_parser
from suite_data import TABLES, predict, read_subsampled, some_class_splits, without_test

N_NOISE_COLUMNS = 50
N_CLASS_SPLITS = 3
METHODS = (DEFAULT_METHOD, "nusa-kernel")


def with_noise(data: Dataset) -> Dataset:
    """Return a table with standard normal columns after its own."""
    rng = np.random.default_rng(0)
    noise_columns = tuple(FeatureColumn(f"noise {number}") for number in range(N_NOISE_COLUMNS))
    schema = replace(
        data.schema,
        n_features=data.schema.n_features + N_NOISE_COLUMNS,
        columns=data.schema.columns + noise_columns,
    )
    parts = {
        name: replace(split, x=np.c_[split.x, rng.normal(size=(len(split.x), N_NOISE_COLUMNS))])
        for name, split in data.parts.items()
    }
    return replace(data, schema=schema, parts=parts)


def measure(data: Dataset, known: ClassSplit, method: str) -> dict[str, float]:
    """Return a model's open-set AUROC and its accuracy on the test samples."""
    names = data.classes.label_texts(known)
    model = Model.fit(without_test(data), known=names, method=method, feedback=SILENT)
    test = data.parts["test"]
    prediction = predict(model, data, test)
    is_known = np.isin(test.y, known)
    is_correct = np.array(known)[prediction.class_index] == test.y
    auroc = roc_auc_score(~is_known, prediction.score)
    return {"AUROC": auroc, "accuracy": is_correct[is_known].mean()}


def main() -> None:
    """Print each table's metrics without and with the noise, and their means."""
    folder = suite_parser(__doc__).parse_args().data
    records = []
    for name in TABLES:
        clean = read_subsampled(folder, name)
        records += [
            {"set": name, "method": method, "columns": columns, **measure(data, known, method)}
            for columns, data in {"as they are": clean, "with noise": with_noise(clean)}.items()
            for known in some_class_splits(clean, N_CLASS_SPLITS)
            for method in METHODS
        ]
    table = pd.DataFrame(records).pivot_table(index="set", columns=["method", "columns"])
    print(table["AUROC"].round(3).to_string())
    print(f"\nMeans:\n{table.mean().round(4).to_string()}")


if __name__ == "__main__":
    main()
