"""Rank a study's methods on the splits that all of them have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.settings.sweeps import is_swept
from nusa.support.errors import format_names
from nusa_experiments.evaluation.intervals import Estimate, Intervals, choose_intervals
from nusa_experiments.evaluation.leads import chance_lead
from nusa_experiments.evaluation.study import Study


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass
class Ranking:
    """Means over `splits`, each of which is first a mean over its seeds."""

    study: Study
    splits: Sequence[ClassSplit]
    among: Sequence[str]

    @classmethod
    def of(cls, study: Study) -> "Ranking | None":
        """The ranking of all methods, unless they have no split in common."""
        splits = study.common_splits()
        return cls(study, splits, study.methods) if splits else None

    @cached_property
    def methods(self) -> list[str]:
        """Best first, by AUROC."""
        return sorted(self.among, key=lambda method: -self.mean(method))

    @cached_property
    def contenders(self) -> list[str]:
        """Those that may be named best. To pick from a sweep on test rows is to tune on them."""
        tuning = self.study.description.evaluate_on == "val"
        sweeps = Counter(name.partition("[")[0] for name in self.study.methods if is_swept(name))
        return [
            method
            for method in self.methods
            if tuning or not is_swept(method) or sweeps[method.partition("[")[0]] == 1
        ]

    @cached_property
    def intervals(self) -> Intervals:
        return choose_intervals(self.study, self.among, self.splits)

    def has(self, method: str, metric: str) -> bool:
        return metric in self.study.by_method[method][self.splits[0]][0].evaluation.metrics

    def mean(self, method: str, metric: str = "auroc") -> float:
        return float(self.study.values(method, self.splits, metric).mean())

    def estimate(self, method: str, metric: str = "auroc") -> Estimate | None:
        if not self.has(method, metric):
            return None
        return self.intervals.around(self.mean(method, metric), {method: 1}, metric)

    def difference(self, method: str, other: str, metric: str = "auroc") -> Estimate:
        """The paired difference `method` − `other`."""
        value = self.mean(method, metric) - self.mean(other, metric)
        return self.intervals.around(value, {method: 1, other: -1}, metric)

    def share_won(self, method: str, other: str) -> float:
        """The share of splits on which `method` has the higher AUROC; a tie counts half."""
        ours, theirs = (self.study.values(name, self.splits, "auroc") for name in (method, other))
        return float((np.sign(ours - theirs).mean() + 1) / 2)

    def seconds(self, method: str) -> float:
        results = self.study.by_method[method]
        return float(np.mean([r.seconds for split in self.splits for r in results[split]]))

    def basis(self) -> str:
        """A sentence on what was averaged."""
        seeds = {len(self.study.by_method[m][split]) for m in self.among for split in self.splits}
        span = counted(max(seeds), "seed")
        span = span if len(seeds) == 1 else f"{min(seeds)} to {span}"
        held = len({job.split for job in self.study.results})
        some = f" that all methods have, of {held:,}" if held > len(self.splits) else ""
        rows = {"test": "test", "val": "validation"}[self.study.description.evaluate_on]
        return f"Means over {counted(len(self.splits), 'split')}{some}, and {span}, on {rows} rows."

    def leads(self, method: str, other: str, rivals: int) -> bool:
        """Whether `method`, picked from so many `rivals`, would lead on other rows and classes."""
        gap = self.mean(method) - self.mean(other)
        pair = method, other
        return gap > 0 and gap > chance_lead(self.study, self.splits, self.intervals, pair, rivals)

    def level_with(self, method: str, others: Sequence[str]) -> list[str]:
        """Those of `others` that `method` cannot be said to lead."""
        return [m for m in others if m != method and not self.leads(method, m, len(others) - 1)]

    def answer(self) -> str:
        """Which method comes first, by how much, and whether that would hold."""
        if len(self.contenders) == len(self.methods):
            return self._first_of(self.methods)
        note = "No variant of a sweep is named on test rows: choose one with --evaluate-on val."
        note += " Then run it alone, by its name."
        return f"{self._first_of(self.contenders)} {note}" if self.contenders else note

    def _first_of(self, methods: Sequence[str]) -> str:
        first = methods[0]
        lead = f"a mean AUROC of {self.mean(first):.3f}"
        if len(methods) == 1:
            return f"{first} has {lead}." + " It is the only method in this run." * (
                len(self.among) == 1
            )
        second = methods[1]
        gap = self.difference(first, second)
        if gap.value < 1e-12:
            return f"{first} has {lead}, and so has {second}: the two cannot be told apart."
        margin = f"{gap.value:.{3 if gap.value >= 5e-4 else 5}f} above {second}"
        if len(self.splits) > 1:
            margin += f", which it beats on {self.share_won(first, second):.0%} of the splits"
        if level := self.level_with(first, methods):
            return (
                f"These results name no winner. {first} has {lead}, {margin}; but allowing for "
                f"other rows and other classes, it cannot be told apart from {format_names(level, 5)}."
            )
        return (
            f"{first} is best, with {lead}: {margin}. That is more than other rows and other "
            "classes could explain."
        )
