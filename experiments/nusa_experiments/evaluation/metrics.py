"""The metrics and curves of one method on one class split.

Unknown samples are the positives, and a higher score is more outlying.

- `auroc`: the area under the ROC curve. Ties count as half.
- `aupr`: the average precision.
- `aupr_in`: the average precision with the known samples as the positives. Only for an OOD set.
- `fpr95`: the false positive rate where the true positive rate first reaches 95%.
- `tpr_at_5`: the highest true positive rate at a false positive rate of at most 5%.
- `oscr`: the area under the open-set classification rate curve. It is the AUROC with each
  misclassified known sample counted as a loss.
- `accuracy`: the share of known samples whose predicted class is right, flagged or not.

The last two exist only for methods that classify.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.conformal import min_calibration_samples
from nusa.support.arrays import Array

DETECTION_METRICS = ("auroc", "aupr", "fpr95", "tpr_at_5")
METRICS = (*DETECTION_METRICS, "oscr", "accuracy")
OOD_METRICS = (*DETECTION_METRICS, "aupr_in", "oscr")  # those of an OOD set
GRID = np.arange(101) / 100  # the rates at which curves are stored

TARGET_TPR = 0.95
TARGET_FPR = 0.05
SMALLEST_RECALL = 1e-300  # stands for a recall of zero, at which precision is undefined


@dataclass(frozen=True)
class JobMetrics:
    """What is stored of one method's scores on one class split.

    Unknown classes are in the order of their labels.

    Attributes
    ----------
    metrics : dict of str to float
        The metrics that apply, in the order of `METRICS`.
    roc : array of shape (101,)
        The true positive rate at each false positive rate of `GRID`.
    pr : array of shape (101,)
        The precision at each recall of `GRID`, without interpolation.
    class_auroc : array of shape (n_unknown_classes,)
        The AUROC of each unknown class against the known samples.
    without_class : array of shape (n_unknown_classes, n_metrics)
        The metrics with each unknown class left out in turn. Empty if there is only one.
    confusion : array of shape (n_unknown_classes, n_known_classes)
        How often each unknown class is predicted as each known class. Empty without predictions.
    ood_metrics : dict of str to dict
        Those of `OOD_METRICS` that apply, for each OOD set. With masks, also those of `pixels.py`.
    calibrated_tpr : float or None
        The true positive rate that a saved model would have when calibrated to 5% false positives.
        None without predictions, or with too few known samples to calibrate.
    """

    metrics: dict[str, float]
    roc: Array
    pr: Array
    class_auroc: Array
    without_class: Array
    confusion: Array
    ood_metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    calibrated_tpr: float | None = None


@dataclass(frozen=True)
class FlaggedCounts:
    """How many samples are flagged as the threshold falls through each distinct score.

    Each array starts at zero and ends at its total. All metrics follow from these counts, so the
    scores are sorted once, however many classes are then left out.

    Attributes
    ----------
    known : array of shape (n_thresholds,)
        The false positives.
    unknown : array of shape (n_thresholds,)
        The true positives.
    correct : array of shape (n_thresholds,) or None
        The false positives whose predicted class is right.
    """

    known: Array
    unknown: Array
    correct: Array | None = None

    @classmethod
    def from_ranks(cls, ranks: Array, is_unknown: Array, is_correct: Array | None = None) -> Self:
        """Count the samples, given their `score_ranks`."""
        n_thresholds = ranks.max() + 1

        def flagged(mask: Array) -> Array:
            return np.bincount(ranks, weights=mask, minlength=n_thresholds).cumsum()

        return cls(
            known=flagged(~is_unknown),
            unknown=flagged(is_unknown),
            correct=None if is_correct is None else flagged(is_correct),
        )

    def metrics(self) -> dict[str, float]:
        """Return the metrics that apply, in the order of `METRICS`."""
        n_known = self.known[-1]
        n_unknown = self.unknown[-1]
        values = {
            "auroc": self.auroc(),
            "aupr": float(np.diff(self.unknown) @ self._precision()[1:] / n_unknown),
            "fpr95": float(self.known[self._first_reaching(TARGET_TPR)] / n_known),
            "tpr_at_5": float(self.tpr_at(TARGET_FPR)),
        }
        if self.correct is not None:
            values["oscr"] = self._share_of_ordered_pairs(self.correct)
            values["accuracy"] = float(self.correct[-1] / n_known)
        return values

    def auroc(self) -> float:
        """Return the area under the ROC curve."""
        return self._share_of_ordered_pairs(self.known)

    def aupr_in(self) -> float:
        """Return the average precision of finding the known samples, lowest score first."""
        known_kept = self.known[-1] - self.known[:-1]
        unknown_kept = self.unknown[-1] - self.unknown[:-1]
        precision = known_kept / np.maximum(known_kept + unknown_kept, 1)
        return float(np.diff(self.known) @ precision / self.known[-1])

    def tpr_at(self, fpr: Array | float) -> Array:
        """Return the highest true positive rate at a false positive rate of at most `fpr`."""
        last_threshold = np.searchsorted(self.known / self.known[-1], fpr, side="right") - 1
        return self.unknown[last_threshold] / self.unknown[-1]

    def precision_at(self, recall: Array | float) -> Array:
        """Return the precision at the first threshold that reaches `recall`."""
        return self._precision()[self._first_reaching(recall)]

    def _precision(self) -> Array:
        return self.unknown / np.maximum(self.unknown + self.known, 1)

    def _first_reaching(self, recall: Array | float) -> Array:
        """Return the index of the first threshold that has this recall and a true positive."""
        return np.searchsorted(self.unknown / self.unknown[-1], np.maximum(recall, SMALLEST_RECALL))

    def _share_of_ordered_pairs(self, eligible: Array) -> float:
        """Return the share of (known, unknown) pairs in which the known sample scores lower.

        A tie is half a pair. Only the known samples counted by `eligible` can earn anything.
        """
        n_lower = eligible[-1] - (eligible[1:] + eligible[:-1]) / 2
        n_pairs = self.unknown[-1] * self.known[-1]
        return float(np.diff(self.unknown) @ n_lower / n_pairs)


def score_ranks(scores: Array) -> Array:
    """Return the dense rank of each score: 1 for the highest, and the same for equal scores."""
    return np.unique(-scores, return_inverse=True)[1] + 1


def ood_set_metrics(
    known_scores: Array, ood_scores: Array, is_correct: Array | None = None
) -> dict[str, float]:
    """Return the `OOD_METRICS` of an OOD set against the known samples.

    `is_correct` says of each known sample whether its predicted class is right. Without it there
    is no `oscr`.
    """
    is_unknown = np.repeat([False, True], [len(known_scores), len(ood_scores)])
    if is_correct is not None:
        is_correct = np.concatenate([is_correct, np.zeros(len(ood_scores), bool)])
    ranks = score_ranks(np.concatenate([known_scores, ood_scores]))
    counts = FlaggedCounts.from_ranks(ranks, is_unknown, is_correct)
    values = counts.metrics() | {"aupr_in": counts.aupr_in()}
    return {name: values[name] for name in OOD_METRICS if name in values}


def evaluate(
    scores: Array, predicted: Array | None, labels: Array, known: tuple[int, ...]
) -> JobMetrics:
    """Return the metrics and curves of labelled samples.

    Parameters
    ----------
    scores : array of shape (n_samples,)
        The outlier scores.
    predicted : array of shape (n_samples,) or None
        The predicted classes, as positions in `known`. None if the method does not classify.
    labels : array of shape (n_samples,)
        The true labels.
    known : tuple of int
        The labels of the known classes. All others are unknown.
    """
    is_unknown = ~np.isin(labels, known)
    is_correct = None if predicted is None else np.array(known)[predicted] == labels
    ranks = score_ranks(scores)
    counts = FlaggedCounts.from_ranks(ranks, is_unknown, is_correct)

    class_auroc = []
    without_class = []
    confusion = []
    unknown_classes = np.unique(labels[is_unknown])
    for label in unknown_classes:
        in_class = labels == label
        flagged_in_class = np.bincount(ranks[in_class], minlength=len(counts.known)).cumsum()
        class_auroc.append(replace(counts, unknown=flagged_in_class).auroc())
        if len(unknown_classes) > 1:
            other_classes = replace(counts, unknown=counts.unknown - flagged_in_class)
            without_class.append(list(other_classes.metrics().values()))
        if predicted is not None:
            confusion.append(np.bincount(predicted[in_class], minlength=len(known)))

    return JobMetrics(
        metrics=counts.metrics(),
        roc=counts.tpr_at(GRID),
        pr=counts.precision_at(GRID),
        class_auroc=np.array(class_auroc),
        without_class=np.array(without_class),
        confusion=np.array(confusion),
    )


def evaluate_with_ood_sets(
    scores: Array,
    predicted: Array | None,
    labels: Array,
    known: tuple[int, ...],
    *,
    ood_sizes: Mapping[str, int],
    embeddings: bool,
) -> tuple[JobMetrics, Array]:
    """Evaluate labelled samples together with the OOD sets that follow them.

    Each OOD set gets its own metrics against the known samples. The sets count in the main metrics
    only if every class is known, and then each is one unknown class.

    Parameters
    ----------
    scores, predicted
        As for `evaluate`: first of the labelled samples, then of each OOD set in turn.
    labels, known
        As for `evaluate`.
    ood_sizes : mapping of str to int
        The number of samples in each OOD set.
    embeddings : bool
        Whether the features are embeddings, which a saved model calibrates differently.

    Returns
    -------
    evaluation : JobMetrics
        With `ood_metrics` and `calibrated_tpr` filled in.
    scores : array
        The scores that the main metrics are computed from.
    """
    all_classes_known = np.isin(labels, known).all()
    n_main = len(scores) if all_classes_known else len(labels)
    ood_labels = labels.max() + 1 + np.arange(len(ood_sizes))
    all_labels = np.concatenate([labels, np.repeat(ood_labels, list(ood_sizes.values()))])
    is_unknown = ~np.isin(all_labels, known)

    is_correct = None
    if predicted is not None:
        is_correct = (np.array(known)[predicted] == all_labels)[~is_unknown]
    ood_metrics = {
        name: ood_set_metrics(scores[~is_unknown], scores[all_labels == label], is_correct)
        for name, label in zip(ood_sizes, ood_labels, strict=True)
    }

    main_scores = scores[:n_main]
    main_predicted = None if predicted is None else predicted[:n_main]
    evaluation = evaluate(main_scores, main_predicted, all_labels[:n_main], known)
    calibrated_tpr = None
    if main_predicted is not None:
        calibrated_tpr = _calibrated_tpr(
            main_scores, main_predicted, is_unknown[:n_main], len(known), embeddings
        )
    return replace(evaluation, ood_metrics=ood_metrics, calibrated_tpr=calibrated_tpr), main_scores


def _calibrated_tpr(
    scores: Array, predicted: Array, is_unknown: Array, n_classes: int, embeddings: bool
) -> float | None:
    """Return the true positive rate of a saved model that is calibrated on the known samples.

    It differs from `tpr_at_5`, because a saved model centres each score by its predicted class.
    """
    if (~is_unknown).sum() < min_calibration_samples(TARGET_FPR):
        return None

    def raw_scores(rows: Array) -> RawScores:
        in_range = np.zeros(rows.sum())  # a comparison of methods has no range guard
        return RawScores(score=scores[rows], predicted=predicted[rows], guard_distance=in_range)

    calibrator = ConformalCalibrator(TARGET_FPR)
    calibrator.fit(raw_scores(~is_unknown), n_classes, embeddings=embeddings)
    return float(calibrator.predict(raw_scores(is_unknown)).outlier.mean())
