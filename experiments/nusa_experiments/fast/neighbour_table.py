"""A table of each query's nearest training samples in each class, which all class splits share.

The neighbours within a class split are found by merging the sorted lists of its classes.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array
from nusa.support.compiled import compiled_without_allocation, inlined
from nusa.support.neighbours import nearest

BYTES_PER_ENTRY = 12  # a float64 distance and an int32 index
NO_LIST = -1


@dataclass
class NeighbourTable:
    """Sorted distances, and indices of training samples, each (n_classes, n_queries, k)."""

    distances: Array
    indices: Array
    seconds_per_split: float = 0  # the time that filling it took, divided among the class splits

    @classmethod
    def empty(cls, n_classes: int, n_queries: int, k: int) -> Self:
        """Return a table to be filled."""
        shape = (n_classes, n_queries, k)
        return cls(distances=np.empty(shape), indices=np.empty(shape, np.int32))

    def merge(
        self, classes: Array, queries: Array, k: int, duplicate_ids: Array | None, skip_equal: bool
    ) -> tuple[Array, Array]:
        """Return the distances and indices (n_queries, k) of the k nearest within some classes.

        `classes` and `queries` are positions in the table. Samples with the same number in
        `duplicate_ids` count once. With `skip_equal`, a sample equal to the query does not count.
        """
        if duplicate_ids is None:
            duplicate_ids = np.empty(0, np.intp)
        lists = _SortedLists(
            distances=self.distances,
            indices=self.indices,
            classes=classes,
            n_taken=np.zeros(len(classes), np.int64),
        )
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), np.int32)
        _merge(lists, queries, duplicate_ids, skip_equal, out=(distances, indices))
        return distances, indices


@dataclass
class TableFiller:
    """Fills a table from the training samples `x`, with one task of the `pool` for each class."""

    table: NeighbourTable
    x: Array
    class_members: list[Array]  # for each class of the table, the indices in `x` to search
    pool: Executor
    on_class_done: Callable[[], None]

    def fill(self, queries: Array) -> None:
        """Find each query's neighbours in each class."""
        self._for_each_class(partial(self._search, queries=queries, chosen=slice(None)))

    def fill_for_training_samples(self, queries: Array, query_classes: Array) -> None:
        """Do the same for queries from `x`, whose classes are given as positions in the table.

        A query's own class is in every class split that has the query. So no sample is needed
        that is farther than its last neighbour there, which shortens the other searches.
        """
        radii = np.full(len(queries), np.inf)

        def search_own_class(position: int) -> None:
            chosen = query_classes == position
            self._search(position, queries, chosen)
            radii[chosen] = self.table.distances[position, chosen, -1]

        def search_other_class(position: int) -> None:
            chosen = query_classes != position
            self._search(position, queries, chosen, radii[chosen])

        list(self.pool.map(search_own_class, range(len(self.class_members))))
        self._for_each_class(search_other_class)

    def _for_each_class(self, search: Callable[[int], None]) -> None:
        for _ in self.pool.map(search, range(len(self.class_members))):
            self.on_class_done()

    def _search(
        self, position: int, queries: Array, chosen: Array | slice, radii: Array | float = np.inf
    ) -> None:
        """Fill in the neighbours of the `chosen` queries in one class."""
        members = self.class_members[position]
        k = self.table.indices.shape[-1]
        distances, found = nearest(queries[chosen], self.x[members], k, within=radii)
        self.table.distances[position, chosen] = distances
        self.table.indices[position, chosen] = members[found]


class _SortedLists(NamedTuple):
    """A table's lists for the classes of one class split, while they are merged."""

    distances: Array
    indices: Array
    classes: Array
    n_taken: Array  # from each class's list, for the current query


@compiled_without_allocation
def _merge(
    lists: _SortedLists,
    queries: Array,
    duplicate_ids: Array,
    skip_equal: bool,
    out: tuple[Array, Array],
) -> None:
    """Write the result of `NeighbourTable.merge` to `out`. `duplicate_ids` may be empty."""
    merged_distances, merged_indices = out
    for i in range(len(queries)):
        lists.n_taken.fill(0)
        n_merged = 0
        while n_merged < merged_indices.shape[1]:
            distance, index = _take_nearest(lists, queries[i])
            skip = skip_equal and distance == 0
            if len(duplicate_ids) > 0:
                for j in range(n_merged):
                    skip |= duplicate_ids[merged_indices[i, j]] == duplicate_ids[index]
            if not skip:
                merged_distances[i, n_merged] = distance
                merged_indices[i, n_merged] = index
                n_merged += 1


@inlined
def _take_nearest(lists: _SortedLists, query: int) -> tuple[float, int]:
    """Return the distance and index of the nearest sample not yet taken, ties by index."""
    best_list = NO_LIST
    best_distance = np.inf
    best_index = 0
    for number in range(len(lists.classes)):
        if lists.n_taken[number] == lists.distances.shape[2]:
            continue
        entry = (lists.classes[number], query, lists.n_taken[number])
        distance = lists.distances[entry]
        if distance < best_distance or (
            distance == best_distance and lists.indices[entry] < best_index
        ):
            best_list = number
            best_distance = distance
            best_index = lists.indices[entry]
    if best_list == NO_LIST:
        raise ValueError("too few training samples")
    lists.n_taken[best_list] += 1
    return best_distance, best_index
