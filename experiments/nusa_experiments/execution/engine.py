"""Group jobs into tasks, and run a task: by a fast path if one applies, else by the pipeline."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sklearn  # noqa: F401 (it brings thread pools, which must be loaded to be limited)
import torch

from nusa.data.batch import Batch
from nusa.detectors.adapter import seeded
from nusa.detectors.base import HasReference
from nusa.pipeline import OpenSetPipeline
from nusa.settings.user_methods import describe_failure
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.threads import thread_pools
from nusa_experiments.evaluation.clock import cpu_seconds
from nusa_experiments.evaluation.jobs import Context, Failure, Job, Outcome, Result, Scored
from nusa_experiments.evaluation.metrics import evaluate_with_ood_sets
from nusa_experiments.evaluation.pixels import with_pixel_metrics

if TYPE_CHECKING:
    from nusa_experiments.fast.path import FastPath

MAX_SPLITS_PER_TASK = 4  # the most class splits whose jobs one task may hold


class Task(NamedTuple):
    """Jobs that one worker does together."""

    path: str | None  # the name of their fast path
    jobs: tuple[Job, ...]


def fast_paths() -> "dict[str, FastPath]":
    """Return the fast paths by name. Everything also works with their package removed."""
    if find_spec("nusa_experiments.fast") is None:
        return {}
    from nusa_experiments.fast.registry import PATHS

    return PATHS


def plan_tasks(context: Context, jobs: Sequence[Job], logger: ProgressLogger) -> list[Task]:
    """Prepare what the fast paths share, and group the jobs, which are ordered by class split."""
    path_of_method = _prepare_fast_paths(context, jobs, logger)
    is_stochastic = {name: method.build().stochastic for name, method in context.methods.items()}

    jobs_by_task: dict[tuple[object, ...], list[Job]] = defaultdict(list)
    for split_number, (_, split_jobs) in enumerate(groupby(jobs, key=lambda job: job.split)):
        for job in split_jobs:
            path = path_of_method.get(job.method)
            seed = job.seed if is_stochastic[job.method] else None
            if path is not None and fast_paths()[path].stacks(context.shared[path]):
                jobs_by_task[path, split_number // MAX_SPLITS_PER_TASK, seed].append(job)
            else:
                jobs_by_task[path, split_number, seed, job.method].append(job)
    return [
        Task(path=path_of_method.get(task_jobs[0].method), jobs=tuple(task_jobs))
        for task_jobs in jobs_by_task.values()
    ]


def run_task(context: Context, task: Task) -> list[Outcome]:
    """Return an outcome for each job of the task."""
    # A method without randomness is computed once, and that result serves all its seeds.
    jobs_served: dict[Job, list[Job]] = defaultdict(list)
    for job in task.jobs:
        computed = job if context.detector(job).stochastic else job._replace(seed=0)
        jobs_served[computed].append(job)

    outcomes: list[Outcome] = []
    # Tasks run side by side on a thread each, except on features that only one process can hold.
    n_threads = context.threads if context.is_too_large_to_copy else 1
    with _limit_threads(n_threads), warnings.catch_warnings(action="ignore"):
        done_together = _try_together(context, task.path, list(jobs_served))
        for job, served in jobs_served.items():
            try:
                fast = done_together
                if fast is None:
                    fast = _run_fast_path(context, task.path, [job])
                outcomes += _results(context, job, fast.get(job), served)
            except (Exception, SystemExit) as error:  # one method's failure must not end the run
                message = describe_failure(error)
                outcomes += [Failure(served_job, message) for served_job in served]
    return outcomes


def _prepare_fast_paths(
    context: Context, jobs: Sequence[Job], logger: ProgressLogger
) -> dict[str, str]:
    """Fill `context.shared`, and return the fast path of each built-in method that has one."""
    if context.engine != "fast" or context.is_too_large_to_copy:
        return {}
    built_in = {name: m.build() for name, m in context.methods.items() if m.code is None}
    path_of_method: dict[str, str] = {}
    for path_name, path in fast_paths().items():
        methods = {name for name, detector in built_in.items() if path.serves(detector, context)}
        if path_jobs := [job for job in jobs if job.method in methods]:
            context.shared[path_name] = path.prepare(context, path_jobs, logger)
            path_of_method |= dict.fromkeys(methods, path_name)
    return path_of_method


def _try_together(context: Context, path: str | None, jobs: list[Job]) -> dict[Job, Scored] | None:
    """Run the fast path on several jobs at once, or return None if each must run alone."""
    if len(jobs) == 1:
        return None
    try:
        return _run_fast_path(context, path, jobs)
    except Exception:  # alone, the job at fault will raise again and be reported
        return None


def _run_fast_path(context: Context, path: str | None, jobs: list[Job]) -> dict[Job, Scored]:
    if path is None:
        return {}
    return fast_paths()[path].run(context, jobs, context.shared[path])


def _run_pipeline(context: Context, job: Job) -> tuple[Scored, str]:
    """Score the queries as the library does, and also return which engine that amounts to."""
    start = cpu_seconds()
    detector = context.detector(job)
    engine = "reference"
    if isinstance(detector, HasReference):  # its own implementation is then a fast one
        if context.engine == "fast":
            engine = "fast"
        else:
            detector = detector.reference()
    pipeline = OpenSetPipeline(
        schema=context.schema,
        classifier=None,
        detector=detector,
        range_guard=None,
        calibrator=None,
        scale=context.scale,
        backbone_layer=context.backbone_heads.get(job.split),
    )
    samples, y = context.training_batch(job.split)
    with seeded(detector.seed):
        pipeline.fit(samples, y, logger=SILENT)  # `prepare` has named any corrupt cells
        queries = Batch(context.queries, layers=context.query_layers)
        scores, classification = pipeline.forward(queries)
    predicted = None if classification is None else classification.predicted
    scored = Scored(scores, predicted, seconds=cpu_seconds() - start)
    if context.ood_masks and pipeline.defect_term is not None:
        classes = np.zeros(len(scores), int) if predicted is None else predicted
        patch_scores = pipeline.defect_term.patch_scores(context.query_layers, classes)
        scored = scored._replace(patch_scores=patch_scores)
    return scored, engine


def _results(context: Context, job: Job, fast: Scored | None, served: list[Job]) -> list[Result]:
    """Evaluate the fast path's scores, or else the pipeline's, for each job that they serve."""
    scored, engine = _run_pipeline(context, job) if fast is None else (fast, "fast")
    scored = _validated(scored, n_queries=len(context.queries), n_known=len(job.split))
    evaluation, scores = evaluate_with_ood_sets(
        scored.scores,
        scored.predicted,
        context.labels,
        job.split,
        ood_sizes=context.ood_sizes,
        embeddings=context.scale == "embedding",
    )
    if scored.patch_scores is not None:
        evaluation = with_pixel_metrics(
            evaluation, scored.patch_scores, context.ood_sizes, context.ood_masks
        )
    kept_scores = scores if context.keep_scores else None
    return [Result(each, evaluation, engine, scored.seconds, kept_scores) for each in served]


def _validated(scored: Scored, n_queries: int, n_known: int) -> Scored:
    """Return the answers as float64 and int64 arrays. A user's method may return anything."""
    scores = np.asarray(scored.scores, dtype=np.float64)
    if scores.shape != (n_queries,):
        raise ValueError(f"the scores of {n_queries} samples have shape {scores.shape}")
    if n_invalid := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"{n_invalid} of {n_queries} scores are NaN or infinite")
    if scored.predicted is None:
        return scored._replace(scores=scores)
    predicted = np.asarray(scored.predicted)
    if predicted.shape != (n_queries,) or not np.isin(predicted, range(n_known)).all():
        raise ValueError(f"predict must give each sample a label from 0 to {n_known - 1}")
    return scored._replace(scores=scores, predicted=predicted.astype(np.int64))


@contextmanager
def _limit_threads(n_threads: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(n_threads)
    try:
        with thread_pools().limit(limits=n_threads):
            yield
    finally:
        torch.set_num_threads(threads)
