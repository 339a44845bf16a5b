"""How well each unknown class is detected, and which known classes it is confused with."""

from dataclasses import dataclass

import numpy as np

from nusa.support.arrays import Array
from nusa_experiments.evaluation.ranking import Ranking


@dataclass(frozen=True)
class UnknownClassResults:
    """Results for each class or OOD set, averaged over the class splits where it is unknown.

    The first axis of each array follows the run's `unknown_names`.

    Attributes
    ----------
    method : str
        The method that `auroc` is of.
    auroc : ndarray of shape (n_unknown,)
        Its AUROC on each unknown class alone; NaN for a class that is never unknown.
    classifier : str or None
        The method that `confusion` is of: `method` if it predicts classes, or else the best that
        does.
    confusion : ndarray of shape (n_unknown, n_classes) or None
        The share of an unknown class's samples that are predicted as a known class; NaN for a pair
        that no class split has. None without a classifier.
    """

    method: str
    auroc: Array
    classifier: str | None
    confusion: Array | None

    @classmethod
    def from_ranking(cls, ranking: Ranking, method: str) -> "UnknownClassResults":
        """Return the results of `method` on the ranking's class splits."""
        classifiers = [
            name for name in (method, *ranking.methods) if ranking.has_metric(name, "accuracy")
        ]
        classifier = classifiers[0] if classifiers else None
        return cls(
            method=method,
            auroc=_mean_auroc(ranking, method),
            classifier=classifier,
            confusion=_mean_confusion(ranking, classifier) if classifier else None,
        )

    @property
    def caption(self) -> str:
        """The caption of the table and the figure that show these results."""
        text = f"The AUROC of {self.method} on each unknown class alone, hardest first."
        if self.classifier:
            text += (
                f" A percentage is the share of the class's samples that {self.classifier} "
                "predicts as that known class."
            )
        return text

    def hardest_first(self) -> list[int]:
        """Return the indices of the classes that are ever unknown, by ascending AUROC."""
        return [int(index) for index in np.argsort(self.auroc) if not np.isnan(self.auroc[index])]


def _mean_auroc(ranking: Ranking, method: str) -> Array:
    run = ranking.study.description
    totals = np.zeros(len(run.unknown_names))
    counts = np.zeros_like(totals)
    for split in ranking.splits:
        results = ranking.study.by_method[method][split]
        unknown = run.unknown_indices(split)
        totals[unknown] += np.mean([result.evaluation.class_auroc for result in results], axis=0)
        counts[unknown] += 1
    with np.errstate(invalid="ignore"):
        return totals / counts


def _mean_confusion(ranking: Ranking, classifier: str) -> Array:
    run = ranking.study.description
    totals = np.zeros((len(run.unknown_names), len(run.classes.values)))
    counts = np.zeros_like(totals)
    for split in ranking.splits:
        results = ranking.study.by_method[classifier][split]
        confusion = np.sum([result.evaluation.confusion for result in results], axis=0)
        unknown = np.array(run.unknown_indices(split))
        known = np.searchsorted(run.classes.values, split)
        pairs = np.ix_(unknown, known)
        totals[pairs] += confusion / confusion.sum(axis=1, keepdims=True)
        counts[pairs] += 1
    with np.errstate(invalid="ignore"):
        return totals / counts
