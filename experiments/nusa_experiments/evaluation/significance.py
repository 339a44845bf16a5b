"""One method's lead over another in mean AUROC, and the one-sided tests of that lead."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from nusa.data.classes import ClassSplit
from nusa.support.arrays import Array
from nusa_experiments.evaluation.class_intervals import ClassIntervals
from nusa_experiments.evaluation.intervals import DeLongIntervals, IntervalEstimator
from nusa_experiments.evaluation.study import Study

SIGNIFICANCE_LEVEL = 0.025  # one-sided, for all comparisons together
MIN_OBSERVATIONS = 2  # for a standard deviation
# The variance over dependent samples, as a multiple of that over as many independent ones. A run
# does not store its samples' groups, so this cannot be measured.
ASSUMED_DESIGN_EFFECT = 4


@dataclass(kw_only=True)
class Lead:
    """How far the mean AUROC of `method` is above that of `other`, and how sure that is.

    Two questions are kept apart. Is the lead real on the classes of this run, or is it chance in
    the test samples and seeds? And would it hold for other classes? Each is a one-sided test at
    the Bonferroni-corrected level α = 0.025 / `n_comparisons`.

    Attributes
    ----------
    study : Study
        The results.
    splits : sequence of ClassSplit
        The class splits to average over.
    estimator : IntervalEstimator
        The estimator of the confidence intervals that are shown beside the tests.
    method, other : str
        The two methods.
    n_comparisons : int
        The number of leads that are tested together.
    """

    study: Study
    splits: Sequence[ClassSplit]
    estimator: IntervalEstimator
    method: str
    other: str
    n_comparisons: int

    @cached_property
    def size(self) -> float:
        """The mean AUROC of `method` minus that of `other`."""
        return self._mean_auroc(self.method) - self._mean_auroc(self.other)

    @property
    def holds_on_these_classes(self) -> bool:
        """Whether the lead is significant, with the classes held fixed."""
        return self.size > self._fixed_class_margin

    @property
    def holds_on_other_classes(self) -> bool:
        """Whether the lead is significant, with the classes taken as a random draw too.

        It must exceed three margins of error in quadrature: √(classes² + seeds² + samples²).
        """
        if not self.holds_on_these_classes:
            return False
        sample_margin = stats.norm.isf(self._alpha) * np.sqrt(self._sample_variance)
        return self.size > math.hypot(self._class_margin(), self._seed_margin(), sample_margin)

    @property
    def standard_error(self) -> float:
        """The standard error of the lead over the test samples and the seeds."""
        return float(np.sqrt(self._sample_variance + _variance_of_mean(self._per_seed)))

    @property
    def class_standard_error(self) -> float:
        """The standard error of the lead over the unknown classes; 0 if there is only one."""
        return float(np.sqrt(_variance_of_mean(self._per_unknown_class)))

    @property
    def _alpha(self) -> float:
        return SIGNIFICANCE_LEVEL / max(self.n_comparisons, 1)

    @cached_property
    def _fixed_class_margin(self) -> float:
        """The margin of error over samples and seeds, with Satterthwaite's degrees of freedom."""
        seed_variance = _variance_of_mean(self._per_seed)
        if seed_variance == 0:
            return float(stats.norm.isf(self._alpha)) * self.standard_error
        seed_share = seed_variance / self.standard_error**2
        degrees_of_freedom = (len(self._per_seed) - 1) / seed_share**2
        return float(stats.t.isf(self._alpha, degrees_of_freedom)) * self.standard_error

    @cached_property
    def _sample_variance(self) -> float:
        """The variance over the test samples: paired if their scores are stored, else unpaired."""
        if isinstance(self.estimator, DeLongIntervals):
            return self.estimator.sample_variance({self.method: 1, self.other: -1})
        n_known, n_unknown = effective_sample_sizes(self.study, self.splits)
        variance = sum(
            hanley_mcneil_variance(self._mean_auroc(name), n_known, n_unknown)
            for name in (self.method, self.other)
        )
        if self.study.has_dependent_samples:
            variance *= ASSUMED_DESIGN_EFFECT
        # Other classes would bring other samples, so their paired margin covers the samples too.
        return min(
            variance, float(self._estimators_class_margin / stats.norm.isf(self._alpha)) ** 2
        )

    @cached_property
    def _estimators_class_margin(self) -> float:
        """The margin of error by the estimator of the intervals over classes, if there are any."""
        if not isinstance(self.estimator, ClassIntervals):
            return np.inf
        contrast = {self.method: 1, self.other: -1}
        error, degrees_of_freedom = self.estimator.standard_error(contrast, "auroc")
        return float(stats.t.isf(self._alpha, degrees_of_freedom) * error)

    def _seed_margin(self) -> float:
        """Return the margin of a paired t-test over the seeds, or 0 with a single seed."""
        n_seeds = len(self._per_seed)
        if n_seeds < MIN_OBSERVATIONS:
            return 0.0
        error = np.sqrt(_variance_of_mean(self._per_seed))
        return float(stats.t.isf(self._alpha, n_seeds - 1) * error)

    def _class_margin(self) -> float:
        """Return the margin of error due to the choice of unknown and of known classes."""
        n_unknown_classes = len(self._per_unknown_class)
        if n_unknown_classes < MIN_OBSERVATIONS:  # one unknown class says nothing about another
            return np.inf
        margin = stats.t.isf(self._alpha, n_unknown_classes - 1) * self.class_standard_error

        # A known class is assumed to add as much variation as an unknown one.
        if len(self.splits) > 1:
            # The same classes are both known and unknown, so the two margins add up.
            margin *= 2
        else:
            # The known classes are other classes, so only the two variances add up.
            margin *= np.sqrt(1 + n_unknown_classes / len(self.splits[0]))

        # The estimator alone would be far too conservative on a small sample of class splits.
        return min(float(margin), self._estimators_class_margin)

    @cached_property
    def _per_unknown_class(self) -> list[float]:
        return _differences_per_unknown_class(self.study, self.splits, self.method, self.other)

    @cached_property
    def _per_seed(self) -> list[float]:
        return _differences_per_seed(self.study, self.splits, self.method, self.other)

    def _mean_auroc(self, method: str) -> float:
        return float(self.study.metric_by_split(method, self.splits, "auroc").mean())


