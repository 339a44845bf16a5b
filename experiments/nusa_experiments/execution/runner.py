"""The driver: work out what is missing, hand it to workers, and commit what comes back."""

import hashlib
import platform
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from joblib import cpu_count

from nusa.data.dataset import Dataset
from nusa.pipeline import backbone_heads
from nusa.preprocessing.column_encoder import Encoding
from nusa.settings.methods import (
    Method,
    changed_parameters,
    expand_sets,
    resolve_method,
)
from nusa.settings.paths import RUNS
from nusa.settings.settings import Experiment, Resources, Selection
from nusa.support.devices import choose_device
from nusa.support.errors import InputError, did_you_mean, spell_option
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.optional import import_optional
from nusa_experiments.config.description import Description, Invocation
from nusa_experiments.config.splits import names_splits, select_splits
from nusa_experiments.evaluation.jobs import Context, Failure, Job, Outcome
from nusa_experiments.execution.engine import Task, plan_tasks
from nusa_experiments.execution.preparation import (
    check_rows,
    prepare,
    say_what_is_read,
    summary_line,
    unsuitable,
)
from nusa_experiments.execution.workers import (
    SpawnedProcesses,
    ThisProcess,
    Workers,
    affordable_workers,
)
from nusa_experiments.paper import cifar
from nusa_experiments.store.csv_files import claim_csv_files, write_csv_files
from nusa_experiments.store.database import open_store
from nusa_experiments.store.folder import begin_run, locked, stored_description

TRIES = 3  # for a task whose worker dies


@dataclass(frozen=True)
class Summary:
    """What a call of `run_study` did."""

    folder: Path
    description: Description
    methods: dict[str, Method]  # those that ran
    jobs: list[Job]  # all that were selected
    failures: list[Failure]
    skipped: dict[str, str]  # the reason for each method that cannot suit the data
    named: set[str]  # the methods that the user asked for by name

    def failed(self) -> list[tuple[str, str]]:
        """What went wrong, and why. A skipped method counts only if it was asked for."""
        classes = self.description.classes
        return [(name, reason) for name, reason in self.skipped.items() if name in self.named] + [
            (f"{job.method} on {classes.written(job.split)}, seed {job.seed}", message)
            for job, message in self.failures
        ]


def run_study(
    data: Dataset,
    selection: Selection,
    experiment: Experiment,
    resources: Resources,
    out: Path | None = None,
    redo: Sequence[str] = (),
    logger: ProgressLogger = SILENT,
    invocation: Invocation | None = None,
) -> Summary:
    """Compute the results that are selected and that the run folder lacks."""
    device = _device(resources)
    data, run = prepare(_as_begun(data, experiment, out, logger), experiment, logger)
    logger.info(summary_line(data))
    splits = select_splits(selection, data.classes, data.division_seed, bool(data.ood_sets))
    check_rows(data, splits, experiment.evaluate_on)
    words = experiment.methods or ["paper" if data.classes.names == cifar.CLASSES else "shortlist"]
    traits = len(data.classes.values), data.scale == "embedding"
    by_word = {
        word: resolve_method(word, experiment.parameters).resolved(*traits)
        for word in expand_sets(words, experiment.parameters)
    }
    redone = {_redone(word, by_word) for word in redo}
    skipped = unsuitable(by_word.values(), data, splits, logger)
    if not (methods := {m.name: m for m in by_word.values() if m.name not in skipped}):
        name, reason = next(iter(skipped.items()))
        raise InputError(f"No method is left to run. {name} does not suit this data. {reason}")
    say_what_is_read(run, splits, methods.values(), logger)
    folder = out or _default_folder(data, run, experiment)
    claim_csv_files(folder, run)

    seeds = range(experiment.seed, experiment.seed + experiment.repeats)
    jobs = [Job(split, name, seed) for split in splits for seed in seeds for name in methods]
    evaluation = data.parts[experiment.evaluate_on]
    context = Context(
        data.parts["train"],
        np.concatenate([evaluation.x, *data.ood_sets.values()]),
        evaluation.y,
        run.outside,
        Encoding(data.schema, data.scale),
        methods,
        backbone_heads(data),
        experiment.engine,
        device,
        keep_scores=names_splits(selection) or splits == [data.classes.values],
        threads=resources.workers or cpu_count(),
    )
    failures: list[Failure] = []
    with locked(folder), open_store(folder, create=True) as store:
        begin_run(store, folder, run, methods, jobs, redone, invocation)
        finished = store.finished(with_scores=context.keep_scores)
        missing = [job for job in jobs if job not in finished]
        logger.info(
            f"Run folder: {folder}. {len(splits):,} split(s); "
            f"{len(missing):,} of {len(jobs):,} results to compute."
        )
        try:
            with closing(_compute(context, missing, resources, folder, logger)) as arriving:
                for outcomes in arriving:
                    store.add(outcomes)
                    failures += [o for o in outcomes if isinstance(o, Failure)]
        except KeyboardInterrupt:
            write_csv_files(list(store.results()), run, folder)
            raise
        write_csv_files(list(store.results()), run, folder)
    named = {method.name for word, method in by_word.items() if word.partition("[")[0] in words}
    return Summary(folder, run, methods, jobs, failures, skipped, named)


