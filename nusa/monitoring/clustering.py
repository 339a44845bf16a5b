"""Cluster the flagged samples into candidate new classes, and leave the scattered ones out."""

from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist

from nusa.monitoring.space import ReviewSpace
from nusa.support.arrays import Array, apply_in_batches

SCATTERED = -1
MIN_CLUSTER_SIZE = 5
MAX_CLUSTERS = 16
N_COMPONENTS = 12
N_NEIGHBOURS = 10
# Along the line between their means, the halves of one Gaussian lie 2.65 of their own standard
# deviations apart. Clusters that are not well beyond that are merged.
MIN_SEPARATION = 3.6
MIN_RELATIVE_OFFSET = 0.15  # squared, from a known class's centre, over the cluster's variance
MAX_RADIUS_IN_MEDIANS = 3  # a member farther from its cluster's centre is scattered
ADOPTION_RADIUS = 1.2  # times a cluster's radius; within it, a sample of a tiny cluster joins


def cluster_points(points: Array, space: ReviewSpace) -> Array:
    """Return a cluster from 0, or `SCATTERED`, for each point.

    1. Reduce the points by PCA, and cut Ward's tree where the silhouette is highest.
    2. Merge the clusters that are not well separated, unless in an embedding they would then be
       wider than a known class.
    3. Trim each cluster's far members, and drop the tiny clusters.
    """
    if len(points) < MIN_CLUSTER_SIZE:
        return np.full(len(points), SCATTERED)
    labels = _trim_clusters(points, _merged_ward_clusters(points, space))
    is_clustered = labels != SCATTERED
    _, labels[is_clustered] = np.unique(labels[is_clustered], return_inverse=True)
    return labels


def flagged_neighbour_shares(flagged: Array, passed: Array, passed_weight: float) -> Array:
    """Return for each flagged point the share of its nearest neighbours that are flagged.

    `passed` is a subsample of the other points. Each stands for `passed_weight` flagged points.
    """
    from sklearn.metrics import euclidean_distances  # slow to import, and seldom needed

    n_neighbours = min(N_NEIGHBOURS, len(flagged) + len(passed) - 1)
    if n_neighbours < 1:
        return np.zeros(len(flagged))
    distances = euclidean_distances(flagged, np.concatenate([flagged, passed]), squared=True)
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argpartition(distances, n_neighbours - 1, axis=1)[:, :n_neighbours]
    n_flagged = (neighbours < len(flagged)).sum(axis=1)
    return n_flagged / (n_flagged + passed_weight * (n_neighbours - n_flagged))


def without_rings(points: Array, labels: Array, passed: Array, passed_classes: Array) -> Array:
    """Return the labels without the clusters that lie all around a known class, not beside it."""
    centres = [passed[passed_classes == label].mean(axis=0) for label in np.unique(passed_classes)]
    kept = labels.copy()
    for label in np.unique(labels[labels != SCATTERED]):
        members = points[labels == label]
        offsets = [((members.mean(axis=0) - centre) ** 2).sum() for centre in centres]
        if min(offsets, default=np.inf) < MIN_RELATIVE_OFFSET * members.var(axis=0).sum():
            kept[labels == label] = SCATTERED
    return kept


def nearest_indices(points: Array, references: Array) -> Array:
    """Return the index of the reference point nearest to each point."""
    squared_lengths = (references**2).sum(axis=1)

    def nearest(batch: Array) -> Array:
        return (squared_lengths - 2 * batch @ references.T).argmin(axis=1)

    return apply_in_batches(nearest, points, values_per_row=len(references))


def _best_ward_cut(points: Array) -> Array:
    from sklearn.metrics import silhouette_score

    tree = ward(points)
    distances = cdist(points, points)
    # A finer cut would break one cluster into pieces that are too small to be merged again.
    max_clusters = np.clip(len(points) // (2 * MIN_CLUSTER_SIZE), 2, MAX_CLUSTERS)
    cluster_counts = range(2, max_clusters + 1)
    cuts = [fcluster(tree, n_clusters, "maxclust") for n_clusters in cluster_counts]

    def quality(cut: Array) -> float:
        # A cut that only sets a few stray points aside has a high silhouette, and tells nothing.
        n_sizeable = (np.bincount(cut) >= MIN_CLUSTER_SIZE).sum()
        penalty = 0 if n_sizeable > 1 else 1
        return silhouette_score(distances, cut, metric="precomputed") - penalty

    real_cuts = [cut for cut in cuts if cut.max() > 1]  # identical points cannot be cut
    return max(real_cuts, key=quality, default=np.zeros(len(points), int))


def _merged_ward_clusters(points: Array, space: ReviewSpace) -> Array:
    centred = points - points.mean(axis=0)
    _, _, components = np.linalg.svd(centred, full_matrices=False)
    reduced = centred @ components[:N_COMPONENTS].T
    noise = space.noise @ components[:N_COMPONENTS].T
    labels = _best_ward_cut(reduced)
    while True:
        sizeable = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER_SIZE).tolist()
        separations = {
            (first, second): _separation(reduced[labels == first], reduced[labels == second], noise)
            for first, second in combinations(sizeable, 2)
        }
        mergeable = [
            pair
            for pair, separation in separations.items()
            if separation < MIN_SEPARATION
            and not (
                space.is_embedding and space.is_wider_than_a_class(points[np.isin(labels, pair)])
            )
        ]
        if not mergeable:
            return labels
        kept, absorbed = min(mergeable, key=separations.__getitem__)
        labels = np.where(labels == absorbed, kept, labels)


def _separation(first: Array, second: Array, noise: Array) -> float:
    """Return the distance between two clusters' means, in standard deviations along that line."""
    axis = first.mean(axis=0) - second.mean(axis=0)
    variance = np.average(
        [np.var(first @ axis), np.var(second @ axis)], weights=[len(first), len(second)]
    )
    variance += ((noise @ axis) ** 2).sum()
    if variance == 0:
        return np.inf
    # Few points in many dimensions seem farther apart than they are, by about this factor.
    small_sample_bias = 1 + np.sqrt(len(axis) / (len(first) + len(second)))
    return float(axis @ axis / np.sqrt(variance) / small_sample_bias)


def _trim_clusters(points: Array, clusters: Array) -> Array:
    trimmed = np.full(len(points), SCATTERED)
    in_tiny_cluster = np.bincount(clusters)[clusters] < MIN_CLUSTER_SIZE
    for cluster in np.unique(clusters):
        is_member = clusters == cluster
        radii = np.linalg.norm(points - np.median(points[is_member], axis=0), axis=1)
        is_kept = is_member & (radii <= MAX_RADIUS_IN_MEDIANS * np.median(radii[is_member]))
        if is_kept.sum() >= MIN_CLUSTER_SIZE:
            is_adopted = in_tiny_cluster & (radii <= ADOPTION_RADIUS * radii[is_kept].max())
            trimmed[is_kept | is_adopted] = cluster
    return trimmed
