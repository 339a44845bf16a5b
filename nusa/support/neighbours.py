"""Exact nearest neighbours, in memory that is linear in the number of queries.

A float32 matrix product gives a lower bound on each squared distance. Only the samples that their
bound cannot rule out are measured, from their differences in float64, so the result is exact.
"""

from typing import NamedTuple

import numpy as np

from nusa.support.arrays import Array, Transform, float64_batches
from nusa.support.compiled import compiled_without_allocation, inlined
from nusa.support.moments import column_means

# The bounds between a batch of queries and a batch of samples stay in the CPU's cache.
QUERY_BATCH_SIZE = 256
SAMPLE_BATCH_SIZE = 768
VALUES_PER_CHUNK = 2**24  # of the samples that are in memory as float64 at a time
SCREEN_SIZE = 32  # samples that one vectorised comparison rules out together

# These keep scaled coordinates and their squares within the range of float32.
MAX_COORDINATE = 1e12
MIN_LIMIT = 1e-30
MAX_LIMIT = 1e38
RADIUS_MARGIN = 1.001  # so that rounding cannot exclude a sample at exactly the radius


class _Search(NamedTuple):
    """The state of a search: for each query, the nearest samples so far, in order."""

    queries: Array
    samples: Array  # a chunk of them
    first_index: int  # of that chunk among all samples
    squared_distances: Array  # (n_queries, k)
    indices: Array  # (n_queries, k)
    query_limits: Array  # float32: a sample whose bound is above its query's limit is not nearer
    sample_limits: Array  # the same array in a symmetric search, and otherwise −∞
    bound_scale: float  # turns a squared distance into the units of the bounds
    symmetric: bool  # the queries are the samples, and each pair is visited once


class _LowerBounds:
    """Float32 factors whose product is slack · (‖q‖² + ‖s‖²) − 2 q·s, a bound on ‖q − s‖².

    Coordinates are centred and divided by `unit`. The slack is below 1 by more than the product's
    rounding error. Clipping the coordinates of a far query only shortens its distances.
    """

    def __init__(self, samples: Array, transform: Transform | None) -> None:
        self.centre = column_means(samples, transform)
        batches = float64_batches(samples, transform)
        self.unit = max(float(np.abs(batch - self.centre).max()) for _, batch in batches) or 1.0
        relative_error = 4 * (samples.shape[1] + 4) * float(np.finfo(np.float32).eps)
        self.slack = 1 - relative_error

    def query_factor(self, queries: Array) -> Array:
        """Return the rows [q, slack · ‖q‖², 1]."""
        scaled, norms = self._scaled(queries)
        return np.hstack([scaled, norms, np.ones_like(norms)], dtype=np.float32)

    def sample_factor(self, samples: Array) -> Array:
        """Return the rows [−2 s, 1, slack · ‖s‖²]."""
        scaled, norms = self._scaled(samples)
        return np.hstack([-2 * scaled, np.ones_like(norms), norms], dtype=np.float32)

    def _scaled(self, x: Array) -> tuple[Array, Array]:
        scaled = np.clip((x - self.centre) / self.unit, -MAX_COORDINATE, MAX_COORDINATE)
        return scaled, self.slack * np.einsum("ij,ij->i", scaled, scaled)[:, None]


def nearest(
    queries: Array,
    samples: Array,
    k: int,
    within: Array | float = np.inf,
    transform: Transform | None = None,
) -> tuple[Array, Array]:
    """Return the distances and indices (n_queries, k) of each query's k nearest samples.

    The nearest comes first, and of equally near samples the one with the lower index. Samples
    beyond a query's radius in `within` may be left out. Where there are fewer than k samples, the
    distance is infinite and the index is −1. `transform` is applied to the samples first.
    """
    return _search(queries, samples, k, within, transform=transform, symmetric=False)


def nearest_others(samples: Array, k: int) -> tuple[Array, Array]:
    """Return `nearest` for each of the samples among the other samples."""
    return _search(samples, samples, k, np.inf, transform=None, symmetric=True)


