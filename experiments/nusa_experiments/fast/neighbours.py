"""The fast path of `knn`, `lof` and `abod`: neighbour tables that all class splits share."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits

from nusa.data.classes import ClassSplit
from nusa.detectors.abod import ABOD, angle_scores
from nusa.detectors.base import Detector
from nusa.detectors.knn import KNN
from nusa.detectors.lof import LOF, outlier_factor, reach_density
from nusa.support.arrays import Array, duplicate_ids, first_occurrences
from nusa.support.logger import ProgressLogger
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored
from nusa_experiments.fast.neighbour_table import BYTES_PER_ENTRY, NeighbourTable, TableFiller
from nusa_experiments.fast.path import FastPath

MAX_TABLE_BYTES = 1.5e9
# If a training sample is in fewer class splits than this, on average, sharing saves no time.
MIN_SPLITS_PER_SAMPLE = 2


class TableKind(Enum):
    """Whose neighbours a table holds, and among which training samples."""

    WITH_DUPLICATES = auto()  # the queries', among all; for knn, if the samples have duplicates
    TRAINING = auto()  # the training samples', among the distinct ones; for lof
    DISTINCT = auto()  # the queries', among the distinct ones


@dataclass
class SharedTables:
    """The neighbour tables of a run."""

    classes: ClassSplit  # the classes of all splits, in the tables' order
    train_indices: Array  # the training samples of those classes: the TRAINING table's queries
    duplicate_ids: Array | None  # of all training samples; None if they are all distinct
    tables: dict[TableKind, NeighbourTable] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """The memory that the tables take."""
        return sum(table.indices.size * BYTES_PER_ENTRY for table in self.tables.values())

    def query_kind(self, detector: Detector) -> TableKind:
        """Return the kind of table that has the queries' neighbours for this detector."""
        if isinstance(detector, KNN) and self.duplicate_ids is not None:
            return TableKind.WITH_DUPLICATES
        return TableKind.DISTINCT

    def seconds_per_split(self, detector: Detector) -> float:
        """Return one class split's share of the time spent on the tables that a detector reads."""
        seconds = self.tables[self.query_kind(detector)].seconds_per_split
        if isinstance(detector, LOF):
            seconds += self.tables[TableKind.TRAINING].seconds_per_split
        return seconds


class Neighbours(FastPath):
    """Exact neighbours for every class split, from one search in each class."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector uses neighbours, and distances are equal in all splits."""
        if not isinstance(detector, KNN | LOF | ABOD):
            return False
        # Scaling, category encoding and imputation are fitted to each class split.
        if context.scale == "standard" or context.schema.categorical:
            return False
        return not (np.isnan(context.train.x).any() or np.isnan(context.queries).any())

    def prepare(
        self, context: Context, jobs: Sequence[Job], logger: ProgressLogger
    ) -> SharedTables | None:
        """Return the filled tables, or None if they would save no time or be too large."""
        y = context.train.y
        splits = {job.split for job in jobs}
        classes = tuple(sorted(set().union(*splits)))
        train_indices = np.flatnonzero(np.isin(y, classes))
        n_uses = sum(np.isin(y, split).sum() for split in splits)
        if n_uses < MIN_SPLITS_PER_SAMPLE * len(train_indices):
            return None

        ids = duplicate_ids(context.train.x)
        has_duplicates = ids.max() + 1 < len(ids)
        shared = SharedTables(
            classes=classes,
            train_indices=train_indices,
            duplicate_ids=ids if has_duplicates else None,
        )
        detectors = [context.methods[name].build() for name in {job.method for job in jobs}]
        shapes = _table_shapes(shared, detectors, len(context.queries))
        if sum(map(math.prod, shapes.values())) * BYTES_PER_ENTRY > MAX_TABLE_BYTES:
            logger.warning(
                "A shared neighbour table would be too large, so each class split searches for "
                "its own neighbours."
            )
            return None
        shared.tables = {kind: NeighbourTable.empty(*shape) for kind, shape in shapes.items()}
        _fill_tables(shared, context, len(splits), logger)
        return shared

    def stacks(self, shared: SharedTables | None) -> bool:
        """Return whether there are tables. Without them, each job is a slow search of its own."""
        return shared is not None

    def run(
        self, context: Context, jobs: Sequence[Job], shared: SharedTables | None
    ) -> dict[Job, Scored]:
        """Return the scores of the jobs that the tables can serve."""
        if shared is None:
            return {}
        results = {}
        for job in jobs:
            start = cpu_seconds()
            if context.scale != "embedding" and _has_corrupt_cells(context, job.split):
                continue  # cleaning them changes the distances
            detector = context.detector(job)
            scores = _score(context, detector, job.split, shared)
            if scores is not None:
                seconds = cpu_seconds() - start + shared.seconds_per_split(detector)
                results[job] = Scored(scores=scores, predicted=None, seconds=seconds)
        return results


