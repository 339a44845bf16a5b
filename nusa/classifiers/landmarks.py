"""Landmarks for the kernel head. None is a training row, since people pass model files around."""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.metric import Metric
from nusa.support.arrays import Array, apply_in_batches, first_occurrences, row_hashes
from nusa.support.errors import UnsuitableError

NEIGHBOURS = 4
POOL = 5000  # rows of a class among which neighbours are sought


class Landmarks(NamedTuple):
    points: Array  # (landmarks, columns)
    of_row: Array  # for each training row, the landmark that it seeded, or -1


def choose_landmarks(
    x: Array, y: Array, metric: Metric, most: int, rng: np.random.Generator
) -> Landmarks:
    """Up to `most`, evenly from the classes: each a row mixed with its nearest in its class."""
    members = [np.flatnonzero(y == label) for label in range(y.max() + 1)]
    pools = [rng.permutation(rows)[: max(POOL, most)] for rows in members]
    pools = [rows[first_occurrences(x[rows])] for rows in pools]
    # Failing a class with two different rows, rows of different classes are mixed.
    pools = [rows for rows in pools if len(rows) > 1] or [np.concatenate(pools)]
    if len(pools[0]) == 1:
        raise UnsuitableError("It needs two or more different training rows.")
    counts = _even_shares(np.array([len(rows) for rows in pools]), most)
    taken = [(rows, count) for rows, count in zip(pools, counts, strict=True) if count]
    points = np.concatenate([_mixed(metric.place(x[rows]), count, rng) for rows, count in taken])
    seeds = np.concatenate([rows[:count] for rows, count in taken])
    # Rows on a grid can mix to another row. Rounding must not hide that.
    trained = apply_in_batches(
        lambda rows: row_hashes(metric.place(rows).round(7)), x, 4 * x.shape[1]
    )
    new = ~np.isin(row_hashes(points.round(7)), trained)
    if not new.any():
        raise UnsuitableError("Its training rows all point one way, and leave it no landmark.")
    of_row = np.full(len(x), -1)
    of_row[seeds[new]] = np.arange(new.sum())
    return Landmarks(points[new], of_row)


def _even_shares(sizes: Array, total: int) -> Array:
    """Equal counts that add up to `total`, except that none passes its size."""
    counts = np.zeros_like(sizes)
    for served, index in enumerate(np.argsort(sizes, kind="stable")):
        counts[index] = min(sizes[index], (total - counts.sum()) // (len(sizes) - served))
    return counts


def _mixed(rows: Array, count: int, rng: np.random.Generator) -> Array:
    """Each of the first `count` rows mixed with its neighbours, with at most half its own."""
    k, lengths = min(NEIGHBOURS, len(rows) - 1), (rows**2).sum(1)

    def neighbours(seeds: Array) -> Array:
        distances = lengths - 2 * rows[seeds] @ rows.T
        distances[np.arange(len(seeds)), seeds] = np.inf
        return np.sort(np.argpartition(distances, k - 1)[:, :k])

    near = apply_in_batches(neighbours, np.arange(count), len(rows))
    own = rng.uniform(0.25, 0.5, (count, 1))
    others = np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(k), count), rows[near])
    return own * rows[:count] + (1 - own) * others
