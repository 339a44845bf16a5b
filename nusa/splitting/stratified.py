"""Hold-out splits and folds that are stratified by class and never cut a group.

A grouping is an array with an integer id for each sample. Samples with one id form a group, and a
group may hold several classes.

scikit-learn's `StratifiedGroupKFold` is not used: it gives only folds of equal size, and does not
ensure that a small class reaches each of them.
"""

from collections.abc import Mapping

import numpy as np

from nusa.support.arrays import Array
from nusa.support.errors import InputError

UNASSIGNED = -1
# A group of this size, in a class of this many groups, may be too large to hold out.
MIN_DOMINANT_GROUP_SIZE = 50
MIN_GROUPS_BESIDE_DOMINANT = 20


def merge_groups(first: Array, second: Array) -> Array:
    """Return the grouping in which samples are together if a chain of both groupings links them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Each group is a node of a graph, and each sample is an edge between its two groups.
    n_samples = len(first)
    first_nodes = np.unique(first, return_inverse=True)[1]
    second_nodes = np.unique(second, return_inverse=True)[1] + n_samples
    edges = (first_nodes, second_nodes)
    graph = coo_array((np.ones(n_samples), edges), shape=(2 * n_samples, 2 * n_samples))
    _, component_of_node = connected_components(graph, directed=False)
    return np.asarray(component_of_node[first_nodes], dtype=np.int64)


def stratified_folds(labels: Array, groups: Array, n_folds: int, seed: int) -> Array:
    """Return each sample's fold, from 0 to `n_folds` − 1.

    The groups are shuffled, sorted by class and dealt to the folds in turn. A group counts as the
    class of its first sample.
    """
    _, first_samples, group_of_sample = np.unique(groups, return_index=True, return_inverse=True)
    group_labels = labels[first_samples]
    shuffled = np.random.default_rng(seed).permutation(len(first_samples))
    dealing_order = shuffled[np.argsort(group_labels[shuffled], kind="stable")]
    fold_of_group = np.argsort(dealing_order) % n_folds
    return fold_of_group[group_of_sample]


def stratified_split(
    labels: Array,
    groups: Array,
    shares: Mapping[str, float],
    seed: int,
    class_names: Mapping[int, str],
) -> dict[str, Array]:
    """Split the samples so that every class reaches every split and no group is cut.

    Groups of several samples are placed first, in random order. Single samples then bring each
    class as near to the requested shares as they can. A group that would fill over half of a
    held-out split, such as one site that has a third of the samples, goes to the first split.

    Parameters
    ----------
    labels : array of shape (n_samples,)
        The class of each sample, as any integers.
    groups : array of shape (n_samples,)
        The group of each sample.
    shares : mapping of str to float
        The share of each split, such as ``{"train": 0.8, "val": 0.2}``. The first split takes
        what rounding leaves.
    seed : int
        Decides all random choices.
    class_names : mapping of int to str
        The name of each label, for the error message.

    Returns
    -------
    dict of str to array
        The sorted sample indices of each split.

    Raises
    ------
    InputError
        If a class does not reach every split.
    """
    rng = np.random.default_rng(seed)
    classes, y = np.unique(labels, return_inverse=True)
    targets = _target_counts(np.bincount(y), list(shares.values()))
    counts = np.zeros_like(targets)
    split_of_sample = np.full(len(y), UNASSIGNED)

    for members in _shuffled_groups(groups, rng):
        member_classes = y[members]
        fullness = counts[:, member_classes] / targets[:, member_classes]
        split = 0 if _is_dominant(members, y, groups, targets) else fullness.sum(axis=1).argmin()
        split_of_sample[members] = split
        np.add.at(counts[split], member_classes, 1)

    singles = rng.permutation(np.flatnonzero(split_of_sample == UNASSIGNED))
    for index, label in enumerate(classes):
        members = singles[y[singles] == index]
        free_places = _free_places(counts[:, index], targets[:, index])
        split_of_sample[members] = free_places[: len(members)]

        in_class = y == index
        if len(np.unique(split_of_sample[in_class])) < len(shares):
            raise InputError(
                f"Class '{class_names[int(label)]}' is too small to split into "
                f"{', '.join(shares)}: it has {in_class.sum()} sample(s) in "
                f"{len(np.unique(groups[in_class]))} group(s) of identical or dependent samples. "
                "Add samples to it, merge it with another class, or remove it."
            )
    return {name: np.flatnonzero(split_of_sample == index) for index, name in enumerate(shares)}


def _target_counts(class_sizes: Array, shares: list[float]) -> Array:
    """Return how many samples each split should get of each class: (n_splits, n_classes), ≥ 1."""
    targets = np.maximum(1, np.rint(np.outer(shares, class_sizes))).astype(int)
    targets[0] = np.maximum(1, class_sizes - targets[1:].sum(axis=0))
    return targets


def _is_dominant(members: Array, y: Array, groups: Array, targets: Array) -> bool:
    """Return whether a group would crowd the many others of its class out of a held-out split."""
    if len(members) < MIN_DOMINANT_GROUP_SIZE:
        return False
    label = np.bincount(y[members]).argmax()
    if (y[members] == label).sum() <= targets[:, label].min() / 2:
        return False
    return len(np.unique(groups[y == label])) >= MIN_GROUPS_BESIDE_DOMINANT


def _shuffled_groups(groups: Array, rng: np.random.Generator) -> list[Array]:
    """Return the sample indices of each group that has several samples, in random order."""
    _, sizes = np.unique(groups, return_counts=True)
    sorted_by_group = np.argsort(groups, kind="stable")
    ends = np.cumsum(sizes)
    starts = ends - sizes
    shuffled = rng.permutation(np.flatnonzero(sizes > 1))
    return [sorted_by_group[starts[group] : ends[group]] for group in shuffled]


def _free_places(counts: Array, targets: Array) -> Array:
    """Return the split of each place that one class has yet to fill, the emptiest split first."""
    fullness_when_taken = [
        np.arange(count, target) / target for count, target in zip(counts, targets, strict=True)
    ]
    n_free = [len(places) for places in fullness_when_taken]
    split_of_place = np.repeat(np.arange(len(targets)), n_free)
    return split_of_place[np.argsort(np.concatenate(fullness_when_taken), kind="stable")]
