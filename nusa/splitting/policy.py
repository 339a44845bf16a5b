"""The splitting policy: no held-out sample may be a copy or near-copy of a training sample.

Such a held-out sample looks too typical. Test results are then too good, and a threshold
that is calibrated on such samples flags too many new ones.

1. Group identical training samples, and those that share a value of the user's `group` column.
   A very common row, such as one of zeros, is not grouped: new samples will repeat it too.
2. Leave out a class that has fewer groups than there are splits.
3. Group near-duplicates, if many samples have one.
4. Group each class into blocks of consecutive samples, if there is a `time` column, if consecutive
   samples are correlated, or if the user asks for it with `divide="blocks"`.
5. Deal whole groups, class by class, to hold-out splits or to folds (`nusa.splitting.stratified`).
6. From held-out data that the user gives, drop the samples that duplicate a training sample.

Steps 3 and 4 are skipped with `divide="random"`, and by default also when there is a `group`
column but no `time` column. Steps 1 to 4 are `group_dependent_samples`, and only step 5 depends on
the seed.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nusa.data.dataset import Dataset, DataSplit
from nusa.io.frames import check_labels
from nusa.io.options import Divide
from nusa.preprocessing.patches import PATCHES
from nusa.splitting import dependence
from nusa.splitting.near_duplicates import near_duplicate_groups, same_object_groups
from nusa.splitting.stratified import merge_groups, stratified_split
from nusa.support.arrays import Array, duplicate_ids, row_hashes
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger

# Up to this many groups, a model is calibrated out of fold, since a hold-out would cost accuracy.
MAX_OUT_OF_FOLD_GROUPS = 1500
MAX_TEN_FOLD_SAMPLES = 750
# A very common row is this share of the samples, and has this many times the usual row's copies.
MIN_COMMON_ROW_SHARE = 0.02
MIN_COMMON_ROW_RATIO = 10


def group_indices(x: Array, groups: Any = None) -> Array:
    """Return each sample's group as an integer from 0. Without `groups`, duplicates form them."""
    if groups is None:
        return _group_duplicates(x)
    _, indices = np.unique(check_labels(groups, len(x)), return_inverse=True)
    return indices


def n_calibration_folds(n_samples: int) -> int:
    """Return 10 for very small data, whose fits would change much without a fifth; otherwise 5."""
    return 10 if n_samples <= MAX_TEN_FOLD_SAMPLES else 5


def group_dependent_samples(
    data: Dataset, n_splits: int, logger: ProgressLogger
) -> tuple[Dataset, Divide]:
    """Group the training samples that must stay in one split.

    Parameters
    ----------
    data : Dataset
        The data, with the user's groups and times if there are any.
    n_splits : int
        The number of splits to be made. A class with fewer groups is left out.
    logger : ProgressLogger
        Is told of each choice that is made for the user.

    Returns
    -------
    data : Dataset
        The data with a `group` for every training sample.
    divide : {"random", "blocks"}
        "blocks" if near-duplicates or consecutive samples were grouped.
    """
    train = data.parts["train"]
    groups = _group_duplicates(train.x)
    if train.group is not None:
        groups = merge_groups(groups, train.group)

    small_classes = _classes_with_few_groups(train.y, groups, n_splits)
    if small_classes:
        larger_classes = _drop_small_classes(data, small_classes, n_splits, logger)
        return group_dependent_samples(larger_classes, n_splits, logger)

    detected = _detect_dependence(train, data.divide, logger)
    if detected is not None:
        groups = _merge_where_splittable(groups, detected, train.y, n_splits)
    if data.embedder is not None:
        # The numbers of the groups decide the split. They must not follow the embeddings' last
        # bits, which differ between machines.
        _, first_samples, group_of_sample = np.unique(
            groups, return_index=True, return_inverse=True
        )
        groups = first_samples[group_of_sample]
    grouped = replace(data, parts=data.parts | {"train": replace(train, group=groups)})
    return grouped, "random" if detected is None else "blocks"


def split_dataset(data: Dataset, shares: Mapping[str, float]) -> Dataset:
    """Return the data with its training samples split by `shares`, such as train 0.8 and val 0.2.

    The data must come from `group_dependent_samples`.
    """
    train = data.parts["train"]
    assert train.group is not None, "call group_dependent_samples first"
    indices = stratified_split(
        train.y, train.group, shares, data.division_seed, data.classes.name_of
    )
    splits = {name: train.take(rows) for name, rows in indices.items()}
    # Where a hash stands in for the features, it must also tell one split from another.
    content = data.content_hash and hash_arrays(indices, data.content_hash)
    return replace(data, parts=data.parts | splits, content_hash=content)


def drop_train_duplicates(data: Dataset, logger: ProgressLogger) -> Dataset:
    """Return the data without the validation and test samples that duplicate a training sample."""
    held_out = {name: split for name, split in data.parts.items() if name != "train"}
    if not held_out:
        return data
    train_hashes = hash_training_samples(data.parts["train"].x)
    splits = dict(data.parts)
    for name, split in held_out.items():
        is_duplicate = find_train_duplicates(split.x, train_hashes, name, logger)
        if is_duplicate.any():
            splits[name] = split.take(~is_duplicate)
    return replace(data, parts=splits)


def hash_training_samples(x: Array) -> Array:
    """Return the hashes of the rows that a held-out sample must not repeat."""
    hashes, n_copies = np.unique(row_hashes(x), return_counts=True)
    return hashes[~_is_very_common(n_copies)]