def _search(
    queries: Array,
    samples: Array,
    k: int,
    radius: Array | float,
    *,
    transform: Transform | None,
    symmetric: bool,
) -> tuple[Array, Array]:
    """Search one chunk of the samples after another, so that they may be memory-mapped."""
    queries = np.ascontiguousarray(queries, dtype=np.float64)
    bounds = _LowerBounds(samples, transform)
    limits = np.clip((RADIUS_MARGIN * radius / bounds.unit) ** 2, MIN_LIMIT, MAX_LIMIT)
    query_limits = np.full(len(queries), limits, np.float32)
    squared_distances = np.full((len(queries), k), np.inf)
    indices = np.full((len(queries), k), -1, np.int32)
    chunk_size = len(samples) if symmetric else VALUES_PER_CHUNK // samples.shape[1]
    for first_index in range(0, len(samples), chunk_size):
        chunk = samples[first_index : first_index + chunk_size]
        chunk = np.ascontiguousarray(chunk if transform is None else transform(chunk), np.float64)
        search = _Search(
            queries=queries,
            samples=chunk,
            first_index=first_index,
            squared_distances=squared_distances,
            indices=indices,
            query_limits=query_limits,
            sample_limits=query_limits if symmetric else np.full(len(chunk), -np.inf, np.float32),
            bound_scale=bounds.unit**-2,
            symmetric=symmetric,
        )
        _visit_chunk(search, bounds)
    return np.sqrt(squared_distances, out=squared_distances), indices


def _visit_chunk(search: _Search, bounds: _LowerBounds) -> None:
    """Visit each batch of the chunk's samples for each batch of queries."""
    sample_factor = bounds.sample_factor(search.samples)
    for first_query in range(0, len(search.queries), QUERY_BATCH_SIZE):
        query_end = first_query + QUERY_BATCH_SIZE
        query_factor = bounds.query_factor(search.queries[first_query:query_end])
        candidates = sample_factor[:query_end] if search.symmetric else sample_factor
        for first_sample in range(0, len(candidates), SAMPLE_BATCH_SIZE):
            batch = candidates[first_sample : first_sample + SAMPLE_BATCH_SIZE]
            _visit_batch(search, query_factor @ batch.T, first_query, first_sample)


@compiled_without_allocation
def _visit_batch(search: _Search, bounds: Array, first_query: int, first_sample: int) -> None:
    """Measure the pairs that their `bounds` (queries, samples) do not rule out.

    A symmetric search pairs a query only with earlier samples, and updates both of a pair.
    """
    limits = search.query_limits
    sample_limits = search.sample_limits[first_sample:]
    for i in range(len(bounds)):
        query = first_query + i
        n_samples = bounds.shape[1]
        if search.symmetric:
            n_samples = min(n_samples, query - first_sample)
        for start in range(0, n_samples, SCREEN_SIZE):
            end = min(start + SCREEN_SIZE, n_samples)
            limit = limits[query]
            any_near = False
            # Unsigned indices spare numba's test for negative ones, so that the loop vectorises.
            for j in range(np.uint64(start), np.uint64(end)):
                any_near |= (bounds[i, j] <= limit) | (bounds[i, j] <= sample_limits[j])
            if not any_near:
                continue
            for position in range(start, end):
                if bounds[i, position] <= max(limits[query], sample_limits[position]):
                    _measure(search, query, first_sample + position)


@inlined
def _measure(search: _Search, query: int, sample: int) -> None:
    """Compute the exact distance of a pair, and offer the sample to the query."""
    squared_distance = 0.0
    for feature in range(search.samples.shape[1]):
        squared_distance += (search.queries[query, feature] - search.samples[sample, feature]) ** 2
    _offer(search, query, sample, squared_distance)
    if search.symmetric:
        _offer(search, sample, query, squared_distance)


@inlined
def _offer(search: _Search, query: int, sample: int, squared_distance: float) -> None:
    """Insert the sample among the query's neighbours if it is near enough, and lower the limit."""
    distances = search.squared_distances
    last = distances.shape[1] - 1
    if squared_distance < distances[query, last]:
        place = last
        while place > 0 and distances[query, place - 1] > squared_distance:
            distances[query, place] = distances[query, place - 1]
            search.indices[query, place] = search.indices[query, place - 1]
            place -= 1
        distances[query, place] = squared_distance
        search.indices[query, place] = search.first_index + sample
        limit = distances[query, last] * search.bound_scale + MIN_LIMIT
        search.query_limits[query] = min(search.query_limits[query], limit)
