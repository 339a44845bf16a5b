"""Make a study from simulated scores, without a run folder."""

from pathlib import Path

from nusa.data.classes import Classes
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.evaluation.metrics import evaluate
from nusa_experiments.evaluation.study import Study


def numbered_classes(n_classes):
    """Return classes that are named by their numbers."""
    return Classes(values=tuple(range(n_classes)), names=tuple(map(str, range(n_classes))))


def as_study(results, labels, settings):
    """Return a study of simulated results."""
    run = Description.model_construct(
        classes=numbered_classes(labels.max() + 1),
        labels=labels,
        data_options={},
        outside={},
        dependent_samples=False,
        evaluate_on="test",
    )
    return Study(
        title="",
        protocol="not stated",
        runs={Path(): run},
        settings=settings,
        results=results,
    )


def as_result(job, scores, labels, keep_scores=True):
    """Return the result of a job that gave these scores to test samples with these labels."""
    return Result(
        job=job,
        evaluation=evaluate(scores, None, labels, job.split),
        engine="fast",
        seconds=0,
        scores=scores if keep_scores else None,
    )
