"""Detectors from a user's file, given to `nusa run` as FILE.py:NAME."""

from pathlib import Path

import numpy as np
import pytest

from support import refused, stored, study

USER_FILE = """
import numpy as np
from pyod.models.knn import KNN
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        self.mean = x.mean(0)
        return self

    def outlier_score(self, x):
        return SIGN * np.linalg.norm(x - self.mean, axis=1)

SIGN = 1
sklearn_lof = LocalOutlierFactor()
pyod_pipeline = make_pipeline(FunctionTransformer(), make_pipeline(KNN()))
sklearn_pipeline = make_pipeline(FunctionTransformer(), sklearn_lof)
"""

# While the file "broken" exists, it fails on the class split 0 1, which has 123 training samples.
FAILING_FILE = """
import sys
from pathlib import Path
import numpy as np
from nusa import Detector

class Score(Detector):
    def fit(self, x, y):
        self.fails = len(x) == 123 and Path("broken").exists()
        return self

    def outlier_score(self, x):
        return x[:, 0] * ({fault} if self.fails else 1)
"""


def test_an_edited_file_is_a_new_method(features):
    Path("mine.py").write_text(USER_FILE)
    study(features, methods="./mine.py:Score", known=["0,1"])
    Path("mine.py").write_text(USER_FILE.replace("SIGN = 1", "SIGN = -1"))
    old, new = study(features, methods="./mine.py:Score", known=["0,1"]).values()
    assert old.job.method != new.job.method
    np.testing.assert_array_equal(old.scores, -new.scores)


@pytest.mark.parametrize(
    ("name", "built_in"),
    [("KNN", "knn"), ("pyod_pipeline", "knn"), ("sklearn_lof", "lof"), ("sklearn_pipeline", "lof")],
)
def test_pyod_and_scikit_learn_detectors_score_outliers_higher(features, name, built_in):
    Path("mine.py").write_text(USER_FILE)
    results = study(features, methods=[f"mine.py:{name}", built_in], known=["0,1"])
    scores = {job.method.partition("@")[0]: result.scores for job, result in results.items()}
    np.testing.assert_allclose(scores[name], scores[built_in])


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.py:X", "no file"), ("mine.py:Nope", "Nope"), ("mine.py:SIGN", "not a nusa.Detector")],
)
def test_a_name_that_gives_no_detector_is_refused(nusa, features, name, message):
    Path("mine.py").write_text(USER_FILE)
    refused(nusa("run", "--features", features, "--known", "0,1", "--methods", name), message)


@pytest.mark.parametrize("fault", ["1 / 0", "np.nan", "sys.exit(0)"])
def test_a_failure_is_reported_not_stored_as_a_result_and_retried(nusa, features, fault):
    Path("mine.py").write_text(FAILING_FILE.format(fault=fault))
    run = ["run", "--features", features, "--n-known", 2, "--out", "run", "--workers", 1]
    run += ["--methods", "./mine.py:Score,pca"]

    Path("broken").touch()
    status, _, err = nusa(*run)
    assert status == 1
    assert len(stored("run")) == 19
    assert "Failed: Score@" in err
    nusa("report", "run")
    assert "on 0 1, seed 0" in Path("run/report.html").read_text(encoding="utf-8")

    Path("broken").unlink()
    status, _, err = nusa(*run)
    assert status == 0
    assert len(stored("run")) == 20
    assert "1 of 20 results" in err
