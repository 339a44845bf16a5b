"""Squared Euclidean distances between samples, by a matrix product in NumPy."""

from functools import partial

import numpy as np

from nusa.support.arrays import Array, Transform, batch_slices

N_PROBES = 500


def squared_distances(a: Array, b: Array) -> Array:
    """Return ‖a_i − b_j‖² for all pairs of rows, as ‖a_i‖² + ‖b_j‖² − 2 a_i·b_j in one product."""
    return squared_distances_to(b)(a)


def squared_distances_to(b: Array) -> Transform:
    """Return `squared_distances` as a function of `a` alone, with the work on `b` done once."""
    right = np.column_stack([-2 * b, np.ones(len(b)), (b * b).sum(axis=1)])
    return partial(_multiply_extended, right=right)


def _multiply_extended(a: Array, right: Array) -> Array:
    return np.column_stack([a, (a * a).sum(axis=1), np.ones(len(a))]) @ right.T


def nearest_other_sample(x: Array) -> tuple[Array, Array]:
    """Return, for the first `N_PROBES` samples, the nearest other one and its squared distance."""
    probes = np.arange(min(N_PROBES, len(x)))
    nearest = []
    for batch in batch_slices(len(probes), values_per_row=len(x)):
        rows = probes[batch]
        squared = squared_distances(x[rows], x)
        squared[np.arange(len(rows)), rows] = np.inf
        nearest.append(squared.argmin(axis=1))
    indices = np.concatenate(nearest)
    return indices, ((x[probes] - x[indices]) ** 2).sum(axis=1)
