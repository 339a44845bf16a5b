"""Warn if recent samples are not what calibrating again needs: new samples of the known classes."""

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.range_guard import RangeGuard
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import format_names

SIGNIFICANCE_LEVEL = 0.01
# Unknown samples score high, so they hardly move these two quantiles of the scores.
BULK_QUANTILES = (0.1, 0.5)
TAIL_SHARE = 0.05  # of the earlier calibration scores; the top of them is the tail
MIN_TAIL_FACTOR = 2  # a tail that has grown by less than this does little harm
MAX_FLAGGED_SHARE = 0.5  # beyond it, the bulk of the samples is itself unlike the training samples
MAX_AUROC_OF_UNSEEN = 0.45  # recent scores against earlier ones; lower suggests training samples


def check_recent_samples(old: ConformalCalibrator, raw: RawScores, design_effect: int) -> list[str]:
    """Return warnings about samples with these raw scores, given the model's own calibrator."""
    threshold = old.overall_threshold_
    scores = old.scaling_.transform(raw.score, raw.predicted)
    n_recent = len(scores) / design_effect
    n_earlier = len(threshold.scores) / threshold.design_effect

    flagged_share = (scores > np.quantile(threshold.scores, 1 - TAIL_SHARE)).mean()
    if flagged_share > MAX_FLAGGED_SHARE:
        return [
            f"{flagged_share:.0%} of the samples score as outliers did before. If they are of "
            "unknown classes, the new model is blind to those. If they are known, the data has "
            "moved so far that it will detect few unknown samples: fit again on recent samples."
        ]
    tail_share = _share_in_tail(scores, threshold.scores, flagged_share)
    if tail_share >= MIN_TAIL_FACTOR * TAIL_SHARE and _is_excess(tail_share, n_recent, n_earlier):
        return [
            f"The samples look as if they hold unknown ones: {tail_share:.0%} score far above the "
            f"others, where {TAIL_SHARE:.0%} did before. The new model takes those for known, and "
            "is blind to their like. Review the samples, and calibrate without the unknown ones."
        ]
    if _scores_lower(scores, threshold.scores, n_recent, n_earlier):
        return [
            "The samples score lower than those that calibrated the model before. If it was fitted "
            "on some of them, the new model will flag more known samples than its rate says."
        ]
    return []


def describe_loosening(old: RangeGuard | None, new: RangeGuard, schema: Schema) -> list[str]:
    """Return a sentence for each kind of check that is looser in the new range guard."""
    if old is None:
        return ["The model had no range guard. The new one has the ranges of these samples."]

    def names(columns: Array) -> str:
        return format_names(
            f"'{schema.columns[column].name}'" if column < len(schema.columns) else column + 1
            for column in columns.tolist()
        )

    has_moved = (new.lower_bounds_ < old.lower_bounds_) | (new.upper_bounds_ > old.upper_bounds_)
    changes = {
        "A wider range of values is now accepted in": (
            old.numeric_columns_[has_moved[: len(old.numeric_columns_)]]
        ),
        "A missing value is now accepted in": (
            np.setdiff1d(old.complete_columns_, new.complete_columns_)
        ),
        "Any new category is now accepted in": (
            np.setdiff1d(old.closed_columns_, new.closed_columns_)
        ),
    }
    sentences = [
        f"{change} the column(s) {names(columns)}."
        for change, columns in changes.items()
        if len(columns)
    ]
    if len(new.flagged_kinds_) < len(old.flagged_kinds_):
        sentences.append("Some samples are blank or noise, so their like is now accepted.")
    return sentences


def _share_in_tail(scores: Array, earlier: Array, flagged_share: float) -> float:
    """Return the share of scores in the earlier tail, once their bulk is aligned with the earlier.

    A shift of the known classes moves and stretches all scores, which the alignment undoes.
    Unknown samples add a tail, which it does not.
    """
    low, middle = np.quantile(scores, BULK_QUANTILES)
    earlier_low, earlier_middle, tail_start = np.quantile(
        earlier, [*BULK_QUANTILES, 1 - TAIL_SHARE]
    )
    stretch = 1.0
    if earlier_middle > earlier_low:
        stretch = max((middle - low) / (earlier_middle - earlier_low), 1)
    return min((scores > middle + stretch * (tail_start - earlier_middle)).mean(), flagged_share)


def _is_excess(tail_share: float, n_recent: float, n_earlier: float) -> bool:
    """Return whether the share is significantly above `TAIL_SHARE`, by a beta-binomial test."""
    from scipy.stats import betabinom

    a = TAIL_SHARE * n_earlier + 1
    b = (1 - TAIL_SHARE) * n_earlier
    p_value = betabinom.sf(round(tail_share * n_recent) - 1, round(n_recent), a, b)
    return bool(p_value <= SIGNIFICANCE_LEVEL)


def _scores_lower(scores: Array, earlier: Array, n_recent: float, n_earlier: float) -> bool:
    """Return whether the scores are clearly below the earlier ones, by a Mann–Whitney test."""
    from scipy.stats import mannwhitneyu, norm

    auroc = mannwhitneyu(scores, earlier, method="asymptotic").statistic
    auroc /= len(scores) * len(earlier)
    standard_error = np.sqrt((1 / n_recent + 1 / n_earlier) / 12)  # if both are alike
    p_value = norm.cdf((auroc - 0.5) / standard_error)
    return bool(auroc < MAX_AUROC_OF_UNSEEN and p_value <= SIGNIFICANCE_LEVEL)
