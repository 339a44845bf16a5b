"""Measure what each part of `nusa-auto`'s detector for tables adds, by leaving it out.

It uses only samples that the detector was chosen on: the validation splits of the suite's tables,
and ADBench's development sets. The AUROCs are those of the raw score.
"""

from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import adbench
from noise_columns import with_noise
from nusa import Dataset, OpenSetPipeline
from nusa.classifiers.table.classifier import MemberWeights
from nusa.data.batch import Batch
from nusa.data.classes import ClassSplit
from nusa.detectors.auto.table import TableDetector
from nusa.preprocessing.encoder import WITH_CODES
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_command import suite_parser
from suite_data import BUSINESS_TABLES, TABLES, read_subsampled, some_class_splits

N_CLASS_SPLITS = 3
N_SEEDS = 3
MAX_SCORED_ROWS = 3000
NEIGHBOUR_COMPONENTS = {"nearest landmark": 0, "local null space": 1, "local density": 2}
SEVERAL_CLASS_COMPONENTS = NEIGHBOUR_COMPONENTS | {"kernel landmark": 3, "one-hot distance": 4}
ONE_CLASS_COMPONENTS = NEIGHBOUR_COMPONENTS | {"linear local null space": 4}
PENALTIES = ("far_samples_", "irrelevant_columns_", "linear_relations_")
WHOLE = "whole detector"


def fit_detector(schema: Schema, x: Array, y: Array, new_x: Array) -> tuple[TableDetector, Array]:
    """Return the fitted detector, and the new samples as it reads them."""
    pipeline = OpenSetPipeline(schema=schema, range_guard=None, calibrator=None)
    pipeline.fit(Batch(x), y, logger=SILENT)
    features = pipeline.encoder_.encode(pipeline.read(Batch(new_x)).x, {WITH_CODES})
    return pipeline.detector_.table_, features[WITH_CODES]


def replaced(fitted: Any, **attributes: Any) -> Any:
    """Return a shallow copy with other values of some attributes."""
    changed = copy(fitted)
    vars(changed).update(attributes)
    return changed


def without_each_term(detector: TableDetector) -> Iterator[tuple[str, TableDetector]]:
    """Yield the whole detector, and copies that each lack one term of the score."""
    yield WHOLE, detector
    is_one_class = detector.classifier_.kernel_head_ is None
    for name, index in (ONE_CLASS_COMPONENTS if is_one_class else SEVERAL_CLASS_COMPONENTS).items():
        coef = detector.component_coef_.copy()
        coef[index] = 0
        yield name, replaced(detector, component_coef_=coef)
    coef = detector.component_coef_.copy()
    coef[list(NEIGHBOUR_COMPONENTS.values())] = 0
    yield "the first three together", replaced(detector, component_coef_=coef)
    yield "forest", replaced(detector, forest_weight_=np.zeros(1))
    for name in PENALTIES:
        yield name.replace("_", " ") + "penalty", replaced(detector, **{name: None})


def aurocs(detector: TableDetector, x: Array, is_outlier: Array) -> dict[str, float]:
    """Return the AUROC of the whole score, and that without each term."""
    output = detector.classifier_.forward(x)
    return {
        name: roc_auc_score(is_outlier, reduced._score_output(x, output))
        for name, reduced in without_each_term(detector)
    }


def fit_on_classes(data: Dataset, known: ClassSplit) -> tuple[TableDetector, Array, Array]:
    """Return the detector for some known classes, and validation samples with their labels."""
    train, val = data.parts["train"].select_classes(known), data.parts["val"]
    val = val.take(np.random.default_rng(0).permutation(len(val.y))[:MAX_SCORED_ROWS])
    return *fit_detector(data.schema, train.x, np.searchsorted(known, train.y), val.x), val.y


def open_set(data: Dataset) -> pd.Series:
    """Return the mean AUROCs over some class splits of a table."""
    records = []
    for known in some_class_splits(data, N_CLASS_SPLITS):
        detector, x, y = fit_on_classes(data, known)
        if not np.isin(y, known).all():
            records.append(aurocs(detector, x, ~np.isin(y, known)))
    return pd.DataFrame(records).mean()


def one_class(path: Path, seed: int) -> dict[str, float]:
    """Return the AUROCs on one of ADBench's sets."""
    train, test, is_anomaly = adbench.split(path, seed)
    schema = Schema.for_array(train.shape[1])
    return aurocs(*fit_detector(schema, train, np.zeros(len(train), int), test), is_anomaly)


def accuracies(data: Dataset) -> dict[str, float]:
    """Return the accuracy with all classes known, and that without each member of the vote."""
    classes = tuple(np.unique(data.parts["train"].y))
    detector, x, y = fit_on_classes(data, classes)
    weights = detector.classifier_.member_weights
    variants = {name: weights._replace(**{name: 0.0}) for name in MemberWeights._fields[:3]}
    results = {}
    for name, variant in {WHOLE: weights, **variants}.items():
        classifier = replaced(detector.classifier_, member_weights_=np.array(variant))
        results[name] = np.mean(np.array(classes)[classifier.forward(x).predicted] == y)
    return results


def print_losses(title: str, records: list[Any]) -> None:
    """Print the whole detector's mean, and how much lower it is without each part."""
    means = pd.DataFrame(records).mean()
    losses = means[WHOLE] - means.drop(WHOLE)
    print(f"{title}: {means[WHOLE]:.4f}. Lost without\n{losses.round(4).to_string()}\n", flush=True)


def main() -> None:
    """Print the ablation of the score, and of the class."""
    parser = suite_parser(__doc__)
    parser.add_argument("adbench", type=Path, help="ADBench's folder datasets/Classical")
    args = parser.parse_args()

    tables = [read_subsampled(args.data, name) for name in TABLES]
    print_losses("AUROC, several classes", [open_set(data) for data in tables])
    print_losses("AUROC, with columns of noise", [open_set(with_noise(data)) for data in tables])
    sets = adbench.find_sets(args.adbench)
    development = [path for name, path in sets.items() if name not in adbench.HELD_OUT]
    print_losses(
        "AUROC, one class",
        [one_class(path, seed) for path in development for seed in range(N_SEEDS)],
    )
    tables += [read_subsampled(args.data, name) for name in BUSINESS_TABLES]
    print_losses("Accuracy", [accuracies(data) for data in tables])


if __name__ == "__main__":
    main()