def effective_sample_sizes(study: Study, splits: Sequence[ClassSplit]) -> tuple[float, float]:
    """Return how many known and how many unknown samples a mean over `splits` is worth.

    Each class split counts once, so the samples of a small unknown class can weigh far more than
    others. With weights w that sum to 1, the effective sample size is 1 / Σ w² (Kish, 1965).
    """
    run = study.description
    class_sizes = Counter(run.labels)
    # In the order of `unknown_names`.
    sizes = np.array(
        [*(class_sizes[label] for label in run.classes.values), *run.ood_sizes.values()]
    )

    def effective_size(classes_by_split: list[Array]) -> float:
        weights = np.zeros(len(sizes))  # of one sample of each class
        for classes in classes_by_split:
            weights[classes] += 1 / (sizes[classes].sum() * len(splits))
        return float(1 / (sizes @ weights**2))

    known = [np.searchsorted(run.classes.values, split) for split in splits]
    unknown = [np.array(run.unknown_indices(split)) for split in splits]
    return effective_size(known), effective_size(unknown)


def hanley_mcneil_variance(auroc: float, n_known: float, n_unknown: float) -> float:
    """Return the variance of an AUROC over the test samples (Hanley and McNeil, 1982).

    With A the AUROC, Q1 = A / (2 − A) and Q2 = 2A² / (1 + A)::

        Var = [A(1 − A) + (n_unknown − 1)(Q1 − A²) + (n_known − 1)(Q2 − A²)] / (n_known n_unknown)

    A is kept 1 / (n_known + n_unknown) away from 0 and 1, where the formula would give 0.
    """
    n_samples = n_known + n_unknown
    auroc = np.clip(auroc, 1 / n_samples, 1 - 1 / n_samples)
    q1 = auroc / (2 - auroc)
    q2 = 2 * auroc**2 / (1 + auroc)
    covariances = (n_unknown - 1) * (q1 - auroc**2) + (n_known - 1) * (q2 - auroc**2)
    return float((auroc * (1 - auroc) + covariances) / (n_known * n_unknown))


def _variance_of_mean(values: Sequence[float]) -> float:
    """Return s² / n, or 0 for a single value."""
    if len(values) < MIN_OBSERVATIONS:
        return 0.0
    return float(np.var(values, ddof=1) / len(values))


def _differences_per_unknown_class(
    study: Study, splits: Sequence[ClassSplit], method: str, other: str
) -> list[float]:
    """Return the mean AUROC of `method` minus that of `other` on each unknown class or OOD set."""

    def auroc_per_class(name: str, split: ClassSplit) -> Array:
        results = study.by_method[name][split]
        return np.mean([result.evaluation.class_auroc for result in results], axis=0)

    per_class = defaultdict(list)
    for split in splits:
        differences = auroc_per_class(method, split) - auroc_per_class(other, split)
        for unknown, difference in zip(
            study.description.unknown_indices(split), differences, strict=True
        ):
            per_class[unknown].append(difference)
    return [float(np.mean(values)) for values in per_class.values()]


def _differences_per_seed(
    study: Study, splits: Sequence[ClassSplit], method: str, other: str
) -> list[float]:
    """Return the difference in mean AUROC for each seed that both have on every class split."""

    def auroc_per_seed(name: str, split: ClassSplit) -> dict[int, float]:
        results = study.by_method[name][split]
        return {result.job.seed: result.evaluation.metrics["auroc"] for result in results}

    per_seed = defaultdict(list)
    for split in splits:
        method_auroc = auroc_per_seed(method, split)
        other_auroc = auroc_per_seed(other, split)
        for seed in method_auroc.keys() & other_auroc.keys():
            per_seed[seed].append(method_auroc[seed] - other_auroc[seed])
    return [float(np.mean(values)) for values in per_seed.values() if len(values) == len(splits)]