def _default_folder(data: Dataset, run: Description, experiment: Experiment) -> Path:
    traits = len(data.classes.values), data.scale == "embedding"
    return run.default_folder(changed_parameters(experiment.parameters, *traits))


def _as_begun(
    data: Dataset, experiment: Experiment, out: Path | None, logger: ProgressLogger
) -> Dataset:
    """In a folder of format 1, `auto` keeps its meaning: rows divided singly, and standardised."""
    if not (out.exists() if out else RUNS.exists()):
        return data
    guessed = "scale" not in data.options and "scale" not in data.meta
    old = replace(
        data,
        divide="random" if data.divide == "auto" else data.divide,
        scale="standard" if guessed else data.scale,
    )
    with suppress(InputError):  # which the run itself will meet
        divided, run = prepare(old, experiment, SILENT)
        stored = stored_description(folder := out or _default_folder(divided, run, experiment))
        if stored and stored.begun_in_format == 1 and stored.features == run.features:
            logger.info(f"{folder} keeps the division and scaling that it was begun with.")
            return old
    return data


def _device(resources: Resources) -> str:
    if resources.device == "auto":  # small networks have not been shown to gain from a GPU
        return "cpu"
    # What this machine has says nothing about a cluster's workers.
    return resources.device if resources.scheduler else str(choose_device(resources.device))


def _redone(word: str, by_word: dict[str, Method]) -> str:
    names = [method.name for method in by_word.values()]
    if word not in by_word and word not in names:
        raise InputError(
            f"{spell_option('redo', word)} is not among {spell_option('methods')}. {did_you_mean(word, names)}"
        )
    return by_word[word].name if word in by_word else word


def _compute(
    context: Context,
    jobs: Sequence[Job],
    resources: Resources,
    folder: Path,
    logger: ProgressLogger,
) -> Generator[list[Outcome], None, None]:
    if not jobs:
        return
    tasks = plan_tasks(context, jobs, logger)
    with closing(_workers(resources, context, len(tasks), folder, logger)) as workers:
        progress, done = logger.progress("Results"), 0
        progress(done, len(jobs))
        for outcomes in _collect(workers, tasks):
            yield outcomes
            progress(done := done + len(outcomes), len(jobs))


def _workers(
    resources: Resources, context: Context, n_tasks: int, folder: Path, logger: ProgressLogger
) -> Workers:
    if resources.scheduler:
        import_optional("distributed", "cluster", spell_option("scheduler"))
        from nusa_experiments.execution.cluster import Cluster

        run = hashlib.sha256(f"{platform.node()} {folder.resolve()}".encode()).hexdigest()[:12]
        return Cluster(context, resources.scheduler, run, logger)
    count = min(resources.workers or affordable_workers(context), n_tasks)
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
