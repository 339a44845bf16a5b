"""The figures on the paper's split of the bundled features, which no change may move unnoticed."""

import pytest

from support import study

# Method: AUROC and its tolerance. Training can amplify another processor's rounding a little.
EXPECTED = {
    "nusa": (0.87435608, 1e-3),
    "plain": (0.84752840, 1e-3),
    "abod": (0.84948716, 1e-6),
    "hbos": (0.75641544, 1e-6),
    "knn": (0.89023500, 1e-6),
    "lof": (0.88101744, 1e-6),
    "ocsvm": (0.66915736, 1e-4),
    "pca": (0.70767152, 1e-6),
}


def test_the_bundled_split():
    results = study("bundled", known=["0,2,5,7,9"], methods=list(EXPECTED), parameters={})
    found = {job.method: result.evaluation.metrics["auroc"] for job, result in results.items()}
    assert found == {name: pytest.approx(value, abs=gap) for name, (value, gap) in EXPECTED.items()}
