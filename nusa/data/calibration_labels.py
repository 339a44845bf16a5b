"""Read calibration samples, without those that their own labels show to be of no known class.

Calibration needs no labels. But the table or folder that a user passes often has them, and unknown
samples among the calibration samples would raise the threshold until the model catches nothing.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nusa.data.batch import Batch
from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.data.labelled import (
    UNKNOWN,
    GroupNumbers,
    LabelledSource,
    LabelMatcher,
    is_fitted_without_labels,
)
from nusa.data.reader import Reader
from nusa.io.limits import check_size
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.logger import ProgressLogger

CALIBRATION_SPLITS = ("val", "test", "train")  # of an image folder, in order of preference


class KnownSamples(NamedTuple):
    """The samples to calibrate on."""

    batch: Batch
    y: Array | None  # indices of the known classes, if every sample has a label
    groups: Array | None  # from the group column, if there is one


def read_calibration_samples(
    source: Any, reader: Reader, data: Dataset, known: ClassSplit, label_column: str | None
) -> Batch:
    """Return the samples of `source` that are to calibrate a new model of some of the classes.

    `label_column` is the name of the training labels, if they had one.
    """
    values = {} if data.classes.textual else {str(value): i for i, value in enumerate(known)}
    matcher = LabelMatcher([data.classes.name_of[value] for value in known], aliases=values)
    samples = LabelledSource(
        source=source,
        fitted_columns={"label": label_column} if label_column else {},
        splits=CALIBRATION_SPLITS,
    )
    return read_known_samples(samples, reader, matcher).batch


def read_known_samples(
    samples: LabelledSource, reader: Reader, matcher: LabelMatcher
) -> KnownSamples:
    """Return the samples that can be scored, unless they are labelled as another class."""
    batch = _read_scorable(samples, reader)
    labels = (batch.roles or {}).get("label")
    y = None if labels is None else matcher.indices(labels)
    if labels is not None and y is not None and _labels_name_classes(samples, y, matcher.classes):
        _report_other_classes(Counter(labels[y == UNKNOWN]), len(y), reader.logger)
        batch = batch.take(y != UNKNOWN)
        y = y[y != UNKNOWN]
    groups = (batch.roles or {}).get("group")
    return KnownSamples(
        batch=batch,
        y=y if y is not None and (y >= 0).all() else None,
        groups=None if groups is None else GroupNumbers()(groups),
    )


def _read_scorable(samples: LabelledSource, reader: Reader) -> Batch:
    batches = []
    problems: list[str] = []
    n_scorable = 0
    for batch in samples.batches(reader):
        problems += [why for _, why in sorted((batch.problems or {}).items())]
        rows = np.delete(np.arange(len(batch.x)), list(batch.problems or ()))
        batches.append(batch.take(rows))
        n_scorable += len(rows)
        check_size("The calibration data", n_scorable, batch.x.shape[1], at_least=True)
    if n_scorable == 0:
        raise InputError(f"No calibration sample could be scored. The first: {problems[0]}")
    if problems:
        reader.logger.warning(
            f"{len(problems):,} calibration sample(s) cannot be scored, and are left out. The "
            f"first: {problems[0]}"
        )
    return Batch.concatenate(batches)


def _labels_name_classes(samples: LabelledSource, y: Array, classes: Sequence[Any]) -> bool:
    """Return False for labels that were only found, and cannot be meant as these classes."""
    if samples.y is not None or samples.label is not None:
        return True
    if is_fitted_without_labels(classes):
        return False
    return not samples.is_folder or bool((y >= 0).any())


def _report_other_classes(others: Counter[str], n_samples: int, logger: ProgressLogger) -> None:
    if others.total() == n_samples:
        raise InputError(
            f"No calibration sample is of a known class. Their labels are: {format_names(others)}."
        )
    if others:
        logger.warning(
            f"{others.total():,} of the {n_samples:,} calibration samples are labelled as other "
            f"classes than the known ones, and are left out: {format_names(others)}."
        )
