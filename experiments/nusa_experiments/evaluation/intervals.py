"""95% confidence intervals for a metric's mean over class splits.

Class splits share their classes and their test samples, so they are not independent, and the
standard error over them would be far too small. Each estimator measures one source of
variation instead: the test samples, the seeds, or (in `class_intervals`) the choice of classes.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from nusa.data.classes import ClassSplit
from nusa.monitoring.statistics import placements
from nusa.pages.tables import Estimate
from nusa.support.arrays import Array
from nusa_experiments.evaluation.study import Study

UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
MIN_HALF_WIDTH = 1e-9  # below this nothing varied, which does not show that nothing can

# A weighted sum of methods' means: {"a": 1} is the mean of a, {"a": 1, "b": -1} a difference.
Contrast = Mapping[str, float]


class IntervalEstimator(Protocol):
    """An estimator of confidence intervals.

    Attributes
    ----------
    caption : str
        A sentence that says which variation the intervals cover.
    coverage : str
        The same in a few words, to follow "95% confidence intervals over".
    """

    caption: str
    coverage: str

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value`, the observed `contrast` of `metric`, with its interval."""
        ...


def _is_difference(contrast: Contrast) -> bool:
    return len(contrast) > 1


def weighted_sum(values: Mapping[str, Array], contrast: Contrast) -> Array:
    """Return the contrast of the methods' `values`, element by element."""
    return np.sum([weight * values[method] for method, weight in contrast.items()], axis=0)


def symmetric_interval(value: float, half_width: float, contrast: Contrast) -> Estimate:
    """Return value ± half_width, clipped to the values that the contrast can take."""
    if half_width < MIN_HALF_WIDTH:
        return Estimate(value)
    minimum = -1.0 if _is_difference(contrast) else 0.0
    return Estimate(value, low=max(value - half_width, minimum), high=min(value + half_width, 1.0))


class NoIntervals:
    """The estimator for results that allow no interval. Its caption says why."""

    coverage = "nothing"

    def __init__(self, reasons: Sequence[str]) -> None:
        self.caption = " ".join(["There are no confidence intervals.", *reasons])

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` without an interval."""
        return Estimate(value)


class SeedIntervals:
    """Student's t interval over the seeds, which are independent of each other.

    With s the standard deviation of the n seeds' means over the class splits::

        interval = value ± t(0.975, n − 1) × s / √n
    """

    coverage = "seeds only"
    caption = (
        "The 95% confidence intervals cover the seeds only: the class splits and the test samples "
        "are held fixed."
    )

    def __init__(self, study: Study, splits: Sequence[ClassSplit]) -> None:
        self._study = study
        self._splits = splits

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` with its 95% interval over the seeds."""
        return symmetric_interval(value, self.half_width(contrast, metric), contrast)

    def half_width(self, contrast: Contrast, metric: str) -> float:
        """Return half the width of a contrast's 95% interval."""
        by_method = {method: self._mean_per_seed(method, metric) for method in contrast}
        means = weighted_sum(by_method, contrast)
        n_seeds = len(means)
        return stats.t.ppf(UPPER_QUANTILE, n_seeds - 1) * means.std(ddof=1) / np.sqrt(n_seeds)

    def _mean_per_seed(self, method: str, metric: str) -> Array:
        results = self._study.by_method[method]
        values = [
            [result.evaluation.metrics[metric] for result in results[split]]
            for split in self._splits
        ]
        return np.mean(values, axis=0)


class DeLongIntervals:
    """DeLong's interval for the AUROC of one class split, over its test samples.

    A sample's placement is the share of the other group (known or unknown) that it is ranked
    correctly against. With s² the variance of the placements within a group (DeLong, DeLong and
    Clarke-Pearson, 1988)::

        Var(AUROC) = s²_unknown / n_unknown + s²_known / n_known

    With enough seeds, the half-width over the seeds is added in quadrature. The interval of a
    single AUROC is symmetric on the logit scale. Other metrics get no interval.
    """

    def __init__(
        self,
        study: Study,
        methods: Sequence[str],
        split: ClassSplit,
        over_seeds: SeedIntervals | None,
    ) -> None:
        self._is_unknown = study.unknown_mask(split)
        self._over_seeds = over_seeds
        self._placements = {}  # by method, as a mean over the seeds
        for method in methods:
            per_seed = [
                placements(scores, self._is_unknown) for scores in study.raw_scores(method, split)
            ]
            self._placements[method] = np.mean(per_seed, axis=0)

        opening = "The 95% confidence intervals of AUROC cover the test samples (DeLong's method)"
        if over_seeds:
            self.coverage = "test samples and seeds"
            self.caption = f"{opening} and the seeds, but not the choice of classes."
        else:
            self.coverage = "test samples only"
            self.caption = f"{opening}, but not the seeds or the choice of classes."

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` with its 95% interval over the test samples, if it is an AUROC."""
        if metric != "auroc":
            return Estimate(value)
        half_width = self._half_width(contrast)
        if _is_difference(contrast) or not 0 < value < 1 or half_width < MIN_HALF_WIDTH:
            return symmetric_interval(value, half_width, contrast)
        # Near 1 the error of an AUROC is skewed. On the logit scale it is nearly normal.
        logit_half_width = half_width / (value * (1 - value))  # the delta method
        return Estimate(
            value,
            low=float(expit(logit(value) - logit_half_width)),
            high=float(expit(logit(value) + logit_half_width)),
        )

    def sample_variance(self, contrast: Contrast) -> float:
        """Return the variance of a contrast of AUROCs over the test samples."""
        placed = weighted_sum(self._placements, contrast)
        groups = (placed[self._is_unknown], placed[~self._is_unknown])
        return float(sum(group.var(ddof=1) / len(group) for group in groups))

    def _half_width(self, contrast: Contrast) -> float:
        over_samples = stats.norm.ppf(UPPER_QUANTILE) * np.sqrt(self.sample_variance(contrast))
        over_seeds = self._over_seeds.half_width(contrast, "auroc") if self._over_seeds else 0
        return np.hypot(over_samples, over_seeds)
