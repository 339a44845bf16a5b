"""95% confidence intervals over the choice of known and unknown classes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from nusa.data.classes import ClassSplit
from nusa.pages.tables import Estimate
from nusa.support.arrays import Array
from nusa_experiments.evaluation.intervals import (
    MIN_HALF_WIDTH,
    UPPER_QUANTILE,
    Contrast,
    symmetric_interval,
    weighted_sum,
)
from nusa_experiments.evaluation.study import Study


def usable_splits(study: Study, splits: Sequence[ClassSplit]) -> list[ClassSplit]:
    """Return the class splits that still have an unknown class when one is left out."""
    return [split for split in splits if len(split) < len(study.classes.values) - 1]


class ClassIntervals(ABC):
    """Student's t interval, from a standard error over the choice of classes."""

    coverage = "classes"

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` with its 95% interval over the choice of classes."""
        error, degrees_of_freedom = self.standard_error(contrast, metric)
        half_width = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * error
        return symmetric_interval(value, half_width, contrast)

    @abstractmethod
    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """Return the standard error of a contrast, and its degrees of freedom."""


class ClassJackknife(ClassIntervals):
    """The leave-one-class-out jackknife (Quenouille, 1956; Tukey, 1958), with Student's t.

    Let m_c be the mean of a metric with class c left out, and m the mean of the n values m_c::

        SE² = (n − 1) / n × Σ_c (m_c − m)²
        interval = value ± t(0.975, n − 1) × SE

    To leave a class out, the class splits in which it is known are dropped, and the others lose
    its samples. The class splits with k known classes together keep their weight, for each k.
    """

    caption = (
        "The 95% confidence intervals cover the choice of classes (leave-one-class-out jackknife). "
        "They show what to expect on other classes of this kind, and are conservative."
    )

    def __init__(self, study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]) -> None:
        weights = self._split_weights(study, usable_splits(study, splits))
        # By method and metric: m_c for each class c.
        self._jackknife_means = {
            method: self._means_without_each_class(study, method, weights) for method in methods
        }

    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """Return the jackknife's standard error of a contrast, and its degrees of freedom."""
        by_method = {method: self._jackknife_means[method][metric] for method in contrast}
        means = weighted_sum(by_method, contrast)
        degrees_of_freedom = len(means) - 1
        return np.sqrt(degrees_of_freedom * means.var()), degrees_of_freedom

    @staticmethod
    def _split_weights(
        study: Study, splits: Sequence[ClassSplit]
    ) -> dict[ClassSplit, tuple[Array, Array]]:
        """Return each class split's unknown classes, and its weight in the mean without each."""
        labels = study.classes.values
        n_splits = Counter(len(split) for split in splits)
        unknown = {split: np.searchsorted(labels, study.classes.others(split)) for split in splits}
        times_unknown = {k: np.zeros(len(labels)) for k in n_splits}
        for split, classes in unknown.items():
            times_unknown[len(split)][classes] += 1
        weights = {}
        for split, classes in unknown.items():
            k = len(split)
            weights[split] = (classes, n_splits[k] / len(splits) / times_unknown[k][classes])
        return weights

    @staticmethod
    def _means_without_each_class(
        study: Study, method: str, weights: Mapping[ClassSplit, tuple[Array, Array]]
    ) -> dict[str, Array]:
        """Return, by metric, the method's mean with each class left out in turn."""
        results = study.by_method[method]
        first_split = next(iter(weights))
        metrics = results[first_split][0].evaluation.metrics
        means = np.zeros((len(study.classes.values), len(metrics)))
        for split, (classes, weight) in weights.items():
            sum_over_seeds = sum(result.evaluation.without_class for result in results[split])
            means[classes] += (weight / len(results[split]))[:, None] * sum_over_seeds
        return dict(zip(metrics, means.T, strict=True))


class ClassRoleIntervals(ClassIntervals):
    """Intervals over the choice of classes, for fewer class splits than classes.

    Each of the jackknife's means would then rest on a few class splits, and their noise would swamp
    the classes' effects. Here a class has one effect when it is unknown and another when it is
    known. With n classes, of which k are known and u unknown in each of m class splits::

        SE² = (1 + β)² × var(a_c) / n + var(e_s) × k / u
        interval = value ± t(0.975, m − 2) × SE

    a_c is the effect of class c when unknown: u times how much more the metric falls without it
    than without the average unknown class, as a mean over the class splits. What those effects
    leave of the metric of class split s is due to its known classes. It is regressed on their mean
    a_c, with slope β and residual e_s.
    """

    caption = (
        "The 95% confidence intervals cover the choice of classes (from each class's effects as a "
        "known and as an unknown class). They show what to expect on other classes of this kind, "
        "and are conservative."
    )

    def __init__(self, study: Study, splits: Sequence[ClassSplit]) -> None:
        self._study = study
        self._splits = usable_splits(study, splits)
        # Of shape (class splits, unknown classes).
        self._unknown = np.array([study.description.unknown_indices(s) for s in self._splits])

    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """Return the standard error of a contrast, and its degrees of freedom."""
        n_splits, n_unknown = self._unknown.shape
        n_classes = len(self._study.classes.values)
        n_known = n_classes - n_unknown

        effects = weighted_sum(
            {method: self._effects_when_unknown(method, metric) for method in contrast}, contrast
        )
        by_split = weighted_sum(
            {name: self._study.metric_by_split(name, self._splits, metric) for name in contrast},
            contrast,
        )
        known_part = by_split - effects[self._unknown].mean(axis=1)
        # The known classes are all but the unknown ones, so their mean effect falls as those rise.
        mean_known_effect = (effects.sum() - effects[self._unknown].sum(axis=1)) / n_known
        slope, residuals = _fit_line(mean_known_effect, known_part)

        variance = (1 + slope) ** 2 * effects.var(ddof=1) / n_classes
        variance += residuals.var(ddof=2) * n_known / n_unknown
        return np.sqrt(variance), n_splits - 2

    def _effects_when_unknown(self, method: str, metric: str) -> Array:
        """Return a_c for each class c."""
        effects = []
        for split in self._splits:
            results = self._study.by_method[method][split]
            column = list(results[0].evaluation.metrics).index(metric)
            per_seed = [result.evaluation.without_class[:, column] for result in results]
            without_class = np.mean(per_seed, axis=0)
            effects.append(len(without_class) * (without_class.mean() - without_class))
        classes = self._unknown.ravel()
        return np.bincount(classes, weights=np.ravel(effects)) / np.bincount(classes)


def _fit_line(x: Array, y: Array) -> tuple[float, Array]:
    """Return the least-squares slope of y on x, or 0 if x is constant, and the residuals."""
    x = x - x.mean()
    y = y - y.mean()
    slope = float(x @ y / (x @ x)) if np.ptp(x) > MIN_HALF_WIDTH else 0.0
    return slope, y - slope * x
