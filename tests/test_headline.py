"""The AUROCs on the paper's class split of the bundled features must not change unnoticed."""

import pytest

from support import study

# An iterative fit can amplify another processor's rounding, so it has a wider tolerance.
EXPECTED_AUROC = {
    "nusa": pytest.approx(0.91086436, abs=1e-3),
    "plain": pytest.approx(0.91112936, abs=1e-3),
    "abod": pytest.approx(0.91407800, abs=1e-6),
    "hbos": pytest.approx(0.79119584, abs=1e-6),
    "knn": pytest.approx(0.94897264, abs=1e-6),
    "lof": pytest.approx(0.93596432, abs=1e-6),
    "ocsvm": pytest.approx(0.71234632, abs=1e-4),
    "pca": pytest.approx(0.75796224, abs=1e-6),
}


def test_the_aurocs_on_the_papers_class_split_are_unchanged():
    results = study("bundled", known=["0,2,5,7,9"], methods=list(EXPECTED_AUROC), parameters={})
    auroc = {job.method: result.evaluation.metrics["auroc"] for job, result in results.items()}
    assert auroc == EXPECTED_AUROC
