"""The rules by which the paper's claims are checked."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from nusa.detectors.registry import PAPER_METHODS
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.paper import cifar
from nusa_experiments.paper.claims import check_claims
from nusa_experiments.store.loading import load_studies
from support import blobs, save_features, study

PAPER_SPLIT = (0, 2, 5, 7, 9)


@pytest.fixture
def one_result():
    """A study with CIFAR-10's class names, and only nusa's result on the paper's class split."""
    arrays = blobs(classes=10, rows=(9, 1, 9)) | {"classes": np.array(cifar.CLASSES)}
    study(save_features("f.npz", arrays), methods="nusa", known=["0,2,5,7,9"])
    [loaded] = load_studies([Path("run")])
    return loaded


def complete_study(one_result, *, auroc, nusa_accuracy, badly_separated):
    """Return a study of the paper's methods on all class splits, with made-up results.

    `auroc` is by method. All accuracies but nusa's are 0.9. The methods in `badly_separated` give
    one extreme score, which after scaling brings their known and unknown samples close together.
    """
    [template] = one_result.results.values()
    splits = [split for n_known in range(2, 10) for split in combinations(range(10), n_known)]
    results = {}
    for method in PAPER_METHODS:
        metrics = {"auroc": auroc[method], "accuracy": nusa_accuracy if method == "nusa" else 0.9}
        scores = one_result.unknown_mask(PAPER_SPLIT).astype(float)
        if method in badly_separated:
            scores[0] += 9
        for split in splits:
            without_class = np.zeros((10 - len(split), len(metrics)))
            evaluation = replace(template.evaluation, metrics=metrics, without_class=without_class)
            job = Job(split=split, method=method, seed=0)
            results[job] = replace(template, job=job, evaluation=evaluation, scores=scores)
    return replace(one_result, results=results, settings={method: {} for method in PAPER_METHODS})


def outcomes(results):
    return [claim.finding.outcome for claim in check_claims(results)]


def test_every_claim_can_lack_data(one_result):
    assert outcomes(one_result) == ["not enough data"] * 4


def test_every_claim_can_hold(one_result):
    auroc = dict.fromkeys(PAPER_METHODS, 0.7) | {"nusa": 0.8, "abod": 0.9, "knn": 0.9, "lof": 0.9}
    results = complete_study(
        one_result, auroc=auroc, nusa_accuracy=0.9, badly_separated=["abod", "knn", "lof"]
    )
    assert outcomes(results) == ["holds"] * 4


def test_every_claim_can_fail(one_result):
    auroc = dict.fromkeys(PAPER_METHODS, 0.9) | {"nusa": 0.8, "lof": 0.7}
    results = complete_study(one_result, auroc=auroc, nusa_accuracy=0.88, badly_separated=["nusa"])
    assert outcomes(results) == ["does not hold"] * 4
