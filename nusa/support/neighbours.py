"""Exact nearest neighbours in memory that is linear in the rows.

A float32 matrix product bounds each distance from below. Only rows that the bound cannot rule out
are measured, from their differences in float64, so the result is exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from nusa.support.arrays import Array
from nusa.support.compiled import compiled

QUERY_BLOCK, ROW_BLOCK = 256, 768  # their products stay in the CPU's cache
SCREEN = 32  # rows that are ruled out together


class _Lists(NamedTuple):
    """For each query its nearest rows so far, in order."""

    squared: Array  # (queries, k)
    rows: Array
    limits: Array  # (queries,), float32: the bound that a nearer row cannot pass
    to_bound: float  # from a squared distance


def nearest(
    queries: Array, rows: Array, k: int, within: Array | float = np.inf
) -> tuple[Array, Array]:
    """Distances and indices (queries, k) of the nearest rows, nearest first, ties by index.

    Rows beyond a query's distance in `within` may be left out. Where there are fewer than k rows,
    the distance is infinite and the index -1.
    """
    return _search(queries, rows, k, within, mutual=False)


def nearest_others(rows: Array, k: int) -> tuple[Array, Array]:
    """The same for each of the rows among the others. Each pair is looked at once."""
    return _search(rows, rows, k, np.inf, mutual=True)


def _search(
    queries: Array, rows: Array, k: int, within: Array | float, mutual: bool
) -> tuple[Array, Array]:
    queries, rows = (np.ascontiguousarray(a, dtype=np.float64) for a in (queries, rows))
    centre = rows.mean(0)
    unit = float(np.abs(rows - centre).max()) or 1.0
    slack = 1 - 4 * (rows.shape[1] + 4) * float(np.finfo(np.float32).eps)

    def lifted(x: Array, factor: float, length_column: int) -> Array:
        """Rows whose dot product is slack (‖q‖² + ‖r‖²) − 2 q·r. Clipping only shortens it."""
        scaled = np.clip((x - centre) / unit, -1e12, 1e12)
        out = np.ones((len(x), x.shape[1] + 2), np.float32)
        out[:, :-2] = factor * scaled
        out[:, length_column] = slack * np.einsum("ij,ij->i", scaled, scaled)
        return out

    right, shape = lifted(rows, -2, -1), (len(queries), k)
    limits = np.full(len(queries), np.clip((1.001 * within / unit) ** 2, 1e-30, 1e38), np.float32)
    lists = _Lists(np.full(shape, np.inf), np.full(shape, -1, np.int32), limits, unit**-2)
    for start in range(0, len(queries), QUERY_BLOCK):
        left = lifted(queries[start : start + QUERY_BLOCK], 1, -2)
        wanted = right[: start + len(left)] if mutual else right
        for first in range(0, len(wanted), ROW_BLOCK):
            bounds = left @ wanted[first : first + ROW_BLOCK].T
            _admit(bounds, start, first, queries, rows, lists, mutual)
    return np.sqrt(lists.squared, out=lists.squared), lists.rows


@compiled
def _admit(
    bounds: Array, start: int, first: int, queries: Array, rows: Array, lists: _Lists, mutual: bool
) -> None:
    """Offer the rows from `first` on to the queries from `start` on.

    If `mutual`, only those before a query are offered to it, and it is offered to them in turn.
    """
    squared, index, limits, to_bound = lists
    theirs = limits[first:] if mutual else np.full(bounds.shape[1], -np.inf, np.float32)
    for i in range(len(bounds)):
        q = start + i
        count = min(bounds.shape[1], q - first) if mutual else bounds.shape[1]
        for group in range(0, count, SCREEN):
            screened, limit = (
                range(np.uint64(group), np.uint64(min(group + SCREEN, count))),
                limits[q],
            )
            any_near = False
            for j in screened:
                any_near |= (bounds[i, j] <= limit) | (bounds[i, j] <= theirs[j])
            if not any_near:
                continue
            for r in range(first + group, first + min(group + SCREEN, count)):
                if bounds[i, r - first] > max(limits[q], theirs[r - first]):
                    continue
                distance = 0.0
                for c in range(rows.shape[1]):
                    distance += (queries[q, c] - rows[r, c]) ** 2
                last = _insert(squared, index, q, r, distance)
                limits[q] = min(limits[q], last * to_bound + 1e-30)
                if mutual:
                    limits[r] = _insert(squared, index, r, q, distance) * to_bound + 1e-30


@partial(compiled, forceinline=True)
def _insert(squared: Array, index: Array, query: int, row: int, distance: float) -> float:
    """Put the row in the query's list if it is near enough. Gives the list's last distance."""
    place = last = squared.shape[1] - 1
    if distance < squared[query, last]:
        while place and squared[query, place - 1] > distance:
            squared[query, place] = squared[query, place - 1]
            index[query, place] = index[query, place - 1]
            place -= 1
        squared[query, place], index[query, place] = distance, row
    return squared[query, last]
