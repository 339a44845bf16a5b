"""The driver: work out what is missing, hand it to workers, and commit what comes back."""

import hashlib
import platform
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from joblib import cpu_count

from nusa.errors import InputError, nearest_hint
from nusa.files import protect_inputs
from nusa_experiments.data.classes import Split
from nusa_experiments.data.dataset import Dataset
from nusa_experiments.data.loading import features_name, features_path, load_dataset
from nusa_experiments.description import Description, describe, environment
from nusa_experiments.devices import choose_device
from nusa_experiments.engine import plan_tasks
from nusa_experiments.export import write_metrics
from nusa_experiments.extras import optional
from nusa_experiments.feedback import SILENT, Feedback
from nusa_experiments.methods import (
    Method,
    changed_parameters,
    describe_null_spaces,
    resolve_method,
)
from nusa_experiments.settings import Settings
from nusa_experiments.splits import names_splits, select_splits
from nusa_experiments.store import Store, open_store
from nusa_experiments.tasks import Context, Failure, Job, Outcome, Task
from nusa_experiments.workers import SpawnedProcesses, ThisProcess, Workers, affordable_workers

TRIES = 3  # for a task whose worker dies


@dataclass(frozen=True)
class Summary:
    """What a call of `run_study` did."""

    folder: Path
    jobs: list[Job]  # all that the settings select
    computed: int
    failures: list[Failure]
    methods: dict[str, Method]


def run_study(
    settings: Settings,
    out: Path | None = None,
    redo: Sequence[str] = (),
    feedback: Feedback = SILENT,
    command: str = "",
    config: Path | None = None,
) -> Summary:
    """Compute the results that the settings select and the run folder lacks.

    `command` and `config` are only recorded, for the report.
    """
    methods = _study_methods(settings)
    redone = _redone(redo, methods, settings)
    device = _device(settings)
    dataset = load_dataset(settings, feedback)
    splits = select_splits(settings, dataset.classes)
    _check_rows(dataset, splits, settings)
    class_counts = sorted({len(split) for split in splits})
    for method in methods.values():
        if line := describe_null_spaces(method, dataset.n_columns, class_counts):
            feedback.say(line)
    description = describe(settings, dataset, config)
    folder = out or description.default_folder(settings)
    protect_inputs(folder / "metrics.csv", features_path(settings))
    seeds = range(settings.seed, settings.seed + settings.repeats)
    jobs = [Job(split, name, seed) for split in splits for seed in seeds for name in methods]
    context = Context(
        dataset.parts["train"],
        dataset.parts[settings.evaluate_on],
        description.scale,
        methods,
        device,
        keep_scores=names_splits(settings),
        threads=settings.workers or cpu_count(),
    )

    with _locked(folder), open_store(folder, create=True) as store:
        _begin(store, folder, description, methods, jobs, redone, command)
        finished = store.finished(with_scores=context.keep_scores)
        missing = [job for job in jobs if job not in finished]
        feedback.say(
            f"Run folder: {folder}. {len(splits):,} split(s); "
            f"{len(missing):,} of {len(jobs):,} results to compute."
        )
        failures = []
        try:
            if missing:
                tasks = plan_tasks(context, missing, settings.engine, feedback)
                with closing(_workers(settings, context, len(tasks), folder, feedback)) as workers:
                    progress, done = feedback.stage("Results"), 0
                    progress(done, len(missing))
                    for outcomes in _collect(workers, tasks):
                        store.add(outcomes)
                        failures += [o for o in outcomes if isinstance(o, Failure)]
                        progress(done := done + len(outcomes), len(missing))
        except KeyboardInterrupt:
            write_metrics(store, description, folder)
            raise
        write_metrics(store, description, folder)
    return Summary(folder, jobs, len(missing) - len(failures), failures, methods)


def _study_methods(settings: Settings) -> dict[str, Method]:
    changed_parameters(settings)  # checks the entries of methods that do not run, too
    methods = [resolve_method(name, settings) for name in settings.methods]
    for method in methods:
        if method.build().needs_outliers:
            raise InputError(f"{method.name} learns from outliers, so only `nusa fit` takes it.")
    return {method.name: method for method in methods}


