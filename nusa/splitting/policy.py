"""Set rows of a data set aside, so that nothing in them has been seen in training."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nusa.data.dataset import Dataset
from nusa.io.options import Divide
from nusa.splitting import dependence
from nusa.splitting.stratified import join_groups, stratified_split
from nusa.support.arrays import Array, duplicate_ids, row_hashes
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger


def drop_train_duplicates(data: Dataset, logger: ProgressLogger) -> Dataset:
    """Without the rows of the data's own "val" and "test" that copy a training row."""
    if len(data.parts) == 1:
        return data
    parts, trained = dict(data.parts), row_hashes(data.parts["train"].x)
    for name, part in data.parts.items():
        if name != "train" and (copies := np.isin(row_hashes(part.x), trained)).any():
            parts[name] = part.take(~copies)
            logger.warning(describe_dropped_duplicates(int(copies.sum()), len(copies), name))
    return replace(data, parts=parts)


def describe_dropped_duplicates(copies: int, total: int, part: str) -> str:
    name = {"val": "validation", "test": "test"}.get(part, part)
    return f"{copies:,} of the {total:,} {name} rows are copies of training rows, and are left out."


def group_dependent_samples(
    data: Dataset, n_parts: int, logger: ProgressLogger
) -> tuple[Dataset, Divide]:
    """Group the training rows that must stay together, and leave out classes with too few groups.

    Also gives the way of dividing that `auto` came to.
    """
    train = data.parts["train"]
    groups = duplicate_ids(train.x)
    if train.group is not None:
        groups = join_groups(groups, train.group)
    counts = _groups_by_class(train.y, groups)
    if small := [value for value, count in counts.items() if count < n_parts]:
        names = format_names(f"'{data.classes.name[value]}'" for value in small)
        reason = f"fewer than {n_parts} different rows or groups, too small to divide"
        if len(small) == len(counts):
            raise InputError(f"Every class has {reason}: {names}.")
        logger.warning(f"Left out {len(small)} class(es) with {reason}: {names}.")
        return group_dependent_samples(data.without(small), n_parts, logger)

    way: Divide = "random"
    if data.divide != "random" and (more := _dependent(data, logger)) is not None:
        joined, way = join_groups(groups, more), "blocks"
        # Copies can chain a small class's blocks into one.
        few = [v for v, count in _groups_by_class(train.y, joined).items() if count < n_parts]
        alone = np.where(np.isin(train.y, few), np.arange(len(more)) + len(more), more)
        groups = join_groups(groups, alone) if few else joined
    return replace(data, parts=data.parts | {"train": replace(train, group=groups)}), way


def split_dataset(data: Dataset, shares: Mapping[str, float]) -> Dataset:
    """With the training rows, which `related` has grouped, divided by `shares`."""
    train = data.parts["train"]
    assert train.group is not None
    rows = stratified_split(train.y, train.group, shares, data.division_seed, data.classes.name)
    content = data.content and hash_arrays(rows, data.content)
    parts = data.parts | {name: train.take(index) for name, index in rows.items()}
    return replace(data, parts=parts, content=content)


def _groups_by_class(y: Array, groups: Array) -> dict[int, int]:
    values, labels = np.unique(y, return_inverse=True)
    pairs = np.unique(groups * len(values) + labels)
    return dict(zip(values.tolist(), np.bincount(pairs % len(values)).tolist(), strict=True))


def _dependent(data: Dataset, logger: ProgressLogger) -> Array | None:
    """Blocks of rows that follow one another, or clumps of near-copies, if there are any."""
    train = data.parts["train"]
    timed, undo = train.time is not None, f"{spell_option('divide', 'random')} divides row by row"
    if train.group is not None and not timed and data.divide == "auto":
        return None  # the user has said which rows belong together
    order = np.arange(len(train.y)) if train.time is None else train.time.argsort(kind="stable")
    x = dependence.plain_numbers(train.x)
    correlation, beyond_chance = dependence.neighbour_correlation(x[order], train.y[order], timed)
    groups = dependence.near_copies(x, train.y)
    if groups is not None:
        count = (np.bincount(groups)[groups] > 1).sum()
        logger.warning(f"{count:,} rows have near-copies, and stay on one side with them. {undo}.")
    if timed or beyond_chance or data.divide == "blocks":
        length, runs = dependence.block_length(correlation), np.empty(len(order), np.int64)
        runs[order] = dependence.blocks_of(train.y[order], length)
        reason = "Each row is like the one before it" if beyond_chance else "As asked"
        logger.warning(
            f"{reason}{' (by time)' * timed}: each class is divided in blocks of about {length} "
            f"rows, or in fifths if it is small. Neighbours' correlation is "
            f"{correlation:.2f}. {undo}."
        )
        groups = runs if groups is None else join_groups(groups, runs)
    return groups
