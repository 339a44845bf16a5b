"""Test whether a batch has more outliers than the model's false alarms explain."""

import math
from copy import copy
from enum import IntEnum
from typing import Self

import numpy as np
from scipy.stats import beta, betabinom

from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.support.arrays import Array

SIGNIFICANCE_LEVEL = 0.01
STOREY_CUTOFF = 0.5  # p-values above this are taken to come from known samples
MIN_STOREY_ERRORS = 2  # standard errors
EXTREME_SHARE = 0.2  # of the false alarms: those with the highest scores
# The pseudo-counts with which a class's false-alarm rate may be shrunk towards the overall one.
PRIOR_SIZES = (2, 5, 10, 20, 40)
MIN_CLASS_EXCESS = 0.01  # of the batch; a rare class's own rate is too little known for less
MAX_GROUP_CLASSES = 3


class Severity(IntEnum):
    """How outlying a sample is. Each severity includes those above it."""

    PASSED = 0
    FLAGGED = 1
    EXTREME = 2
    FAR_OUT = 3
    VERY_FAR_OUT = 4


GUARD_DISTANCES = {Severity.FAR_OUT: 10, Severity.VERY_FAR_OUT: 100}
# The share of the significance level that each count gets. Classes split theirs evenly.
BATCH_WEIGHTS = {
    Severity.FLAGGED: 0.25,
    Severity.EXTREME: 0.15,
    Severity.FAR_OUT: 0.05,
    Severity.VERY_FAR_OUT: 0.05,
}
CLASS_WEIGHTS = {Severity.FLAGGED: 0.25, Severity.EXTREME: 0.25}


