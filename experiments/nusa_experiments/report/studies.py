"""Read run folders into studies: sets of results that may be averaged together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nusa.arrays import Array
from nusa.errors import InputError
from nusa_experiments.data.classes import Classes, Split
from nusa_experiments.description import Description, Protocol
from nusa_experiments.paths import RUNS
from nusa_experiments.store import FILE_NAME, open_store
from nusa_experiments.tasks import Failure, Job, Result

PROTOCOLS: dict[Protocol, str] = {
    "seen": "The backbone was trained on the unknown classes, which flatters every method.",
    "unseen": "The backbone was not trained on the unknown classes.",
    "not stated": "The features do not state whether a backbone saw the unknown classes.",
}


@dataclass
class Study:
    """Results on the same evaluation rows, under one protocol."""

    title: str
    protocol: Protocol
    runs: dict[Path, Description]
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method
    results: dict[Job, Result] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    members: list["Study"] = field(default_factory=list)  # if it pools several backbones

    @property
    def description(self) -> Description:
        return next(iter(self.runs.values()))

    @property
    def classes(self) -> Classes:
        return self.description.classes

    @cached_property
    def by_method(self) -> dict[str, dict[Split, list[Result]]]:
        """Each method's results for each split, in order of their seeds."""
        grouped: dict[str, dict[Split, list[Result]]] = {name: {} for name in self.settings}
        for job in sorted(self.results):
            grouped[job.method].setdefault(job.split, []).append(self.results[job])
        return {name: splits for name, splits in grouped.items() if splits}

    @property
    def methods(self) -> list[str]:
        return list(self.by_method)

    def common_splits(self, methods: Iterable[str] | None = None) -> list[Split]:
        """The splits that all these methods have; by default, all of the study's methods."""
        having = [set(self.by_method.get(name, ())) for name in methods or self.methods]
        return sorted(set.intersection(*having), key=lambda s: (len(s), s)) if having else []

    def values(self, method: str, splits: Sequence[Split], metric: str) -> Array:
        """The metric for each split, as a mean over its seeds."""
        of_split = (self.by_method[method][split] for split in splits)
        return np.array(
            [sum(r.evaluation.metrics[metric] for r in rs) / len(rs) for rs in of_split]
        )

    def raw_scores(self, method: str, split: Split) -> list[Array]:
        """The scores of the seeds for which they were kept."""
        results = self.by_method.get(method, {}).get(split, [])
        return [result.scores for result in results if result.scores is not None]

    def unknown_rows(self, split: Split) -> Array:
        return ~np.isin(self.description.labels, split)

    def supply(self, *words: str) -> str:
        """The command that would add results to this study's folder."""
        return self.description.command("run", *words, "--out", str(next(iter(self.runs))))

    def only(self, jobs: Iterable[Job]) -> "Study":
        """The study with just these jobs."""
        return replace(
            self, results={job: self.results[job] for job in jobs if job in self.results}
        )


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
            key = run.features, run.scale, run.evaluate_on, protocol
            title = run.name if run.name != "bundled" else "bundled features"
            study = studies.setdefault(key, Study(title, protocol, {}))
            study.runs[folder] = run
            _merge(
                study, folder, settings, [o for o in outcomes if protocols[o.job.split] == protocol]
            )
    found = list(studies.values())
    titles = [(study.title, study.protocol) for study in found]
    for study in found:
        study.failures = [failure for failure in study.failures if failure.job not in study.results]
        if titles.count((study.title, study.protocol)) > 1:
            study.title = str(next(iter(study.runs)))
    return found


def pool_backbones(studies: Sequence[Study]) -> list[Study]:
    """Join the studies of one fair protocol, where each split has its own backbone."""
    groups: dict[object, list[Study]] = defaultdict(list)
    for number, study in enumerate(studies):
        run = study.description
        recipe = [run.meta.get(key) for key in ("source", "backbone", "backbone_epochs")]
        alike = repr((recipe, run.classes, run.scale, run.evaluate_on, run.labels, study.settings))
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
        title = f"{len(group)} backbones"
        pooled.append(Study(title, "unseen", runs, group[0].settings, results, failures, group))
    return pooled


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
