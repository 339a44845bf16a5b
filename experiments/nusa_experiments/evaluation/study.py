"""A study: results that may be averaged together."""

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

PROTOCOLS: dict[Protocol, str] = {
    "seen": "The backbone was trained on the unknown classes, which flatters most methods.",
    "unseen": "The backbone was not trained on the unknown classes.",
    "not stated": "Nothing says whether the backbone was trained on the unknown classes.",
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
    def by_method(self) -> dict[str, dict[ClassSplit, list[Result]]]:
        """Each method's results for each split, in order of their seeds."""
        grouped: dict[str, dict[ClassSplit, list[Result]]] = {name: {} for name in self.settings}
        for job in sorted(self.results):
            grouped[job.method].setdefault(job.split, []).append(self.results[job])
        return {name: splits for name, splits in grouped.items() if splits}

    @property
    def methods(self) -> list[str]:
        return list(self.by_method)

    def common_splits(self, methods: Iterable[str] | None = None) -> list[ClassSplit]:
        """The splits that all these methods have; by default, all of the study's methods."""
        having = [set(self.by_method.get(name, ())) for name in methods or self.methods]
        return sorted(set.intersection(*having), key=lambda s: (len(s), s)) if having else []

    def values(self, method: str, splits: Sequence[ClassSplit], metric: str) -> Array:
        """The metric for each split, as a mean over its seeds."""
        of_split = (self.by_method[method][split] for split in splits)
        return np.array(
            [sum(r.evaluation.metrics[metric] for r in rs) / len(rs) for rs in of_split]
        )

    def raw_scores(self, method: str, split: ClassSplit) -> list[Array]:
        """The scores of the seeds for which they were kept."""
        results = self.by_method.get(method, {}).get(split, [])
        return [result.scores for result in results if result.scores is not None]

    def unknown_rows(self, split: ClassSplit) -> Array:
        """Which of the rows that have raw scores are unknown."""
        hidden, outside = ~np.isin(self.description.labels, split), self.description.outside
        return hidden if hidden.any() else np.r_[hidden, np.ones(sum(outside.values()), bool)]

    def rows_in(self, splits: Sequence[ClassSplit]) -> tuple[int, int]:
        """How many evaluation rows are known in some of these splits, and unknown in some."""
        run, by_value = self.description, Counter(self.description.labels)
        sizes = [*(by_value[value] for value in run.classes.values), *run.outside.values()]
        known = sum(by_value[value] for value in {value for split in splits for value in split})
        return known, sum(sizes[i] for i in {i for split in splits for i in run.unknowns(split)})

    def supply(self, *words: str) -> str:
        """The command that would add results to this study's folder."""
        return self.description.run_command(*words, "--out", str(next(iter(self.runs))))

    def only(self, jobs: Iterable[Job]) -> "Study":
        """The study with just these jobs."""
        return replace(
            self, results={job: self.results[job] for job in jobs if job in self.results}
        )
