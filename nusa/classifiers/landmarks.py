"""The landmarks of the kernel head: the basis points of its Nyström approximation.

The usual choice is a subset of the training samples. But people pass model files around, so each
landmark here is a random mixture of one training sample, its anchor, with that sample's nearest
neighbours in its class. Where mixing hides too little, see `nusa.classifiers.masking`.
"""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.kernel_space import KernelSpace
from nusa.support.arrays import Array, apply_in_batches, batch_slices, first_occurrences, row_hashes
from nusa.support.errors import UnsuitableError

N_NEIGHBOURS = 4
MAX_CANDIDATES = 5000  # the samples of a class among which neighbours are searched
ANCHOR_WEIGHT_RANGE = (0.25, 0.5)
DECIMALS_COMPARED = 7

# Near-copies. Distances are squared and in the kernel's space, where a class is about 1 wide.
MIN_FEATURES = 3  # on a line or a plane, chance makes tight clusters
MIN_COPIES = 3  # and so it does pairs
MAX_COPIES = 30  # unless they are at most MAX_COPY_SHARE of their class
MAX_COPY_SHARE = 0.2
MAX_COPY_DISTANCE = 0.01
COPY_DISTANCE_RATIO = 0.15**2  # near-copies are this much nearer than the next sample


class Landmarks(NamedTuple):
    """The landmarks, and the training samples that they were made from."""

    points: Array  # (n_landmarks, n_features), in the kernel's space
    anchors: Array  # (n_landmarks,): the index of each one's anchor among the training samples
    neighbours: Array  # (n_landmarks, N_NEIGHBOURS): the same; the anchor fills unused places
    originals: Array  # (n_samples,): one index for all near-copies of an anchor, otherwise its own
    class_sizes: Array  # (n_classes,): the distinct samples that each class could mix

    def select(self, rows: Array) -> "Landmarks":
        """Return the landmarks at these indices, or where this mask is true."""
        return self._replace(
            points=self.points[rows], anchors=self.anchors[rows], neighbours=self.neighbours[rows]
        )


def landmark_of_each_sample(anchors: Array, n_samples: int) -> Array:
    """Return the landmark that each training sample is the anchor of, or −1."""
    landmarks = np.full(n_samples, -1)
    landmarks[anchors] = np.arange(len(anchors))
    return landmarks


def choose_landmarks(
    x: Array, y: Array, space: KernelSpace, max_landmarks: int, rng: np.random.Generator
) -> Landmarks:
    """Return up to `max_landmarks` landmarks, shared evenly among the classes."""
    candidates_by_class = _candidates_by_class(x, y, max(MAX_CANDIDATES, max_landmarks), rng)
    sizes = np.array([len(candidates) for candidates in candidates_by_class])
    counts = _share_evenly(max_landmarks, limits=sizes)
    points_by_class = []
    anchors_by_class = []
    neighbours_by_class = []
    originals = np.arange(len(x))
    for candidates, count in zip(candidates_by_class, counts, strict=True):
        if not count:
            continue
        samples = space.transform(x[candidates])
        neighbours, class_originals = _find_neighbours(samples, count)
        points_by_class.append(_mix_with_neighbours(samples, neighbours, rng))
        anchors_by_class.append(candidates[:count])
        neighbours_by_class.append(candidates[_padded(neighbours)])
        originals[candidates] = candidates[class_originals]
    return Landmarks(
        points=np.concatenate(points_by_class),
        anchors=np.concatenate(anchors_by_class),
        neighbours=np.concatenate(neighbours_by_class),
        originals=originals,
        class_sizes=np.bincount(y[np.concatenate(candidates_by_class)], minlength=y.max() + 1),
    )


def without_training_samples(landmarks: Landmarks, x: Array, space: KernelSpace) -> Landmarks:
    """Return the landmarks that do not equal a training sample."""
    is_new = ~_equals_a_training_sample(landmarks.points, x, space)
    if not is_new.any():
        raise UnsuitableError("Its training samples are all multiples of one vector.")
    return landmarks.select(is_new)


