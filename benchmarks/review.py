"""Measure what `review` finds in simulated batches, and whether `--why` is right."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa import Dataset, Model
from nusa.data.reader import Batch
from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.monitoring.review import Review, review_samples
from nusa.splitting.policy import group_dependent_samples, split_dataset
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_data import read, stratified_subsample, train_test_split

SETS = ("dry-beans", "pendigits", "frogs", "segment", "obesity", "banking77", "trashnet")
BATCH_SIZE = 1000
SHARES = {"train": 0.6, "test": 0.4}
MAX_TRAINING_SAMPLES = 8000
MAX_HIDDEN_CLASSES = 7
MIN_HIDDEN_SAMPLES = 50
MIN_CAUGHT = 0.5
BATCHES_BY_NEW_SHARE = {0.05: 6, 0.2: 2}  # for each model, as are the next two
KNOWN_BATCHES = 8
SHIFTED_BATCHES = 2

N_CORRUPTED = 300
N_OUTLIER_EXAMPLES = 50
SHIFTS_IN_STDS = (-1000, -20, 20, 1000)

Record = dict[str, Any]


class Trial(NamedTuple):
    """A model that never saw one class, and samples in its schema that it never saw."""

    model: Model
    known: Array
    unknown: Array


def trials(data: Dataset) -> Iterator[Trial]:
    """Yield a trial for each of some random classes, each with a split of its own."""
    data, _ = data.without_outliers("train")
    labels, sizes = np.unique(data.parts["train"].y, return_counts=True)
    candidates = np.random.default_rng(0).permutation(labels[sizes >= MIN_HIDDEN_SAMPLES])
    for seed, hidden in enumerate(candidates[:MAX_HIDDEN_CLASSES].tolist()):
        n_splits = 3  # the model will split its share again, to calibrate
        grouped, _ = group_dependent_samples(replace(data, division_seed=seed), n_splits, SILENT)
        splits = split_dataset(grouped, SHARES).parts
        train = splits["train"].take(stratified_subsample(splits["train"].y, MAX_TRAINING_SAMPLES))
        classes = grouped.classes.others([hidden])
        model = Model.fit(
            replace(grouped, parts={"train": train}),
            known=grouped.classes.label_texts(classes),
            seed=seed,
            feedback=SILENT,
        )
        known = splits["test"].select_classes(classes).x
        unknown = grouped.parts["train"].select_classes([hidden]).x
        yield Trial(model, *(model.schema.recode(x, grouped.schema) for x in (known, unknown)))


def review(model: Model, x: Array) -> Review:
    """Review rows of the schema's matrix, so that no text or image is embedded again."""
    batch = model.pipeline.read(Batch(x))
    predicted = [(batch, model.pipeline.predict(batch))]
    return review_samples(
        predicted, model.pipeline, model.profile, model.classes, reference=model.reference
    )


def as_frame(model: Model, x: Array) -> pd.DataFrame:
    """Return rows of the schema's matrix as a table."""
    frame = pd.DataFrame(x, columns=model.columns)
    for column, categories in model.schema.categorical.items():
        names = dict(enumerate(categories)) | {-1: "an unseen category"}
        frame.isetitem(column, frame.iloc[:, column].map(names))
    return frame


def draw(x: Array, n_samples: int, rng: np.random.Generator) -> Array:
    """Return up to so many different rows."""
    return x[rng.permutation(len(x))[:n_samples]]


def known_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield whether each batch of known samples gives an alarm or a group."""
    for _ in range(KNOWN_BATCHES):
        batch = draw(trial.known, BATCH_SIZE, rng)
        result = review(trial.model, batch)
        yield {"known: alarm": result.drift or bool(result.groups), "batch size": len(batch)}


def hidden_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield what is found in batches with the hidden class, if the model catches half of it.

    The purity is the share of the largest group that is of that class, where there is a group.
    """
    is_caught = trial.model.pipeline.predict(Batch(trial.unknown)).outlier.mean() >= MIN_CAUGHT
    yield {"class is caught": is_caught}
    for share, n_batches in BATCHES_BY_NEW_SHARE.items():
        size = min(BATCH_SIZE, len(trial.known) / (1 - share), len(trial.unknown) / share)
        n_unknown = round(share * size)
        for _ in range(n_batches if is_caught else 0):
            unknown = draw(trial.unknown, n_unknown, rng)
            batch = np.concatenate([unknown, draw(trial.known, int(size) - n_unknown, rng)])
            order = rng.permutation(len(batch))
            result = review(trial.model, batch[order])
            record = {"new_class": result.new_class, "shift": result.shift}
            if result.new_class:
                record["group"] = bool(result.groups)
                record["share error"] = abs(result.new_share - share)
            if result.groups:
                rows = result.members.query("group == 1").row.to_numpy() - 1
                record["purity"] = (order[rows] < n_unknown).mean()
            yield {f"{share:.0%}: {name}": value for name, value in record.items()}


