"""Rank a study's methods on the class splits that all of them have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.pages.tables import Estimate
from nusa.settings.sweeps import is_swept
from nusa.support.errors import format_count, format_names
from nusa_experiments.evaluation.interval_selection import choose_estimator
from nusa_experiments.evaluation.intervals import IntervalEstimator
from nusa_experiments.evaluation.pixels import pooled_auroc
from nusa_experiments.evaluation.significance import ASSUMED_DESIGN_EFFECT, Lead
from nusa_experiments.evaluation.study import Study

TIE_TOLERANCE = 1e-12
MIN_VISIBLE_DIFFERENCE = 5e-4  # a smaller one would be printed as 0.000
MAX_METHODS_LISTED = 5

NO_RANKING = "There is no ranking yet: no class split has a result from every method."
DEPENDENT_SAMPLES_NOTE = (
    "The samples come in groups or time blocks, so the significance tests count "
    f"{ASSUMED_DESIGN_EFFECT} of them as one."
)
SWEEP_NOTE = (
    "The variants of a sweep are not considered, since choosing among them would be tuning on the "
    "test samples. Choose one with --evaluate-on val, then run it alone by its name."
)


class Scope(NamedTuple):
    """The words for what a run takes as unknown: classes, or OOD sets.

    Attributes
    ----------
    these : str
        Such as "these classes".
    others : str
        Such as "other classes".
    counted : str
        Such as "These 5 unknown classes", to open a sentence.
    """

    these: str
    others: str
    counted: str

    def describe_lack_of_evidence(self) -> str:
        """Return a sentence for a result that is not shown to hold for other classes."""
        return f"{self.counted} cannot show whether that would hold for {self.others}."

    def describe_partial_evidence(self, result: str) -> str:
        """Return a sentence for the only one of several results that holds for other classes."""
        return f"For {self.others}, this run can confirm only {result}."


@dataclass
class Ranking:
    """Methods compared by their mean metrics over some class splits.

    Each class split counts once, as the mean over its seeds.

    Attributes
    ----------
    study : Study
        The results.
    splits : sequence of ClassSplit
        The class splits to average over. Every compared method has a result on each.
    compared_methods : sequence of str
        The methods to rank, in any order.
    """

    study: Study
    splits: Sequence[ClassSplit]
    compared_methods: Sequence[str]

    @classmethod
    def from_study(cls, study: Study) -> "Ranking | None":
        """Return the ranking of all methods, or None if they have no class split in common."""
        splits = study.common_splits()
        if not splits:
            return None
        return cls(study=study, splits=splits, compared_methods=study.methods)

    @cached_property
    def methods(self) -> list[str]:
        """The methods in order of mean AUROC, the highest first."""
        return sorted(self.compared_methods, key=self.mean, reverse=True)

    @cached_property
    def eligible_methods(self) -> list[str]:
        """The methods that may be called best, in order of mean AUROC.

        Choosing among the variants of a sweep is tuning, so they are eligible only on the
        validation split, or if a single variant was run.
        """
        if self.study.description.evaluate_on == "val":
            return self.methods
        n_variants = Counter(_sweep_name(name) for name in self.study.methods if is_swept(name))
        return [
            method
            for method in self.methods
            if not is_swept(method) or n_variants[_sweep_name(method)] == 1
        ]

    @cached_property
    def pixel_auroc(self) -> dict[str, float]:
        """The mean pixel AUROC of each method that has one: with masks, one that scores patches."""
        means = {}
        for method in self.methods:
            results = [r for split in self.splits for r in self.study.by_method[method][split]]
            values = [pooled_auroc(result.evaluation.ood_metrics) for result in results]
            if present := [value for value in values if value is not None]:
                means[method] = sum(present) / len(present)
        return means

    @cached_property
    def interval_estimator(self) -> IntervalEstimator:
        """The estimator of confidence intervals that these results allow."""
        return choose_estimator(self.study, self.compared_methods, self.splits)

    @cached_property
    def scope(self) -> Scope:
        """The words for the unknown classes or OOD sets that the methods are ranked on."""
        run = self.study.description
        unknown = {index for split in self.splits for index in run.unknown_indices(split)}
        n_unknown = len(unknown)
        if min(unknown) >= len(run.classes.values):
            these = "this OOD set" if n_unknown == 1 else "these OOD sets"
            counted = "One OOD set" if n_unknown == 1 else f"These {n_unknown} OOD sets"
            others = "other kinds of outliers"
        else:
            these = "these classes"
            counted = (
                "One unknown class" if n_unknown == 1 else f"These {n_unknown:,} unknown classes"
            )
            others = "other classes"
        return Scope(these=these, others=others, counted=counted)

    def has_metric(self, method: str, metric: str) -> bool:
        """Return whether a method has this metric. Only a classifier has accuracy and OSCR."""
        first_result = self.study.by_method[method][self.splits[0]][0]
        return metric in first_result.evaluation.metrics

    def mean(self, method: str, metric: str = "auroc") -> float:
        """Return the mean of a metric over the class splits."""
        return float(self.study.metric_by_split(method, self.splits, metric).mean())

    def estimate(self, method: str, metric: str = "auroc") -> Estimate | None:
        """Return the mean with its confidence interval, or None if the method lacks the metric."""
        if not self.has_metric(method, metric):
            return None
        return self.interval_estimator.estimate(self.mean(method, metric), {method: 1}, metric)

    def difference(self, method: str, other: str, metric: str = "auroc") -> Estimate:
        """Return the paired difference `method` − `other`, with its confidence interval."""
        value = self.mean(method, metric) - self.mean(other, metric)
        return self.interval_estimator.estimate(value, {method: 1, other: -1}, metric)

    def win_rate(self, method: str, other: str) -> float:
        """Return the share of class splits where `method` has the higher AUROC. Ties count half."""
        method_auroc = self.study.metric_by_split(method, self.splits, "auroc")
        other_auroc = self.study.metric_by_split(other, self.splits, "auroc")
        return float((np.sign(method_auroc - other_auroc).mean() + 1) / 2)

    def seconds(self, method: str) -> float:
        """Return the mean CPU time to fit and score one class split."""
        results = self.study.by_method[method]
        times = [result.seconds for split in self.splits for result in results[split]]
        return float(np.mean(times))

    def lead(self, method: str, other: str, n_comparisons: int) -> Lead:
        """Return the lead of `method` over `other`, as one of `n_comparisons` that are tested."""
        return Lead(
            study=self.study,
            splits=self.splits,
            estimator=self.interval_estimator,
            method=method,
            other=other,
            n_comparisons=n_comparisons,
        )

    def leads(self, method: str, methods: Sequence[str]) -> list[Lead]:
        """Return the lead of `method` over each other one of `methods`."""
        others = [other for other in methods if other != method]
        return [self.lead(method, other, len(others)) for other in others]

    def describe_averaging(self) -> str:
        """Return a sentence that says which class splits, seeds and samples were averaged."""
        splits = format_count(len(self.splits), "class split")
        n_stored_splits = len({job.split for job in self.study.results})
        if n_stored_splits > len(self.splits):
            splits = f"the {splits} that all methods have (of {n_stored_splits:,})"

        seed_counts = {
            len(self.study.by_method[method][split])
            for method in self.compared_methods
            for split in self.splits
        }
        seeds = format_count(max(seed_counts), "seed")
        if len(seed_counts) > 1:
            seeds = f"{min(seed_counts)} to {seeds}"

        samples = "validation" if self.study.description.evaluate_on == "val" else "test"
        return f"Means over {splits} and {seeds}, on the {samples} samples."

    def conclusion(self) -> str:
        """Return a paragraph on which method is first: on these classes, and then on others."""
        sentences = []
        if self.eligible_methods:
            sentences.append(self._describe_first(self.eligible_methods))
        if len(self.eligible_methods) > 1 and self.study.has_dependent_samples:
            sentences.append(DEPENDENT_SAMPLES_NOTE)
        if len(self.eligible_methods) < len(self.methods):
            sentences.append(SWEEP_NOTE)
        return " ".join(sentences)

    def _describe_first(self, methods: Sequence[str]) -> str:
        first = methods[0]
        auroc = f"{self.mean(first):.3f}"
        if len(self.compared_methods) == 1:
            return f"{first} has a mean AUROC of {auroc}. It is the only method in this run."
        if len(methods) == 1:
            return f"{first} has a mean AUROC of {auroc}."

        second = methods[1]
        difference = self.mean(first) - self.mean(second)
        if difference < TIE_TOLERANCE:
            return f"{first} and {second} are tied, with a mean AUROC of {auroc}."

        decimals = 3 if difference >= MIN_VISIBLE_DIFFERENCE else 5
        lead = f"That is {difference:.{decimals}f} above {second}"
        if len(self.splits) > 1:
            lead += f", which it beats on {self._count_wins(first, second)}"
        leads = self.leads(first, methods)
        is_best = all(each.holds_on_other_classes for each in leads)
        sentences = [
            f"{first} {'is best' if is_best else 'ranks first'}, with a mean AUROC of {auroc}.",
            f"{lead}.",
            self._describe_on_these_classes(leads),
        ]
        if significant := [each for each in leads if each.holds_on_these_classes]:
            sentences.append(self._describe_on_other_classes(significant))
        return " ".join(sentences)

    def _count_wins(self, method: str, other: str) -> str:
        """Return a phrase such as "2 of the 4 class splits, with 1 tie"."""
        method_auroc = self.study.metric_by_split(method, self.splits, "auroc")
        other_auroc = self.study.metric_by_split(other, self.splits, "auroc")
        text = f"{np.sum(method_auroc > other_auroc):,} of the {len(self.splits):,} class splits"
        if n_ties := int(np.sum(method_auroc == other_auroc)):
            text += f", with {format_count(n_ties, 'tie')}"
        return text

    def _describe_on_these_classes(self, leads: Sequence[Lead]) -> str:
        opening = f"On {self.scope.these}, {leads[0].method} is"
        close = [lead.other for lead in leads if not lead.holds_on_these_classes]
        rivals = leads[0].other if len(leads) == 1 else "every other method"
        if not close:
            return f"{opening} significantly better than {rivals}."
        if len(close) == len(leads):
            rivals = leads[0].other if len(leads) == 1 else "any other method"
            return f"{opening} not significantly better than {rivals}."
        return (
            f"{opening} significantly better than {len(leads) - len(close)} of the other "
            f"{len(leads)} methods: all but {format_names(close, MAX_METHODS_LISTED)}."
        )

    def _describe_on_other_classes(self, leads: Sequence[Lead]) -> str:
        """Say which of the leads that are significant on these classes should hold for others."""
        lasting = [lead.other for lead in leads if lead.holds_on_other_classes]
        if not lasting:
            return self.scope.describe_lack_of_evidence()
        if len(lasting) == len(leads):
            return f"That should hold for {self.scope.others} too."
        names = format_names(lasting, MAX_METHODS_LISTED)
        return self.scope.describe_partial_evidence(f"the lead over {names}")


def _sweep_name(variant: str) -> str:
    """Return "knn" for the variant "knn[n_neighbors=5]"."""
    return variant.partition("[")[0]
