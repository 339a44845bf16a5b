"""What a fast path provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from nusa.detectors.base import Detector
from nusa.support.arrays import Array
from nusa.support.logger import ProgressLogger
from nusa_experiments.evaluation.clock import work_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored


class FastPath(ABC):
    """Gives the reference's answer for a group of jobs, sooner."""

    stacks = True  # whether a task should hold several splits and methods

    @abstractmethod
    def serves(self, detector: Detector, context: Context) -> bool:
        """Whether this path is for the detector, with its parameters, in this run."""

    def prepare(self, context: Context, jobs: Sequence[Job], logger: ProgressLogger) -> Any:
        """Work that the driver does once for all tasks."""
        return None

    @abstractmethod
    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        """The scores of the jobs. The reference runs those that are left out."""


class PerSplitPath(FastPath):
    """A quicker algorithm for one split at a time."""

    stacks = False

    @abstractmethod
    def score(self, detector: Any, x: Array, queries: Array) -> Array | None:
        """The scores of `queries` after fitting on `x`, or None where the reference must run."""

    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        done = {}
        for job in jobs:
            start = work_seconds()
            x, _, queries = context.rows(job.split)
            if (scores := self.score(context.detector(job), x, queries)) is not None:
                done[job] = Scored(scores, None, work_seconds() - start)
        return done
