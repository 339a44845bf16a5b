"""The fast path of the methods that read the paper's network: each network is trained only once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from nusa.classifiers.compiled_trainer import train_compiled
from nusa.classifiers.training import Training, Weights
from nusa.data.classes import ClassSplit
from nusa.detectors.base import Detector
from nusa.detectors.classifier_based import LastLayerDetector, NetworkDetector
from nusa.support.arrays import Array
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, EncodedSplit, Job, Scored
from nusa_experiments.fast.network_stack import train_stacked
from nusa_experiments.fast.path import FastPath

Readers = dict[Job, NetworkDetector]  # the jobs that read one network, with their detectors


class Networks(FastPath):
    """Shares a network among methods, and on a GPU trains those of many class splits at once."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector reads the paper's network."""
        return isinstance(detector, NetworkDetector)

    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        """Return the scores and classes of the jobs whose network trained without losing rank."""
        # A stack is the networks of one shape and schedule, for different class splits and seeds.
        stacks: dict[object, dict[object, Readers]] = defaultdict(lambda: defaultdict(dict))
        for job in jobs:
            detector = context.detector(job)
            assert isinstance(detector, NetworkDetector)
            if isinstance(detector, LastLayerDetector) and job.split in context.backbone_heads:
                continue  # it reads the backbone's last layer, so there is nothing to train
            stack = stacks[detector.new_classifier().hyperparameters, len(job.split)]
            stack[job.split, job.seed][job] = detector

        encoded = cache(context.encoded)
        done: dict[Job, Scored] = {}
        for stack in stacks.values():
            done |= _run_stack(list(stack.values()), encoded, context.device)
        return done


def _run_stack(
    stack: list[Readers], encoded: Callable[[ClassSplit], EncodedSplit], device: str
) -> dict[Job, Scored]:
    start = cpu_seconds()
    networks = []
    trainings = []
    for readers in stack:
        job, detector = next(iter(readers.items()))
        samples = encoded(job.split)
        networks.append(detector.new_classifier())
        trainings.append(networks[-1].training(samples.x, samples.y))
    all_weights = _train(trainings, device)
    training_seconds = (cpu_seconds() - start) / len(stack)

    done = {}
    for readers, network, weights in zip(stack, networks, all_weights, strict=True):
        if weights is None:
            continue
        network.weights_ = weights
        for job, detector in readers.items():
            start = cpu_seconds()
            samples = encoded(job.split)
            detector.fit(samples.x, samples.y, classifier=network)
            scores, classification = detector.score_and_classify(samples.queries)
            seconds = training_seconds + cpu_seconds() - start
            done[job] = Scored(scores, classification.predicted, seconds)
    return done


def _train(trainings: Sequence[Training], device: str) -> list[Weights[Array] | None]:
    """Train the networks: at once on CUDA, and in turn on a CPU, where each fits in the cache."""
    have_one_shape = len({training.x.shape[1] for training in trainings}) == 1
    if device.startswith("cuda") and have_one_shape:  # not on MPS, which has no float64
        return train_stacked(trainings, device)
    return [train_compiled(training) for training in trainings]
