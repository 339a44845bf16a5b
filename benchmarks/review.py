"""Measure what `review` finds in simulated batches, and whether `--why` is right."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nusa import Dataset, Model
from nusa.data.batch import Batch
from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.monitoring.review import Review, review_samples
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_data import as_batch, as_frame, read, stratified_subsample, train_test_split

SETS = ("dry-beans", "pendigits", "frogs", "segment", "obesity", "banking77", "trashnet")
BATCH_SIZE = 1000
SHARES = {"train": 0.6, "test": 0.4}
MAX_TRAINING_SAMPLES = 8000
N_TRIALS = 14  # for each data set
MIN_HIDDEN_SAMPLES = 50
MIN_TPR = 0.5
MAX_KNOWN_BATCHES = 3  # in each trial
NEW_SHARES = (0.05, 0.05, 0.2)  # of each trial's other batches

N_GROUP_TRIALS = 5
N_HIDDEN_TOGETHER = 3
SEVERAL_CLASSES_SHARE = 0.3
MIN_PURITY = 0.8

N_CORRUPTED = 300
N_OUTLIER_EXAMPLES = 50
SHIFTS_IN_STDS = (-1000, -20, 20, 1000)

Record = dict[str, Any]


class Trial(NamedTuple):
    """A model that never saw some classes, and the samples in its schema that it never saw."""

    model: Model
    samples: Batch
    y: Array
    known: Array  # the indices of the samples of its classes
    unknown: Array  # and of the others


def trials(data: Dataset, n_trials: int, n_hidden: int) -> Iterator[Trial]:
    """Yield trials that hide the classes in turn, each with a split of its own."""
    data, _ = data.without_outliers("train")
    labels, sizes = np.unique(data.parts["train"].y, return_counts=True)
    candidates = np.random.default_rng(0).permutation(labels[sizes >= MIN_HIDDEN_SAMPLES])
    for seed, hidden in enumerate(np.resize(candidates, (n_trials, n_hidden)).tolist()):
        split = train_test_split(data, seed, SHARES)
        train = split.train.parts["train"]
        train = train.take(stratified_subsample(train.y, MAX_TRAINING_SAMPLES))
        classes = split.train.classes.others(hidden)
        model = Model.fit(
            replace(split.train, parts={"train": train}),
            known=split.train.classes.label_texts(classes),
            seed=seed,
            feedback=SILENT,
        )
        known = split.test.select_classes(classes)
        unknown = split.all_samples.select_classes(hidden)
        batches = [as_batch(model, split.train, samples) for samples in (known, unknown)]
        y = np.concatenate([known.y, unknown.y])
        indices = np.split(np.arange(len(y)), [len(known.y)])
        yield Trial(model, Batch.concatenate(batches), y, *indices)


def review(model: Model, samples: Batch) -> Review:
    """Review rows of the schema's matrix, so that no text or image is embedded again."""
    batch = model.pipeline.read(samples)
    predicted = [(batch, model.pipeline.predict(batch))]
    return review_samples(
        predicted, model.pipeline, model.profile, model.classes, reference=model.reference
    )


def draw(trial: Trial, unknown_share: float, rng: np.random.Generator) -> Array:
    """Return the indices of a shuffled batch, which is smaller if there are too few samples."""
    size = min(
        BATCH_SIZE, len(trial.known) / (1 - unknown_share), len(trial.unknown) / unknown_share
    )
    unknown = rng.permutation(trial.unknown)[: round(unknown_share * size)]
    known = rng.permutation(trial.known)[: int(size) - len(unknown)]
    return rng.permutation(np.concatenate([known, unknown]))


def group_members(result: Review, indices: Array) -> list[Array]:
    """Return the indices of each group's samples, given those of the batch."""
    return [indices[rows.to_numpy() - 1] for _, rows in result.members.groupby("group").row]


