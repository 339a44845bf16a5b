"""knn, lof and abod for every split, from one table of each row's nearest rows in each class."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from nusa.data.classes import ClassSplit
from nusa.detectors.abod import ABOD, angle_scores
from nusa.detectors.base import Detector
from nusa.detectors.knn import KNN
from nusa.detectors.lof import LOF, outlier_factor, reach_density
from nusa.support.arrays import Array, duplicate_ids, first_occurrences
from nusa.support.compiled import compiled
from nusa.support.logger import ProgressLogger
from nusa.support.neighbours import nearest
from nusa_experiments.evaluation.clock import work_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored
from nusa_experiments.fast.path import FastPath

MAX_TABLE_BYTES = 1.5e9
SHARED_FROM = 2  # splits that a row is in, on average; with fewer, each does better by itself
ENTRY_BYTES = 12  # a float64 distance and an int32 row


@dataclass
class Table:
    """Sorted distances and training rows (classes, queries, k)."""

    distances: Array
    rows: Array
    seconds: float = 0  # of making it, for each split

    def merged(
        self, classes: Array, queries: Array, k: int, identity: Array, apart: bool
    ) -> tuple[Array, Array]:
        """The k nearest within these classes. With `identity`, distinct; if `apart`, not at 0."""
        return _merge(self.distances, self.rows, classes, queries, k, identity, apart)


@dataclass
class Tables:
    """The tables: "all" rows for knn; "distinct" ones for lof and abod; "train" for lof."""

    classes: ClassSplit
    train_rows: Array  # the queries of the "train" table
    identity: Array
    tables: dict[str, Table] = field(default_factory=dict)

    def read_by(self, detector: Detector) -> list[Table]:
        """The table of its queries, and for lof that of the training rows."""
        name = "all" if isinstance(detector, KNN) and "all" in self.tables else "distinct"
        return [self.tables[n] for n in [name, *["train"] * isinstance(detector, LOF)]]

    @property
    def nbytes(self) -> int:
        return sum(table.rows.size * ENTRY_BYTES for table in self.tables.values())


class Neighbours(FastPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        # An encoder that learns is fitted for each split, and changes who is near.
        schema, scale = context.encoding
        if not isinstance(detector, KNN | LOF | ABOD) or scale == "standard" or schema.categorical:
            return False
        return not (np.isnan(context.train.x).any() or np.isnan(context.queries).any())

    def prepare(
        self, context: Context, jobs: Sequence[Job], logger: ProgressLogger
    ) -> Tables | None:
        detectors = [context.methods[name].build() for name in {job.method for job in jobs}]

        def depth(*kinds: type[Detector]) -> int:
            return max(
                (d.parameters.n_neighbors for d in detectors if isinstance(d, kinds)), default=0
            )

        x, y, queries = context.train.x, context.train.y, context.queries
        classes = tuple(sorted({value for job in jobs for value in job.split}))
        shared = Tables(classes, np.flatnonzero(np.isin(y, classes)), duplicate_ids(x))
        members = sum(np.isin(y, split).sum() for split in {job.split for job in jobs})
        if members < SHARED_FROM * len(shared.train_rows):
            return None
        wanted = {
            "all": (queries, depth(KNN)),
            # The query itself may be among the rows.
            "train": (x[shared.train_rows], depth(LOF) and depth(LOF) + 1),
            "distinct": (queries, max(depth(LOF), depth(ABOD) and depth(ABOD) + 1)),
        }
        if shared.identity.max() + 1 == len(x):  # without copies, one table serves all three
            wanted["distinct"] = queries, max(wanted.pop("all")[1], wanted["distinct"][1])
        if (
            sum(len(classes) * len(q) * k for q, k in wanted.values()) * ENTRY_BYTES
            > MAX_TABLE_BYTES
        ):
            logger.warning(
                "A shared neighbour table would be too large, so each split has its own."
            )
            return None
        for name, (asking, k) in wanted.items():
            if k:
                shape = len(classes), len(asking), k
                shared.tables[name] = Table(np.empty(shape), np.empty(shape, np.int32))

        labels, enough = y[shared.train_rows], np.full(len(shared.train_rows), np.inf)

        def fill(name: str, own: bool, position: int) -> None:
            """A training row's own class is in all its splits, so no farther row is ever read."""
            members, table = np.flatnonzero(y == classes[position]), shared.tables[name]
            rows = members if name == "all" else members[first_occurrences(x[members])]
            (asking, k), train = wanted[name], name == "train"
            chosen = (labels == classes[position]) == own if train else slice(None)
            near, found = nearest(asking[chosen], x[rows], k, enough[chosen] if train else np.inf)
            table.distances[position, chosen], table.rows[position, chosen] = near, rows[found]
            if own:
                enough[chosen] = near[:, -1]

        progress, done = logger.progress("Neighbour table"), 0
        progress(0, total := len(classes) * len(shared.tables))
        pool = ThreadPoolExecutor(context.threads)
        try:
            for name, table in shared.tables.items():
                start = work_seconds()
                with threadpool_limits(1):
                    if name == "train":
                        list(pool.map(partial(fill, name, True), range(len(classes))))
                    for _ in pool.map(partial(fill, name, False), range(len(classes))):
                        progress(done := done + 1, total)
                table.seconds = (work_seconds() - start) / len({job.split for job in jobs})
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return shared

    def run(
        self, context: Context, jobs: Sequence[Job], shared: Tables | None
    ) -> dict[Job, Scored]:
        done = {}
        for job in jobs:
            start = work_seconds()
            if shared and (scores := _score(context, job, shared)) is not None:
                tables = sum(table.seconds for table in shared.read_by(context.detector(job)))
                done[job] = Scored(scores, None, work_seconds() - start + tables)
        return done


