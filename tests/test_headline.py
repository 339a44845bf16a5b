"""The figures on the paper's split of the bundled features, which no change may move unnoticed."""

import pytest

from support import study

# Method: AUROC and its tolerance. Training can amplify another processor's rounding a little.
EXPECTED = {
    "nusa": (0.91086436, 1e-3),
    "plain": (0.91112936, 1e-3),
    "abod": (0.91407800, 1e-6),
    "hbos": (0.79119584, 1e-6),
    "knn": (0.94897264, 1e-6),
    "lof": (0.93596432, 1e-6),
    "ocsvm": (0.71234632, 1e-4),
    "pca": (0.75796224, 1e-6),
}


def test_the_bundled_split():
    results = study("bundled", known=["0,2,5,7,9"], methods=list(EXPECTED), parameters={})
    found = {job.method: result.evaluation.metrics["auroc"] for job, result in results.items()}
    assert found == {name: pytest.approx(value, abs=gap) for name, (value, gap) in EXPECTED.items()}
