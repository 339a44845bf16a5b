"""Read run folders into studies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nusa.settings.paths import RUNS
from nusa.support.errors import InputError
from nusa_experiments.config.description import Description, Protocol
from nusa_experiments.evaluation.jobs import Failure, Result
from nusa_experiments.evaluation.study import Study
from nusa_experiments.store.database import FILE_NAME, open_store


def latest_run() -> Path:
    """The default run folder that was written last."""
    stores = list(RUNS.glob(f"*/{FILE_NAME}"))
    if not stores:
        raise InputError(f"There is no run in {RUNS}. Name a run folder, or start with `nusa run`.")
    return max(stores, key=lambda path: path.stat().st_mtime).parent


def load_studies(folders: Sequence[Path]) -> list[Study]:
    """One study for each feature set and protocol. Folders with the same features are merged."""
    studies: dict[tuple[object, ...], Study] = {}
    for folder in folders:
        with open_store(folder) as store:
            held, settings = store.description(), store.methods()
            outcomes: list[Result | Failure] = [*store.results(), *store.failures()]
        if not outcomes:
            continue
        run = Description.model_validate(held)
        protocols = {split: run.protocol(split) for split in {o.job.split for o in outcomes}}
        for protocol in sorted(set(protocols.values())):
            key = (
                run.features,
                run.scale,
                run.evaluate_on,
                run.outside_hash,
                run.own_head_hash,
                len(run.labels),
                protocol,
            )
            study = studies.setdefault(key, Study(_title(run, protocol), protocol, {}))
            study.runs[folder] = run
            _merge(
                study, folder, settings, [o for o in outcomes if protocols[o.job.split] == protocol]
            )
    found = list(studies.values())
    titles = [study.title for study in found]
    for study in found:
        study.failures = [failure for failure in study.failures if failure.job not in study.results]
        if titles.count(study.title) > 1:
            study.title += f" ({next(iter(study.runs))})"
    return found


def pool_backbones(studies: Sequence[Study]) -> list[Study]:
    """Join the studies of one fair protocol, where each split has its own backbone."""
    groups: dict[object, list[Study]] = defaultdict(list)
    for number, study in enumerate(studies):
        run = study.description
        recipe = [run.meta.get(key) for key in ("source", "backbone", "backbone_epochs")]
        alike = repr(
            (
                recipe,
                run.classes,
                run.scale,
                run.evaluate_on,
                run.labels,
                run.outside,
                bool(run.own_head_hash),
                study.settings,
            )
        )
        groups[alike if study.protocol == "unseen" and all(recipe[:2]) else number].append(study)
    pooled = []
    for group in groups.values():
        splits = [split for study in group for split in {job.split for job in study.results}]
        if len(group) == 1 or len(set(splits)) < len(splits):
            pooled += group
            continue
        runs = {folder: run for study in group for folder, run in study.runs.items()}
        results = {job: result for study in group for job, result in study.results.items()}
        failures = [failure for study in group for failure in study.failures]
        title = f"{group[0].description.source}, {len(group)} fair backbones"
        for study in group:
            first = min(study.results, default=None)
            study.title = f"Known {study.classes.written(first.split)}" if first else study.title
        pooled.append(Study(title, "unseen", runs, group[0].settings, results, failures, group))
    return pooled


def _title(run: Description, protocol: Protocol) -> str:
    """The data, and what tells one use of it from another."""
    if run.outside:
        detail = "with outside sets" + ", unknown classes seen in training" * (protocol == "seen")
    elif protocol == "not stated":
        detail = run.meta.get("backbone", "").removeprefix("timm:").rpartition("/")[2]
    else:
        detail = "unknown classes seen in training" if protocol == "seen" else "a fair backbone"
    return ", ".join(filter(None, [run.source.split(", at most")[0], detail]))


def _merge(
    study: Study,
    folder: Path,
    settings: dict[str, dict[str, Any]],
    outcomes: list[Result | Failure],
) -> None:
    names = {}
    for name, setting in settings.items():  # one name with two settings is two methods
        names[name] = name if study.settings.get(name, setting) == setting else f"{name} ({folder})"
        study.settings[names[name]] = setting
    for outcome in outcomes:
        job = outcome.job._replace(method=names[outcome.job.method])
        if isinstance(outcome, Failure):
            study.failures.append(Failure(job, outcome.message))
        elif job not in study.results or (
            study.results[job].scores is None and outcome.scores is not None
        ):
            study.results[job] = replace(outcome, job=job)