def shifted_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield what is found when two numeric columns move by their standard deviation.

    The model is then calibrated on half of the shifted samples, and tested on the others.
    """
    model = trial.model
    if model.schema.kind != "table":
        return
    deviations = np.nanstd(trial.known, axis=0)
    varying = [column for column in model.schema.numeric if deviations[column] > 0]
    for _ in range(SHIFTED_BATCHES):
        columns = rng.choice(varying, 2, replace=False)
        shifted = rng.permutation(trial.known)
        shifted[:, columns] += rng.choice([-1, 1], 2) * deviations[columns]
        result = review(model, shifted[:BATCH_SIZE])
        names = {model.schema.names[column] for column in columns}
        is_found = names <= set(result.shifted_columns) and not result.new_class
        recent, later = np.split(shifted, [min(BATCH_SIZE, len(shifted) // 2)])
        calibrated = model.calibrate(as_frame(model, recent), feedback=SILENT)
        yield {
            "shift: both columns": is_found,
            "shift: no other column": is_found and len(result.shifted_columns) == len(names),
            "shift: false alarms": result.flagged / result.rows,
            "shift: after calibrate": calibrated.pipeline.predict(Batch(later)).outlier.mean(),
        }


def simulated_batches(data: Dataset) -> list[Record]:
    """Return a record for each batch of each trial."""
    rng = np.random.default_rng(0)
    cases = (known_batches, hidden_batches, shifted_batches)
    return [record for trial in trials(data) for case in cases for record in case(trial, rng)]


def explanations(data: Dataset) -> list[Record]:
    """Return how often each method's `why` begins with the one column that was corrupted."""
    split = train_test_split(data, seed=0)
    names = split.train.schema.names
    rng = np.random.default_rng(0)
    x = rng.choice(split.test.x, N_CORRUPTED, replace=False)
    columns = rng.integers(x.shape[1], size=N_CORRUPTED)
    shifts = rng.choice(SHIFTS_IN_STDS, N_CORRUPTED) * split.all_samples.x.std(axis=0)[columns]
    x[np.arange(N_CORRUPTED), columns] += shifts
    corrupted = pd.DataFrame(x, columns=names)
    outlier_examples = 2 * corrupted[:N_OUTLIER_EXAMPLES]  # for knn-ratio

    records = []
    for method in methods_that_are(Savable):
        outliers = outlier_examples if method == "knn-ratio" else None
        model = Model.fit(split.train, method=method, outliers=outliers, feedback=SILENT)
        for why, column in zip(model.predict(corrupted, why=True).why, columns, strict=True):
            records.append({method: why.startswith(f"{names[column]} ")})
    return records


CASES = {"batches": (simulated_batches, SETS), "why": (explanations, SETS[:3])}


def summarize(records: list[Record]) -> pd.Series:
    """Return the mean of each measure, and the number of values behind it."""
    table = pd.DataFrame(records).astype(float)
    return table.mean().map("{:.3f}".format) + table.count().map(" ({})".format)


def main() -> None:
    """Run the case that the command line names on each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument("sets", nargs="*")
    args = parser.parse_args()
    measure, default_sets = CASES[args.case]
    records = {name: measure(read(args.data, name)) for name in args.sets or default_sets}
    records["all"] = [record for of_set in records.values() for record in of_set]
    table = pd.DataFrame({name: summarize(of_set) for name, of_set in records.items()})
    print(table.sort_index().fillna("").to_string())


if __name__ == "__main__":
    main()
