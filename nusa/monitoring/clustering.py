"""Cluster the flagged samples into candidate new classes, and leave the scattered ones out."""

from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from nusa.support.arrays import Array, apply_in_batches

SCATTERED = -1
MIN_CLUSTER_SIZE = 5
MAX_CLUSTERS = 12
N_COMPONENTS = 12
N_NEIGHBOURS = 10
MIN_FLAGGED_NEIGHBOUR_SHARE = 0.4
# Along the line between their means, the halves of one Gaussian lie 2.65 of their own standard
# deviations apart. Clusters that are not well beyond that are merged.
MIN_SEPARATION = 3.6
MAX_RADIUS_IN_MEDIANS = 3  # a member farther from its cluster's centre is scattered
ADOPTION_RADIUS = 1.2  # times a cluster's radius; within it, a sample of a tiny cluster joins


def cluster_outliers(flagged: Array, passed: Array, passed_weight: float) -> Array:
    """Return a cluster from 0, or `SCATTERED`, for each flagged point.

    1. Set aside the flagged points whose neighbours mostly passed. Those are false alarms at the
       edge of a known class.
    2. Reduce the rest by PCA, and cut Ward's tree where the silhouette is highest.
    3. Merge the clusters that are not well separated.
    4. Trim each cluster's far members, and drop the tiny clusters.

    `passed` is a subsample of the other points. Each stands for `passed_weight` flagged points.
    """
    labels = np.full(len(flagged), SCATTERED)
    if len(flagged) < MIN_CLUSTER_SIZE:
        return labels
    candidates = _among_other_outliers(flagged, passed, passed_weight)
    if len(candidates) < MIN_CLUSTER_SIZE:
        return labels
    centred = flagged[candidates] - flagged[candidates].mean(axis=0)
    _, _, components = np.linalg.svd(centred, full_matrices=False)
    reduced = centred @ components[:N_COMPONENTS].T
    clusters = _merge_close_clusters(reduced, _best_ward_cut(reduced))
    labels[candidates] = _trim_clusters(flagged[candidates], clusters)

    is_clustered = labels != SCATTERED
    _, labels[is_clustered] = np.unique(labels[is_clustered], return_inverse=True)
    return labels


def nearest_indices(points: Array, references: Array) -> Array:
    """Return the index of the reference point nearest to each point."""
    squared_lengths = (references**2).sum(axis=1)

    def nearest(batch: Array) -> Array:
        return (squared_lengths - 2 * batch @ references.T).argmin(axis=1)

    return apply_in_batches(nearest, points, values_per_row=len(references))


def _among_other_outliers(flagged: Array, passed: Array, passed_weight: float) -> Array:
    """Return the indices of the flagged points that have enough flagged neighbours."""
    n_neighbours = min(N_NEIGHBOURS, len(flagged) + len(passed) - 1)
    distances = cdist(flagged, np.concatenate([flagged, passed]))
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argsort(distances, axis=1, kind="stable")[:, :n_neighbours]
    n_flagged = (neighbours < len(flagged)).sum(axis=1)
    weighted_total = n_flagged + passed_weight * (n_neighbours - n_flagged)
    return np.flatnonzero(n_flagged >= MIN_FLAGGED_NEIGHBOUR_SHARE * weighted_total)


def _best_ward_cut(points: Array) -> Array:
    tree = ward(points)
    distances = cdist(points, points)
    cluster_counts = range(2, min(MAX_CLUSTERS, len(points) - 1) + 1)
    cuts = [fcluster(tree, n_clusters, "maxclust") for n_clusters in cluster_counts]

    def quality(cut: Array) -> float:
        # A cut that only sets a few stray points aside has a high silhouette, and tells nothing.
        n_sizeable = (np.bincount(cut) >= MIN_CLUSTER_SIZE).sum()
        penalty = 0 if n_sizeable > 1 else 1
        return silhouette_score(distances, cut, metric="precomputed") - penalty

    real_cuts = [cut for cut in cuts if cut.max() > 1]  # identical points cannot be cut
    return max(real_cuts, key=quality, default=np.zeros(len(points), int))


def _merge_close_clusters(points: Array, labels: Array) -> Array:
    while True:
        sizeable = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER_SIZE).tolist()
        separations = {
            (first, second): _separation(points[labels == first], points[labels == second])
            for first, second in combinations(sizeable, 2)
        }
        if not separations or min(separations.values()) >= MIN_SEPARATION:
            return labels
        kept, absorbed = min(separations, key=separations.__getitem__)
        labels = np.where(labels == absorbed, kept, labels)


def _separation(first: Array, second: Array) -> float:
    """Return the distance between two clusters' means, in standard deviations along that line."""
    axis = first.mean(axis=0) - second.mean(axis=0)
    variance = (np.var(first @ axis) + np.var(second @ axis)) / 2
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