def _score(context: Context, job: Job, shared: Tables) -> Array | None:
    detector, x, y = context.detector(job), context.train.x, context.train.y
    k, classes = detector.parameters.n_neighbors, np.searchsorted(shared.classes, job.split)
    queries, angles = np.arange(len(context.queries)), isinstance(detector, ABOD)
    with_copies = isinstance(detector, KNN) and "all" in shared.tables
    identity = shared.identity[: 0 if with_copies or shared.identity.max() + 1 == len(y) else None]
    table = shared.read_by(detector)[0]
    # One row beyond k must exist: with fewer, PyOD lowers k or fails, and the reference decides.
    known = np.isin(y, job.split)
    if len(np.unique(identity[known]) if len(identity) else y[known]) <= k:
        return None
    distances, rows = table.merged(classes, queries, k, identity, angles)
    if isinstance(detector, KNN):
        return distances[:, -1]
    if isinstance(detector, LOF):
        own = shared.tables["train"].merged(
            classes, np.flatnonzero(known[shared.train_rows]), k, identity, True
        )
        k_distances, densities = np.zeros((2, len(y)))
        k_distances[known] = own[0][:, -1]
        densities[known] = reach_density(*own, k_distances)
        return outlier_factor(distances, rows, k_distances, densities)
    return angle_scores(context.queries, x, rows)


@compiled
def _merge(
    distances: Array,
    rows: Array,
    classes: Array,
    queries: Array,
    k: int,
    identity: Array,
    apart: bool,
) -> tuple[Array, Array]:
    near, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int32)
    taken = np.empty(len(classes), np.int64)
    for i, q in enumerate(queries):
        taken[:] = 0
        count = 0
        while count < k:
            best, distance, row = -1, np.inf, 0
            for c in range(len(classes)):
                if taken[c] < distances.shape[2]:
                    d = distances[classes[c], q, taken[c]]
                    if d < distance or (d == distance and rows[classes[c], q, taken[c]] < row):
                        best, distance, row = c, d, rows[classes[c], q, taken[c]]
            if best < 0:
                raise ValueError("too few training rows")
            taken[best] += 1
            repeats = apart and distance == 0
            for j in range(count if len(identity) else 0):
                repeats |= identity[found[i, j]] == identity[row]
            if not repeats:
                near[i, count], found[i, count] = distance, row
                count += 1
    return near, found
