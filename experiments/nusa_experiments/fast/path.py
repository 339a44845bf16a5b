"""The interface of a fast path: a quicker way to the scores of some methods in a run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from nusa.detectors.base import Detector
from nusa.support.arrays import Array
from nusa.support.logger import ProgressLogger
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored


class FastPath(ABC):
    """Gives the reference implementation's answers for a group of jobs, sooner."""

    @abstractmethod
    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether this path applies to the detector, with its parameters, in this run."""

    def prepare(self, context: Context, jobs: Sequence[Job], logger: ProgressLogger) -> Any:
        """Do the work that all tasks share, once. `run` gets the result as `shared`."""
        return None

    def stacks(self, shared: Any) -> bool:
        """Return whether one task should hold several class splits and methods."""
        return True

    @abstractmethod
    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        """Return the scores of the jobs. The reference runs any that are left out."""


class PerSplitPath(FastPath):
    """A quicker algorithm for one method on one class split at a time."""

    def stacks(self, shared: Any) -> bool:
        """Return False, since the jobs share no work."""
        return False

    @abstractmethod
    def score(self, detector: Any, x: Array, queries: Array) -> Array | None:
        """Return the scores of `queries` after fitting on `x`, or None to use the reference."""

    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        """Return the scores of the jobs, one at a time."""
        done = {}
        for job in jobs:
            start = cpu_seconds()
            samples = context.encoded(job.split)
            scores = self.score(context.detector(job), samples.x, samples.queries)
            if scores is not None:
                done[job] = Scored(scores, predicted=None, seconds=cpu_seconds() - start)
        return done
