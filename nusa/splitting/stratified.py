"""Divide rows into parts class by class, keeping related rows on one side."""

from collections.abc import Mapping

import numpy as np

from nusa.support.arrays import Array
from nusa.support.errors import InputError


def join_groups(first: Array, second: Array) -> Array:
    """Groups in which two rows are together if a chain of either grouping links them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n = len(first)
    first, second = (np.unique(groups, return_inverse=True)[1] for groups in (first, second))
    links = coo_array((np.ones(n), (first, second + n)), shape=(2 * n, 2 * n))
    return np.asarray(connected_components(links, directed=False)[1][first], dtype=np.int64)


def stratified_folds(labels: Array, groups: Array, count: int, seed: int) -> Array:
    """A fold for each row, with each class spread evenly and no group cut."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(labels[first][order], kind="stable")]
    return (np.argsort(order) % count)[group]


def stratified_split(
    labels: Array,
    groups: Array,
    shares: Mapping[str, float],
    seed: int,
    names: Mapping[int, str],
) -> dict[str, Array]:
    """Row indices for each part of `shares`. Every class reaches every part; no group is cut."""
    rng = np.random.default_rng(seed)
    values, y = np.unique(labels, return_inverse=True)
    sizes = np.bincount(y)
    target = np.maximum(1, np.rint(np.outer(list(shares.values()), sizes))).astype(int)
    target[0] = np.maximum(1, sizes - target[1:].sum(0))
    have = np.zeros_like(target)  # (parts, classes)
    part = np.full(len(y), -1)

    _, group, members = np.unique(groups, return_inverse=True, return_counts=True)
    by_group, ends = np.argsort(group, kind="stable"), np.cumsum(members)
    for g in rng.permutation(np.flatnonzero(members > 1)):
        rows = by_group[ends[g] - members[g] : ends[g]]
        part[rows] = emptiest = (have[:, y[rows]] / target[:, y[rows]]).sum(1).argmin()
        np.add.at(have[emptiest], y[rows], 1)

    lone = rng.permutation(np.flatnonzero(part < 0))
    for c, value in enumerate(values):
        rows = lone[y[lone] == c]
        # The places still open in each part, ordered by how full the part is when they are taken.
        fill = [np.arange(h, t) / t for h, t in zip(have[:, c], target[:, c], strict=True)]
        owner = np.repeat(np.arange(len(shares)), [len(places) for places in fill])
        part[rows] = owner[np.argsort(np.concatenate(fill), kind="stable")][: len(rows)]
        if len(np.unique(part[y == c])) < len(shares):
            raise InputError(
                f"Class '{names[int(value)]}' is too small to divide into {', '.join(shares)}: it "
                f"has {sizes[c]} row(s) in {len(np.unique(group[y == c]))} group(s) of identical "
                "or related rows. Add rows to it, merge it with another class, or remove it."
            )
    return {name: np.flatnonzero(part == p) for p, name in enumerate(shares)}
