"""A study: the results, from one or more run folders, that may be averaged together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nusa.data.classes import Classes, ClassSplit
from nusa.support.arrays import Array
from nusa_experiments.config.description import Description, Protocol
from nusa_experiments.evaluation.jobs import Failure, Job, Result

PROTOCOL_EXPLANATIONS: dict[Protocol, str] = {
    "seen": "The backbone was trained on the unknown classes, which flatters most methods.",
    "unseen": "The backbone was not trained on the unknown classes.",
    "not stated": "Nothing says whether the backbone was trained on the unknown classes.",
}


@dataclass
class Study:
    """Results on the same evaluation samples, under one protocol.

    Attributes
    ----------
    title : str
        The heading of the study in a report.
    protocol : {"seen", "unseen", "not stated"}
        Whether the backbone was trained on the unknown classes.
    runs : dict
        The description of each run folder that the results come from.
    settings : dict
        The hyperparameters of each method, by its name.
    results : dict
        The result of each job that succeeded.
    failures : list of Failure
        The jobs that failed and have no result.
    members : list of Study
        If the study pools several backbones, the study of each. Otherwise empty.
    """

    title: str
    protocol: Protocol
    runs: dict[Path, Description]
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    results: dict[Job, Result] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    members: list["Study"] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """The first of the run folders."""
        return next(iter(self.runs))

    @property
    def description(self) -> Description:
        """The description of the first run folder. All have the same classes and labels."""
        return self.runs[self.folder]

    @property
    def classes(self) -> Classes:
        """The classes of the data set."""
        return self.description.classes

    @property
    def has_dependent_samples(self) -> bool:
        """Whether the samples come in groups or time blocks."""
        run = self.description
        return run.dependent_samples or bool(run.data_options.get("group"))

    @cached_property
    def by_method(self) -> dict[str, dict[ClassSplit, list[Result]]]:
        """The results by method and class split, each list in the order of the seeds."""
        grouped: dict[str, dict[ClassSplit, list[Result]]] = {name: {} for name in self.settings}
        for job in sorted(self.results):
            grouped[job.method].setdefault(job.split, []).append(self.results[job])
        return {name: splits for name, splits in grouped.items() if splits}

    @property
    def methods(self) -> list[str]:
        """The names of the methods that have a result."""
        return list(self.by_method)

    def common_splits(self, methods: Iterable[str] | None = None) -> list[ClassSplit]:
        """Return the class splits on which all of `methods` (by default, all) have a result."""
        split_sets = [set(self.by_method.get(name, ())) for name in methods or self.methods]
        if not split_sets:
            return []
        return sorted(set.intersection(*split_sets), key=lambda split: (len(split), split))

    def metric_by_split(self, method: str, splits: Sequence[ClassSplit], metric: str) -> Array:
        """Return a method's metric on each class split, as the mean over the seeds."""
        means = []
        for split in splits:
            results = self.by_method[method][split]
            total = sum(result.evaluation.metrics[metric] for result in results)
            means.append(total / len(results))
        return np.array(means)

    def raw_scores(self, method: str, split: ClassSplit) -> list[Array]:
        """Return the samples' outlier scores, one array for each seed whose scores were stored."""
        results = self.by_method.get(method, {}).get(split, [])
        return [result.scores for result in results if result.scores is not None]

    def unknown_mask(self, split: ClassSplit) -> Array:
        """Return a mask over an array of `raw_scores` that is true for the unknown samples."""
        is_unknown = ~np.isin(self.description.labels, split)
        if is_unknown.any():
            return is_unknown
        # Every class is known, so the scores of the OOD sets follow those of the classes.
        return np.concatenate([is_unknown, np.ones(self.description.n_ood_samples, bool)])

    def count_samples(self, splits: Sequence[ClassSplit]) -> tuple[int, int]:
        """Return how many samples are known in any of `splits`, and how many unknown in any."""
        description = self.description
        class_sizes = Counter(description.labels)
        known_classes = {label for split in splits for label in split}
        n_known = sum(class_sizes[label] for label in known_classes)

        sizes = [class_sizes[label] for label in self.classes.values]
        sizes += description.ood_sizes.values()  # now in the order of `unknown_names`
        unknown_indices = {
            index for split in splits for index in description.unknown_indices(split)
        }
        n_unknown = sum(sizes[index] for index in unknown_indices)
        return n_known, n_unknown

    def command_to_extend(self, *words: str) -> str:
        """Return the `nusa run` command, with these arguments, that adds results to the study."""
        return self.description.run_command(*words, "--out", str(self.folder))

    def restricted_to(self, jobs: Iterable[Job]) -> "Study":
        """Return a copy with the results of only these jobs."""
        results = {job: self.results[job] for job in jobs if job in self.results}
        return replace(self, results=results)
