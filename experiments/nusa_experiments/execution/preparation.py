"""Prepare a data set for a comparison: split it, and find the methods that suit it."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.detectors.base import Detector, Size, require_room_for_copy
from nusa.detectors.classifier_based import LastLayerDetector, NetworkDetector, NullSpaceDetector
from nusa.fitting import backbone_heads
from nusa.io.limits import MAX_CELLS
from nusa.io.npz import holds_arrays
from nusa.io.options import format_list
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.settings.methods import Method, methods_using_backbone_layer
from nusa.settings.settings import Experiment
from nusa.splitting.policy import drop_train_duplicates, group_dependent_samples, split_dataset
from nusa.support.errors import InputError, UnsuitableError, format_names, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger
from nusa_experiments.config.description import Description, describe

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
HOLD_OUT_SHARE = 0.2  # where the data has one held-out split, and the run needs the other
MAX_METHODS_LISTED = 20


def prepare(
    data: Dataset, experiment: Experiment, logger: ProgressLogger
) -> tuple[Dataset, Description]:
    """Return the data with the split to evaluate on, and the description of a run on it.

    Labelled outliers become an OOD set. Held-out copies of training samples are dropped.
    """
    split_name = experiment.evaluate_on
    if data.outlier_label is not None:
        data = _outliers_as_ood_set(data, data.outlier_label, split_name)
    has_dependent_samples = data.parts["train"].group is not None
    if split_name not in data.parts:
        source = _source_name(data)
        if holds_arrays(Path(source)):  # its backbone may have been trained on these samples
            raise InputError(
                f"{source} has no arrays {split_name}_x and {split_name}_y to evaluate on."
            )
        shares = SHARES
        if len(data.parts) > 1:
            shares = {"train": 1 - HOLD_OUT_SHARE, split_name: HOLD_OUT_SHARE}
        data, grouping = group_dependent_samples(data, len(shares), logger)
        data = split_dataset(data, shares)
        has_dependent_samples = has_dependent_samples or grouping == "blocks"
    fingerprint = data.fingerprint()
    if corrupt_cells := _describe_corrupt_cells(data):
        logger.warning(corrupt_cells)
        # Results from before such cells were handled must not be mixed with today's.
        fingerprint = hash_arrays({}, f"{fingerprint} without corrupt cells")
    data = drop_train_duplicates(data, logger)
    return data, describe(data, fingerprint, experiment, has_dependent_samples)


def summary_line(data: Dataset) -> str:
    """Return a sentence on the data's source and size."""
    meta = data.meta
    source = f" ({meta['source']})" if "backbone" in meta and "source" in meta else ""
    sizes = [f"{len(split.y):,} {name}" for name, split in data.parts.items()]
    sizes += [f"{len(x):,} OOD ({name})" for name, x in data.ood_sets.items()]
    return (
        f"Features: {data.options.get('features', 'in memory')}{source}. "
        f"{len(data.classes.values)} class(es), {data.n_columns} columns; "
        f"samples: {', '.join(sizes)}."
    )


def check_classes_present(data: Dataset, splits: Sequence[ClassSplit], evaluate_on: str) -> None:
    """Refuse data without training samples of a known class, or evaluation samples of any class."""
    needed = {
        "train": {label for split in splits for label in split},
        evaluate_on: set(data.classes.values),
    }
    for name, labels in needed.items():
        if absent := labels - set(np.unique(data.parts[name].y).tolist()):
            exception = "" if name == "train" else ", other than copies of training samples"
            raise InputError(
                f"{_source_name(data)} has no {name} samples of class "
                f"'{data.classes.name_of[min(absent)]}'{exception}."
            )


def unsuitable_methods(
    methods: Iterable[Method], data: Dataset, splits: Sequence[ClassSplit], logger: ProgressLogger
) -> dict[str, str]:
    """Return the methods that cannot work on some class split, each with its reason."""
    sizes = _smallest_training_sets(data, splits)
    reasons = {}
    for method in methods:
        detector = method.build()
        try:
            for size in sizes:
                detector.check_size(size)
            if data.parts["train"].x.size > MAX_CELLS:
                _check_memory(detector, data, splits)
        except UnsuitableError as error:
            reasons[method.name] = str(error)
            logger.warning(f"Skipped {method.name}. {error}")
            continue
        if isinstance(detector, NullSpaceDetector):
            logger.info(detector.describe_null_spaces(method.name, sizes))
    return reasons


