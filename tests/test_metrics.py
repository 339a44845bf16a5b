"""The metrics and curves of one result, against scikit-learn and pytorch-ood."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from pytorch_ood.metrics import functional as pytorch_ood
from sklearn import metrics as sklearn

from nusa_experiments.evaluation.metrics import GRID, METRICS, evaluate, evaluate_with_ood_sets

KNOWN = (-3, 4, 7)
UNKNOWN = (0, 9)


@dataclass
class Samples:
    scores: np.ndarray
    predicted: np.ndarray  # positions in KNOWN
    labels: np.ndarray
    is_unknown: np.ndarray
    targets: np.ndarray  # positions in KNOWN, and -1 for an unknown sample

    def evaluation(self, rows=slice(None)):
        return evaluate(self.scores[rows], self.predicted[rows], self.labels[rows], KNOWN)

    def roc_curve(self):
        fpr, tpr, _ = sklearn.roc_curve(self.is_unknown, self.scores, drop_intermediate=False)
        return fpr, tpr


@pytest.fixture(params=[None, 1, 0], ids=["distinct", "some ties", "many ties"])
def samples(request):
    rng = np.random.default_rng(1)
    labels = rng.choice(sorted(KNOWN + UNKNOWN), 600)
    is_unknown = ~np.isin(labels, KNOWN)
    scores = rng.normal(size=600) + is_unknown * (1 + (labels == 9))
    if request.param is not None:
        scores = scores.round(request.param)
    targets = np.where(is_unknown, -1, np.searchsorted(KNOWN, labels))
    predicted = np.where(rng.random(600) < 0.7, targets.clip(0), rng.integers(3, size=600))
    return Samples(
        scores=scores, predicted=predicted, labels=labels, is_unknown=is_unknown, targets=targets
    )


def test_each_metric_agrees_with_another_library(samples):
    scores = torch.tensor(samples.scores)
    targets = torch.tensor(samples.targets)
    is_known = ~samples.is_unknown
    fpr, tpr = samples.roc_curve()
    expected = {
        "auroc": float(pytorch_ood.auroc(scores, targets)),
        "aupr": sklearn.average_precision_score(samples.is_unknown, samples.scores),
        "fpr95": float(pytorch_ood.fpr_at_tpr(scores, targets)),
        "tpr_at_5": tpr[fpr <= 0.05].max(),
        "oscr": pytorch_ood.oscr_score(scores, torch.tensor(samples.predicted), targets),
        "accuracy": sklearn.accuracy_score(samples.targets[is_known], samples.predicted[is_known]),
    }
    assert samples.evaluation().metrics == pytest.approx(expected)


def test_metrics_come_in_the_order_in_which_they_are_stored(samples):
    assert tuple(samples.evaluation().metrics) == METRICS


def test_a_method_that_does_not_classify_has_no_accuracy_or_oscr(samples):
    metrics = evaluate(samples.scores, None, samples.labels, KNOWN).metrics
    assert set(metrics) == {"auroc", "aupr", "fpr95", "tpr_at_5"}


def test_the_roc_curve_is_a_step_function_on_the_grid(samples):
    fpr, tpr = samples.roc_curve()
    expected = [tpr[fpr <= rate].max() for rate in GRID]
    np.testing.assert_allclose(samples.evaluation().roc, expected)


def test_the_precision_recall_curve_is_a_step_function_on_the_grid(samples):
    precision, recall, _ = sklearn.precision_recall_curve(samples.is_unknown, samples.scores)
    expected = [precision[recall >= max(rate, 1e-9)][-1] for rate in GRID]
    np.testing.assert_allclose(samples.evaluation().pr, expected)


def test_each_unknown_class_has_an_auroc_against_the_known_samples(samples):
    for label, auroc in zip(UNKNOWN, samples.evaluation().class_auroc, strict=True):
        rows = ~samples.is_unknown | (samples.labels == label)
        expected = sklearn.roc_auc_score(samples.is_unknown[rows], samples.scores[rows])
        assert auroc == pytest.approx(expected)


def test_metrics_without_a_class_equal_those_of_the_other_samples(samples):
    for label, metrics in zip(UNKNOWN, samples.evaluation().without_class, strict=True):
        expected = samples.evaluation(samples.labels != label).metrics
        np.testing.assert_allclose(metrics, list(expected.values()))


def test_the_confusion_matrix_counts_the_predictions_for_each_unknown_class(samples):
    for label, counts in zip(UNKNOWN, samples.evaluation().confusion, strict=True):
        predicted = samples.predicted[samples.labels == label]
        assert counts.tolist() == [(predicted == position).sum() for position in range(3)]


@pytest.fixture
def ood_scores():
    rng = np.random.default_rng(2)
    return {"near": rng.normal(0.5, size=40), "far": rng.normal(3, size=70)}


def evaluate_sets(scores, labels, ood_scores):
    all_scores = np.concatenate([scores, *ood_scores.values()])
    sizes = {name: len(values) for name, values in ood_scores.items()}
    evaluation, _ = evaluate_with_ood_sets(
        all_scores, None, labels, KNOWN, ood_sizes=sizes, embeddings=False
    )
    return evaluation


def reference_auroc(negatives, positives):
    is_positive = np.repeat([False, True], [len(negatives), len(positives)])
    return sklearn.roc_auc_score(is_positive, np.concatenate([negatives, positives]))


def test_each_ood_set_is_compared_with_the_known_samples_alone(samples, ood_scores):
    evaluation = evaluate_sets(samples.scores, samples.labels, ood_scores)
    for name, scores in ood_scores.items():
        expected = reference_auroc(samples.scores[~samples.is_unknown], scores)
        assert evaluation.ood_metrics[name]["auroc"] == pytest.approx(expected)


def test_ood_sets_stay_out_of_the_main_metrics_if_a_class_is_unknown(samples, ood_scores):
    evaluation = evaluate_sets(samples.scores, samples.labels, ood_scores)
    assert evaluation.metrics == evaluate(samples.scores, None, samples.labels, KNOWN).metrics


def test_ood_sets_are_the_positives_if_every_class_is_known(samples, ood_scores):
    is_known = ~samples.is_unknown
    scores = samples.scores[is_known]
    evaluation = evaluate_sets(scores, samples.labels[is_known], ood_scores)
    expected = reference_auroc(scores, np.concatenate(list(ood_scores.values())))
    assert evaluation.metrics["auroc"] == pytest.approx(expected)
