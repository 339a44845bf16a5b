"""Group jobs into tasks, and run one task: by a fast path where it can, else by the reference."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import sklearn  # noqa: F401  (brings thread pools, which must be loaded to be limited)
import torch
from threadpoolctl import ThreadpoolController

from nusa.arrays import Array
from nusa.detectors.adapter import seeded
from nusa.network import Weights
from nusa.training import Training, train
from nusa_experiments.clock import work_seconds
from nusa_experiments.feedback import Feedback
from nusa_experiments.metrics import evaluate
from nusa_experiments.tasks import Context, Failure, Job, Outcome, Result, Scored, Task

if TYPE_CHECKING:
    from nusa_experiments.fast.path import FastPath

# Splits whose jobs are handed out before any later ones, and so the largest stack.
SPLITS_TOGETHER = {"cpu": 4, "cuda": 24}


def fast_paths() -> "dict[str, FastPath]":
    """The fast paths by name. Everything works without them."""
    if find_spec("nusa_experiments.fast") is None:
        return {}
    from nusa_experiments.fast.registry import PATHS

    return PATHS


def network_trainer(engine: str) -> Callable[[Training], Weights[Array]]:
    """The function that trains a single net under this engine."""
    if engine == "reference" or not fast_paths():
        return train
    from nusa_experiments.fast.networks import train_one

    return train_one


def plan_tasks(
    context: Context, jobs: Sequence[Job], engine: str, feedback: Feedback
) -> list[Task]:
    """Prepare what the fast paths share, and group `jobs`, which are in order of their splits."""
    paths = fast_paths() if engine == "fast" else {}
    detectors = {name: method.build() for name, method in context.methods.items()}
    route: dict[str, str] = {}
    for name, path in paths.items():
        methods = {m for m, detector in detectors.items() if path.serves(detector, context)}
        methods = {m for m in methods if context.methods[m].code is None}
        if served := [job for job in jobs if job.method in methods]:
            context.shared[name] = path.prepare(context, served, feedback)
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
    torch.set_num_threads(1)
    # A method without randomness is computed once for all its seeds.
    seeds: dict[Job, list[Job]] = defaultdict(list)
    for job in task.jobs:
        seeds[job if context.detector(job).stochastic else job._replace(seed=0)].append(job)
    outcomes: list[Outcome] = []
    with _thread_pools(len(sys.modules)).limit(limits=1), warnings.catch_warnings(action="ignore"):
        for job, fast in _fast_results(context, task.path, list(seeds)):
            try:
                scored = fast or _reference(context, job)
                scores, predicted = _checked(scored, len(context.evaluation.y), len(job.split))
                evaluation = evaluate(scores, predicted, context.evaluation.y, job.split)
            except (Exception, SystemExit) as error:  # one method's failure must not end the run
                outcomes += [Failure(j, f"{type(error).__name__}: {error}") for j in seeds[job]]
                continue
            engine, kept = "fast" if fast else "reference", scores if context.keep_scores else None
            outcomes += [Result(j, evaluation, engine, scored.seconds, kept) for j in seeds[job]]
    return outcomes


@lru_cache(1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the pools is slow, and only an import can add one."""
    return ThreadpoolController()


def _fast_results(
    context: Context, path: str | None, jobs: list[Job]
) -> Iterator[tuple[Job, Scored | None]]:
    done = fast_paths()[path].run(context, jobs, context.shared[path]) if path else {}
    return ((job, done.get(job)) for job in jobs)


def _reference(context: Context, job: Job) -> Scored:
    start = work_seconds()
    detector = context.detector(job)
    x, y, queries = context.rows(job.split, detector.centred)
    with seeded(detector.seed):
        detector.fit(x, y)
        predicted = detector.predict(queries.copy()) if detector.offers("predict") else None
        return Scored(detector.outlier_score(queries), predicted, work_seconds() - start)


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