def _candidates_by_class(x: Array, y: Array, limit: int, rng: np.random.Generator) -> list[Array]:
    """Return the indices of distinct samples, shuffled, for each class that has two or more."""
    distinct_by_class = []
    for label in range(y.max() + 1):
        shuffled = rng.permutation(np.flatnonzero(y == label))[:limit]
        distinct_by_class.append(shuffled[first_occurrences(x[shuffled])])
    if mixable := [indices for indices in distinct_by_class if len(indices) > 1]:
        return mixable
    # No class has two different samples, so samples of different classes have to be mixed.
    everything = np.concatenate(distinct_by_class)
    if len(everything) == 1:
        raise UnsuitableError("It needs two or more different training samples.")
    return [everything]


def _share_evenly(total: int, limits: Array) -> Array:
    """Return counts that add up to at most `total`, and are as equal as their `limits` allow."""
    counts = np.zeros_like(limits)
    for n_served, index in enumerate(np.argsort(limits, kind="stable")):
        even_share = (total - counts.sum()) // (len(limits) - n_served)
        counts[index] = min(limits[index], even_share)
    return counts


def _find_neighbours(samples: Array, count: int) -> tuple[Array, Array]:
    """Return the neighbours of the first `count` samples, and for each sample its original.

    The original is the first of the near-copies around an anchor, or else the sample itself.
    """
    n_neighbours = min(N_NEIGHBOURS, len(samples) - 1)
    squared_lengths = (samples**2).sum(axis=1)
    neighbours = np.empty((count, n_neighbours), int)
    originals = np.arange(len(samples))
    for batch in batch_slices(count, len(samples)):
        anchors = np.arange(count)[batch]
        rows = np.arange(len(anchors))
        # The anchor's own squared length is left out, since it does not change the order.
        distances = squared_lengths - 2 * samples[anchors] @ samples.T
        distances[rows, anchors] = np.inf
        neighbours[batch] = np.sort(np.argpartition(distances, n_neighbours - 1)[:, :n_neighbours])
        if samples.shape[1] < MIN_FEATURES:
            continue

        to_neighbours = distances[rows[:, None], neighbours[batch]] + squared_lengths[anchors, None]
        n_close = (to_neighbours < MAX_COPY_DISTANCE).sum(axis=1)
        for row in np.flatnonzero(n_close >= MIN_COPIES - 1):
            squared = distances[row] + squared_lengths[anchors[row]]
            squared[anchors[row]] = 0
            if len(copies := _near_copies(squared)):
                originals[copies] = originals[copies].min()
    return neighbours, originals


def _near_copies(squared_distances: Array) -> Array:
    """Return the samples before the last jump in the distances from an anchor, if there is one."""
    max_copies = max(MAX_COPIES, int(MAX_COPY_SHARE * len(squared_distances)))
    # The width of a class comes last, for a class that consists of near-copies.
    ascending = np.sort(np.append(squared_distances, 1.0))[: max_copies + 1]
    inner = ascending[MIN_COPIES - 1 : -1]
    outer = ascending[MIN_COPIES:]
    before_jump = inner[inner < np.minimum(COPY_DISTANCE_RATIO * outer, MAX_COPY_DISTANCE)]
    return np.flatnonzero(squared_distances <= before_jump.max(initial=-np.inf))


def _padded(neighbours: Array) -> Array:
    """Return `N_NEIGHBOURS` indices for each anchor, with its own where its class has too few."""
    count, n_neighbours = neighbours.shape
    own_index = np.arange(count)[:, None]
    return np.hstack([neighbours, own_index.repeat(N_NEIGHBOURS - n_neighbours, axis=1)])


def _mix_with_neighbours(samples: Array, neighbours: Array, rng: np.random.Generator) -> Array:
    """Return a convex combination of each of the first samples and its `neighbours`."""
    count, n_neighbours = neighbours.shape
    anchor_weights = rng.uniform(*ANCHOR_WEIGHT_RANGE, (count, 1))
    neighbour_weights = rng.dirichlet(np.ones(n_neighbours), count)
    mixed_neighbours = np.einsum("nk,nkd->nd", neighbour_weights, samples[neighbours])
    return anchor_weights * samples[:count] + (1 - anchor_weights) * mixed_neighbours


def _equals_a_training_sample(points: Array, x: Array, space: KernelSpace) -> Array:
    """Return which points are a training sample up to rounding, as mixtures on a grid can be."""

    def hashes(samples: Array) -> Array:
        return row_hashes(space.transform(samples).round(DECIMALS_COMPARED))

    training_hashes = apply_in_batches(hashes, x, values_per_row=4 * x.shape[1])
    return np.isin(row_hashes(points.round(DECIMALS_COMPARED)), training_hashes)
