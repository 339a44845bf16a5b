"""Find clusters of samples that are nearly identical, so that no split separates them."""

import math
from collections.abc import Iterator

import numpy as np

from nusa.support.arrays import Array, batch_slices, first_occurrences, subsample_evenly

MIN_COLUMNS = 3  # on a line or a plane, chance makes close pairs
DISTANCE_RATIO = 0.1  # a sample's near-duplicates are this much nearer than its next neighbour
MAX_NEAR_DUPLICATES = 30  # of one sample
MIN_CLUSTERS = 5  # a cluster of near-duplicates holds at most a fifth of its class
N_PROBES = 400  # samples that are checked before all are
MIN_PROBE_SHARE = 0.2  # of the probes must have a near-duplicate
MAX_EXACT_QUERIES = 4000  # more are not compared with all rows, which would take quadratic time
MAX_LEAF_SIZE = 500  # they are compared with the rows in their leaf of a random projection tree
N_TREES = 4  # since one tree may cut through a cluster

# Photos of one object, by the tokens of their patches. Those of different objects are almost
# equally far apart, so a much smaller jump in the distance tells.
MAX_TOKEN_COLUMNS = 4096
SAME_OBJECT_RATIO = 0.8

MIN_SQUARED_DISTANCE = 1e-12


def near_duplicate_groups(x: Array, y: Array, ratio: float = DISTANCE_RATIO) -> Array | None:
    """Return a group id for each sample that its near-duplicates share, or None if they are rare.

    Only samples of one class are compared. A group's id is the index of its first sample.
    """
    if x.shape[1] < MIN_COLUMNS:
        return None
    members_by_class = [np.flatnonzero(y == label) for label in np.unique(y)]
    if not _has_many_near_duplicates(x, members_by_class, ratio):
        return None
    groups = np.arange(len(y))
    for members in members_by_class:
        first_in_cluster, _ = _near_duplicate_clusters(x[members], np.arange(len(members)), ratio)
        groups[members] = members[first_in_cluster]
    return groups


def same_object_groups(tokens: Array, y: Array) -> Array | None:
    """Return `near_duplicate_groups` for photos that show one object, as in another light."""
    x = subsample_evenly(tokens.T, MAX_TOKEN_COLUMNS).T.astype(np.float64)
    groups = near_duplicate_groups(x, y, SAME_OBJECT_RATIO)
    # The photo that names a group may itself have joined an earlier one's.
    while groups is not None and (groups[groups] != groups).any():
        groups = groups[groups]
    return groups


def _has_many_near_duplicates(x: Array, members_by_class: list[Array], ratio: float) -> bool:
    """Return whether enough of a stratified sample of distinct rows have a near-duplicate."""
    rng = np.random.default_rng(0)  # the groups must not depend on the seed of the split
    n_probed = 0
    n_found = 0
    for members in members_by_class:
        samples = x[members]
        distinct = samples[first_occurrences(samples)]
        n_probes = math.ceil(N_PROBES * len(members) / len(x))
        probes = rng.permutation(len(distinct))[:n_probes]
        _, has_near_duplicate = _near_duplicate_clusters(distinct, probes, ratio)
        n_probed += len(probes)
        n_found += int(has_near_duplicate.sum())
    return n_found >= MIN_PROBE_SHARE * n_probed


def _near_duplicate_clusters(x: Array, queries: Array, ratio: float) -> tuple[Array, Array]:
    """Return the first row of each query's cluster, and whether the query has a near-duplicate.

    `queries` are row indices. A query's cluster holds its nearest rows, up to the last place
    where the distance jumps by a factor of 1 / `ratio`.
    """
    max_cluster_size = min(MAX_NEAR_DUPLICATES + 1, len(x) // MIN_CLUSTERS)
    if max_cluster_size <= 1:
        return queries, np.zeros(len(queries), bool)

    k = max_cluster_size + 1  # a jump shows only at the first row outside the cluster
    if len(queries) <= MAX_EXACT_QUERIES:
        squared, neighbours = _nearest_rows(x, queries, k)
    else:
        squared, neighbours = _approximate_nearest_rows(x, k)
        squared, neighbours = squared[queries], neighbours[queries]
    # The nearest row is the query itself. So jump 0 would end a cluster of two, and so on.
    is_jump = squared[:, 1:-1] < ratio**2 * squared[:, 2:]
    cluster_size = np.where(is_jump, np.arange(2, k), 0).max(axis=1)
    in_cluster = np.arange(k) < cluster_size[:, None]
    lowest_index = np.where(in_cluster, neighbours, len(x)).min(axis=1)
    return np.minimum(lowest_index, queries), cluster_size > 0


def _nearest_rows(x: Array, queries: Array, k: int) -> tuple[Array, Array]:
    """Return the squared distances and indices of the k rows nearest to each query, in order."""
    squared_norms = (x**2).sum(axis=1)
    nearest_squared = np.empty((len(queries), k))
    neighbours = np.empty((len(queries), k), np.int64)
    for batch in batch_slices(len(queries), len(x)):
        squared = squared_norms[queries[batch], None] + squared_norms - 2 * x[queries[batch]] @ x.T
        candidates = np.argpartition(squared, k - 1)[:, :k]
        by_distance = np.take_along_axis(squared, candidates, axis=1).argsort(axis=1)
        neighbours[batch] = np.take_along_axis(candidates, by_distance, axis=1)
        nearest_squared[batch] = np.take_along_axis(squared, neighbours[batch], axis=1)
    return nearest_squared.clip(min=MIN_SQUARED_DISTANCE), neighbours


def _approximate_nearest_rows(x: Array, k: int) -> tuple[Array, Array]:
    """Return `_nearest_rows` for all rows, among those that share a leaf in one of a few trees.

    That takes n log n time. It may miss a distant neighbour, but hardly ever a near-duplicate.
    """
    rng = np.random.default_rng(0)  # the groups must not depend on the seed of the split
    squared = np.full((len(x), k), np.inf)
    neighbours = np.full((len(x), k), -1)
    for _ in range(N_TREES):
        for leaf in _random_projection_leaves(x, np.arange(len(x)), rng):
            leaf_squared, positions = _nearest_rows(x[leaf], np.arange(len(leaf)), k)
            found = leaf[positions]
            is_known = (found[:, :, None] == neighbours[leaf, None, :]).any(axis=2)
            all_squared = np.hstack([squared[leaf], np.where(is_known, np.inf, leaf_squared)])
            all_found = np.hstack([neighbours[leaf], found])
            nearest = all_squared.argsort(axis=1, kind="stable")[:, :k]
            squared[leaf] = np.take_along_axis(all_squared, nearest, axis=1)
            neighbours[leaf] = np.take_along_axis(all_found, nearest, axis=1)
    return squared, neighbours


def _random_projection_leaves(x: Array, rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Halve the rows along a random direction, again and again, and yield the small parts."""
    if len(rows) <= MAX_LEAF_SIZE:
        yield rows
        return
    projections = x[rows] @ rng.normal(size=x.shape[1])
    middle = len(rows) // 2
    for half in np.split(rows[np.argpartition(projections, middle)], [middle]):
        yield from _random_projection_leaves(x, half, rng)