def find_train_duplicates(
    x: Array, train_hashes: Array, split_name: str, logger: ProgressLogger
) -> Array:
    """Return which held-out samples duplicate a training sample, and warn that they are left out.

    `train_hashes` come from `hash_training_samples`. `split_name`, such as "test" or "calibration",
    is for the warning.
    """
    is_duplicate = np.isin(row_hashes(x), train_hashes)
    if is_duplicate.any():
        logger.warning(describe_dropped_duplicates(int(is_duplicate.sum()), len(x), split_name))
    return is_duplicate


def describe_dropped_duplicates(n_dropped: int, n_samples: int, split_name: str) -> str:
    """Return the warning that some samples of a held-out split are left out as duplicates."""
    name = "validation" if split_name == "val" else split_name
    return (
        f"{n_dropped:,} of the {n_samples:,} {name} samples are copies of training samples, and "
        "are left out."
    )


def _group_duplicates(x: Array) -> Array:
    """Return a group for each distinct row, and one for each copy of a very common row."""
    ids = duplicate_ids(x)
    is_common = _is_very_common(np.bincount(ids))[ids]
    _, groups = np.unique(np.where(is_common, len(x) + np.arange(len(x)), ids), return_inverse=True)
    return groups


def _is_very_common(n_copies: Array) -> Array:
    """Return which distinct rows are very common, given how often each occurs."""
    if not len(n_copies):
        return np.zeros(0, bool)
    has_large_share = n_copies >= MIN_COMMON_ROW_SHARE * n_copies.sum()
    return has_large_share & (n_copies >= MIN_COMMON_ROW_RATIO * np.median(n_copies))


def _classes_with_few_groups(y: Array, groups: Array, min_groups: int) -> list[int]:
    """Return the labels of the classes whose samples lie in fewer than `min_groups` groups."""
    classes, class_index = np.unique(y, return_inverse=True)
    # One integer for each pair of a group and a class: far quicker than np.unique(axis=0).
    pairs = np.unique(groups * len(classes) + class_index)
    n_groups = np.bincount(pairs % len(classes))
    return classes[n_groups < min_groups].tolist()


def _drop_small_classes(
    data: Dataset, labels: list[int], n_splits: int, logger: ProgressLogger
) -> Dataset:
    """Return the data without these classes, and say so. At least one class must remain."""
    names = format_names(f"'{data.classes.name_of[label]}'" for label in labels)
    reason = f"too small to split, with fewer than {n_splits} distinct samples or groups"
    if len(labels) == len(np.unique(data.parts["train"].y)):
        raise InputError(f"Every class is {reason}: {names}.")
    logger.warning(f"Left out {len(labels)} class(es) as {reason}: {names}.")
    return data.without(labels)


def _merge_where_splittable(groups: Array, detected: Array, y: Array, n_splits: int) -> Array:
    """Merge the `detected` groups into `groups`, except in classes that would keep too few.

    Duplicates can chain all the blocks of a small class into one group.
    """
    merged = merge_groups(groups, detected)
    unsplittable = _classes_with_few_groups(y, merged, n_splits)
    if not unsplittable:
        return merged
    unused_ids = len(y) + np.arange(len(y))
    return merge_groups(groups, np.where(np.isin(y, unsplittable), unused_ids, detected))


def _detect_dependence(train: DataSplit, divide: Divide, logger: ProgressLogger) -> Array | None:
    """Return groups of near-duplicates and of consecutive samples, or None if none are needed."""
    if divide == "random":
        return None
    if divide == "auto" and train.group is not None and train.time is None:
        return None  # the user has said which samples belong together
    x = dependence.standardized_columns(train.x)
    near_duplicates = _group_near_duplicates(x, train, logger)
    blocks = _group_consecutive(x, train.y, train.time, divide == "blocks", logger)
    if near_duplicates is None:
        return blocks
    if blocks is None:
        return near_duplicates
    if PATCHES in train.layers:
        # The photos of one object are consecutive, so merging would chain each block to the next.
        return blocks[near_duplicates]
    return merge_groups(near_duplicates, blocks)


def _group_near_duplicates(x: Array, train: DataSplit, logger: ProgressLogger) -> Array | None:
    """Return the groups of near-duplicates and say so, or None if they are rare."""
    groups = None
    if PATCHES in train.layers:
        groups = same_object_groups(train.layers[PATCHES], train.y)
    if groups is None:
        groups = near_duplicate_groups(x, train.y)
    if groups is not None:
        n_grouped = (np.bincount(groups)[groups] > 1).sum()
        logger.warning(
            f"{n_grouped:,} samples have near-duplicates, and are kept in the same split as them. "
            f"{_random_split_hint()}"
        )
    return groups


def _group_consecutive(
    x: Array, y: Array, time: Array | None, forced: bool, logger: ProgressLogger
) -> Array | None:
    """Return blocks of consecutive samples and say so, or None if their order does not matter."""
    has_time = time is not None
    order = np.arange(len(y)) if time is None else time.argsort(kind="stable")
    correlation = dependence.serial_correlation(x[order], y[order], in_time_order=has_time)
    if not (correlation.is_significant or has_time or forced):
        return None

    length = dependence.block_length(correlation.value)
    blocks = np.empty(len(y), np.int64)
    blocks[order] = dependence.consecutive_blocks(y[order], length)

    reason = "Consecutive samples are correlated, so" if correlation.is_significant else "As asked,"
    ordering = "time order" if has_time else "the order given"
    logger.warning(
        f"{reason} each class is split in blocks of about {length} samples in {ordering} "
        f"({dependence.MIN_BLOCKS} blocks for a small class). The lag-1 autocorrelation is "
        f"{correlation.value:.2f}. {_random_split_hint()}"
    )
    return blocks


def _random_split_hint() -> str:
    return f"Pass {spell_option('divide', 'random')} to split at random instead."
