"""Carry out a run: plan its jobs, compute those that the run folder lacks, and store them."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import cpu_count

from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.detectors.encoder_layers import UsesEncoderLayers
from nusa.fitting import NO_EARLY_LAYERS, backbone_heads
from nusa.settings.methods import Method, changed_parameters, expand_sets, resolve_method
from nusa.settings.paths import RUNS
from nusa.settings.settings import Experiment, Resources, Selection
from nusa.support.arrays import Array
from nusa.support.devices import choose_device
from nusa.support.errors import InputError, did_you_mean, format_names, spell_option
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.optional import import_optional
from nusa_experiments.config.description import Description, Invocation
from nusa_experiments.config.splits import lists_splits, select_splits
from nusa_experiments.evaluation.jobs import Context, Failure, Job, Outcome
from nusa_experiments.execution.engine import plan_tasks
from nusa_experiments.execution.preparation import (
    check_classes_present,
    log_protocol_notes,
    prepare,
    summary_line,
    unsuitable_methods,
)
from nusa_experiments.execution.summary import RunSummary
from nusa_experiments.execution.workers import (
    ProcessWorkers,
    ThreadWorker,
    Workers,
    WorkersOnDemand,
    affordable_workers,
    run_tasks,
)
from nusa_experiments.paper import cifar
from nusa_experiments.store.csv_files import check_csv_overwrite, write_csv_files
from nusa_experiments.store.database import Store, open_store
from nusa_experiments.store.folder import (
    begin_run,
    default_folder,
    lock_folder,
    was_begun_with_old_defaults,
)
from nusa_experiments.store.migrations import with_old_defaults


@dataclass(frozen=True)
class _MethodPlan:
    """The methods of a run. The first three fields are as in `RunSummary`."""

    methods: dict[str, Method]
    skipped: dict[str, str]
    requested_by_name: set[str]
    redo: set[str]


def run_study(
    data: Dataset,
    selection: Selection,
    experiment: Experiment,
    resources: Resources,
    *,
    out: Path | None = None,
    redo: Sequence[str] = (),
    logger: ProgressLogger = SILENT,
    invocation: Invocation | None = None,
) -> RunSummary:
    """Compute the selected results that the run folder lacks, and return a summary.

    Parameters
    ----------
    data : Dataset
        The data, which is split here if it has no evaluation split.
    selection : Selection
        The class splits.
    experiment : Experiment
        The methods and seeds.
    resources : Resources
        Where to compute.
    out : Path, optional
        The run folder. By default it is named after the data and the experiment.
    redo : sequence of str
        The methods whose stored results are discarded and computed again.
    logger : ProgressLogger
        Receives messages and progress.
    invocation : Invocation, optional
        The command that started the run, for the record.
    """
    _check_device(resources)
    data = _with_folder_defaults(data, experiment, out, logger)
    data, description = prepare(data, experiment, logger)
    logger.info(summary_line(data))

    splits = select_splits(selection, data.classes, data.division_seed, bool(data.ood_sets))
    check_classes_present(data, splits, experiment.evaluate_on)
    plan = _plan_methods(data, splits, experiment, redo, logger)
    log_protocol_notes(description, splits, plan.methods.values(), logger)
    seeds = range(experiment.seed, experiment.seed + experiment.repeats)
    jobs = [
        Job(split=split, method=name, seed=seed)
        for split in splits
        for seed in seeds
        for name in plan.methods
    ]

    folder = out or _default_folder(description, experiment)
    check_csv_overwrite(folder, description)
    evaluation = data.parts[experiment.evaluate_on]
    context = Context(
        train=data.parts["train"],
        queries=np.concatenate([evaluation.x, *data.ood_sets.values()]),
        labels=evaluation.y,
        ood_sizes=description.ood_sizes,
        schema=data.schema,
        scale=data.scale,
        methods=plan.methods,
        backbone_heads=backbone_heads(data),
        query_layers=_query_layers(data, experiment.evaluate_on, plan.methods, logger),
        ood_masks=data.ood_masks,
        engine=experiment.engine,
        # Raw scores are large, so they are stored only where there are few class splits.
        keep_scores=lists_splits(selection) or splits == [data.classes.values],
        threads=resources.workers or cpu_count(),
    )

    with lock_folder(folder), open_store(folder, writable=True) as store:
        begin_run(
            store,
            folder,
            description,
            methods=plan.methods,
            jobs=jobs,
            redo=plan.redo,
            invocation=invocation,
        )
        finished = store.finished_jobs(with_scores=context.keep_scores)
        missing = [job for job in jobs if job not in finished]
        logger.info(
            f"Run folder: {folder}. {len(splits):,} class split(s); "
            f"{len(missing):,} of {len(jobs):,} results to compute."
        )
        try:
            failures = _store_outcomes(store, _compute(context, missing, resources, folder, logger))
        except KeyboardInterrupt:
            write_csv_files(store, description, folder)
            raise
        write_csv_files(store, description, folder)

    return RunSummary(
        folder=folder,
        description=description,
        methods=plan.methods,
        jobs=jobs,
        failures=failures,
        skipped=plan.skipped,
        requested_by_name=plan.requested_by_name,
    )


def _query_layers(
    data: Dataset, split_name: str, methods: dict[str, Method], logger: ProgressLogger
) -> dict[str, Array]:
    """Return the encoder's layers for the samples to score, if a method reads layers."""
    if not any(isinstance(method.build(), UsesEncoderLayers) for method in methods.values()):
        return {}
    if not data.layer_names:
        if data.parts["train"].layers:
            lacking = [name for name in data.ood_sets if not data.ood_layers.get(name)]
            where = format_names(lacking) if lacking else "a split"
            logger.warning(
                f"The encoder's layers are missing from {where}, so nusa-auto reads none."
            )
        elif data.last_layer is not None:
            logger.warning(NO_EARLY_LAYERS)
        return {}
    sets = [data.parts[split_name].layers, *(data.ood_layers[name] for name in data.ood_sets)]
    return {name: np.concatenate([layers[name] for layers in sets]) for name in data.layer_names}


