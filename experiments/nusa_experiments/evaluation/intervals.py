"""95% confidence intervals for a metric's mean over class splits.

Class splits share their classes and their test samples, so they are not independent, and the
standard error over them would be far too small. Each estimator here measures one source of
variation instead: the choice of classes, the test samples, or the seeds.
"""

from collections import Counter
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

MIN_CLASSES = 5
MIN_USABLE_SHARE = 0.9  # of the class splits, for the jackknife
MIN_CLASS_SPLITS = 20  # if there are more classes than class splits
MIN_SEEDS = 3
MIN_SAMPLES = 20  # known ones, and as many unknown ones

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


def choose_estimator(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> IntervalEstimator:
    """Return the first estimator that the results allow: over classes, test samples or seeds."""
    classes_lack = _lacking_for_classes(study, splits)
    if not classes_lack:
        if len(_usable_splits(study, splits)) >= len(study.classes.values):
            return ClassJackknife(study, methods, splits)
        return ClassRoleIntervals(study, splits)

    seeds_lack = _lacking_for_seeds(study, methods, splits)
    over_seeds = None if seeds_lack else SeedIntervals(study, splits)
    samples_lack = _lacking_for_samples(study, methods, splits)
    if not samples_lack:
        return DeLongIntervals(study, methods, splits[0], over_seeds)
    if over_seeds:
        return over_seeds

    reasons = [
        f"Those over the samples need {samples_lack}.",
        f"Those over seeds need {seeds_lack}.",
    ]
    if len(splits) > 1:
        reasons.insert(0, f"Those over classes need {classes_lack}.")
    return NoIntervals(reasons)


def _usable_splits(study: Study, splits: Sequence[ClassSplit]) -> list[ClassSplit]:
    """Return the class splits that still have an unknown class when one is left out."""
    return [split for split in splits if len(split) < len(study.classes.values) - 1]


def _lacking_for_classes(study: Study, splits: Sequence[ClassSplit]) -> str | None:
    """Return what the results lack for intervals over the choice of classes, if anything."""
    labels = study.classes.values
    if len(labels) < MIN_CLASSES:
        return f"{MIN_CLASSES} classes, and the data has {len(labels)}"

    usable = _usable_splits(study, splits)
    if len(usable) < MIN_USABLE_SHARE * len(splits):
        return (
            "two or more unknown classes in a class split (--n-unknown 2), and "
            f"{len(splits) - len(usable):,} of the {len(splits):,} class splits have fewer"
        )
    n_needed = min(len(labels), MIN_CLASS_SPLITS)
    if len(usable) < n_needed:
        return f"{n_needed} class splits or more, and the run has {len(usable)}"

    n_splits = Counter(len(split) for split in usable)
    times_known = Counter((len(split), label) for split in usable for label in split)
    n_in_one_role = sum(
        any(times_known[k, label] in (0, n_splits[k]) for k in n_splits) for label in labels
    )
    if n_in_one_role:
        among = " of each size" if len(n_splits) > 1 else ""
        return (
            f"every class to be known in some class splits{among} and unknown in others, as in a "
            f"default run, and that fails for {n_in_one_role:,} of the {len(labels):,} classes"
        )
    if len(usable) < len(labels) and len(n_splits) > 1:
        return (
            f"class splits of one size or else {len(labels):,} class splits, and there are "
            f"{len(usable):,} of {len(n_splits)} sizes"
        )
    return None


def _lacking_for_samples(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> str | None:
    """Return what the results lack for intervals over the test samples, if anything."""
    if study_has_dependent_samples(study):
        return "independent samples, and these come in groups or time blocks"
    if len(splits) > 1:
        return f"a run of one class split, and this has {len(splits):,}"
    [split] = splits
    n_known, n_unknown = study.count_samples(splits)
    if min(n_known, n_unknown) < MIN_SAMPLES:
        return (
            f"{MIN_SAMPLES} known and {MIN_SAMPLES} unknown samples, and there are {n_known:,} "
            f"and {n_unknown:,}"
        )
    for method in methods:
        if len(study.raw_scores(method, split)) < len(study.by_method[method][split]):
            lacking = f"each sample's score, and those of {method} were not stored"
            if len(split) == len(study.classes.values):  # only OOD sets are unknown
                return lacking
            return f"{lacking}: run it with the class split named by --known"
    return None


def _lacking_for_seeds(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> str | None:
    """Return what the results lack for intervals over the seeds, if anything."""
    seed_sets = {
        frozenset(result.job.seed for result in study.by_method[method][split])
        for method in methods
        for split in splits
    }
    n_seeds = max(map(len, seed_sets))
    if n_seeds < MIN_SEEDS:
        return f"{MIN_SEEDS} seeds (--repeats {MIN_SEEDS}), and the run has {n_seeds}"
    if len(seed_sets) > 1:
        return "the same seeds for every method and class split, and here they differ"
    return None


def study_has_dependent_samples(study: Study) -> bool:
    """Return whether the samples come in groups or time blocks."""
    run = study.description
    return run.dependent_samples or bool(run.data_options.get("group"))


def _is_difference(contrast: Contrast) -> bool:
    return len(contrast) > 1


def _weighted_sum(values: Mapping[str, Array], contrast: Contrast) -> Array:
    """Return the contrast of the methods' `values`, element by element."""
    return np.sum([weight * values[method] for method, weight in contrast.items()], axis=0)


def _symmetric_interval(value: float, half_width: float, contrast: Contrast) -> Estimate:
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


class ClassJackknife:
    """The leave-one-class-out jackknife (Quenouille, 1956; Tukey, 1958), with Student's t.

    Let m_c be the mean of a metric with class c left out, and m the mean of the n values m_c::

        SE² = (n − 1) / n × Σ_c (m_c − m)²
        interval = value ± t(0.975, n − 1) × SE

    To leave a class out, the class splits in which it is known are dropped, and the others lose
    its samples. The class splits with k known classes together keep their weight, for each k.
    """

    coverage = "classes"
    caption = (
        "The 95% confidence intervals cover the choice of classes (leave-one-class-out jackknife). "
        "They show what to expect on other classes of this kind, and are conservative."
    )

    def __init__(self, study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]) -> None:
        weights = self._split_weights(study, _usable_splits(study, splits))
        # By method and metric: m_c for each class c.
        self._jackknife_means = {
            method: self._means_without_each_class(study, method, weights) for method in methods
        }

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` with its 95% interval over the choice of classes."""
        error, degrees_of_freedom = self.standard_error(contrast, metric)
        half_width = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * error
        return _symmetric_interval(value, half_width, contrast)

    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """Return the jackknife's standard error of a contrast, and its degrees of freedom."""
        by_method = {method: self._jackknife_means[method][metric] for method in contrast}
        means = _weighted_sum(by_method, contrast)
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


class ClassRoleIntervals:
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

    coverage = "classes"
    caption = (
        "The 95% confidence intervals cover the choice of classes (from each class's effects as a "
        "known and as an unknown class). They show what to expect on other classes of this kind, "
        "and are conservative."
    )

    def __init__(self, study: Study, splits: Sequence[ClassSplit]) -> None:
        self._study = study
        self._splits = _usable_splits(study, splits)
        # Of shape (class splits, unknown classes).
        self._unknown = np.array([study.description.unknown_indices(s) for s in self._splits])

    def estimate(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        """Return `value` with its 95% interval over the choice of classes."""
        error, degrees_of_freedom = self.standard_error(contrast, metric)
        half_width = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * error
        return _symmetric_interval(value, half_width, contrast)

    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """Return the standard error of a contrast, and its degrees of freedom."""
        n_splits, n_unknown = self._unknown.shape
        n_classes = len(self._study.classes.values)
        n_known = n_classes - n_unknown

        effects = _weighted_sum(
            {method: self._effects_when_unknown(method, metric) for method in contrast}, contrast
        )
        by_split = _weighted_sum(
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
        return _symmetric_interval(value, self.half_width(contrast, metric), contrast)

    def half_width(self, contrast: Contrast, metric: str) -> float:
        """Return half the width of a contrast's 95% interval."""
        by_method = {method: self._mean_per_seed(method, metric) for method in contrast}
        means = _weighted_sum(by_method, contrast)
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
            return _symmetric_interval(value, half_width, contrast)
        # Near 1 the error of an AUROC is skewed. On the logit scale it is nearly normal.
        logit_half_width = half_width / (value * (1 - value))  # the delta method
        return Estimate(
            value,
            low=float(expit(logit(value) - logit_half_width)),
            high=float(expit(logit(value) + logit_half_width)),
        )

    def sample_variance(self, contrast: Contrast) -> float:
        """Return the variance of a contrast of AUROCs over the test samples."""
        placed = _weighted_sum(self._placements, contrast)
        groups = (placed[self._is_unknown], placed[~self._is_unknown])
        return float(sum(group.var(ddof=1) / len(group) for group in groups))

    def _half_width(self, contrast: Contrast) -> float:
        over_samples = stats.norm.ppf(UPPER_QUANTILE) * np.sqrt(self.sample_variance(contrast))
        over_seeds = self._over_seeds.half_width(contrast, "auroc") if self._over_seeds else 0
        return np.hypot(over_samples, over_seeds)
