"""Measure real false-alarm rates, and the effect of the range guard, as means over 20 splits.

Each split holds out a fifth of the samples as `nusa fit` would, in consecutive blocks if they are
correlated. The model is fitted and calibrated on the rest, and tested on the held-out samples.
"""

import argparse
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nusa
from nusa import ConformalCalibrator, Dataset, Model, OpenSetPipeline
from nusa.data.classes import ClassSplit
from nusa.data.dataset import DataSplit
from nusa.detectors.base import HasClassicalThreshold, Savable
from nusa.detectors.registry import DEFAULT_METHOD, detector_class, methods_that_are
from nusa.fitting import SHARES, ModelConfig, backbone_heads
from nusa.splitting.policy import group_dependent_samples, group_indices, split_dataset
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_data import EMBEDDED, TABLES, as_batch, predict, read, train_test_split

N_SPLITS = 20
MAX_UNKNOWN_SAMPLES = 500
SHIFT_IN_STDS = 1000
SAMPLES_PER_SHIFT = 3  # for each column and direction


def flagged_share(model: Model, data: Dataset, samples: DataSplit | Array) -> float:
    """Return the share of these samples that the model flags as outliers."""
    return predict(model, data, samples).outlier.mean()


def shift_one_cell(x: Array, column_stds: Array, rng: np.random.Generator) -> Array:
    """Return random samples without missing values, each with one cell moved far out of range."""
    upwards = SHIFT_IN_STDS * np.diag(column_stds)
    shifts = np.tile(np.concatenate([upwards, -upwards]), (SAMPLES_PER_SHIFT, 1))
    complete = x[~np.isnan(x).any(axis=1)]
    return rng.choice(complete, len(shifts)) + shifts


def without_range_guard(model: Model, data: Dataset, known: ClassSplit) -> OpenSetPipeline:
    """Return the model's pipeline without its range guard, calibrated on the same samples.

    Switching it off is not enough, since the threshold allows for its false alarms.
    """
    data, _ = group_dependent_samples(data, len(SHARES), SILENT)  # as `Model.fit` did
    if model.pipeline.summary_.out_of_fold:
        train = data.parts["train"].select_classes(known)
        pipeline = OpenSetPipeline(
            schema=model.schema,
            detector=ModelConfig(**model.metadata["settings"]).new_detector(known),
            range_guard=None,
            scale=data.scale,
            backbone_layer=backbone_heads(data).get(known),
        )
        return pipeline.fit_calibrate(
            as_batch(model, data, train.x),
            np.searchsorted(known, train.y),
            groups=train.group,
            seed=data.division_seed,
            logger=SILENT,
        )

    held_out = split_dataset(data, SHARES).parts["val"].select_classes(known)
    pipeline = copy(model.pipeline)
    pipeline.range_guard_ = None
    raw_scores, _ = pipeline.raw_scores(as_batch(model, data, held_out.x))
    pipeline.calibrator_ = ConformalCalibrator().fit(
        raw_scores,
        len(known),
        groups=group_indices(held_out.x, held_out.group),
        embeddings=data.scale == "embedding",
    )
    return pipeline