def _check_device(resources: Resources) -> None:
    """Refuse a device that does not exist, although only a backbone would run on it."""
    if resources.device != "auto" and not resources.scheduler:
        choose_device(resources.device)


def _default_folder(description: Description, experiment: Experiment) -> Path:
    n_classes = len(description.classes.values)
    changed = changed_parameters(experiment.parameters, n_classes, description.embeddings)
    return default_folder(description, changed)


def _with_folder_defaults(
    data: Dataset, experiment: Experiment, out: Path | None, logger: ProgressLogger
) -> Dataset:
    """Return the data, set to be split and scaled as in the run folder's first run."""
    if not (out or RUNS).exists():
        return data
    old_data = with_old_defaults(data)
    with suppress(InputError):  # the run itself raises it again, if it applies
        _, description = prepare(old_data, experiment, SILENT)
        folder = out or _default_folder(description, experiment)
        if was_begun_with_old_defaults(folder, description):
            logger.info(f"{folder} keeps the train/test split and the scaling of its first run.")
            return old_data
    return data


def _plan_methods(
    data: Dataset,
    splits: Sequence[ClassSplit],
    experiment: Experiment,
    redo: Sequence[str],
    logger: ProgressLogger,
) -> _MethodPlan:
    """Expand the option `methods`, and set aside the methods that do not suit the data."""
    default_set = "paper" if data.classes.names == cifar.CLASSES else "shortlist"
    requested = experiment.methods or [default_set]
    n_classes = len(data.classes.values)
    embeddings = data.scale == "embedding"
    # A spelling is what the user types. It differs from the method's name for FILE.py:Class.
    by_spelling = {
        spelling: resolve_method(spelling, experiment.parameters).resolved(n_classes, embeddings)
        for spelling in expand_sets(requested, experiment.parameters)
    }
    redo_names = {_redo_name(spelling, by_spelling) for spelling in redo}

    skipped = unsuitable_methods(by_spelling.values(), data, splits, logger)
    methods = {method.name: method for method in by_spelling.values() if method.name not in skipped}
    if not methods:
        name, reason = next(iter(skipped.items()))
        raise InputError(f"No method is left to run. {name} does not suit this data. {reason}")

    requested_by_name = {
        method.name
        for spelling, method in by_spelling.items()
        if spelling.partition("[")[0] in requested  # a sweep's variant: knn[n_neighbors=5]
    }
    return _MethodPlan(
        methods=methods, skipped=skipped, requested_by_name=requested_by_name, redo=redo_names
    )


def _redo_name(spelling: str, by_spelling: dict[str, Method]) -> str:
    """Return the name of the method that an entry of `redo` stands for."""
    if spelling in by_spelling:
        return by_spelling[spelling].name
    names = [method.name for method in by_spelling.values()]
    if spelling not in names:
        raise InputError(
            f"{spell_option('redo', spelling)} is not among {spell_option('methods')}. "
            f"{did_you_mean(spelling, names)}"
        )
    return spelling


def _store_outcomes(store: Store, batches: Generator[list[Outcome], None, None]) -> list[Failure]:
    """Commit each batch of outcomes as it arrives, and return the failures among them."""
    failures = []
    with closing(batches):  # stops the workers if a commit fails or the user interrupts
        for outcomes in batches:
            store.add(outcomes)
            failures += [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    return failures


def _compute(
    context: Context,
    jobs: Sequence[Job],
    resources: Resources,
    folder: Path,
    logger: ProgressLogger,
) -> Generator[list[Outcome], None, None]:
    """Yield the outcomes of the jobs, a task at a time, and report the progress."""
    if not jobs:
        return
    tasks = plan_tasks(context, jobs, logger)
    with closing(_start_workers(resources, context, len(tasks), folder, logger)) as workers:
        progress = logger.progress("Results")
        n_done = 0
        progress(n_done, len(jobs))
        for outcomes in run_tasks(workers, tasks):
            yield outcomes
            n_done += len(outcomes)
            progress(n_done, len(jobs))


def _start_workers(
    resources: Resources, context: Context, n_tasks: int, folder: Path, logger: ProgressLogger
) -> Workers:
    """Return the workers that `resources` asks for: a Dask cluster, processes or a thread."""
    if context.is_too_large_to_copy:
        logger.info("The features are too large to send to workers, so all runs in this process.")
        return ThreadWorker(context)
    if resources.scheduler:
        import_optional("distributed", "cluster", spell_option("scheduler"))
        from nusa_experiments.execution.cluster import DaskWorkers

        return DaskWorkers(context, resources.scheduler, folder, logger)
    n_workers = min(resources.workers or affordable_workers(context), n_tasks)
    if n_workers == 1:
        return ThreadWorker(context)
    # A user's method may crash its process, which must then not be the one that stores results.
    has_user_code = any(method.code is not None for method in context.methods.values())
    if resources.workers or has_user_code:
        return ProcessWorkers(context, n_workers)
    return WorkersOnDemand(context, n_workers, n_tasks)