def known_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield whether each batch of known samples gives an alarm or a group. None share a sample."""
    known = rng.permutation(trial.known)[: MAX_KNOWN_BATCHES * BATCH_SIZE]
    for start in range(0, max(len(known) - BATCH_SIZE, 0) + 1, BATCH_SIZE):
        result = review(trial.model, trial.samples.take(known[start : start + BATCH_SIZE]))
        yield {
            "known: alarm": result.drift or bool(result.groups),
            "known: inconclusive": result.inconclusive,
            "known: size": result.rows,
        }


def hidden_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield what is found in batches with the hidden class, if the model catches half of it.

    Where there are groups, the purity is the share of their samples that are of that class, and
    the coverage is the share of that class's samples that are in them.
    """
    tpr = trial.model.pipeline.predict(trial.samples.take(trial.unknown)).outlier.mean()
    yield {"class is caught": tpr >= MIN_TPR}
    for share in NEW_SHARES if tpr >= MIN_TPR else ():
        indices = draw(trial, share, rng)
        result = review(trial.model, trial.samples.take(indices))
        record = {"new_class": result.new_class, "shift": result.shift, "size": result.rows}
        record["inconclusive"] = result.inconclusive
        if result.new_class:
            record["has a group"] = bool(result.groups)
            record["share error"] = abs(result.new_share - share)
        if result.groups:
            is_unknown = np.isin(np.concatenate(group_members(result, indices)), trial.unknown)
            record["purity"] = is_unknown.mean()
            record["coverage"] = is_unknown.sum() / np.isin(indices, trial.unknown).sum()
        yield {f"{share:.0%}: {name}": value for name, value in record.items()}


def shifted_batches(trial: Trial, rng: np.random.Generator) -> Iterator[Record]:
    """Yield what is found when two numeric columns move by their standard deviation.

    The model is then calibrated on up to half of the shifted samples, and tested on the others.
    """
    model = trial.model
    if model.schema.kind != "table":
        return
    shifted = trial.samples.x[rng.permutation(trial.known)]
    deviations = np.nanstd(shifted, axis=0)
    varying = [column for column in model.schema.numeric if deviations[column] > 0]
    columns = rng.choice(varying, 2, replace=False)
    shifted[:, columns] += rng.choice([-1, 1], 2) * deviations[columns]
    result = review(model, Batch(shifted[:BATCH_SIZE]))
    names = {model.schema.names[column] for column in columns}
    is_found = names <= set(result.shifted_columns) and not result.new_class
    recent, later = np.split(shifted, [min(BATCH_SIZE, len(shifted) // 2)])
    calibrated = model.calibrate(as_frame(model.schema, recent), feedback=SILENT)
    yield {
        "shift: both columns": is_found,
        "shift: no other column": is_found and len(result.shifted_columns) == len(names),
        "shift: false alarms": result.flagged / result.rows,
        "shift: after calibrate": calibrated.pipeline.predict(Batch(later)).outlier.mean(),
    }


def simulated_batches(data: Dataset) -> list[Record]:
    """Return a record for each batch of each trial with one hidden class."""
    rng = np.random.default_rng(0)
    cases = (known_batches, hidden_batches, shifted_batches)
    return [
        record
        for trial in trials(data, N_TRIALS, n_hidden=1)
        for case in cases
        for record in case(trial, rng)
    ]


def simulated_groups(data: Dataset) -> list[Record]:
    """Return a record for each group of batches with several hidden classes.

    A group's purity is the share of its commonest class.
    """
    rng = np.random.default_rng(0)
    records = []
    for trial in trials(data, N_GROUP_TRIALS, N_HIDDEN_TOGETHER):
        indices = draw(trial, SEVERAL_CLASSES_SHARE, rng)
        result = review(trial.model, trial.samples.take(indices))
        for group, members in zip(result.groups, group_members(result, indices), strict=True):
            purity = np.bincount(trial.y[members]).max() / len(members)
            kind = "pure" if purity >= MIN_PURITY else "impure"
            records.append({"purity": purity, f"{kind}: called mixed": group.mixed})
    return records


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


CASES = {
    "batches": (simulated_batches, SETS),
    "groups": (simulated_groups, SETS),
    "why": (explanations, SETS[:3]),
}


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
    records = {}
    for name in args.sets or default_sets:
        records[name] = measure(read(args.data, name))
        print(name, summarize(records[name]).to_dict(), file=sys.stderr, flush=True)
    records["all"] = [record for of_set in records.values() for record in of_set]
    table = pd.DataFrame({name: summarize(of_set) for name, of_set in records.items()})
    print(table.sort_index().fillna("").to_string())


if __name__ == "__main__":
    main()
