"""What travels between the driver and its workers."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nusa.arrays import Array
from nusa.detectors.base import Detector
from nusa.scaling import Scale, Scaler
from nusa_experiments.data.classes import Split
from nusa_experiments.data.dataset import Part
from nusa_experiments.methods import Method
from nusa_experiments.metrics import Evaluation
from nusa_experiments.splits import split_seed


class Job(NamedTuple):
    """One row of metrics.csv."""

    split: Split
    method: str
    seed: int


class Task(NamedTuple):
    """Jobs that one worker does together."""

    path: str | None  # the name of their fast path
    jobs: tuple[Job, ...]


class Scored(NamedTuple):
    """A fitted method's verdict on the evaluation rows."""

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
    """All that the tasks of a run share. It is sent to each worker once."""

    train: Part
    evaluation: Part
    scale: Scale
    methods: dict[str, Method]
    device: str = "cpu"
    keep_scores: bool = False
    threads: int = 1  # for what the driver prepares
    shared: dict[str, Any] = field(default_factory=dict)  # by fast path: what it prepared

    def detector(self, job: Job) -> Detector:
        return self.methods[job.method].build(split_seed(job.seed, job.split))

    def rows(self, split: Split, centre: bool = True) -> tuple[Array, Array, Array]:
        """The split's training rows, their labels 0..k-1, and all evaluation rows; scaled."""
        x, labels = self.train.of(split)
        queries = self.evaluation.x.astype(np.float64)
        if self.scale != "none":
            scaler = Scaler.fit(x, self.scale, centre)
            x, queries = scaler(x), scaler(queries)
        return x, np.searchsorted(split, labels), queries
