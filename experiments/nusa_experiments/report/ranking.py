"""Rank a study's methods on the splits that all of them have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nusa_experiments.data.classes import Split
from nusa_experiments.report.intervals import Estimate, Intervals, choose_intervals
from nusa_experiments.report.studies import Study


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass
class Ranking:
    """Means over `splits`, each of which is first a mean over its seeds."""

    study: Study
    splits: Sequence[Split]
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

    def answer(self) -> str:
        """Which method is best, by how much and how surely."""
        best = self.methods[0]
        lead = f"{best} has a mean AUROC of {self.mean(best):.3f}"
        if len(self.methods) == 1:
            return f"{lead}. It is the only method in this run."
        second = self.methods[1]
        gap = self.difference(best, second)
        if gap.value < 1e-12:
            return f"{lead}, and so has {second}: no method is best alone."
        text = f"{best} is best, with a mean AUROC of {self.mean(best):.3f}: "
        text += f"{gap.value:.{3 if gap.value >= 5e-4 else 5}f} above {second}"
        if len(self.splits) > 1:
            text += f", which it beats on {self.share_won(best, second):.0%} of the splits"
        if gap.low is None:
            return f"{text}. There is too little to say how sure that is."
        verdict = (
            "the lead is more than that noise" if gap.low > 0 else "the two cannot be told apart"
        )
        span = f"{gap.low:+.3f} to {gap.high:+.3f}"
        over = self.intervals.over
        return f"{text}. The gap's 95% interval, over {over}, is {span}, so {verdict}."
