"""Exact nearest neighbours in memory that is linear in the rows."""

import numpy as np

from nusa.arrays import Array
from nusa.compiled import kernel

QUERY_BLOCK, ROW_BLOCK = 256, 768  # their products stay in the CPU's cache
SCREEN = 32  # rows that are ruled out together


def nearest(queries: Array, rows: Array, k: int, skip: Array | None = None) -> tuple[Array, Array]:
    """Distances and indices (queries, k) of the nearest rows, nearest first, ties by index.

    `skip` gives for each query one row that does not count, or -1. Where there are fewer than k
    rows, the distance is infinite and the index -1.

    A float32 matrix product bounds each distance from below. Only rows that the bound cannot
    rule out are measured, from their differences in float64, so the result is exact.
    """
    queries, rows = (np.ascontiguousarray(a, dtype=np.float64) for a in (queries, rows))
    skip = np.full(len(queries), -1) if skip is None else skip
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

    right = lifted(rows, -2, -1)
    squared = np.full((len(queries), k), np.inf)
    index = np.full((len(queries), k), -1, np.int32)
    for start in range(0, len(queries), QUERY_BLOCK):
        block = slice(start, start + QUERY_BLOCK)
        left = lifted(queries[block], 1, -2)
        for first in range(0, len(rows), ROW_BLOCK):
            bounds = left @ right[first : first + ROW_BLOCK].T
            _admit(bounds, unit**-2, queries[block], rows, first, skip[block],
                   squared[block], index[block])  # fmt: skip
    return np.sqrt(squared, out=squared), index


@kernel
def _admit(
    bounds: Array,
    to_bound: float,
    queries: Array,
    rows: Array,
    first: int,
    skip: Array,
    squared: Array,
    index: Array,
) -> None:
    """Insert each row from `first` on into the sorted lists of the queries that it is near to."""
    last = squared.shape[1] - 1
    for q in range(len(queries)):
        query, best, found = queries[q], squared[q], index[q]
        limit = np.float32(best[last] * to_bound + 1e-30)
        for start in range(0, bounds.shape[1], SCREEN):
            group = bounds[q, start : start + SCREEN]
            any_near = False
            for j in range(len(group)):
                any_near |= group[j] <= limit
            if not any_near:
                continue
            for j in range(len(group)):
                r = first + start + j
                if group[j] > limit or r == skip[q]:
                    continue
                distance = 0.0
                for c in range(len(query)):
                    distance += (query[c] - rows[r, c]) ** 2
                if distance < best[last]:
                    place = last
                    while place and best[place - 1] > distance:
                        best[place], found[place] = best[place - 1], found[place - 1]
                        place -= 1
                    best[place], found[place] = distance, r
                    limit = np.float32(best[last] * to_bound + 1e-30)