def measure_methods(data: Dataset, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the rates of each savable method on one split, whose seed picks the unknown class."""
    split = train_test_split(data, seed)
    train = split.train
    labels = train.classes.values
    unknown = labels[seed % len(labels)]
    known = train.classes.others([unknown])
    known_x = split.test.select_classes(known).x
    unknown_x = split.all_samples.select_classes([unknown]).x[:MAX_UNKNOWN_SAMPLES]
    outlier_examples = unknown_x[::2]  # only knn-ratio learns from them
    unseen_x = unknown_x[1::2]
    column_stds = np.nanstd(split.all_samples.x, axis=0)
    shifted_x = shift_one_cell(known_x, column_stds, np.random.default_rng(seed))

    options = {
        "seed": seed,
        "known": train.classes.label_texts(known),
        "outliers": outlier_examples,
        "feedback": SILENT,
    }
    for method in methods_that_are(Savable):
        model = Model.fit(train, method=method, **options)
        unguarded = without_range_guard(model, train, known)
        unguarded_tpr = unguarded.predict(as_batch(model, train, unseen_x)).outlier.mean()
        record = {
            "method": method,
            "false-alarm rate": flagged_share(model, train, known_x),
            "TPR out of range": flagged_share(model, train, shifted_x),
            "TPR gain from range guard": flagged_share(model, train, unseen_x) - unguarded_tpr,
        }
        if issubclass(detector_class(method), HasClassicalThreshold):
            classical = Model.fit(train, method=method, threshold="classical", **options)
            record["classical"] = flagged_share(classical, train, known_x)
        yield record


def describe_rates(data: Dataset, **fit_options: Any) -> str:
    """Return the false-alarm rate with every class known, and the highest rate of any class."""
    frames = []
    for seed in range(N_SPLITS):
        split = train_test_split(data, seed)
        model = Model.fit(split.train, seed=seed, feedback=SILENT, **fit_options)
        flagged = predict(model, split.train, split.test).outlier
        frames.append(pd.DataFrame({"label": split.test.y, "flagged": flagged}))
    samples = pd.concat(frames)
    rate_by_class = samples.groupby("label")["flagged"].mean()
    return f"{samples['flagged'].mean():.4f}; worst class {rate_by_class.max():.3f}"


def simulate_correlated(correlation: float, seed: int) -> tuple[Array, Array]:
    """Return x and y for three classes of 1,000 samples, whose noise is an AR(1) process."""
    n_columns = 12
    y = np.repeat(np.arange(3), 1000)
    innovations = np.random.default_rng(seed).normal(size=(len(y), n_columns))
    noise = lfilter([1], [1, -correlation], innovations * np.sqrt(1 - correlation**2), axis=0)
    class_means = 4 * np.eye(n_columns)
    return noise + class_means[y], y


def read_sets(args: argparse.Namespace) -> Iterator[tuple[str, Dataset]]:
    """Yield the name and the data of each of the suite's sets that the command line names."""
    for name in args.sets:
        yield name, replace(read(args.data, name), divide=args.divide)


def all_methods(args: argparse.Namespace) -> None:
    """Print every savable method's rates, each class unknown in turn. Columns must be numeric."""
    for name, data in read_sets(args):
        records = [record for seed in range(N_SPLITS) for record in measure_methods(data, seed)]
        by_method = pd.DataFrame(records).groupby("method", sort=False)
        table = by_method.mean()
        table.insert(1, "standard error", by_method["false-alarm rate"].sem())
        print(f"{name}\n{table.round(4).to_string()}", flush=True)


def default_method(args: argparse.Namespace) -> None:
    """Print the default model's false-alarm rate, with every class known."""
    for name, data in read_sets(args):
        print(f"{name}: {describe_rates(data)}", flush=True)


def imbalanced_classes(args: argparse.Namespace) -> None:
    """Print the rates with and without per-class thresholds. Here the sets are paths of tables."""
    for path in args.sets:
        data = nusa.read(path, divide=args.divide)
        for method in (DEFAULT_METHOD, "nusa-kernel", "knn"):
            for per_class in (False, True):
                rates = describe_rates(data, method=method, per_class=per_class)
                print(f"{Path(path).name}, {method}, per class {per_class}: {rates}", flush=True)


def correlated_samples(_: argparse.Namespace) -> None:
    """Print the false-alarm rate on a simulated time series, for both ways to split it."""
    correlation = 0.9
    for divide in ("auto", "random"):
        rates = []
        for seed in range(N_SPLITS):
            x, y = simulate_correlated(correlation, seed)
            new_x, _ = simulate_correlated(correlation, seed=100 + seed)
            model = Model.fit(x, y, divide=divide, feedback=SILENT)
            rates.append(model.predict(new_x).outlier.mean())
        print(f"Correlation {correlation}, --divide {divide}: {np.mean(rates):.4f}", flush=True)


def rare_classes(_: argparse.Namespace) -> None:
    """Print the false-alarm rates of simulated classes with 97, 1, 1 and 1% of 2,000 samples."""
    y = np.repeat(np.arange(4), [1940, 20, 20, 20])
    new_y = np.repeat(np.arange(4), 500)
    for method in (DEFAULT_METHOD, "nusa-kernel"):
        rates = []
        for seed in range(N_SPLITS):
            rng = np.random.default_rng(seed)
            class_means = rng.normal(scale=2, size=(4, 10))
            shuffled_y = rng.permutation(y)
            x, new_x = rng.normal(class_means[shuffled_y]), rng.normal(class_means[new_y])
            model = Model.fit(x, shuffled_y, method=method, feedback=SILENT)
            rates.append(model.predict(new_x).outlier.reshape(4, -1).mean(axis=1))
        common, rare = np.hsplit(np.array(rates), [1])
        print(
            f"{method}: the common class {common.mean():.3f}; "
            f"the rare ones {rare.mean():.3f}, at most {rare.max():.3f}",
            flush=True,
        )


def unknown_classes(args: argparse.Namespace) -> None:
    """Print the true positive rate of a few methods, each class unknown in turn."""
    for name, data in read_sets(args):
        for method in (DEFAULT_METHOD, "nusa-kernel", "lof"):
            tpr = {}
            for label, class_name in data.classes.name_of.items():
                known = data.classes.label_texts(data.classes.others([label]))
                model = Model.fit(data, method=method, known=known, feedback=SILENT)
                unknown = data.parts["train"].select_classes([label])
                tpr[class_name] = flagged_share(model, data, unknown)
            by_class = ", ".join(f"{class_name} {rate:.2f}" for class_name, rate in tpr.items())
            print(f"{name}, {method}: {np.mean(list(tpr.values())):.3f} ({by_class})", flush=True)


CASES = {
    "methods": all_methods,
    "default": default_method,
    "unequal": imbalanced_classes,
    "correlated": correlated_samples,
    "rare": rare_classes,
    "hidden": unknown_classes,
}


def main() -> None:
    """Run the case that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data", type=Path, nargs="?", help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=[*TABLES, *EMBEDDED])
    parser.add_argument("--divide", choices=["auto", "random"], default="auto")
    args = parser.parse_args()
    CASES[args.case](args)


if __name__ == "__main__":
    main()