class ExcessTest:
    """Compares the numbers of outliers in a batch with those among the calibration samples.

    A false-alarm rate is known only as a beta distribution, so the number of known samples that
    reach a `Severity` is beta-binomial. It is tested in the whole batch and in each predicted
    class, where a small new class stands out more, with a weighted Bonferroni correction. Dependent
    samples count as fewer, by the calibrator's design effect.

    No calibration sample may be far out of range. There the test assumes that known samples have
    tails no heavier than a Cauchy distribution's: ten times as far out is ten times as rare.

    Parameters
    ----------
    calibrator : ConformalCalibrator
        Has the scores of the calibration samples, and perhaps their predicted classes.
    class_counts : ndarray of shape (n_classes,)
        The number of the batch's samples with each predicted class.
    """

    def __init__(self, calibrator: ConformalCalibrator, class_counts: Array) -> None:
        self.calibrator = calibrator
        self.class_counts = class_counts
        self.n_samples = int(class_counts.sum())
        threshold = calibrator.overall_threshold_
        self.design_effect = threshold.design_effect
        self._scores = threshold.scores
        self._extreme_score = np.quantile(
            threshold.scores, 1 - EXTREME_SHARE * calibrator.false_alarm_rate, method="higher"
        )
        self._batch_rates = self._rates_in_batch()
        self._class_rates = self._rates_by_class()

    @property
    def rate(self) -> float:
        """The expected share of known samples that is flagged."""
        a, b = self._batch_rates[Severity.FLAGGED]
        return a / (a + b)

    def for_independent_samples(self) -> Self:
        """Return the test that would apply if the batch's samples were independent."""
        test = copy(self)
        test.design_effect = 1
        return test

    def severities(self, outlier: Array, score: Array, guard_distance: Array) -> Array:
        """Return the `Severity` of each sample."""
        severities = np.where(score > self._extreme_score, Severity.EXTREME, Severity.FLAGGED)
        for severity, distance in GUARD_DISTANCES.items():
            severities[guard_distance > distance] = severity
        return np.where(outlier, severities, Severity.PASSED).astype(np.int8)

    def p_value(self, severities: Array, predicted: Array, *, by_class: bool = True) -> float:
        """Return the chance of such outliers as these in the batch, if all samples were known."""
        p_values = [
            self._batch_tail((severities >= severity).sum(), severity, by_class) / weight
            for severity, weight in BATCH_WEIGHTS.items()
        ]
        present = np.flatnonzero(self.class_counts)
        if by_class and len(self.calibrator.predicted_classes_):
            for severity, weight in CLASS_WEIGHTS.items():
                counts = np.bincount(
                    predicted[severities >= severity], minlength=len(self.class_counts)
                )
                for label in np.flatnonzero(counts >= MIN_CLASS_EXCESS * self.n_samples):
                    rate = self._class_rate(np.array([label]), severity)
                    p_value = self._tail(counts[label], self.class_counts[label], *rate)
                    p_values.append(p_value * len(present) / weight)
        return min(*p_values, 1.0)

    def group_p_value(
        self, severities: Array, predicted: Array, is_member: Array, *, by_class: bool = True
    ) -> float:
        """Return the chance of a group of such outliers, even if all false alarms fell into it.

        That is the least p-value of its counts, in the whole batch and in its commonest classes.
        The batch's other outliers are left out, since they may be new too.
        """
        others = predicted[~is_member & (severities > Severity.PASSED)]
        totals = self.class_counts - np.bincount(others, minlength=len(self.class_counts))
        severities, predicted = severities[is_member], predicted[is_member]
        p_values = [
            self._tail((severities >= severity).sum(), totals.sum(), *rate)
            for severity, rate in self._batch_rates.items()
        ]
        if by_class:
            commonest = np.argsort(-np.bincount(predicted), kind="stable")[:MAX_GROUP_CLASSES]
            for n_classes in range(1, len(commonest) + 1):
                classes = commonest[:n_classes]
                for severity in CLASS_WEIGHTS:
                    count = np.isin(predicted[severities >= severity], classes).sum()
                    rate = self._class_rate(classes, severity)
                    p_values.append(self._tail(count, totals[classes].sum(), *rate))
        return min(p_values)

    def new_share(self, n_flagged: int, n_large_p_values: int) -> float:
        """Estimate the share of samples that are of no known class.

        That is the excess of flagged samples, or Storey's estimate from the p-values above
        `STOREY_CUTOFF` if that is larger by more than its own noise.
        """
        # Tied scores give known samples large p-values more often than uniform ones would be.
        p_values = self.calibrator.overall_threshold_.p_values(self._scores)
        known_share_large = max(float((p_values > STOREY_CUTOFF).mean()), 1 - STOREY_CUTOFF)
        storey_estimate = 1 - n_large_p_values / (known_share_large * self.n_samples)
        variance = self.design_effect * (1 / self.n_samples + 1 / len(self._scores))
        excess = self.excess_share(n_flagged)
        is_larger = storey_estimate > excess + MIN_STOREY_ERRORS * math.sqrt(variance)
        return storey_estimate if is_larger else excess

    def excess_share(self, n_flagged: int) -> float:
        """Return the share of new samples that would give so many flagged, if all of them were."""
        return float(max((n_flagged / self.n_samples - self.rate) / (1 - self.rate), 0))

    def _tail(self, count: int, n_samples: int, a: float, b: float) -> float:
        """Return the chance of at least `count` in `n_samples`, at a rate from Beta(a, b)."""
        effective_count = round(count / self.design_effect)
        n_effective = math.ceil(n_samples / self.design_effect)
        if effective_count == 0:
            return 1.0
        # The upper tail as a lower one, since SciPy's own is 1 − cdf, which rounds to zero.
        return float(betabinom.cdf(n_effective - effective_count, n_effective, b, a))

    def _batch_tail(self, count: int, severity: Severity, by_class: bool) -> float:
        """Return the tail in the whole batch, which may have more of a class with many alarms."""
        p_value = self._tail(count, self.n_samples, *self._batch_rates[severity])
        if not (
            by_class and severity in self._class_rates and len(self.calibrator.predicted_classes_)
        ):
            return p_value
        reached, others, prior = self._class_rates[severity]
        a, b = reached + prior[0], others + prior[1]
        shares = self.class_counts / self.n_samples
        # The beta distribution with the mean and the variance of this mixture of the classes' rates
        mean = shares @ beta.mean(a, b)
        size = mean * (1 - mean) / (shares**2 @ beta.var(a, b)) - 1
        return max(p_value, self._tail(count, self.n_samples, 1 + mean * size, (1 - mean) * size))

    def _class_rate(self, classes: Array, severity: Severity) -> tuple[float, float]:
        reached, others, prior = self._class_rates[severity]
        return 1 + reached[classes].sum() + prior[0], others[classes].sum() + prior[1]

    def _rates_in_batch(self) -> dict[Severity, tuple[float, float]]:
        """Return for each severity (a, b), where known samples reach it at the rate Beta(a, b)."""
        n = len(self._scores) / self.design_effect
        n_out_of_range = self.calibrator.out_of_range_share_ * n
        n_extreme = (self._scores > self._extreme_score).mean() * n
        rates = {
            Severity.FLAGGED: self.calibrator.rate_distribution(),
            Severity.EXTREME: (1 + max(n_extreme, n_out_of_range), n - n_extreme),
        }
        for severity, distance in GUARD_DISTANCES.items():
            rates[severity] = (1 + n_out_of_range, n * distance)
        return rates

    def _rates_by_class(self) -> dict[Severity, tuple[Array, Array, Array]]:
        """Return each class's calibration samples at a severity, the others, and a prior."""
        predicted = self.calibrator.predicted_classes_
        scores = self._scores[: len(predicted)]  # none, if their classes were not stored
        reached = {
            Severity.FLAGGED: scores > np.inf,
            Severity.EXTREME: scores >= self._extreme_score,
        }
        if len(predicted):
            held_out = RawScores(scores, predicted, guard_distance=np.zeros(len(scores)))
            reached[Severity.FLAGGED] = self.calibrator.flag_calibration_samples(held_out)

        def by_class(mask: Array) -> Array:
            return np.bincount(predicted[mask], minlength=len(self.class_counts))

        flagged = reached[Severity.FLAGGED]
        prior_size = _best_prior_size(by_class(flagged), by_class(~flagged), self.rate)
        rates = {}
        for severity, mask in reached.items():
            prior = np.array(self._batch_rates[severity])
            rates[severity] = (
                by_class(mask) / self.design_effect,
                by_class(~mask) / self.design_effect,
                prior * prior_size / prior.sum(),
            )
        return rates


def _best_prior_size(flagged: Array, passed: Array, rate: float) -> int:
    """Return the prior size under which the classes' false alarms are likeliest.

    It is large if the classes have like rates. Without any counts it is the largest.
    """
    sizes = np.array(PRIOR_SIZES[::-1])[:, None]
    likelihoods = betabinom.logpmf(flagged, flagged + passed, sizes * rate, sizes * (1 - rate))
    return int(sizes[likelihoods.sum(axis=1).round(6).argmax(), 0])
