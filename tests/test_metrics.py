import numpy as np
import pytest
import torch
from pytorch_ood.metrics import functional as oracle
from sklearn import metrics as sk

from nusa_experiments.evaluation.metrics import GRID, evaluate

KNOWN = (-3, 4, 7)


@pytest.fixture(params=[None, 1, 0], ids=["distinct", "some ties", "many ties"])
def case(request):
    rng = np.random.default_rng(1)
    labels = rng.choice([-3, 0, 4, 7, 9], 600)
    unknown = ~np.isin(labels, KNOWN)
    scores = rng.normal(size=600) + unknown * (1 + (labels == 9))
    scores = scores if request.param is None else scores.round(request.param)
    truth = np.where(unknown, -1, np.searchsorted(KNOWN, labels))
    predicted = np.where(rng.random(600) < 0.7, truth.clip(0), rng.integers(3, size=600))
    return scores, predicted, labels, unknown, truth


def test_each_metric_agrees_with_another_library(case):
    scores, predicted, labels, unknown, truth = case
    s, t = torch.tensor(scores), torch.tensor(truth)
    fpr, tpr, _ = sk.roc_curve(unknown, scores, drop_intermediate=False)
    assert evaluate(scores, predicted, labels, KNOWN).metrics == pytest.approx(
        {
            "auroc": float(oracle.auroc(s, t)),
            "aupr": sk.average_precision_score(unknown, scores),
            "fpr95": float(oracle.fpr_at_tpr(s, t)),
            "tpr_at_5": tpr[fpr <= 0.05].max(),
            "oscr": oracle.oscr_score(s, torch.tensor(predicted), t),
            "accuracy": sk.accuracy_score(truth[~unknown], predicted[~unknown]),
        }
    )


def test_curves_are_steps_on_the_grid(case):
    scores, _, labels, unknown, _ = case
    result = evaluate(scores, None, labels, KNOWN)
    fpr, tpr, _ = sk.roc_curve(unknown, scores, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(unknown, scores)
    np.testing.assert_allclose(result.roc, [tpr[fpr <= g].max() for g in GRID])
    np.testing.assert_allclose(result.pr, [precision[recall >= max(g, 1e-9)][-1] for g in GRID])
    assert set(result.metrics) == {"auroc", "aupr", "fpr95", "tpr_at_5"}


def test_figures_for_each_unknown_class(case):
    scores, predicted, labels, unknown, _ = case
    result = evaluate(scores, predicted, labels, KNOWN)
    for position, value in enumerate([0, 9]):
        alone, rest = ~unknown | (labels == value), labels != value
        expected = sk.roc_auc_score(unknown[alone], scores[alone])
        assert result.class_auroc[position] == pytest.approx(expected)
        without = evaluate(scores[rest], predicted[rest], labels[rest], KNOWN).metrics
        np.testing.assert_allclose(result.without_class[position], list(without.values()))
        assert result.confusion[position, 1] == ((labels == value) & (predicted == 1)).sum()
