"""The landmarks of the kernel head: the basis points of its Nyström approximation.

The usual choice is a subset of the training samples. But people pass model files around, so each
landmark here is a random mixture of one training sample, its anchor, with that sample's nearest
neighbours in its class.
"""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.kernel_space import KernelSpace
from nusa.support.arrays import Array, apply_in_batches, first_occurrences, row_hashes
from nusa.support.errors import UnsuitableError

N_NEIGHBOURS = 4
MAX_CANDIDATES = 5000  # the samples of a class among which neighbours are searched
ANCHOR_WEIGHT_RANGE = (0.25, 0.5)
DECIMALS_COMPARED = 7


class Landmarks(NamedTuple):
    """The landmarks, and the training samples that they were made from."""

    points: Array  # (n_landmarks, n_features), in the kernel's space
    anchors: Array  # (n_landmarks,): the index of each one's anchor among the training samples


def choose_landmarks(
    x: Array, y: Array, space: KernelSpace, max_landmarks: int, rng: np.random.Generator
) -> Landmarks:
    """Return up to `max_landmarks` landmarks, shared evenly among the classes."""
    candidates_by_class = _candidates_by_class(x, y, max(MAX_CANDIDATES, max_landmarks), rng)
    sizes = np.array([len(candidates) for candidates in candidates_by_class])
    counts = _share_evenly(max_landmarks, limits=sizes)
    points_by_class = []
    anchors_by_class = []
    for candidates, count in zip(candidates_by_class, counts, strict=True):
        if count:
            points_by_class.append(_mix_with_neighbours(space.transform(x[candidates]), count, rng))
            anchors_by_class.append(candidates[:count])
    points = np.concatenate(points_by_class)
    anchors = np.concatenate(anchors_by_class)

    is_new = ~_equals_a_training_sample(points, x, space)
    if not is_new.any():
        raise UnsuitableError("Its training samples are all multiples of one vector.")
    return Landmarks(points=points[is_new], anchors=anchors[is_new])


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


def _mix_with_neighbours(samples: Array, count: int, rng: np.random.Generator) -> Array:
    """Return a convex combination of each of the first `count` samples and its neighbours."""
    n_neighbours = min(N_NEIGHBOURS, len(samples) - 1)
    squared_lengths = (samples**2).sum(axis=1)

    def nearest_neighbours(anchors: Array) -> Array:
        # The anchor's own squared length is left out, since it does not change the order.
        distances = squared_lengths - 2 * samples[anchors] @ samples.T
        distances[np.arange(len(anchors)), anchors] = np.inf
        return np.sort(np.argpartition(distances, n_neighbours - 1)[:, :n_neighbours])

    neighbours = apply_in_batches(nearest_neighbours, np.arange(count), len(samples))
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
