"""Metrics and curves of one result. Unknown rows are the positives; higher is more outlying."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nusa.calibration.calibrator import Judged, Rule
from nusa.calibration.conformal import rows_needed
from nusa.support.arrays import Array

METRICS = ("auroc", "aupr", "fpr95", "tpr_at_5", "oscr", "accuracy")
OUTSIDE_METRICS = METRICS[:4]
GRID = np.arange(101) / 100


@dataclass(frozen=True)
class Sweep:
    """Rows flagged as the threshold falls through each distinct score, starting from none."""

    known: Array
    unknown: Array
    correct: Array | None  # of the known rows, those that are classified correctly

    @classmethod
    def of(cls, level: Array, unknown: Array, correct: Array | None) -> Self:
        """From each row's level (1 for the highest score) and two masks over the rows."""
        n_levels = level.max() + 1

        def flagged(mask: Array) -> Array:
            return np.bincount(level, mask, n_levels).cumsum()

        return cls(
            flagged(~unknown), flagged(unknown), None if correct is None else flagged(correct)
        )

    def area_above(self, flagged: Array) -> float:
        """The mean over unknown rows of the share of `flagged`'s rows below them; ties half."""
        below = flagged[-1] - (flagged[1:] + flagged[:-1]) / 2
        return float(np.diff(self.unknown) @ below / (self.unknown[-1] * self.known[-1]))

    def precision(self) -> Array:
        return self.unknown / np.maximum(self.unknown + self.known, 1)

    def tpr_at(self, fpr: Array | float) -> Array:
        """The share of unknown rows flagged when at most this share of known rows is."""
        last = np.searchsorted(self.known / self.known[-1], fpr, side="right") - 1
        return self.unknown[last] / self.unknown[-1]

    def reaching(self, recall: Array | float) -> Array:
        """The first threshold that flags this share of the unknown rows, and at least one."""
        return np.searchsorted(self.unknown / self.unknown[-1], np.maximum(recall, 1e-300))

    def metrics(self) -> dict[str, float]:
        values = {
            "auroc": self.area_above(self.known),
            "aupr": float(np.diff(self.unknown) @ self.precision()[1:] / self.unknown[-1]),
            "fpr95": float(self.known[self.reaching(0.95)] / self.known[-1]),
            "tpr_at_5": float(self.tpr_at(0.05)),
        }
        if self.correct is not None:
            values["oscr"] = self.area_above(self.correct)
            values["accuracy"] = float(self.correct[-1] / self.known[-1])
        return values


@dataclass(frozen=True)
class Evaluation:
    """What the store keeps of a split's scores. Unknown classes are in order of their labels."""

    metrics: dict[str, float]
    roc: Array  # true-positive rate at each false-positive rate of GRID
    pr: Array  # precision at each recall of GRID, as steps
    class_auroc: Array  # (unknown classes,)
    without_class: Array  # (unknown classes, metrics): the metrics with that class left out
    confusion: Array  # (unknown classes, known classes), or empty
    outside: dict[str, dict[str, float]] = field(default_factory=dict)  # by set
    caught: float | None = None  # of the unknown rows, by a saved model's rule at 5%


def evaluate_all(
    scores: Array,
    predicted: Array | None,
    labels: Array,
    known: tuple[int, ...],
    outside: Mapping[str, int],
    embeddings: bool,
) -> tuple[Evaluation, Array]:
    """Evaluate rows with these labels, followed by outside sets of these sizes.

    The sets count in the main metrics only if every class is known. Also gives the scores that do.
    """
    of_set = labels.max() + 1 + np.arange(len(outside))
    everything = np.r_[labels, np.repeat(of_set, list(outside.values()))]
    counted = slice(None) if np.isin(labels, known).all() else slice(len(labels))
    main = evaluate(
        scores[counted],
        None if predicted is None else predicted[counted],
        everything[counted],
        known,
    )
    by_set = {}
    for name, value in zip(outside, of_set, strict=True):
        rows = np.isin(everything, (*known, value))
        by_set[name] = evaluate(scores[rows], None, everything[rows], known).metrics
    caught = None
    if predicted is not None:
        unknown = ~np.isin(everything[counted], known)
        judged = Judged(scores[counted], predicted[counted], np.zeros(len(unknown)))
        caught = caught_when_saved(judged, unknown, len(known), embeddings)
    return replace(main, outside=by_set, caught=caught), scores[counted]


def caught_when_saved(judged: Judged, unknown: Array, k: int, embeddings: bool) -> float | None:
    """A saved model centres its scores by class. Here the known rows are its calibration rows."""
    if (~unknown).sum() < rows_needed(0.05):
        return None
    held, new = (Judged(*(values[m] for values in judged)) for m in (~unknown, unknown))
    return float(Rule.fit(held, k, 0.05, embeddings=embeddings).verdict(new).outlier.mean())


def evaluate(
    scores: Array, predicted: Array | None, labels: Array, known: tuple[int, ...]
) -> Evaluation:
    """Evaluate the scores and predictions (0..k-1) of rows with these label values."""
    unknown = ~np.isin(labels, known)
    correct = None if predicted is None else np.array(known)[predicted] == labels
    level = np.unique(-scores, return_inverse=True)[1] + 1
    sweep = Sweep.of(level, unknown, correct)
    unknown_classes = np.unique(labels[unknown])
    class_auroc, without_class, confusion = [], [], []
    for value in unknown_classes:
        member = labels == value
        alone = np.bincount(level[member], minlength=len(sweep.known)).cumsum()
        class_auroc.append(Sweep(sweep.known, alone, None).area_above(sweep.known))
        if len(unknown_classes) > 1:
            rest = Sweep(sweep.known, sweep.unknown - alone, sweep.correct)
            without_class.append(list(rest.metrics().values()))
        if predicted is not None:
            confusion.append(np.bincount(predicted[member], minlength=len(known)))
    return Evaluation(
        sweep.metrics(),
        sweep.tpr_at(GRID),
        sweep.precision()[sweep.reaching(GRID)],
        np.array(class_auroc),
        np.array(without_class),
        np.array(confusion),
    )
