"""Metrics with their 95% intervals, and paired differences between two models.

Each metric is written as its value and the *influence* of each sample: the error of the metric is
about the sum of the influences. Their squares then give its variance. Summed by group first, they
give the cluster-robust variance of dependent samples, and subtracted, that of a paired difference.
For the AUROC this is DeLong's method, and for the macro F1 the delta method.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from nusa.support.arrays import Array

UPPER_QUANTILE = 0.975


class Statistic(NamedTuple):
    """A metric between 0 and 1 of some samples."""

    value: float
    influence: Array  # of each sample
    size: int  # the number of samples that it counts as if it shows no variance, as at 0 or 1


class Difference(NamedTuple):
    """By how much one model's metric is above another's on the same samples."""

    value: float
    low: float
    high: float
    p_value: float  # two-sided


def share(hits: Array) -> Statistic:
    """Return the share of true values."""
    value = float(hits.mean())
    return Statistic(value, influence=(hits - value) / len(hits), size=len(hits))


def auroc(scores: Array, is_unknown: Array) -> Statistic:
    """Return the area under the ROC curve, with ties as half. Both kinds of sample must occur."""
    placed = placements(scores, is_unknown)
    value = float(placed[is_unknown].mean())
    n_unknown = int(is_unknown.sum())
    n_known = len(scores) - n_unknown
    influence = (placed - value) / np.where(is_unknown, n_unknown, n_known)
    return Statistic(value, influence, size=min(n_known, n_unknown))


def placements(scores: Array, is_unknown: Array) -> Array:
    """Return for each sample the share of the other group that it is ranked correctly against."""
    share_below = np.empty(len(scores))
    for group in (is_unknown, ~is_unknown):
        others = np.sort(scores[~group])
        below, up_to = (others.searchsorted(scores[group], side) for side in ("left", "right"))
        share_below[group] = (below + up_to) / (2 * len(others))
    return np.where(is_unknown, share_below, 1 - share_below)


def macro_f1(truth: Array, answer: Array) -> Statistic:
    """Return the mean F1 of the classes that occur in either array, as scikit-learn does."""
    n_classes = max(truth.max(), answer.max()) + 1
    is_right = truth == answer
    totals = np.bincount(truth, minlength=n_classes) + np.bincount(answer, minlength=n_classes)
    weights = np.where(totals > 0, 1 / np.maximum(totals, 1), 0)
    f1 = 2 * np.bincount(truth[is_right], minlength=n_classes) * weights
    n_present = np.count_nonzero(totals)
    # F1 = 2 TP / total. A sample adds 1 to the totals of its two classes, and if right, 1 to TP.
    influence = 2 * is_right * weights[truth] - (f1 * weights)[truth] - (f1 * weights)[answer]
    return Statistic(float(f1.sum() / n_present), influence / n_present, size=len(truth))


def interval(statistic: Statistic, groups: Array | None) -> tuple[float, float]:
    """Return Wilson's interval, for as many independent samples as would give its variance."""
    value = statistic.value
    variance, n_groups = _variance(statistic.influence, groups)
    size = float(min(statistic.size, n_groups))
    if variance > 0 and 0 < value < 1 and n_groups > 1:
        size = min(value * (1 - value) / variance, len(statistic.influence))
    quantile = ndtri(UPPER_QUANTILE)
    if groups is not None and n_groups > 1:
        quantile = stdtrit(n_groups - 1, UPPER_QUANTILE)
    shrinkage = quantile**2 / size
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage)
    low = np.clip(centre - half_width, 0, value)
    high = np.clip(centre + half_width, value, 1)
    return float(low), float(high)


def difference(first: Statistic, second: Statistic, groups: Array | None) -> Difference:
    """Return `first` − `second`, which are of the same samples, with a paired t-test."""
    value = first.value - second.value
    variance, n_groups = _variance(first.influence - second.influence, groups)
    # As if the models disagreed on one more sample, or a few disagreements would be significant.
    standard_error = np.sqrt(variance + 1 / len(first.influence) ** 2)
    if n_groups == 1:
        return Difference(value, low=-1.0, high=1.0, p_value=1.0)
    half_width = stdtrit(n_groups - 1, UPPER_QUANTILE) * standard_error
    return Difference(
        value,
        low=float(max(value - half_width, -1)),
        high=float(min(value + half_width, 1)),
        p_value=float(2 * stdtr(n_groups - 1, -abs(value) / standard_error)),
    )


def _variance(influence: Array, groups: Array | None) -> tuple[float, int]:
    """Return the variance of the sum of the influences, and the number of independent parts."""
    if groups is None:
        return float(influence @ influence), len(influence)
    _, indices = np.unique(groups, return_inverse=True)
    sums = np.bincount(indices, weights=influence)
    return float(sums @ sums) * len(sums) / max(len(sums) - 1, 1), len(sums)
