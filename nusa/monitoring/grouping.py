"""Group flagged rows into candidate new classes, and leave the scattered ones out."""

from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from nusa.support.arrays import Array, apply_in_batches

SCATTERED = -1
MIN_SIZE, MOST_GROUPS, NEIGHBOURS, DIMENSIONS = 5, 12, 10, 12
# Along the line between their means, the halves of one Gaussian lie 2.65 of their own deviations
# apart. Groups that are not well beyond that are one. Few rows seem further apart by chance.
APART = 3.6


def group(flagged: Array, passed: Array, weight: float) -> Array:
    """A group from 0, or SCATTERED, for each flagged point.

    `passed` is a sample of the other rows, each of which stands for `weight` flagged points.
    """
    labels = np.full(len(flagged), SCATTERED)
    if len(flagged) < MIN_SIZE or len(core := _among_their_own(flagged, passed, weight)) < MIN_SIZE:
        return labels
    centred = flagged[core] - flagged[core].mean(0)
    points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:DIMENSIONS].T
    found = _merged(points, _best_cut(points))
    strays = np.bincount(found)[found] < MIN_SIZE
    for label in np.unique(found):
        own = found == label
        reach = np.linalg.norm(flagged[core] - np.median(flagged[core[own]], 0), axis=1)
        if (close := own & (reach <= 3 * np.median(reach[own]))).sum() >= MIN_SIZE:
            # Rows that the cut left in twos and threes join a group that they lie within.
            labels[core[close | (strays & (reach <= 1.2 * reach[close].max()))]] = label
    grouped = labels != SCATTERED
    labels[grouped] = np.unique(labels[grouped], return_inverse=True)[1]
    return labels


def nearest_of(points: Array, sample: Array) -> Array:
    """For each point, the nearest in the sample."""
    lengths = (sample**2).sum(1)
    return apply_in_batches(
        lambda rows: (lengths - 2 * rows @ sample.T).argmin(1), points, len(sample)
    )


def _among_their_own(flagged: Array, passed: Array, weight: float) -> Array:
    """False alarms lie at the edges of known classes, where most neighbours have passed."""
    count = min(NEIGHBOURS, len(flagged) + len(passed) - 1)
    distances = cdist(flagged, np.concatenate([flagged, passed]))
    np.fill_diagonal(distances, np.inf)
    own = (np.argsort(distances, axis=1, kind="stable")[:, :count] < len(flagged)).sum(1)
    return np.flatnonzero(own >= 0.4 * (own + weight * (count - own)))


def _best_cut(points: Array) -> Array:
    """Ward's clustering, cut where the silhouette is highest."""
    tree, distances = ward(points), cdist(points, points)
    counts = range(2, min(MOST_GROUPS, len(points) - 1) + 1)
    cuts = [cut for count in counts if (cut := fcluster(tree, count, "maxclust")).max() > 1]

    def quality(cut: Array) -> float:
        # A cut that only sets a few stray rows aside has a high silhouette, and tells nothing.
        sizeable = (np.bincount(cut) >= MIN_SIZE).sum()
        return silhouette_score(distances, cut, metric="precomputed") - (sizeable < 2)

    return max(cuts, key=quality, default=np.zeros(len(points), int))


def _merged(points: Array, labels: Array) -> Array:
    def separation(pair: tuple[int, int]) -> float:
        first, second = (points[labels == label] for label in pair)
        axis = first.mean(0) - second.mean(0)
        variance = (np.var(first @ axis) + np.var(second @ axis)) / 2
        chance = 1 + np.sqrt(points.shape[1] / (len(first) + len(second)))
        return float(axis @ axis / np.sqrt(variance) / chance) if variance else np.inf

    while pairs := list(combinations(np.flatnonzero(np.bincount(labels) >= MIN_SIZE).tolist(), 2)):
        if separation(closest := min(pairs, key=separation)) >= APART:
            break
        labels = np.where(labels == closest[1], closest[0], labels)
    return labels
