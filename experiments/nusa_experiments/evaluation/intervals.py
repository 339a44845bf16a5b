"""95% intervals for means over splits, which share their classes and their test rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm, rankdata, t

from nusa.data.classes import ClassSplit
from nusa.support.arrays import Array
from nusa_experiments.evaluation.study import Study

MIN_CLASSES, MIN_SEEDS, MIN_ROWS = 5, 3, 20
Contrast = Mapping[str, float]  # a sum of methods' means: {"a": 1} or {"a": 1, "b": -1}


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


class Intervals(Protocol):
    """One source of uncertainty."""

    covers: str
    over: str  # the same in a word or two

    def around(self, value: float, contrast: Contrast, metric: str) -> Estimate: ...


def choose_intervals(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> Intervals:
    """The widest source of uncertainty that these results can measure."""
    if ClassJackknife.applies(study, splits):
        return ClassJackknife(study, methods, splits)
    seeds = [{r.job.seed for r in study.by_method[m][s]} for m in methods for s in splits]
    n_seeds = len(seeds[0]) if all(own == seeds[0] for own in seeds) else 0
    over_seeds = Seeds(study, splits) if n_seeds >= MIN_SEEDS else None
    if TestRows.applies(study, methods, splits):
        return TestRows(study, methods, splits[0], over_seeds)
    return over_seeds or NoIntervals()


def _symmetric(value: float, half_width: float, contrast: Contrast) -> Estimate:
    if half_width < 1e-9:  # nothing varied, which is no proof that nothing can
        return Estimate(value)
    floor = 0.0 if len(contrast) == 1 else -1.0
    return Estimate(value, max(value - half_width, floor), min(value + half_width, 1.0))


class NoIntervals:
    over = "nothing"
    covers = (
        "There is too little for intervals. They need many splits with two or more unknown "
        "classes, or one split named with --known, or --repeats 3 or more."
    )

    def around(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        return Estimate(value)


class ClassJackknife:
    """Leave each class out of the data in turn.

    Splits that know the class go, and the others lose its rows from their unknown ones. Each
    number of known classes keeps its weight. Splits with one unknown class cannot take part.
    """

    over = "classes"
    covers = (
        "The 95% intervals cover the choice of classes, by a leave-one-class-out jackknife: "
        "they say what to expect on other classes of this kind, and err on the wide side."
    )

    @staticmethod
    def usable(study: Study, splits: Sequence[ClassSplit]) -> list[ClassSplit]:
        return [split for split in splits if len(split) < len(study.classes.values) - 1]

    @classmethod
    def applies(cls, study: Study, splits: Sequence[ClassSplit]) -> bool:
        usable, values = cls.usable(study, splits), study.classes.values
        sizes = Counter(map(len, usable))
        known = Counter((len(split), value) for split in usable for value in split)
        return (
            len(values) >= MIN_CLASSES
            and len(usable) >= max(0.9 * len(splits), len(values))
            and all(0 < known[k, value] < sizes[k] for k in sizes for value in values)
        )

    def __init__(self, study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]) -> None:
        usable, values = self.usable(study, splits), study.classes.values
        sizes = Counter(map(len, usable))
        unknown = {split: np.searchsorted(values, study.classes.others(split)) for split in usable}
        counts = {k: np.zeros(len(values)) for k in sizes}
        for split in usable:
            counts[len(split)][unknown[split]] += 1
        self.left_out: dict[tuple[str, str], Array] = {}  # the mean without each class
        for method in methods:
            names = study.by_method[method][usable[0]][0].evaluation.metrics
            total = np.zeros((len(values), len(names)))
            for split in usable:
                results, rows = study.by_method[method][split], unknown[split]
                weight = sizes[len(split)] / len(usable) / counts[len(split)][rows] / len(results)
                total[rows] += weight[:, None] * sum(r.evaluation.without_class for r in results)
            self.left_out |= {(method, name): total[:, i] for i, name in enumerate(names)}

    def standard_error(self, contrast: Contrast, metric: str) -> tuple[float, int]:
        """With its degrees of freedom."""
        means = np.sum([w * self.left_out[method, metric] for method, w in contrast.items()], 0)
        return np.sqrt((len(means) - 1) * means.var()), len(means) - 1

    def around(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        error, df = self.standard_error(contrast, metric)
        return _symmetric(value, t.ppf(0.975, df) * error, contrast)


class Seeds:
    """Student's t over the seeds' means, which are independent."""

    over = "seeds alone"
    covers = "The 95% intervals cover the seeds only: these splits and test rows are held fixed."

    def __init__(self, study: Study, splits: Sequence[ClassSplit]) -> None:
        self.study, self.splits = study, splits

    def half_width(self, contrast: Contrast, metric: str) -> float:
        def by_seed(method: str) -> Array:
            results = [self.study.by_method[method][split] for split in self.splits]
            return np.mean([[r.evaluation.metrics[metric] for r in rs] for rs in results], 0)

        means = np.sum([weight * by_seed(method) for method, weight in contrast.items()], 0)
        return t.ppf(0.975, len(means) - 1) * means.std(ddof=1) / np.sqrt(len(means))

    def around(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        return _symmetric(value, self.half_width(contrast, metric), contrast)


class TestRows:
    """DeLong's variance of one split's AUROC, joined with the seeds' where there are enough."""

    @staticmethod
    def applies(study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]) -> bool:
        run = study.description
        if len(splits) != 1 or run.related_rows or run.data_options.get("group"):
            return False
        unknown, split = study.unknown_rows(splits[0]), splits[0]
        kept = (len(study.raw_scores(m, split)) == len(study.by_method[m][split]) for m in methods)
        return min(unknown.sum(), (~unknown).sum()) >= MIN_ROWS and all(kept)

    def __init__(
        self, study: Study, methods: Sequence[str], split: ClassSplit, seeds: Seeds | None
    ):
        self.unknown, self.seeds = study.unknown_rows(split), seeds
        self.placements = {
            method: np.mean([self._placements(s) for s in study.raw_scores(method, split)], 0)
            for method in methods
        }
        self.over = "rows and seeds" if seeds else "rows alone"
        self.covers = "The 95% intervals of AUROC cover this split's test rows (DeLong)" + (
            " and the seeds, not the choice of classes."
            if seeds
            else ", not the seeds or the choice of classes."
        )

    def _placements(self, scores: Array) -> Array:
        """For each row, the share of the other side's rows that it is ordered correctly against."""
        unknown, below = self.unknown, rankdata(scores)
        for side in (unknown, ~unknown):
            below[side] = (below[side] - rankdata(scores[side])) / (~side).sum()
        return np.where(unknown, below, 1 - below)

    def around(self, value: float, contrast: Contrast, metric: str) -> Estimate:
        if metric != "auroc":
            return Estimate(value)
        placements = np.sum([w * self.placements[method] for method, w in contrast.items()], 0)
        sides = placements[self.unknown], placements[~self.unknown]
        rows = norm.ppf(0.975) * np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides))
        half_width = np.hypot(rows, self.seeds.half_width(contrast, metric) if self.seeds else 0)
        if len(contrast) > 1 or not 0 < value < 1 or half_width < 1e-9:
            return _symmetric(value, half_width, contrast)
        # Near 1 an AUROC's error is skewed; on the logit scale it is nearly normal.
        reach = half_width / (value * (1 - value))
        return Estimate(value, *expit(logit(value) + np.array([-reach, reach])).tolist())
