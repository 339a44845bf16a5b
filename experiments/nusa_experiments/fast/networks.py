"""The fast path of the methods that read the paper's network: each network is trained only once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nusa.classifiers.compiled_trainer import train_compiled
from nusa.detectors.base import Detector
from nusa.detectors.classifier_based import LastLayerDetector, NetworkDetector
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, Job, Scored
from nusa_experiments.fast.path import FastPath

Readers = dict[Job, NetworkDetector]  # the jobs that read one network, with their detectors


class Networks(FastPath):
    """Shares a network among the methods that read it."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector reads the paper's network."""
        return isinstance(detector, NetworkDetector)

    def run(self, context: Context, jobs: Sequence[Job], shared: Any) -> dict[Job, Scored]:
        """Return the scores and classes of the jobs whose network trained without losing rank."""
        readers_by_network: dict[object, Readers] = defaultdict(dict)
        for job in jobs:
            detector = context.detector(job)
            assert isinstance(detector, NetworkDetector)
            if isinstance(detector, LastLayerDetector) and job.split in context.backbone_heads:
                continue  # it reads the backbone's last layer, so there is nothing to train
            network = (job.split, job.seed, detector.new_classifier().hyperparameters)
            readers_by_network[network][job] = detector

        done: dict[Job, Scored] = {}
        for readers in readers_by_network.values():
            done |= _train_and_score(readers, context)
        return done


def _train_and_score(readers: Readers, context: Context) -> dict[Job, Scored]:
    start = cpu_seconds()
    first_job, first_detector = next(iter(readers.items()))
    samples = context.encoded(first_job.split)
    network = first_detector.new_classifier()
    weights = train_compiled(network.training(samples.x, samples.y))
    if weights is None:
        return {}
    network.weights_ = weights
    training_seconds = cpu_seconds() - start

    done = {}
    for job, detector in readers.items():
        start = cpu_seconds()
        detector.fit(samples.x, samples.y, classifier=network)
        scores, classification = detector.score_and_classify(samples.queries)
        seconds = training_seconds + cpu_seconds() - start
        done[job] = Scored(scores, classification.predicted, seconds)
    return done
