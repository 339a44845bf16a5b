"""The network methods of many splits: each distinct net is trained once, in a stack."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nusa.arrays import Array
from nusa.detectors.base import Detector
from nusa.detectors.network import NetworkDetector
from nusa.network import Weights
from nusa.training import Training, train
from nusa_experiments.clock import work_seconds
from nusa_experiments.fast.network_kernel import train_compiled
from nusa_experiments.fast.network_stack import train_stacked
from nusa_experiments.fast.path import FastPath
from nusa_experiments.tasks import Context, Job, Scored


def train_one(training: Training) -> Weights[Array]:
    """Train a single net as quickly as the CPU can."""
    return train_compiled(training) or train(training)


def train_stack(trainings: Sequence[Training], device: str) -> list[Weights[Array] | None]:
    """Train nets of one shape. A CPU does best to take them in turn, each within its cache."""
    if device.startswith("cuda"):  # MPS has no float64
        return train_stacked(trainings, device)
    return [train_compiled(training) for training in trainings]


class Networks(FastPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, NetworkDetector)

    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        # Stacks of nets of one shape; for each net, the jobs that score with it.
        stacks: dict[object, dict[object, list[tuple[Job, NetworkDetector]]]] = defaultdict(dict)
        for job in jobs:
            detector = context.detector(job)
            assert isinstance(detector, NetworkDetector)
            stack = stacks[detector.recipe, len(job.split)]
            stack.setdefault((job.split, job.seed), []).append((job, detector))

        done = {}
        for stack in stacks.values():
            start = work_seconds()
            firsts = [users[0] for users in stack.values()]
            rows = [context.rows(job.split) for job, _ in firsts]
            trainings = [d.training(x, y) for (_, d), (x, y, _) in zip(firsts, rows, strict=True)]
            nets = train_stack(trainings, context.device)
            seconds_each = (work_seconds() - start) / len(nets)
            for users, net, (x, y, queries) in zip(stack.values(), nets, rows, strict=True):
                if net is None:
                    continue
                for job, detector in users:
                    start = work_seconds()
                    detector.adopt(net, x, y)
                    verdict = detector.outlier_score(queries), detector.predict(queries)
                    done[job] = Scored(*verdict, seconds_each + work_seconds() - start)
        return done
