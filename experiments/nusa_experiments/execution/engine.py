"""Group jobs into tasks, and run one task: by a fast path where it can, else by the reference."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sklearn  # noqa: F401  (brings thread pools, which must be loaded to be limited)
import torch
from threadpoolctl import ThreadpoolController

from nusa.detectors.adapter import seeded
from nusa.detectors.base import HasReference
from nusa.pipeline import Stage
from nusa.support.arrays import Array
from nusa.support.logger import ProgressLogger
from nusa_experiments.evaluation.clock import work_seconds
from nusa_experiments.evaluation.jobs import Context, Failure, Job, Outcome, Result, Scored
from nusa_experiments.evaluation.metrics import evaluate_all

if TYPE_CHECKING:
    from nusa_experiments.fast.path import FastPath

# Splits whose jobs are handed out before any later ones, and so the largest stack.
SPLITS_TOGETHER = {"cpu": 4, "cuda": 24}


class Task(NamedTuple):
    """Jobs that one worker does together."""

    path: str | None  # the name of their fast path
    jobs: tuple[Job, ...]


def fast_paths() -> "dict[str, FastPath]":
    """The fast paths by name. Everything works without them."""
    if find_spec("nusa_experiments.fast") is None:
        return {}
    from nusa_experiments.fast.registry import PATHS

    return PATHS


def plan_tasks(context: Context, jobs: Sequence[Job], logger: ProgressLogger) -> list[Task]:
    """Prepare what the fast paths share, and group `jobs`, which are in order of their splits."""
    paths = fast_paths() if context.engine == "fast" else {}
    detectors = {name: method.build() for name, method in context.methods.items()}
    route: dict[str, str] = {}
    for name, path in paths.items():
        methods = {m for m, detector in detectors.items() if path.serves(detector, context)}
        methods = {m for m in methods if context.methods[m].code is None}
        if served := [job for job in jobs if job.method in methods]:
            context.shared[name] = path.prepare(context, served, logger)
            route |= dict.fromkeys(methods, name)

    together = SPLITS_TOGETHER["cuda" if context.device.startswith("cuda") else "cpu"]
    groups: dict[tuple[object, ...], list[Job]] = defaultdict(list)
    for number, (_, of_split) in enumerate(groupby(jobs, key=lambda job: job.split)):
        for job in of_split:
            way, seed = (
                route.get(job.method),
                job.seed if detectors[job.method].stochastic else None,
            )
            stacked = way is not None and paths[way].stacks
            key = (number // together, seed) if stacked else (number, seed, job.method)
            groups[way, *key].append(job)
    return [Task(route.get(group[0].method), tuple(group)) for group in groups.values()]


def run_task(context: Context, task: Task) -> list[Outcome]:
    """An outcome for each job, computed on one thread."""
    # A method without randomness is computed once for all its seeds.
    seeds: dict[Job, list[Job]] = defaultdict(list)
    for job in task.jobs:
        seeds[job if context.detector(job).stochastic else job._replace(seed=0)].append(job)
    outcomes: list[Outcome] = []
    embeddings = context.encoding.scale == "embedding"
    with _one_thread(), warnings.catch_warnings(action="ignore"):
        together = None
        if len(seeds) > 1:
            with suppress(Exception):  # then each job takes the path alone, and one will fail
                together = _by_path(context, task.path, list(seeds))
        for job, same in seeds.items():
            try:
                fast = (_by_path(context, task.path, [job]) if together is None else together).get(
                    job
                )
                scored, engine = (fast, "fast") if fast else _alone(context, job)
                verdict = _checked(scored, len(context.queries), len(job.split))
                evaluation, scores = evaluate_all(
                    *verdict, context.labels, job.split, context.outside, embeddings
                )
            except (Exception, SystemExit) as error:  # one method's failure must not end the run
                outcomes += [Failure(j, f"{type(error).__name__}: {error}") for j in same]
                continue
            kept = scores if context.keep_scores else None
            outcomes += [Result(j, evaluation, engine, scored.seconds, kept) for j in same]
    return outcomes


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        torch.set_num_threads(threads)


@lru_cache(1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the pools is slow, and only an import can add one."""
    return ThreadpoolController()


def _by_path(context: Context, path: str | None, jobs: list[Job]) -> dict[Job, Scored]:
    return fast_paths()[path].run(context, jobs, context.shared[path]) if path else {}


def _alone(context: Context, job: Job) -> tuple[Scored, str]:
    """By the library's own fitting path. Also gives the engine that this amounts to."""
    start, detector, engine = work_seconds(), context.detector(job), "reference"
    if isinstance(detector, HasReference):
        if context.engine == "fast":
            engine = "fast"
        else:
            detector = detector.reference()
    with seeded(detector.seed):
        x, y = context.known_rows(job.split)
        stage = Stage.fit(
            detector, context.encoding, x, y, None, context.backbone_heads.get(job.split)
        )
        verdict = stage.scores(context.queries), stage.classes(context.queries)
    return Scored(*verdict, work_seconds() - start), engine


def _checked(scored: Scored, n_rows: int, n_known: int) -> tuple[Array, Array | None]:
    scores = np.asarray(scored.scores, dtype=np.float64)
    if scores.shape != (n_rows,):
        raise ValueError(f"the scores of {n_rows} rows have shape {scores.shape}")
    if bad := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"{bad} of {n_rows} scores are NaN or infinite")
    if scored.predicted is None:
        return scores, None
    predicted = np.asarray(scored.predicted)
    if predicted.shape != (n_rows,) or not np.isin(predicted, range(n_known)).all():
        raise ValueError(f"predict must give each row a label from 0 to {n_known - 1}")
    return scores, predicted.astype(np.int64)