def log_protocol_notes(
    run: Description,
    splits: Sequence[ClassSplit],
    methods: Iterable[Method],
    logger: ProgressLogger,
) -> None:
    """Say where the logits come from, and warn that OOD sets have no validation split."""
    settings = {method.name: method.config for method in methods}
    readers = format_names(methods_using_backbone_layer(settings), MAX_METHODS_LISTED)
    head_classes = run.backbone_head_classes
    if readers and head_classes in splits:
        logger.info(f"The backbone's own last layer serves {readers}.")
    elif readers and head_classes and len(head_classes) < len(run.classes.values):
        known = shlex.quote(format_list(run.classes.label_texts(head_classes)))
        logger.warning(
            "No class split has the backbone's classes as its known ones, so its own last layer "
            f"does not serve {readers}. It does under --known {known}."
        )
    if run.ood_sizes and run.evaluate_on == "val":
        logger.warning(
            "A test run uses the same OOD samples as this one. Report other OOD sets than those "
            "that you tune on."
        )


def _check_memory(detector: Detector, data: Dataset, splits: Sequence[ClassSplit]) -> None:
    """Raise `UnsuitableError` if the detector would need a copy of too many training samples."""
    with_layer = backbone_heads(data) if isinstance(detector, LastLayerDetector) else {}
    for split in splits:
        trains_network = isinstance(detector, NetworkDetector) and split not in with_layer
        if trains_network or not detector.fits_in_batches:
            require_room_for_copy(int(np.isin(data.parts["train"].y, split).sum()), data.n_columns)


def _describe_corrupt_cells(data: Dataset) -> str:
    """Return what a fit on all classes would say of its corrupt cells, or ""."""
    train = data.parts["train"]
    _, y = np.unique(train.y, return_inverse=True)
    found = CorruptCells().fit(train.x, y, data.schema, embeddings=data.scale == "embedding")
    return " ".join(found.describe(data.schema))


def _source_name(data: Dataset) -> str:
    return data.options.get("features", "The data")


def _outliers_as_ood_set(data: Dataset, outlier_label: str, split_name: str) -> Dataset:
    [label] = data.classes.parse([outlier_label], spell_option("outlier_label"))
    name = data.classes.name_of[label]
    backbone_saw_outliers = label in data.meta.get("backbone_classes", ())
    source_split = split_name if split_name in data.parts else "train"
    layers = data.parts[source_split].select_classes([label]).layers
    data, outliers = data.without_outliers(source_split)
    assert outliers is not None
    if len(outliers) == 0:
        raise InputError(f"{_source_name(data)} has no {split_name} samples of '{name}'.")
    if name in data.ood_sets:
        raise InputError(f"The outlier label and an OOD set are both named '{name}'. Rename one.")
    hashes = {name: f"{data.content_hash} {split_name}"} if data.content_hash else {}
    return replace(
        data,
        ood_sets={name: outliers, **data.ood_sets},
        ood_layers={name: layers, **data.ood_layers},
        ood_content_hashes=data.ood_content_hashes | hashes,
        meta=data.meta | ({"backbone_saw_outliers": True} if backbone_saw_outliers else {}),
    )


def _smallest_training_sets(data: Dataset, splits: Sequence[ClassSplit]) -> list[Size]:
    """Return the size of the smallest training set for each number of known classes."""
    train = data.parts["train"]
    class_sizes = Counter(train.y.tolist())
    sizes = []
    for n_known in sorted({len(split) for split in splits}):
        n_samples, smallest = min(
            (sum(class_sizes[label] for label in split), split)
            for split in splits
            if len(split) == n_known
        )
        encoder = ColumnEncoder("none").fit(train.select_classes(smallest).x, None, data.schema)
        sizes.append(Size(rows=n_samples, columns=encoder.n_features_out, classes=n_known))
    return sizes
