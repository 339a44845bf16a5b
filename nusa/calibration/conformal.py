"""The split-conformal threshold, which gives any outlier score a known false-alarm rate.

Score n known samples that training never saw. If a new known sample is exchangeable with them, its
score is equally likely to take each of the n + 1 ranks among theirs. So it exceeds their k-th
largest score with probability k / (n + 1), whatever the score is. The threshold is that k-th
largest score, for the largest k at which the probability is within the false-alarm rate.

Dependent samples, such as those of one patient, score high together. With a design effect d, the n
samples carry the information of n / d independent ones, and each "+ 1" above becomes "+ d".
"""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from nusa.support.arrays import Array, duplicate_ids
from nusa.support.errors import InputError

# Scores are reproducible only up to rounding, so those within this relative distance are tied.
TIE_TOLERANCE = 1e-9
# The design effect may use up only this share of the rate, or no sample could ever be flagged.
MAX_DESIGN_EFFECT_SHARE = 0.75
INTERVAL_QUANTILES = (0.025, 0.975)


def min_calibration_samples(false_alarm_rate: float, design_effect: int = 1) -> int:
    """Return the smallest n at which the smallest p-value, d / (n + d), is within the rate."""
    return math.ceil(design_effect / false_alarm_rate - TIE_TOLERANCE) - design_effect


def check_rate(false_alarm_rate: float) -> None:
    """Refuse anything but a number between 0 and 1."""
    if not isinstance(false_alarm_rate, Real) or not 0 < false_alarm_rate < 1:
        given = false_alarm_rate if np.ndim(false_alarm_rate) == 0 else "an array"
        raise InputError(f"The false-alarm rate must be a number between 0 and 1, not {given}.")


def threshold_rank(n_samples: int, false_alarm_rate: float, design_effect: int = 1) -> int:
    """Return k, where the threshold is the k-th largest of `n_samples` calibration scores.

    It is the largest k with (k − 1 + d) / (n + d) ≤ rate. An `InputError` says so if there is none.
    """
    check_rate(false_alarm_rate)
    if n_samples == 0:
        raise InputError("There are no calibration samples, other than copies of training samples.")
    n_ranks = n_samples + design_effect
    rank = math.floor(false_alarm_rate * n_ranks + TIE_TOLERANCE) - design_effect + 1
    if rank < 1:
        lowest_rate = math.ceil(1e4 * design_effect / n_ranks) / 1e4  # rounded up to four decimals
        raise InputError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least "
            f"{min_calibration_samples(false_alarm_rate, design_effect)} calibration samples, and "
            f"there are {n_samples}. Ask for {lowest_rate:g} or more, or add samples."
        )
    return min(rank, n_samples)


def check_enough_samples(x: Array, false_alarm_rate: float) -> None:
    """Refuse calibration samples that are too few for the rate. Repeats tell nothing new."""
    threshold_rank(len(x), false_alarm_rate)
    n_distinct = int(duplicate_ids(x).max()) + 1
    n_needed = min_calibration_samples(false_alarm_rate)
    if n_distinct < n_needed:
        raise InputError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {n_needed} different "
            f"calibration samples, and the {len(x):,} are repeats of only {n_distinct}. Ask for a "
            "higher rate, or add samples."
        )


def estimate_design_effect(scores: Array, groups: Array, false_alarm_rate: float) -> int:
    """Return the design effect of the groups on the number of high scores, as a whole number.

    That is the cluster-robust variance of the number, divided by its variance for independent
    samples. "High" is the top 2 × rate of the scores: near the threshold, and twice as many
    samples to estimate from.
    """
    is_high = scores > np.quantile(scores, max(1 - 2 * false_alarm_rate, 0.5))
    if not is_high.any():
        return 1
    _, group_indices = np.unique(groups, return_inverse=True)
    excess_by_group = np.bincount(group_indices, weights=is_high - is_high.mean())
    effect = (excess_by_group**2).sum() / (len(scores) * is_high.var())
    rounded = int(effect + 0.5)
    largest_allowed = int(MAX_DESIGN_EFFECT_SHARE * false_alarm_rate * len(scores))
    return max(1, min(rounded, largest_allowed))


@dataclass(frozen=True)
class ConformalThreshold:
    """The threshold and the p-values that a set of calibration scores gives.

    Attributes
    ----------
    scores : ndarray of shape (n_samples,)
        The scores of known samples that training never saw.
    false_alarm_rate : float
        The share of known samples that may be flagged.
    classical_threshold : float, optional
        A threshold by the method's own rule, which then replaces the conformal one.
    design_effect : int
        1 for independent samples.
    """

    scores: Array
    false_alarm_rate: float
    classical_threshold: float | None = None
    design_effect: int = 1

    def __post_init__(self) -> None:
        """Refuse too few scores for the rate, and scores that are not finite."""
        threshold_rank(len(self.scores), self.false_alarm_rate, self.design_effect)
        if not np.isfinite(self.scores).all():
            raise InputError("The method gave calibration samples a NaN or infinite score.")

    @cached_property
    def sorted_scores(self) -> Array:
        """The scores in ascending order, each raised by the tolerance for ties."""
        return np.sort(self.scores + TIE_TOLERANCE * np.abs(self.scores))

    @property
    def rank(self) -> int:
        """The k for which the conformal threshold is the k-th largest score."""
        return threshold_rank(len(self.scores), self.false_alarm_rate, self.design_effect)

    @property
    def value(self) -> float:
        """The threshold. A sample with a higher score is an outlier."""
        if self.classical_threshold is not None:
            return self.classical_threshold
        return float(self.sorted_scores[-self.rank])

    def p_values(self, scores: Array) -> Array:
        """Return (m + d) / (n + d), where m of the n calibration scores are at least as high."""
        n_lower = np.searchsorted(self.sorted_scores, scores, side="left")
        n_at_least_as_high = len(self.scores) - n_lower
        return (n_at_least_as_high + self.design_effect) / (len(self.scores) + self.design_effect)

    def rate_interval(self) -> tuple[float, float]:
        """Return a 95% interval for the false-alarm rate of this threshold on new known samples."""
        from scipy.special import betaincinv  # the quantile function of the beta distribution

        n_above = int((self.scores > self.value).sum())
        n = len(self.scores) / self.design_effect
        flagged = n_above / self.design_effect
        lower, upper = INTERVAL_QUANTILES
        is_order_statistic = self.classical_threshold is None and n_above == self.rank - 1
        if is_order_statistic:  # the rate of the k-th largest of n is Beta(k, n − k + 1)
            low, high = betaincinv(flagged + 1, n - flagged, [lower, upper])
        else:  # a fixed threshold, or tied scores: the Clopper-Pearson interval
            low = betaincinv(flagged, n - flagged + 1, lower) if flagged else 0
            high = betaincinv(flagged + 1, n - flagged, upper) if flagged < n else 1
        return float(low), float(high)
