"""The one-sided test of whether one method has a higher mean AUROC than another."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import stats

from nusa.data.classes import ClassSplit
from nusa.support.arrays import Array
from nusa_experiments.evaluation.intervals import ClassJackknife, IntervalEstimator
from nusa_experiments.evaluation.study import Study

SIGNIFICANCE_LEVEL = 0.025  # one-sided, for all comparisons together
MIN_OBSERVATIONS = 2  # for a standard deviation


def critical_difference(
    study: Study,
    splits: Sequence[ClassSplit],
    estimator: IntervalEstimator,
    *,
    method: str,
    other: str,
    n_comparisons: int,
) -> float:
    """Return the difference in mean AUROC above which `method` is significantly better.

    Three one-sided margins of error are added in quadrature::

        critical difference = √(classes² + seeds² + samples²)

    Each is at the Bonferroni-corrected level α = 0.025 / `n_comparisons`:

    - classes: a paired t-test over the unknown classes, widened for the choice of known classes;
      or the jackknife's margin, if `estimator` is the jackknife and that margin is smaller;
    - seeds: a paired t-test over the seeds, or 0 with a single seed;
    - samples: an unpaired z-test with `hanley_mcneil_variance`.
    """
    alpha = SIGNIFICANCE_LEVEL / max(n_comparisons, 1)

    class_margin = _class_margin(study, splits, method, other, alpha)
    if isinstance(estimator, ClassJackknife):
        # The jackknife alone would be far too conservative on a small sample of class splits.
        error, degrees_of_freedom = estimator.standard_error({method: 1, other: -1}, "auroc")
        class_margin = min(class_margin, stats.t.isf(alpha, degrees_of_freedom) * error)

    per_seed = _differences_per_seed(study, splits, method, other)
    seed_margin = _t_margin(per_seed, alpha) if len(per_seed) >= MIN_OBSERVATIONS else 0

    n_known, n_unknown = study.count_samples(splits)
    variance = sum(
        hanley_mcneil_variance(
            study.metric_by_split(name, splits, "auroc").mean(), n_known, n_unknown
        )
        for name in (method, other)
    )
    sample_margin = stats.norm.isf(alpha) * np.sqrt(variance)

    return float(np.sqrt(class_margin**2 + seed_margin**2 + sample_margin**2))


def hanley_mcneil_variance(auroc: float, n_known: int, n_unknown: int) -> float:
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


def _class_margin(
    study: Study, splits: Sequence[ClassSplit], method: str, other: str, alpha: float
) -> float:
    """Return the margin of error due to the choice of unknown and of known classes."""
    differences = _differences_per_unknown_class(study, splits, method, other)
    if len(differences) < MIN_OBSERVATIONS:  # one unknown class says nothing about another
        return np.inf
    # A known class is assumed to add as much variation as an unknown one.
    if len(splits) > 1:
        # The same classes are both known and unknown, so the two margins add up.
        return 2 * _t_margin(differences, alpha)
    # The known classes are other classes, so only the two variances add up.
    n_known_classes = len(splits[0])
    return np.sqrt(1 + len(differences) / n_known_classes) * _t_margin(differences, alpha)


def _t_margin(differences: Sequence[float], alpha: float) -> float:
    """Return the margin of a one-sided paired t-test: t(1 − α, n − 1) × s / √n."""
    n = len(differences)
    return stats.t.isf(alpha, n - 1) * np.std(differences, ddof=1) / np.sqrt(n)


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