def _has_corrupt_cells(context: Context, split: ClassSplit) -> bool:
    return context.corrupt_cells(*context.training_samples(split)).changes_samples


def _table_shapes(
    shared: SharedTables, detectors: list[Detector], n_queries: int
) -> dict[TableKind, tuple[int, int, int]]:
    """Return (n_classes, n_queries, k) for each table that the detectors need."""
    depths = dict.fromkeys(TableKind, 0)
    for detector in detectors:
        k = detector.parameters.n_neighbors
        kind = shared.query_kind(detector)
        # abod, and lof for a training sample, skip a neighbour that is equal to the query.
        depths[kind] = max(depths[kind], k + 1 if isinstance(detector, ABOD) else k)
        if isinstance(detector, LOF):
            depths[TableKind.TRAINING] = max(depths[TableKind.TRAINING], k + 1)
    lengths = dict.fromkeys(TableKind, n_queries) | {TableKind.TRAINING: len(shared.train_indices)}
    return {kind: (len(shared.classes), lengths[kind], k) for kind, k in depths.items() if k > 0}


def _fill_tables(
    shared: SharedTables, context: Context, n_splits: int, logger: ProgressLogger
) -> None:
    """Fill the tables, with the classes spread over the run's threads."""
    x = context.train.x
    y = context.train.y
    progress = logger.progress("Neighbour table")
    n_searches = len(shared.classes) * len(shared.tables)
    n_done = count(1)
    progress(0, n_searches)
    pool = ThreadPoolExecutor(context.threads)
    try:
        for kind, table in shared.tables.items():
            start = cpu_seconds()
            members = [np.flatnonzero(y == label) for label in shared.classes]
            if kind != TableKind.WITH_DUPLICATES and shared.duplicate_ids is not None:
                members = [indices[first_occurrences(x[indices])] for indices in members]
            filler = TableFiller(
                table=table,
                x=x,
                class_members=members,
                pool=pool,
                on_class_done=lambda: progress(next(n_done), n_searches),
            )
            with threadpool_limits(1):
                if kind == TableKind.TRAINING:
                    positions = np.searchsorted(shared.classes, y[shared.train_indices])
                    filler.fill_for_training_samples(x[shared.train_indices], positions)
                else:
                    filler.fill(context.queries)
            table.seconds_per_split = (cpu_seconds() - start) / n_splits
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C takes effect at once


def _score(
    context: Context, detector: Detector, split: ClassSplit, shared: SharedTables
) -> Array | None:
    """Return the queries' scores for one class split, or None if it has too few samples."""
    k = detector.parameters.n_neighbors
    kind = shared.query_kind(detector)
    ids = None if kind == TableKind.WITH_DUPLICATES else shared.duplicate_ids
    is_known = np.isin(context.train.y, split)
    n_samples = is_known.sum() if ids is None else len(np.unique(ids[is_known]))
    if n_samples <= k:  # PyOD then lowers k or fails, so the detector itself decides
        return None

    classes = np.searchsorted(shared.classes, split)
    queries = np.arange(len(context.queries))
    distances, neighbours = shared.tables[kind].merge(
        classes, queries, k, duplicate_ids=ids, skip_equal=isinstance(detector, ABOD)
    )
    if isinstance(detector, KNN):
        return distances[:, -1]
    if isinstance(detector, ABOD):
        return angle_scores(context.queries, context.train.x, neighbours)
    k_distances, densities = _fit_lof(shared, classes, is_known, k)
    return outlier_factor(distances, neighbours, k_distances, densities)


def _fit_lof(shared: SharedTables, classes: Array, is_known: Array, k: int) -> tuple[Array, Array]:
    """Return the k-distance and the density of each training sample, or 0 if it is not known."""
    queries = np.flatnonzero(is_known[shared.train_indices])
    distances, neighbours = shared.tables[TableKind.TRAINING].merge(
        classes, queries, k, duplicate_ids=shared.duplicate_ids, skip_equal=True
    )
    k_distances = np.zeros(len(is_known))
    k_distances[is_known] = distances[:, -1]
    densities = np.zeros(len(is_known))
    densities[is_known] = reach_density(distances, neighbours, k_distances)
    return k_distances, densities
