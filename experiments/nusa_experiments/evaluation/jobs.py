"""A job, what it needs, and what comes of it. These travel between the driver and its workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nusa.classifiers.linear import LinearHead
from nusa.data.classes import ClassSplit
from nusa.data.dataset import DataSplit
from nusa.detectors.base import Detector
from nusa.pipeline import split_seed
from nusa.preprocessing.column_encoder import Encoding
from nusa.settings.methods import Method
from nusa.support.arrays import Array
from nusa_experiments.evaluation.metrics import Evaluation


class Job(NamedTuple):
    """One row of metrics.csv."""

    split: ClassSplit
    method: str
    seed: int


class Scored(NamedTuple):
    """A fitted method's verdict on the queries."""

    scores: Array
    predicted: Array | None
    seconds: float


@dataclass(frozen=True)
class Result:
    job: Job
    evaluation: Evaluation
    engine: str
    seconds: float
    scores: Array | None  # kept for named splits


class Failure(NamedTuple):
    job: Job
    message: str


Outcome = Result | Failure


@dataclass
class Context:
    """All that the jobs of a run share. It is sent to each worker once."""

    train: DataSplit
    queries: Array  # the evaluation rows, then the outside sets
    labels: Array  # of the evaluation rows
    outside: dict[str, int]  # the rows of each set
    encoding: Encoding
    methods: dict[str, Method]
    backbone_heads: dict[ClassSplit, LinearHead]
    engine: str = "fast"
    device: str = "cpu"
    keep_scores: bool = False
    threads: int = 1  # for what the driver prepares
    shared: dict[str, Any] = field(default_factory=dict)  # by fast path: what it prepared
    _latest: dict[ClassSplit, tuple[Array, Array, Array]] = field(default_factory=dict)

    def detector(self, job: Job) -> Detector:
        return self.methods[job.method].build(split_seed(job.seed, job.split))

    def known_rows(self, split: ClassSplit) -> tuple[Array, Array]:
        """The split's coded training rows, and their labels 0..k-1."""
        part = self.train.of(split)
        return part.x, np.searchsorted(split, part.y)

    def rows(self, split: ClassSplit) -> tuple[Array, Array, Array]:
        """Those rows encoded, their labels, and the queries encoded. Jobs share them."""
        if (rows := self._latest.get(split)) is None:
            self._latest = {}  # before the next are made, to spare memory
            x, y = self.known_rows(split)
            encoder = self.encoding.fit(x)
            self._latest = {split: (rows := (encoder(x), y, encoder(self.queries)))}
        return rows
