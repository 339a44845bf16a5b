"""A job, its data and its result, which travel between the driver and its workers."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nusa.classifiers.linear import LinearHead
from nusa.data.batch import Batch
from nusa.data.classes import ClassSplit
from nusa.data.dataset import DataSplit
from nusa.detectors.base import Detector
from nusa.io.limits import MAX_CELLS
from nusa.io.options import Scale
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.schema import Schema
from nusa.settings.methods import Method
from nusa.support.arrays import Array
from nusa.support.hashing import split_seed
from nusa_experiments.evaluation.metrics import JobMetrics


class Job(NamedTuple):
    """One method on one class split with one seed: a row of metrics.csv."""

    split: ClassSplit
    method: str
    seed: int


class Scored(NamedTuple):
    """A fitted method's answers for the queries, and the CPU time that they took."""

    scores: Array
    predicted: Array | None  # class indices, if the method classifies
    seconds: float
    patch_scores: Array | None = None  # if the method has them, and the run has masks


@dataclass(frozen=True)
class Result:
    """The metrics of a job that succeeded."""

    job: Job
    evaluation: JobMetrics
    engine: str  # "fast" or "reference"
    seconds: float
    scores: Array | None  # of each query, if the run keeps them


class Failure(NamedTuple):
    """A job that raised an error."""

    job: Job
    message: str


Outcome = Result | Failure


class EncodedSplit(NamedTuple):
    """The samples of one class split, after the encoder."""

    x: Array  # the training samples of its known classes
    y: Array  # their labels, from 0 to n_known − 1
    queries: Array


@dataclass
class Context:
    """All that the jobs of a run share. It is sent to each worker once."""

    train: DataSplit
    queries: Array  # the samples to score: the evaluation split, then the OOD sets
    labels: Array  # of the evaluation split
    ood_sizes: dict[str, int]  # the number of samples in each OOD set
    schema: Schema
    scale: Scale
    methods: dict[str, Method]
    backbone_heads: dict[ClassSplit, LinearHead]
    query_layers: dict[str, Array] = field(default_factory=dict)  # if a method reads layers
    ood_masks: dict[str, Array] = field(default_factory=dict)  # as in a `Dataset`
    engine: str = "fast"
    keep_scores: bool = False
    threads: int = 1  # for the driver's own work, and for tasks that no other process can share
    shared: dict[str, Any] = field(default_factory=dict)  # what each fast path prepared
    _cache: dict[ClassSplit, EncodedSplit] = field(default_factory=dict)

    @property
    def is_too_large_to_copy(self) -> bool:
        """Whether the training samples are past the limit on cells, and so memory-mapped."""
        return self.train.x.size > MAX_CELLS

    def detector(self, job: Job) -> Detector:
        """Return the job's unfitted detector."""
        return self.methods[job.method].build(split_seed(job.seed, job.split))

    def training_samples(self, split: ClassSplit) -> tuple[Array, Array]:
        """Return the training samples of the known classes, and their labels from 0."""
        known = replace(self.train, layers={}).select_classes(split)
        return known.x, np.searchsorted(split, known.y)

    def training_batch(self, split: ClassSplit) -> tuple[Batch, Array]:
        """Return the same as a batch, with the layers that the queries have too."""
        layers = {name: self.train.layers[name] for name in self.query_layers}
        known = replace(self.train, layers=layers).select_classes(split)
        return Batch(known.x, layers=known.layers), np.searchsorted(split, known.y)

    def corrupt_cells(self, x: Array, y: Array) -> CorruptCells:
        """Return the corrupt cells that the pipeline would find in these training samples."""
        return CorruptCells().fit(x, y, self.schema, embeddings=self.scale == "embedding")

    def encoded(self, split: ClassSplit) -> EncodedSplit:
        """Return the class split's samples as the pipeline encodes them. The last is cached."""
        if split not in self._cache:
            self._cache = {}  # frees the last split's memory before the next one's is taken
            x, y = self.training_samples(split)
            corrupt_cells = self.corrupt_cells(x, y)
            x = corrupt_cells.repair(corrupt_cells.transform(x))
            encoder = ColumnEncoder(self.scale).fit(x, y, self.schema)
            queries = encoder.transform(corrupt_cells.transform(self.queries))
            encoded = EncodedSplit(encoder.transform(x), y, queries)
            self._cache = {split: encoded}
        return self._cache[split]
