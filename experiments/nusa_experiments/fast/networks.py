"""The network methods of many splits: each distinct net is trained once, in a stack."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from nusa.classifiers.compiled_trainer import train_compiled
from nusa.classifiers.training import Training, Weights
from nusa.detectors.base import Detector
from nusa.detectors.on_head import LogitDetector, NetworkDetector
from nusa.support.arrays import Array
from nusa_experiments.evaluation.clock import work_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored
from nusa_experiments.fast.network_stack import train_stacked
from nusa_experiments.fast.path import FastPath


def _trained(trainings: Sequence[Training], device: str) -> list[Weights[Array] | None]:
    """Train nets of one shape. A CPU does best to take them in turn, each within its cache."""
    if (
        device.startswith("cuda") and len({training.x.shape[1] for training in trainings}) == 1
    ):  # MPS has no float64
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
            if isinstance(detector, LogitDetector) and job.split in context.backbone_heads:
                continue  # there is nothing to train
            stack = stacks[detector.new_head().hyperparameters, len(job.split)]
            stack.setdefault((job.split, job.seed), []).append((job, detector))

        done, rows_of = {}, cache(context.rows)
        for stack in stacks.values():
            start = work_seconds()
            firsts = [users[0] for users in stack.values()]
            rows = [rows_of(job.split) for job, _ in firsts]
            heads = [detector.new_head() for _, detector in firsts]
            trainings = [h.training(x, y) for h, (x, y, _) in zip(heads, rows, strict=True)]
            nets = _trained(trainings, context.device)
            seconds_each = (work_seconds() - start) / len(nets)
            for users, head, net, (x, y, queries) in zip(
                stack.values(), heads, nets, rows, strict=True
            ):
                if net is None:
                    continue
                head.weights = net
                for job, detector in users:
                    start = work_seconds()
                    detector.fit(x, y, head)
                    verdict = detector.outlier_score(queries), detector.predict(queries)
                    done[job] = Scored(*verdict, seconds_each + work_seconds() - start)
        return done