def _device(settings: Settings) -> str:
    if settings.scheduler:  # what this machine has says nothing about the workers
        return "cpu" if settings.device == "auto" else settings.device
    return str(choose_device(settings.device))


def _redone(redo: Sequence[str], methods: dict[str, Method], settings: Settings) -> set[str]:
    names = set()
    for word in redo:
        name = resolve_method(word, settings).name if word in settings.methods else word
        if name not in methods:
            raise InputError(f"--redo {word} is not among --methods. {nearest_hint(word, methods)}")
        names.add(name)
    return names


def _check_rows(dataset: Dataset, splits: list[Split], settings: Settings) -> None:
    where, part = features_name(settings), settings.evaluate_on
    if part not in dataset.parts:
        raise InputError(f"{where} has no arrays {part}_x and {part}_y to evaluate on.")
    needed = {"train": {value for split in splits for value in split}, part: dataset.classes.values}
    for name, values in needed.items():
        if absent := set(values) - set(np.unique(dataset.parts[name].y).tolist()):
            raise InputError(
                f"{where} has no {name} rows of class '{dataset.classes.name[min(absent)]}'."
            )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "run.lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"{folder} is in use by another run. Wait, or use another --out."
        ) from error
    with lock:
        yield


def _begin(
    store: Store,
    folder: Path,
    description: Description,
    methods: dict[str, Method],
    jobs: list[Job],
    redone: set[str],
    command: str,
) -> None:
    """Check this run against the folder's, then record it. A refusal changes nothing."""
    commands, environments = [command] if command else [], [environment()]
    if held := store.description():
        stored = Description.model_validate(held)
        description.check_matches(stored, folder)
        commands = stored.commands + [c for c in commands if c not in stored.commands]
        environments = stored.environments + [
            e for e in environments if e not in stored.environments
        ]
    finished = store.finished()
    discard = {job for job in jobs if job.method in redone}
    for name, old in store.methods().items():
        results = {job for job in finished if job.method == name}
        if name not in methods or (new := methods[name].setting) == old or not results:
            continue
        if name not in redone:
            keys = [key for key in old | new if old.get(key) != new.get(key)]
            changes = ", ".join(f"{key} {old.get(key)}, not {new.get(key)}" for key in keys)
            raise InputError(
                f"{folder} holds {name} with {changes}. Give the new setting another name, use "
                f"another --out, or discard those {len(results)} result(s) with --redo {name}."
            )
        discard |= results
    current = description.model_copy(update={"commands": commands, "environments": environments})
    store.begin(
        current.model_dump(mode="json"), {n: m.setting for n, m in methods.items()}, discard
    )


def _workers(
    settings: Settings, context: Context, n_tasks: int, folder: Path, feedback: Feedback
) -> Workers:
    if settings.scheduler:
        optional("distributed", "cluster", "--scheduler")
        from nusa_experiments.cluster import Cluster

        run = hashlib.sha256(f"{platform.node()} {folder.resolve()}".encode()).hexdigest()[:12]
        return Cluster(context, settings.scheduler, run, feedback)
    count = min(settings.workers or affordable_workers(context), n_tasks)
    return SpawnedProcesses(context, count) if count > 1 else ThisProcess(context)


def _collect(workers: Workers, tasks: Sequence[Task]) -> Iterator[list[Outcome]]:
    """Each task's outcomes, as they arrive."""
    waiting, deaths = deque(tasks), Counter[Task]()
    running: dict[Future[list[Outcome]], Task] = {}
    while waiting or running:
        for _ in range(min(len(waiting), workers.capacity() - len(running))):
            task = waiting.popleft()
            running[workers.submit(task)] = task
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            task = running.pop(future)
            error = future.exception() if not future.cancelled() else BrokenExecutor()
            if error is None:
                yield future.result()
                continue
            deaths[task] += 1
            if isinstance(error, BrokenExecutor) and deaths[task] < TRIES:
                waiting.appendleft(task)
            else:
                died = f"its worker died {TRIES} times; is memory short?"
                reason = died if isinstance(error, BrokenExecutor) else repr(error)
                yield [Failure(job, reason) for job in task.jobs]
