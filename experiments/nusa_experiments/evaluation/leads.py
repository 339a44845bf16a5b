"""Whether one method's lead over another would hold for other rows and other classes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.stats import norm, t

from nusa.data.classes import ClassSplit
from nusa_experiments.evaluation.intervals import ClassJackknife, Intervals
from nusa_experiments.evaluation.study import Study

LEVEL = 0.025  # the chance of claiming a lead that is none, shared among the rivals


def chance_lead(
    study: Study,
    splits: Sequence[ClassSplit],
    intervals: Intervals,
    pair: tuple[str, str],
    rivals: int,
) -> float:
    """The largest gap in mean AUROC that the choice of classes, rows and seeds could explain."""
    tail = LEVEL / max(rivals, 1)
    # The classes count as known ones too, which is taken to add as much again. Where the same
    # classes play both parts, the two add up, not just their variances.
    gaps = _gaps_by_unknown(study, splits, pair)
    factor = 2 if len(splits) > 1 else np.sqrt(1 + len(gaps) / len(splits[0]))
    classes = factor * _half_width(gaps, tail)
    if isinstance(intervals, ClassJackknife):  # which is far too wide on a few sampled splits
        error, df = intervals.standard_error({pair[0]: 1, pair[1]: -1}, "auroc")
        classes = min(classes, t.isf(tail, df) * error)
    by_seed = _gaps_by_seed(study, splits, pair)
    seeds = _half_width(by_seed, tail) if len(by_seed) > 1 else 0
    rows = norm.isf(tail) * np.sqrt(sum(_row_variance(study, splits, name) for name in pair))
    return float(np.sqrt(classes**2 + seeds**2 + rows**2))


def _half_width(gaps: Sequence[float], tail: float) -> float:
    if len(gaps) < 2:  # one unknown class says nothing of another
        return np.inf
    return t.isf(tail, len(gaps) - 1) * np.std(gaps, ddof=1) / np.sqrt(len(gaps))


def _gaps_by_unknown(
    study: Study, splits: Sequence[ClassSplit], pair: tuple[str, str]
) -> list[float]:
    gaps = defaultdict(list)
    for split in splits:
        ours, theirs = (
            np.mean([r.evaluation.class_auroc for r in study.by_method[name][split]], 0)
            for name in pair
        )
        for unknown, gap in zip(study.description.unknowns(split), ours - theirs, strict=True):
            gaps[unknown].append(gap)
    return [float(np.mean(own)) for own in gaps.values()]


def _gaps_by_seed(study: Study, splits: Sequence[ClassSplit], pair: tuple[str, str]) -> list[float]:
    """For the seeds that both methods have on every split."""
    gaps = defaultdict(list)
    for split in splits:
        ours, theirs = (
            {r.job.seed: r.evaluation.metrics["auroc"] for r in study.by_method[name][split]}
            for name in pair
        )
        for seed in ours.keys() & theirs.keys():
            gaps[seed].append(ours[seed] - theirs[seed])
    return [float(np.mean(own)) for own in gaps.values() if len(own) == len(splits)]


def _row_variance(study: Study, splits: Sequence[ClassSplit], method: str) -> float:
    """Hanley and McNeil's, over the rows that are ever known and ever unknown."""
    area, (known, unknown) = study.values(method, splits, "auroc").mean(), study.rows_in(splits)
    area = np.clip(area, 1 / (known + unknown), 1 - 1 / (known + unknown))
    shared = (unknown - 1) * (area / (2 - area) - area**2)
    shared += (known - 1) * (2 * area**2 / (1 + area) - area**2)
    return float((area * (1 - area) + shared) / (known * unknown))
